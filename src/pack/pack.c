#include "pack/pack.h"

#include <stdlib.h>
#include <string.h>

#define WORK ((uint64_t)1 << 28) /* Pairs of buffers, over all rounds. */
#define MAX_ROUNDS 64
#define ROUNDS_PER_WALK 4 /* Then the search goes back to the best order so far. */

typedef struct placed {
    uint64_t offset, end;
    uint32_t start, length;
} placed;

typedef struct candidate {
    double first_key, second_key; /* Larger goes earlier. */
    size_t index;
    uint64_t offset;
} candidate;

typedef enum order { BY_LENGTH, BY_SIZE, BY_AREA, ORDER_COUNT } order;

typedef struct packer {
    ul_buffer *buffers;
    size_t count;
    uint32_t period;
    placed *placed; /* Sorted by offset. */
    size_t placed_count;
    candidate *queue, *best_queue;
    size_t queue_count;
} packer;

ul_status ul_pack_load(const ul_buffer *buffers, size_t count, uint32_t period, uint64_t *load)
{
    uint64_t *change = calloc((size_t)period + 1, sizeof *change);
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
    uint64_t live = 0;
    *load = 0;
    for (uint32_t instant = 0; instant < period; instant++) {
        live += change[instant];
        *load = ul_max(*load, live);
    }
    free(change);
    return UL_OK;
}

static bool live_together(const placed *other, const ul_buffer *buffer, uint32_t period)
{
    uint32_t ahead = other->start - buffer->start + (other->start < buffer->start ? period : 0);
    return (ahead < buffer->length) | (period - ahead < other->length);
}

static uint64_t first_fit(const packer *self, const ul_buffer *buffer)
{
    uint64_t offset = 0;
    const placed *end = self->placed + self->placed_count;
    for (const placed *at = self->placed; at < end && at->offset < offset + buffer->size; at++)
        offset = ul_max(offset, live_together(at, buffer, self->period) ? at->end : 0);
    return offset;
}

static void place(packer *self, const ul_buffer *buffer, uint64_t offset)
{
    size_t low = 0, high = self->placed_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (self->placed[middle].offset <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    placed *at = &self->placed[low];
    memmove(at + 1, at, (self->placed_count++ - low) * sizeof *at);
    *at = (placed){offset, offset + buffer->size, buffer->start, buffer->length};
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

static void queue_in_order(packer *self, order by)
{
    self->queue_count = 0;
    for (size_t i = 0; i < self->count; i++)
        if (!self->buffers[i].fixed)
            self->queue[self->queue_count++] = rank(&self->buffers[i], i, by);
}

/* Moves each buffer that ended too high some way toward the front of the queue. */
static void promote(packer *self, uint64_t good_enough, uint64_t round)
{
    for (size_t i = 0; i < self->queue_count; i++) {
        candidate *at = &self->queue[i];
        bool too_high = at->offset + self->buffers[at->index].size > good_enough;
        double part = (double)(ul_scramble(round << 32 | at->index) >> 40) / (1 << 24);
        at->first_key = -(double)i * (too_high ? part : 1);
    }
}

/* Places the queue by its keys, and keeps the result if it is lower than *best. */
static void try_queue(packer *self, uint64_t *best)
{
    self->placed_count = 0;
    for (size_t i = 0; i < self->count; i++)
        if (self->buffers[i].fixed)
            place(self, &self->buffers[i], self->buffers[i].offset);
    qsort(self->queue, self->queue_count, sizeof *self->queue, compare_candidates);

    uint64_t height = 0;
    for (size_t i = 0; i < self->queue_count; i++) {
        const ul_buffer *buffer = &self->buffers[self->queue[i].index];
        uint64_t offset = self->queue[i].offset = first_fit(self, buffer);
        place(self, buffer, offset);
        height = ul_max(height, offset + buffer->size);
    }
    if (height >= *best)
        return;
    *best = height;
    for (size_t i = 0; i < self->queue_count; i++)
        self->buffers[self->queue[i].index].offset = self->queue[i].offset;
    memcpy(self->best_queue, self->queue, self->queue_count * sizeof *self->queue);
}

static uint64_t search(packer *self, uint64_t good_enough)
{
    uint64_t best = UINT64_MAX;
    uint64_t rounds = ul_min(WORK / (self->count * self->count + 1) + 1, MAX_ROUNDS);
    for (uint64_t round = 0; round < rounds && (!round || best > good_enough); round++) {
        if (round < ORDER_COUNT) {
            queue_in_order(self, (order)round);
        } else {
            if ((round - ORDER_COUNT) % ROUNDS_PER_WALK == 0)
                memcpy(self->queue, self->best_queue, self->queue_count * sizeof *self->queue);
            promote(self, good_enough, round);
        }
        try_queue(self, &best);
    }
    return best;
}

ul_status ul_pack(ul_buffer *buffers, size_t count, uint32_t period, uint64_t good_enough,
                  uint64_t *height)
{
    packer self = {.buffers = buffers, .count = count, .period = period};
    self.placed = calloc(count + 1, sizeof *self.placed);
    self.queue = calloc(2 * count + 1, sizeof *self.queue);
    ul_status status = self.placed && self.queue ? UL_OK : ul_fail_host_memory();
    if (status == UL_OK) {
        self.best_queue = self.queue + count;
        *height = search(&self, good_enough);
    }
    free(self.placed);
    free(self.queue);
    return status;
}
