#include "pack/pack.h"

#include "pack/improve.h"

#define FIRST_STEPS ((uint64_t)1 << 29) /* Enough for one round on all that `tight` packs. */
#define STEPS ((uint64_t)1 << 27)
#define ROUNDS 24

/* A life that passes the end of the circle becomes two stretches. */
static ul_status unroll(const ul_buffer *buffers, size_t count, uint32_t period, ul_puzzle *puzzle)
{
    UL_TRY(ul_puzzle_start(puzzle, count, 2 * count));
    for (const ul_buffer *buffer = buffers; buffer < buffers + count; buffer++) {
        uint64_t end = (uint64_t)buffer->start + buffer->length;
        ul_puzzle_add(puzzle, (ul_piece){buffer->size, 1, buffer->offset, .fixed = buffer->fixed});
        if (end > period)
            ul_puzzle_extend(puzzle, 0, (uint32_t)(end - period));
        ul_puzzle_extend(puzzle, buffer->start, (uint32_t)ul_min(end, period));
    }
    return ul_puzzle_finish(puzzle);
}

ul_status ul_pack_load(const ul_buffer *buffers, size_t count, uint32_t period, uint64_t *load)
{
    ul_puzzle puzzle;
    ul_status status = unroll(buffers, count, period, &puzzle);
    if (status == UL_OK)
        status = ul_puzzle_bound(&puzzle, load);
    ul_puzzle_clear(&puzzle);
    return status;
}

/* The skyline comes last, as it makes poor use of the room between fixed buffers. */
static ul_status place(ul_greedy *greedy, ul_puzzle *puzzle, uint64_t good_enough)
{
    UL_TRY(ul_greedy_start(greedy, puzzle));
    UL_TRY(ul_greedy_rounds(greedy, good_enough, 1, FIRST_STEPS));
    UL_TRY(ul_greedy_rounds(greedy, good_enough, ROUNDS, STEPS));
    return ul_puzzle_is_within(puzzle, good_enough) ? UL_OK : ul_greedy_skyline(greedy);
}

ul_status ul_pack(ul_buffer *buffers, size_t count, uint32_t period, uint64_t good_enough,
                  uint64_t *height)
{
    ul_puzzle puzzle;
    ul_greedy greedy = {0};
    ul_status status = unroll(buffers, count, period, &puzzle);
    if (status == UL_OK)
        status = place(&greedy, &puzzle, good_enough);
    for (size_t i = 0; status == UL_OK && i < count; i++)
        buffers[i].offset = puzzle.pieces[i].offset;
    *height = puzzle.height;
    ul_greedy_clear(&greedy);
    ul_puzzle_clear(&puzzle);
    return status;
}

static bool lies_above(const ul_buffer *buffer, uint64_t base)
{
    return !buffer->fixed && buffer->offset >= base;
}

/* The puzzle holds a packing that is `height` high. */
static ul_status improve(ul_puzzle *puzzle, uint64_t height, uint64_t good_enough, double seconds)
{
    uint64_t bound;
    UL_TRY(ul_puzzle_bound(puzzle, &bound));
    puzzle->height = height;
    ul_greedy greedy;
    ul_status status = ul_greedy_start(&greedy, puzzle);
    if (status == UL_OK)
        status = ul_improve(&greedy, good_enough, seconds, &bound);
    ul_greedy_clear(&greedy);
    return status;
}

ul_status ul_pack_lower(ul_buffer *buffers, size_t count, uint32_t period, uint64_t base,
                        uint64_t good_enough, double seconds, uint64_t *height)
{
    if (*height <= ul_max(base, good_enough))
        return UL_OK;
    ul_buffer *upper = calloc(count, sizeof *upper);
    if (!upper)
        return ul_fail_host_memory();
    size_t taken = 0;
    for (size_t i = 0; i < count; i++) {
        if (lies_above(&buffers[i], base)) {
            upper[taken] = buffers[i];
            upper[taken++].offset -= base;
        }
    }
    ul_puzzle puzzle;
    ul_status status = unroll(upper, taken, period, &puzzle);
    if (status == UL_OK)
        status = improve(&puzzle, *height - base, ul_excess(good_enough, base), seconds);
    if (status == UL_OK) {
        const ul_piece *piece = puzzle.pieces;
        for (size_t i = 0; i < count; i++)
            if (lies_above(&buffers[i], base))
                buffers[i].offset = base + piece++->offset;
        *height = base + puzzle.height;
    }
    ul_puzzle_clear(&puzzle);
    free(upper);
    return status;
}
