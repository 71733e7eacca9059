/* The three ways in which cached memory goes back to the device. */
#include "alloc/torch/torch.h"

ul_status ul_torch_release(ul_block *block)
{
    ul_heap *heap = block->segment->heap;
    UL_TRY(ul_heap_wait(heap));
    ul_tree_remove(&ul_as_torch(heap)->free, block);
    ul_segment_release(block->segment);
    return UL_OK;
}

typedef struct census {
    uint64_t blocks, total_age;
} census;

/* Releases every candidate at least `age` old, and counts those that are left. */
static ul_status sweep(ul_allocator *allocator, double age, census *left)
{
    *left = (census){0};
    for (size_t i = 0; i < allocator->heaps.count; i++) {
        const ul_heap *heap = allocator->heaps.items[i];
        ul_segment *segment = heap->large && !heap->pool ? heap->segments : NULL;
        for (ul_segment *next; segment; segment = next) {
            next = segment->next;
            if (!ul_torch_is_releasable(segment->first))
                continue;
            uint32_t ticks = *ul_torch_clock(allocator) - segment->first->stamp;
            if (ticks >= age) {
                UL_TRY(ul_torch_release(segment->first));
            } else {
                left->blocks++;
                left->total_age += ticks;
            }
        }
    }
    return UL_OK;
}

ul_status ul_torch_collect_garbage(ul_allocator *allocator)
{
    uint64_t threshold =
        (uint64_t)(allocator->settings.garbage_collection_threshold * (double)allocator->limit);
    /* The first round releases nothing; each later one, all that are of the mean age or more. */
    for (double age = 0x1p32; ul_reserved_bytes(allocator) > threshold;) {
        census left;
        UL_TRY(sweep(allocator, age, &left));
        if (!left.blocks)
            break;
        age = (double)left.total_age / (double)left.blocks;
    }
    return UL_OK;
}

/* PyTorch assumes that an oversize block is a whole segment, and frees live memory if
 * max_split_size_mb was lowered after it was split. Here such a block is passed over. */
ul_status ul_torch_release_oversize(ul_torch_heap *heap, uint64_t size, bool *enough)
{
    uint64_t oversize = heap->base.allocator->settings.max_split_size;
    *enough = false;
    if (oversize == UL_NO_MAX_SPLIT || !ul_heap_can_release(&heap->base))
        return UL_OK;
    uint64_t needed = ul_max(size, oversize);
    ul_block *block = ul_tree_at_least(&heap->free, needed, 0);
    if (block && ul_torch_is_releasable(block)) {
        *enough = true;
        return ul_torch_release(block);
    }
    uint64_t released = 0;
    block = ul_tree_below(&heap->free, needed, 0);
    for (ul_block *next; block && block->size >= oversize && released < needed; block = next) {
        next = ul_tree_below(&heap->free, block->size, block->address);
        if (ul_torch_is_releasable(block)) {
            released += block->size;
            UL_TRY(ul_torch_release(block));
        }
    }
    *enough = released >= needed;
    return UL_OK;
}

ul_status ul_torch_release_cache(ul_allocator *allocator)
{
    for (size_t i = 0; i < allocator->heaps.count; i++) {
        ul_heap *heap = allocator->heaps.items[i];
        ul_segment *segment = ul_heap_can_release(heap) ? heap->segments : NULL;
        for (ul_segment *next; segment; segment = next) {
            next = segment->next;
            if (segment->page_size)
                UL_TRY(ul_torch_shrink(ul_as_torch(heap), segment));
            else if (ul_torch_is_releasable(segment->first))
                UL_TRY(ul_torch_release(segment->first));
        }
    }
    return UL_OK;
}
