#include "pack/giants.h"

#include <stdlib.h>
#include <string.h>

#include "pack/floor.h"

#define SHARE_OF_LOAD 64
#define TRIALS 600

typedef struct ul_giant giant;

/* Keeps the largest, sorted. */
static void enrol(ul_giants *giants, const ul_buffer *buffer, size_t index)
{
    size_t at = giants->count;
    while (at && giants->items[at - 1].buffer.size < buffer->size)
        at--;
    if (at == UL_MAX_GIANTS)
        return;
    giants->count += giants->count < UL_MAX_GIANTS;
    memmove(&giants->items[at + 1], &giants->items[at], (giants->count - 1 - at) * sizeof(giant));
    giants->items[at] = (giant){*buffer, index, 0};
}

ul_status ul_giants_find(const ul_buffer *buffers, size_t count, uint32_t period, ul_giants *out)
{
    uint64_t *live;
    *out = (ul_giants){0};
    UL_TRY(ul_pack_profile(buffers, count, period, &live, &out->load));
    for (size_t i = 0; i < count; i++)
        if (!buffers[i].fixed && buffers[i].size >= out->load / SHARE_OF_LOAD)
            enrol(out, &buffers[i], i);
    for (const giant *at = out->items; at < out->items + out->count; at++)
        for (uint64_t age = 0; age < at->buffer.length; age++)
            live[(at->buffer.start + age) % period] -= at->buffer.size;
    for (giant *at = out->items; at < out->items + out->count; at++)
        for (uint64_t age = 0; age < at->buffer.length; age++)
            at->burden = ul_max(at->burden, live[(at->buffer.start + age) % period]);
    free(live);
    return UL_OK;
}

/* By how much, in all, the others would pass the load if they were stacked on each giant. */
static uint64_t overshoot(const ul_giants *giants, uint32_t period)
{
    ul_placed room[UL_MAX_GIANTS];
    ul_floor floor = {room, 0, period};
    uint64_t total = 0;
    for (const giant *at = giants->items; at < giants->items + giants->count; at++) {
        uint64_t offset = ul_floor_first_fit(&floor, &at->buffer);
        ul_floor_place(&floor, &at->buffer, offset);
        total += ul_excess(offset + at->buffer.size + at->burden, giants->load);
    }
    return total;
}

static void move(ul_giants *giants, size_t from, size_t to)
{
    giant moved = giants->items[from];
    for (; from < to; from++)
        giants->items[from] = giants->items[from + 1];
    for (; from > to; from--)
        giants->items[from] = giants->items[from - 1];
    giants->items[to] = moved;
}

void ul_giants_arrange(ul_giants *giants, uint32_t period, uint64_t seed)
{
    uint64_t best = giants->count ? overshoot(giants, period) : 0;
    for (uint64_t trial = 0; trial < TRIALS && giants->count; trial++) {
        uint64_t dice = ul_scramble(seed * TRIALS + trial);
        size_t from = (dice >> 16 & 0xffff) % giants->count, to = (dice >> 48) % giants->count;
        move(giants, from, to);
        uint64_t reached = overshoot(giants, period);
        if (reached <= best)
            best = reached;
        else
            move(giants, to, from);
    }
}
