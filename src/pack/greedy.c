#include "pack/greedy.h"

#include "pack/skyline.h"

#define SHARE_OF_GIANTS 64
#define MOST_CLIMBS 64
#define STEPS_TO_SORT 8 /* Each piece. */
#define LEAST_STEPS 32  /* To place each piece. */

typedef enum order { BY_LENGTH, BY_SIZE, BY_AREA } order;

ul_status ul_greedy_start(ul_greedy *greedy, ul_puzzle *puzzle)
{
    *greedy = (ul_greedy){.puzzle = puzzle,
                          .queue = calloc(puzzle->count + 1, sizeof *greedy->queue),
                          .offsets = calloc(puzzle->count + 1, sizeof *greedy->offsets)};
    return greedy->queue && greedy->offsets ? ul_floor_start(&greedy->floor, puzzle)
                                            : ul_fail_host_memory();
}

void ul_greedy_clear(ul_greedy *greedy)
{
    ul_floor_clear(&greedy->floor);
    free(greedy->queue);
    free(greedy->offsets);
}

ul_status ul_greedy_skyline(ul_greedy *greedy)
{
    UL_TRY(ul_floor_reset(&greedy->floor, greedy->puzzle));
    UL_TRY(ul_skyline_pack(greedy->puzzle, &greedy->floor, greedy->offsets));
    ul_puzzle_offer(greedy->puzzle, greedy->offsets);
    return UL_OK;
}

ul_status ul_greedy_follow(ul_greedy *greedy, uint64_t ceiling, uint64_t last_step,
                           uint64_t *height)
{
    ul_puzzle *puzzle = greedy->puzzle;
    uint64_t reached = 0;
    *height = UINT64_MAX;
    greedy->floor.steps += STEPS_TO_SORT * puzzle->count;
    UL_TRY(ul_floor_reset(&greedy->floor, puzzle));
    for (const ul_keyed *next = greedy->queue; next < greedy->queue + puzzle->count; next++) {
        const ul_piece *piece = &puzzle->pieces[next->index];
        if (piece->fixed)
            continue;
        uint64_t offset = 0;
        UL_TRY(ul_floor_first_fit(&greedy->floor, piece, &offset));
        reached = ul_max(reached, offset + piece->size);
        if (reached >= ceiling || greedy->floor.steps >= last_step)
            return UL_OK;
        UL_TRY(ul_floor_place(&greedy->floor, piece, offset));
        greedy->offsets[next->index] = offset;
    }
    *height = reached;
    ul_puzzle_offer(puzzle, greedy->offsets);
    return UL_OK;
}

static uint64_t measure(const ul_piece *piece, order by)
{
    if (by != BY_AREA)
        return by == BY_SIZE ? piece->size : piece->length;
    return ul_key_of((double)piece->size * piece->length);
}

static ul_status line_up(ul_greedy *greedy, order by)
{
    const ul_piece *pieces = greedy->puzzle->pieces;
    size_t count = greedy->puzzle->count, giants = greedy->giants.count, others = giants;
    ul_keyed *queue = greedy->queue;
    bool *is_giant = calloc(count + 1, sizeof *is_giant);
    if (!is_giant)
        return ul_fail_host_memory();
    for (size_t i = 0; i < giants; i++)
        is_giant[queue[i].index = (size_t)(greedy->giants.items[i].piece - pieces)] = true;
    for (size_t i = 0; i < count; i++)
        if (!is_giant[i])
            queue[others++] =
                (ul_keyed){~measure(&pieces[i], by == BY_LENGTH ? BY_SIZE : BY_LENGTH), i};
    free(is_giant);
    UL_TRY(ul_sort_keyed(queue + giants, count - giants));
    for (size_t i = giants; i < count; i++)
        queue[i].key = ~measure(&pieces[queue[i].index], by);
    return ul_sort_keyed(queue + giants, count - giants);
}

ul_status ul_greedy_rearrange(ul_greedy *greedy, uint64_t *dice, uint64_t last_step)
{
    uint64_t height, share = (uint64_t)SHARE_OF_GIANTS / 2 << ul_roll(dice, 4);
    UL_TRY(ul_giants_find(greedy->puzzle, share, &greedy->giants));
    /* About as long as first fit will take. */
    size_t count = greedy->giants.count;
    uint64_t climbs = ul_min(1 + 2 * greedy->puzzle->count / (count * count + 1), MOST_CLIMBS);
    greedy->floor.steps += ul_giants_arrange(&greedy->giants, ul_scramble(*dice), (unsigned)climbs);
    UL_TRY(line_up(greedy, ul_roll(dice, 4) ? BY_SIZE : BY_AREA));
    return ul_greedy_follow(greedy, greedy->puzzle->height, last_step, &height);
}

ul_status ul_greedy_rounds(ul_greedy *greedy, uint64_t good_enough, uint64_t last_round,
                           uint64_t last_step)
{
    ul_puzzle *puzzle = greedy->puzzle;
    for (; greedy->round < last_round && !ul_puzzle_is_within(puzzle, good_enough) &&
           greedy->floor.steps + LEAST_STEPS * puzzle->count < last_step;
         greedy->round++) {
        if (greedy->round && greedy->round % UL_PLAIN_ROUNDS == 0) {
            UL_TRY(ul_giants_find(puzzle, SHARE_OF_GIANTS, &greedy->giants));
            greedy->floor.steps += ul_giants_arrange(&greedy->giants, greedy->round, 1);
        }
        uint64_t height;
        UL_TRY(line_up(greedy, (order)(greedy->round % UL_PLAIN_ROUNDS)));
        UL_TRY(ul_greedy_follow(greedy, puzzle->height, last_step, &height));
    }
    return UL_OK;
}
