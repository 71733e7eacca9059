/* The out-of-memory error. */
#include <inttypes.h>
#include <stdio.h>

#include "alloc/memory.h"
#include "base/size.h"

/* UINT64_MAX if there is no host memory to find out. */
static uint64_t largest_free_block(ul_allocator *allocator)
{
    ul_memory_map map;
    if (ul_memory_map_take(allocator, &map) != UL_OK)
        return UINT64_MAX;
    uint64_t largest = 0;
    for (size_t i = 0; i < map.blocks.count; i++)
        if (map.blocks.items[i].state == UL_BLOCK_FREE)
            largest = ul_max(largest, map.blocks.items[i].size);
    ul_memory_map_clear(&map);
    return largest;
}

ul_status ul_fail_out_of_memory(ul_allocator *allocator, const ul_heap *heap, uint64_t requested,
                                uint64_t rounded)
{
    const ul_device *device = allocator->device;
    uint64_t available = ul_device_available(device);
    allocator->stats.num_ooms++;
    ul_history_add(&allocator->history, UL_ACTION_OOM, heap, available, rounded);

    char limit[64] = "";
    if (allocator->limit != UL_NO_LIMIT)
        snprintf(limit, sizeof limit, " of its limit of %s", ul_size_text(allocator->limit).text);
    uint64_t reserved = ul_reserved_bytes(allocator);
    uint64_t active = ul_allocator_current(allocator, UL_ACTIVE_BYTES);
    uint64_t largest = largest_free_block(allocator);
    return ul_fail(UL_ERR_NO_DEVICE_MEMORY,
                   "out of memory: asked for %s (%" PRIu64 " bytes). The allocator holds %s%s: %s "
                   "in use and %s cached, where the largest free block is %s. The device has %s "
                   "free of %s.",
                   ul_size_text(requested).text, requested, ul_size_text(reserved).text, limit,
                   ul_size_text(active).text, ul_size_text(reserved - active).text,
                   largest == UINT64_MAX ? "unknown" : ul_size_text(largest).text,
                   ul_size_text(available).text, ul_size_text(device->total).text);
}
