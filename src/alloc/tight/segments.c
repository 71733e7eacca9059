/* Finding a segment for a block, where the device has no virtual memory. Only a whole idle
 * segment can move, by way of the device. */
#include "alloc/tight/tight.h"

#define SHARED_SEGMENT (32 * UL_MIB)

/* Requests come in runs of one size, so a segment holds a whole number of this one. */
static uint64_t segment_size_for(const ul_tight_heap *heap, uint64_t size)
{
    uint64_t copies = heap->base.large ? ul_max(SHARED_SEGMENT / size, 1) : 1;
    return ul_round_up(copies * size, UL_PAGE_SIZE);
}

ul_status ul_tight_release_segments(ul_tight_heap *heap, uint64_t *wanted)
{
    for (ul_segment *segment = heap->base.segments, *next; segment && *wanted; segment = next) {
        next = segment->next;
        if (segment->first->state != UL_BLOCK_FREE || !ul_block_is_whole(segment->first))
            continue;
        UL_TRY(ul_heap_wait(&heap->base));
        *wanted -= ul_min(*wanted, segment->size);
        ul_fit_remove(&heap->free, segment->first);
        ul_segment_release(segment);
    }
    return UL_OK;
}

static ul_status grow(ul_tight_heap *heap, uint64_t size, ul_block **out)
{
    const ul_allocator *allocator = heap->base.allocator;
    if (ul_reserved_bytes(allocator) + size > allocator->limit)
        return UL_ERR_NO_DEVICE_MEMORY;
    UL_TRY(ul_segment_allocate(&heap->base, size, out));
    ul_fit_insert(&heap->free, *out);
    ul_tight_note_growth(heap);
    return UL_OK;
}

/* Unlike ul_fit_find(), it misses nothing. */
static ul_block *any_fit(const ul_tight_heap *heap, uint64_t size)
{
    ul_block *head = heap->free.heads[ul_class_of(size)];
    for (ul_block *block = head; block; block = block->right == head ? NULL : block->right)
        if (block->size >= size)
            return block;
    return ul_fit_find(&heap->free, size);
}

static ul_status find_or_grow(ul_tight_heap *heap, uint64_t size, ul_block **out)
{
    if ((*out = ul_fit_find(&heap->free, size)))
        return UL_OK;
    uint64_t segment_size = segment_size_for(heap, size);
    uint64_t wanted = ul_excess(segment_size, ul_tight_plan_growth(heap, size).allowance);
    UL_TRY(ul_tight_collect(heap, false, ul_tight_release_segments, &wanted));
    ul_status status = grow(heap, segment_size, out);
    if (status != UL_ERR_NO_DEVICE_MEMORY)
        return status;

    UL_TRY(ul_tight_begin_retry(heap->base.allocator));
    if ((*out = any_fit(heap, size)))
        return UL_OK;
    wanted = UINT64_MAX;
    UL_TRY(ul_tight_collect(heap, true, ul_tight_release_segments, &wanted));
    return grow(heap, ul_round_up(size, UL_PAGE_SIZE), out);
}

ul_status ul_tight_obtain_segment(ul_tight_heap *heap, uint64_t size, ul_block **out)
{
    ul_block_store *store = &heap->base.lane->store;
    ul_block *block;
    UL_TRY(find_or_grow(heap, size, &block));
    UL_TRY(ul_block_store_reserve(store, 1));
    *out = ul_fit_carve(&heap->free, store, block, size);
    return UL_OK;
}
