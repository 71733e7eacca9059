/* No event names its pool. A private pool keeps its segments, so a block belongs to the pool
 * of the final segment that it lies in, if that segment existed by then. */
#include <string.h>

#include "explain/timeline.h"

#define MAX_POOLS 4096

static bool is_private(const ul_segment_view *segment)
{
    return segment && (segment->pool[0] || segment->pool[1]);
}

uint16_t ul_timeline_pool_of(const ul_timeline *timeline, const ul_segment_view *segment)
{
    for (size_t i = 0; is_private(segment) && i < timeline->pools.count; i++)
        if (!memcmp(timeline->pools.items[i].pair, segment->pool, sizeof segment->pool))
            return (uint16_t)(i + 1);
    return 0;
}

/* `pools` is by final segment. Going backwards, each is 0 again before its segment was made. */
static void assign_backwards(ul_timeline *timeline, uint16_t *pools)
{
    const ul_device_snapshot *device = timeline->device;
    for (size_t event = device->records.count; event-- > 0;) {
        const ul_record *record = &device->records.items[event];
        if (record->action != UL_ACTION_ALLOC && record->action != UL_ACTION_SEGMENT_ALLOC)
            continue;
        const ul_segment_view *segment = ul_memory_map_find(&device->map, record->address);
        if (segment && record->action == UL_ACTION_ALLOC)
            timeline->cues[event].extra = pools[segment - device->map.segments.items];
        else if (segment)
            pools[segment - device->map.segments.items] = 0;
    }
}

ul_status ul_timeline_assign_pools(ul_timeline *timeline)
{
    const ul_memory_map *map = &timeline->device->map;
    for (size_t i = 0; i < map->segments.count; i++) {
        const ul_segment_view *segment = &map->segments.items[i];
        if (!is_private(segment) || ul_timeline_pool_of(timeline, segment))
            continue;
        if (timeline->pools.count == MAX_POOLS)
            return ul_fail(UL_ERR_FORMAT, "has more than the limit of %d private pools", MAX_POOLS);
        UL_TRY(UL_PUSH(timeline->pools, (ul_pool_id){{segment->pool[0], segment->pool[1]}}));
    }
    if (!timeline->pools.count)
        return UL_OK;

    uint16_t *pools = calloc(map->segments.count + 1, sizeof *pools);
    if (!pools)
        return ul_fail_host_memory();
    for (size_t i = 0; i < map->segments.count; i++)
        pools[i] = ul_timeline_pool_of(timeline, &map->segments.items[i]);
    assign_backwards(timeline, pools);
    free(pools);
    for (size_t i = 0; i < timeline->older.count; i++) {
        ul_older_block *block = &timeline->older.items[i];
        block->pool = ul_timeline_pool_of(
            timeline, ul_memory_map_find(&timeline->start, block->view.address));
    }
    return UL_OK;
}
