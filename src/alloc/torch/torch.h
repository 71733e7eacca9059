/* The torch policy: the decisions of PyTorch 2.10's CUDA caching allocator, as docs/policies.md
 * states them. */
#ifndef UL_ALLOC_TORCH_TORCH_H
#define UL_ALLOC_TORCH_TORCH_H

#include "alloc/memory.h"
#include "alloc/torch/tree.h"

#define UL_TORCH_SMALL_SEGMENT (2 * UL_MIB)
#define UL_TORCH_LARGE_SEGMENT (20 * UL_MIB)

typedef struct ul_torch_state {
    uint32_t clock; /* Ticks for garbage collection; a free block's stamp is a reading of it. */
} ul_torch_state;

typedef struct ul_torch_heap {
    ul_heap base;
    ul_block *holes; /* By address, linked by `right`. */
    ul_classes free;
} ul_torch_heap;

static inline ul_torch_heap *ul_as_torch(ul_heap *heap)
{
    return (ul_torch_heap *)heap;
}

static inline uint32_t *ul_torch_clock(const ul_allocator *allocator)
{
    return &((ul_torch_state *)allocator->policy_state)->clock;
}

static inline bool ul_torch_collects(const ul_allocator *allocator)
{
    return allocator->limit != UL_NO_LIMIT && allocator->settings.garbage_collection_threshold > 0;
}

/* Of an expandable segment. */
static inline uint64_t ul_torch_page_size(bool large)
{
    return large ? UL_TORCH_LARGE_SEGMENT : UL_TORCH_SMALL_SEGMENT;
}

/* ---- policy.c ---- */

/* The size of the segment that a block of `size` calls for. */
uint64_t ul_torch_segment_size(uint64_t size);

void ul_torch_index(ul_torch_heap *heap, ul_block *block);

/* Frees a block that is in no index, merges it with free neighbours and indexes the result. */
ul_block *ul_torch_free(ul_torch_heap *heap, ul_block *block);

/* ---- expandable.c ---- */

/* Maps pages until the heap has a free block of `size`, which it returns, indexed. */
ul_status ul_torch_expand(ul_torch_heap *heap, uint64_t size, ul_block **out);

/* Adds a segment that is all one hole. */
ul_status ul_torch_reserve(ul_torch_heap *heap, ul_block **hole);

/* Maps `size` bytes that start `skip` bytes into the hole, both in whole pages. *out is the free
 * block that holds them, merged and indexed. */
ul_status ul_torch_map(ul_torch_heap *heap, ul_block *hole, uint64_t skip, uint64_t size,
                       ul_block **out);

/* Unmaps the whole pages in the segment's free blocks, and gives it up if that is all of it. */
ul_status ul_torch_shrink(ul_torch_heap *heap, ul_segment *segment);

/* ---- release.c ---- */

ul_status ul_torch_collect_garbage(ul_allocator *allocator);

/* Releases oversize blocks to make room for `size`; *enough says whether there were enough. */
ul_status ul_torch_release_oversize(ul_torch_heap *heap, uint64_t size, bool *enough);

ul_status ul_torch_release_cache(ul_allocator *allocator);

/* ---- restore.c: for replay. Both take the locks themselves. ---- */

/* Recreates a recorded segment and its blocks; *address is where it now starts. Segments of a
 * heap come in address order, and an expandable one lies `offset` bytes into the heap's range. */
ul_status ul_torch_restore(ul_allocator *allocator, ul_pool *pool, ul_stream *stream,
                           const ul_segment_view *segment, const ul_block_view *blocks,
                           uint64_t offset, uint64_t *address);

/* Releases the segment that starts at `address`, if there is one and it is idle. */
ul_status ul_torch_release_at(ul_allocator *allocator, uint64_t address);

/* ---- shared by the two above ---- */

static inline bool ul_torch_is_releasable(const ul_block *block)
{
    return block->state == UL_BLOCK_FREE && ul_block_is_whole(block) && !block->segment->page_size;
}

ul_status ul_torch_release(ul_block *block);

#endif
