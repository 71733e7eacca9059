/* The peaks of allocated and reserved bytes, for the allocator and for regions.
 *
 * Requests maintain one running peak for each, and know nothing of regions. When a region begins or
 * a peak is reset, the running peaks are handed to all who watch, and start again from the current
 * values. A watcher's peak is the larger of what it was handed and the running one. */
#include "alloc/allocator.h"

struct ul_region {
    ul_allocator *allocator;
    ul_region *next;
    ul_peaks handed;
};

static ul_usage usage_for(const ul_allocator *allocator, ul_peaks handed)
{
    int64_t current = 0, peak = 0;
    for (size_t i = 0, count = allocator->lane_count; i < count; i++) {
        const ul_tally *tally = &allocator->lanes[i]->tally;
        current += ul_tally_current(tally, UL_ROW_ALL, UL_ALLOCATED_BYTES);
        peak += tally->ceiling[UL_ROW_ALL][UL_ALLOCATED_BYTES];
    }
    const ul_stat *reserved = &allocator->stats.reserved_bytes.all;
    return (ul_usage){(uint64_t)current, ul_max((uint64_t)peak, handed.allocated),
                      (uint64_t)reserved->current,
                      ul_max((uint64_t)reserved->peak, handed.reserved)};
}

static void hand_to(const ul_allocator *allocator, ul_peaks *handed)
{
    ul_usage usage = usage_for(allocator, *handed);
    *handed = (ul_peaks){usage.peak_allocated, usage.peak_reserved};
}

static void reset_allocated(ul_allocator *allocator, size_t row)
{
    for (size_t i = 0; i < allocator->lane_count; i++)
        ul_tally_reset_peak(&allocator->lanes[i]->tally, row, UL_ALLOCATED_BYTES);
}

ul_peaks *ul_peaks_hand_over(ul_allocator *allocator)
{
    hand_to(allocator, &allocator->carried);
    for (ul_region *region = allocator->regions; region; region = region->next)
        hand_to(allocator, &region->handed);
    reset_allocated(allocator, UL_ROW_ALL);
    ul_stat_reset_peak(&allocator->stats.reserved_bytes.all);
    return &allocator->carried;
}

static ul_status read_usage(ul_allocator *allocator, const ul_peaks *handed, ul_usage *out)
{
    ul_lane *first = allocator->lanes[0];
    ul_lane_lock(allocator, first);
    bool suffices = allocator->lane_count == 1 && !first->unsettled && !allocator->abandoned &&
                    allocator->device->state != UL_DEVICE_FORKED;
    if (suffices)
        *out = usage_for(allocator, *handed);
    ul_lane_unlock(first);
    if (suffices)
        return UL_OK;
    UL_TRY(ul_allocator_enter(allocator));
    *out = usage_for(allocator, *handed);
    ul_unlock_all(allocator);
    return UL_OK;
}

ul_status ul_get_usage(ul_allocator *allocator, ul_usage *out)
{
    return allocator && out ? read_usage(allocator, &allocator->carried, out) : ul_fail_null();
}

ul_status ul_reset_peak_allocated(ul_allocator *allocator)
{
    if (!allocator)
        return ul_fail_null();
    UL_TRY(ul_allocator_enter(allocator));
    ul_peaks_hand_over(allocator)->allocated = 0;
    reset_allocated(allocator, UL_ROW_SMALL);
    reset_allocated(allocator, UL_ROW_LARGE);
    ul_unlock_all(allocator);
    return UL_OK;
}

ul_status ul_reset_peak_reserved(ul_allocator *allocator)
{
    if (!allocator)
        return ul_fail_null();
    UL_TRY(ul_allocator_enter(allocator));
    ul_peaks_hand_over(allocator)->reserved = 0;
    ul_stat_reset_peak(&allocator->stats.reserved_bytes.small_pool);
    ul_stat_reset_peak(&allocator->stats.reserved_bytes.large_pool);
    ul_unlock_all(allocator);
    return UL_OK;
}

ul_status ul_region_begin(ul_allocator *allocator, ul_region **out, ul_usage *start)
{
    if (!allocator || !out)
        return ul_fail_null();
    UL_TRY(ul_allocator_enter(allocator));
    ul_region *region = malloc(sizeof *region);
    if (region) {
        ul_peaks_hand_over(allocator);
        *region = (ul_region){allocator, allocator->regions};
        *out = allocator->regions = region;
        if (start)
            *start = usage_for(allocator, region->handed);
    }
    ul_unlock_all(allocator);
    return region ? UL_OK : ul_fail_host_memory();
}

ul_status ul_region_read(ul_region *region, ul_usage *out)
{
    return region && out ? read_usage(region->allocator, &region->handed, out) : ul_fail_null();
}

void ul_region_end(ul_region *region)
{
    if (region && ul_allocator_enter(region->allocator) == UL_OK) {
        ul_region **link = &region->allocator->regions;
        while (*link != region)
            link = &(*link)->next;
        *link = region->next;
        ul_unlock_all(region->allocator);
    }
    free(region);
}
