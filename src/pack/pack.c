#include "pack/pack.h"

#include <stdlib.h>

#include "pack/floor.h"
#include "pack/giants.h"

#define WORK ((uint64_t)1 << 29) /* Pairs of buffers, over all rounds. */
#define MAX_ROUNDS 24

typedef struct candidate {
    double first_key, second_key; /* Larger goes earlier. */
    size_t index;
    uint64_t offset;
} candidate;

typedef enum order { BY_LENGTH, BY_SIZE, BY_AREA, ORDER_COUNT } order;

typedef struct packer {
    ul_buffer *buffers;
    size_t count;
    ul_floor floor;
    candidate *queue;
    ul_giants giants; /* These go first. */
} packer;

ul_status ul_pack_profile(const ul_buffer *buffers, size_t count, uint32_t period, uint64_t **live,
                          uint64_t *load)
{
    uint64_t *change = *live = calloc((size_t)period + 1, sizeof *change);
    if (!change)
        return ul_fail_host_memory();
    for (const ul_buffer *buffer = buffers; buffer < buffers + count; buffer++) {
        if (buffer->fixed)
            continue;
        uint64_t end = (uint64_t)buffer->start + buffer->length;
        change[buffer->start] += buffer->size;
        if (end > period) {
            change[0] += buffer->size;
            end -= period;
        }
        change[end] -= buffer->size;
    }
    *load = change[0];
    for (uint32_t instant = 1; instant < period; instant++)
        *load = ul_max(*load, change[instant] += change[instant - 1]);
    return UL_OK;
}

ul_status ul_pack_load(const ul_buffer *buffers, size_t count, uint32_t period, uint64_t *load)
{
    uint64_t *live;
    ul_status status = ul_pack_profile(buffers, count, period, &live, load);
    free(live);
    return status;
}

static int compare_candidates(const void *left, const void *right)
{
    const candidate *a = left, *b = right;
    if (a->first_key != b->first_key)
        return a->first_key > b->first_key ? -1 : 1;
    if (a->second_key != b->second_key)
        return a->second_key > b->second_key ? -1 : 1;
    return ul_compare(a->index, b->index);
}

static candidate rank(const ul_buffer *buffer, size_t index, order by)
{
    double size = (double)buffer->size, length = buffer->length;
    if (by == BY_LENGTH)
        return (candidate){length, size, index, 0};
    return (candidate){by == BY_SIZE ? size : size * length, length, index, 0};
}

/* Keeps the result if it is lower than *best. */
static void try_order(packer *self, order by, uint64_t *best)
{
    self->floor.count = 0;
    for (size_t i = 0; i < self->count; i++) {
        self->queue[i] = rank(&self->buffers[i], i, by);
        if (self->buffers[i].fixed)
            ul_floor_place(&self->floor, &self->buffers[i],
                           self->queue[i].offset = self->buffers[i].offset);
    }
    for (size_t i = 0; i < self->giants.count; i++) {
        candidate *giant = &self->queue[self->giants.items[i].index];
        *giant = (candidate){0x1p128, -(double)i, giant->index, 0};
    }
    qsort(self->queue, self->count, sizeof *self->queue, compare_candidates);

    uint64_t height = 0;
    for (candidate *at = self->queue; at < self->queue + self->count; at++) {
        const ul_buffer *buffer = &self->buffers[at->index];
        if (buffer->fixed)
            continue;
        at->offset = ul_floor_first_fit(&self->floor, buffer);
        ul_floor_place(&self->floor, buffer, at->offset);
        if ((height = ul_max(height, at->offset + buffer->size)) >= *best)
            return;
    }
    *best = height;
    for (const candidate *at = self->queue; at < self->queue + self->count; at++)
        self->buffers[at->index].offset = at->offset;
}

static ul_status search(packer *self, uint64_t good_enough, uint64_t *best)
{
    uint64_t rounds = ul_min(WORK / (self->count * self->count + 1) + 1, MAX_ROUNDS);
    *best = UINT64_MAX;
    for (uint64_t round = 0; round < rounds && (!round || *best > good_enough); round++) {
        if (round && round % ORDER_COUNT == 0) {
            UL_TRY(ul_giants_find(self->buffers, self->count, self->floor.period, &self->giants));
            ul_giants_arrange(&self->giants, self->floor.period, round);
        }
        try_order(self, (order)(round % ORDER_COUNT), best);
    }
    return UL_OK;
}

ul_status ul_pack(ul_buffer *buffers, size_t count, uint32_t period, uint64_t good_enough,
                  uint64_t *height)
{
    packer self = {.buffers = buffers, .count = count, .floor.period = period};
    self.floor.placed = calloc(count + 1, sizeof *self.floor.placed);
    self.queue = calloc(count + 1, sizeof *self.queue);
    ul_status status = self.floor.placed && self.queue ? search(&self, good_enough, height)
                                                       : ul_fail_host_memory();
    free(self.floor.placed);
    free(self.queue);
    return status;
}
