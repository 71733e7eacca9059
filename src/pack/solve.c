#include "pack/solve.h"

#include <stdlib.h>

static bool live_together(const ul_item *a, const ul_item *b)
{
    for (size_t i = 0, j = 0; i < a->span_count && j < b->span_count;) {
        if (a->spans[i].end <= b->spans[j].start)
            i++;
        else if (b->spans[j].end <= a->spans[i].start)
            j++;
        else
            return true;
    }
    return false;
}

static int by_size(const void *left, const void *right)
{
    const ul_item *a = *(ul_item *const *)left, *b = *(ul_item *const *)right;
    return a->size != b->size ? ul_compare(b->size, a->size) : (a > b) - (a < b);
}

static ul_status find_load(const ul_item *items, size_t count, uint64_t *load)
{
    size_t instants = 0;
    for (const ul_item *item = items; item < items + count; item++)
        if (item->span_count)
            instants = ul_max(instants, item->spans[item->span_count - 1].end);
    uint64_t *change = calloc(instants + 1, sizeof *change), live = *load = 0;
    if (!change)
        return ul_fail_host_memory();
    for (const ul_item *item = items; item < items + count; item++)
        for (size_t i = 0; i < item->span_count; i++) {
            change[item->spans[i].start] += item->size;
            change[item->spans[i].end] -= item->size;
        }
    for (size_t i = 0; i < instants; i++)
        *load = ul_max(*load, live += change[i]);
    free(change);
    return UL_OK;
}

static ul_status first_fit(ul_item *items, size_t count, uint64_t *height)
{
    ul_item **queue = calloc(count + 1, sizeof(ul_item *));
    if (!queue)
        return ul_fail_host_memory();
    for (size_t i = 0; i < count; i++)
        queue[i] = &items[i];
    qsort(queue, count, sizeof(ul_item *), by_size);
    *height = 0;
    for (size_t i = 0, j; i < count; i++) {
        ul_item *item = queue[i];
        item->offset = 0;
        for (j = 0; j < i && queue[j]->offset < item->offset + item->size; j++)
            if (queue[j]->size && live_together(item, queue[j]))
                item->offset = ul_max(
                    item->offset, ul_round_up(queue[j]->offset + queue[j]->size, item->alignment));
        for (j = i; j && queue[j - 1]->offset > item->offset; j--)
            queue[j] = queue[j - 1];
        queue[j] = item;
        *height = ul_max(*height, item->offset + item->size);
    }
    free(queue);
    return UL_OK;
}

ul_status ul_pack_solve(ul_item *items, size_t count, const ul_pack_goal *goal, ul_packing *out)
{
    *out = (ul_packing){0};
    UL_TRY(find_load(items, count, &out->lower_bound));
    uint64_t given = 0, *offsets = calloc(count + 1, sizeof *offsets);
    if (!offsets)
        return ul_fail_host_memory();
    for (size_t i = 0; i < count; i++)
        given = ul_max(given, (offsets[i] = items[i].offset) + items[i].size);
    bool sound = goal->from_offsets && ul_pack_verify(items, count, given) == UL_OK;
    ul_status status = first_fit(items, count, &out->height);
    if (sound && given <= out->height) {
        out->height = given;
        for (size_t i = 0; i < count; i++)
            items[i].offset = offsets[i];
    }
    free(offsets);
    out->optimal = out->height == out->lower_bound;
    return status;
}
