#include "pack/solve.h"

#include "pack/improve.h"

#define HEURISTIC_STEPS ((uint64_t)1 << 24)
#define SECONDS_IN_VAIN 3 /* The most that is spent if the bound rules `good_enough` out. */

/* The others can lie at 0. */
static bool takes_room(const ul_item *item)
{
    return item->size && item->span_count;
}

static ul_status pose(const ul_item *items, size_t count, ul_puzzle *puzzle)
{
    size_t spans = 0;
    for (size_t i = 0; i < count; i++)
        spans += items[i].span_count;
    UL_TRY(ul_puzzle_start(puzzle, count, spans));
    for (const ul_item *item = items; item < items + count; item++) {
        if (!takes_room(item))
            continue;
        ul_puzzle_add(puzzle, (ul_piece){item->size, item->alignment, item->offset});
        for (size_t i = 0; i < item->span_count; i++)
            ul_puzzle_extend(puzzle, item->spans[i].start, item->spans[i].end);
    }
    return ul_puzzle_finish(puzzle);
}

/* Makes the items' own offsets the packing to beat, if they are sound. */
static ul_status adopt(const ul_item *items, size_t count, ul_puzzle *puzzle)
{
    ul_status status = ul_pack_verify(items, count, UINT64_MAX - 1);
    if (status != UL_OK)
        return status == UL_ERR_INTERNAL ? UL_OK : status;
    puzzle->height = 0;
    for (const ul_piece *piece = puzzle->pieces; piece < puzzle->pieces + puzzle->count; piece++)
        puzzle->height = ul_max(puzzle->height, piece->offset + piece->size);
    return UL_OK;
}

/* *bound rises as heights are ruled out. */
static ul_status lower(ul_greedy *greedy, const ul_pack_goal *goal, uint64_t *bound)
{
    uint64_t target = ul_max(*bound, goal->good_enough);
    if (!ul_puzzle_is_within(greedy->puzzle, target))
        UL_TRY(ul_greedy_skyline(greedy));
    /* The skyline has gone by length, so first fit tries that order last. */
    uint64_t last_step = greedy->floor.steps + HEURISTIC_STEPS;
    greedy->round = 1;
    UL_TRY(ul_greedy_rounds(greedy, target, UL_PLAIN_ROUNDS, last_step));
    greedy->round = 0;
    UL_TRY(ul_greedy_rounds(greedy, target, 1, last_step));
    bool in_vain = goal->good_enough && goal->good_enough < *bound;
    double seconds = in_vain && goal->seconds > SECONDS_IN_VAIN ? SECONDS_IN_VAIN : goal->seconds;
    return seconds > 0 ? ul_improve(greedy, goal->good_enough, seconds, bound) : UL_OK;
}

static ul_status solve(ul_item *items, size_t count, const ul_pack_goal *goal, ul_puzzle *puzzle,
                       ul_packing *out)
{
    UL_TRY(pose(items, count, puzzle));
    UL_TRY(ul_puzzle_bound(puzzle, &out->lower_bound));
    for (size_t i = 0; i < count; i++) /* One that is never live still lies below the height. */
        out->lower_bound = ul_max(out->lower_bound, items[i].size);
    if (goal->from_offsets)
        UL_TRY(adopt(items, count, puzzle));

    ul_greedy greedy;
    uint64_t bound = out->lower_bound;
    ul_status status = ul_greedy_start(&greedy, puzzle);
    if (status == UL_OK)
        status = lower(&greedy, goal, &bound);
    ul_greedy_clear(&greedy);
    UL_TRY(status);

    const ul_piece *piece = puzzle->pieces;
    for (ul_item *item = items; item < items + count; item++)
        item->offset = takes_room(item) ? piece++->offset : 0;
    out->height = ul_max(puzzle->height, out->lower_bound);
    out->optimal = out->height <= bound;
    return UL_OK;
}

ul_status ul_pack_solve(ul_item *items, size_t count, const ul_pack_goal *goal, ul_packing *out)
{
    ul_puzzle puzzle;
    *out = (ul_packing){0};
    ul_status status = solve(items, count, goal, &puzzle, out);
    ul_puzzle_clear(&puzzle);
    return status;
}
