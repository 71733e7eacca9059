/* Buffers that have their places, and the lowest place for one more. */
#ifndef UL_PACK_FLOOR_H
#define UL_PACK_FLOOR_H

#include <string.h>

#include "pack/pack.h"

typedef struct ul_placed {
    uint64_t offset, end;
    uint32_t start, length;
} ul_placed;

typedef struct ul_floor {
    ul_placed *placed; /* Sorted by offset. The owner provides the room. */
    size_t count;
    uint32_t period;
} ul_floor;

static inline uint64_t ul_floor_first_fit(const ul_floor *floor, const ul_buffer *buffer)
{
    uint64_t offset = 0;
    const ul_placed *at = floor->placed, *end = at + floor->count;
    for (; at < end && at->offset < offset + buffer->size; at++) {
        uint32_t ahead =
            at->start - buffer->start + (at->start < buffer->start ? floor->period : 0);
        bool live_together = (ahead < buffer->length) | (floor->period - ahead < at->length);
        offset = ul_max(offset, live_together ? at->end : 0);
    }
    return offset;
}

static inline void ul_floor_place(ul_floor *floor, const ul_buffer *buffer, uint64_t offset)
{
    size_t low = 0, high = floor->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (floor->placed[middle].offset <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    ul_placed *at = &floor->placed[low];
    memmove(at + 1, at, (floor->count++ - low) * sizeof *at);
    *at = (ul_placed){offset, offset + buffer->size, buffer->start, buffer->length};
}

#endif
