/* Why segments went back to the device, and what that says of the device's size.
 *
 * empty_cache() and the retry after a failed allocation look alike. The first is the job's and
 * belongs in every replay; the second is the allocator's and must come about by itself. */
#include <string.h>

#include "alloc/torch/torch.h"
#include "explain/timeline.h"

#define FRAMES_SEARCHED 64

static uint32_t pages_for(uint64_t bytes)
{
    return (uint32_t)ul_max(ul_round_up(bytes, UL_PAGE_SIZE) / UL_PAGE_SIZE, 1);
}

static int64_t change_by(const ul_record *record)
{
    return ((int64_t)ul_is_growth(record) - ul_is_shrinking(record)) * (int64_t)record->size;
}

static ul_status measure(ul_timeline *timeline)
{
    const ul_device_snapshot *device = timeline->device;
    ul_level change = {0}, end = {0};
    bool maps = false;
    for (size_t n = 0; n < timeline->landmarks.count; n++) {
        const ul_record *record = &device->records.items[timeline->landmarks.items[n]];
        UL_TRY(ul_level_move(&change, change_by(record)));
        maps |= record->action == UL_ACTION_SEGMENT_MAP;
    }
    for (size_t i = 0; i < device->map.segments.count; i++) {
        UL_TRY(ul_level_move(&end, (int64_t)device->map.segments.items[i].size));
        maps |= device->map.segments.items[i].expandable;
    }
    timeline->start_reserved = end.now > change.now ? (uint64_t)(end.now - change.now) : 0;
    timeline->peak_reserved = timeline->start_reserved + (uint64_t)change.highest;
    /* Old files have no settings, and on some platforms this one is accepted and ignored. */
    if (timeline->snapshot->policy == UL_POLICY_TORCH && (maps || timeline->peak_reserved))
        timeline->settings.expandable_segments = maps;
    return UL_OK;
}

static void find_direction(ul_timeline *timeline)
{
    const ul_device_snapshot *device = timeline->device;
    uint64_t previous = 0, low = UINT64_MAX, high = 0;
    int64_t votes_down = 0;
    for (size_t n = 0; n < timeline->landmarks.count; n++) {
        const ul_record *record = &device->records.items[timeline->landmarks.items[n]];
        if (record->action != UL_ACTION_SEGMENT_ALLOC && record->action != UL_ACTION_SEGMENT_FREE)
            continue;
        low = ul_min(low, record->address);
        high = ul_max(high, record->address + record->size);
        if (record->action == UL_ACTION_SEGMENT_ALLOC) {
            votes_down += previous ? ul_compare(previous, record->address) : 0;
            previous = record->address;
        }
    }
    for (size_t i = 0; i < device->map.segments.count; i++) {
        const ul_segment_view *segment = &device->map.segments.items[i];
        low = ul_min(low, segment->address);
        high = ul_max(high, segment->address + segment->size);
    }
    timeline->descending = votes_down >= 0; /* As Linux maps memory. */
    timeline->frontier =
        timeline->descending ? low / UL_PAGE_SIZE * UL_PAGE_SIZE : ul_round_up(high, UL_PAGE_SIZE);
}

static uint64_t growth_for(const ul_timeline *timeline, uint64_t request)
{
    if (timeline->settings.expandable_segments && request > UL_SMALL_SIZE)
        return ul_round_up(request, UL_TORCH_LARGE_SEGMENT);
    return ul_torch_segment_size(request);
}

/* Where the device had room and the request failed all the same, a limit was the cause. */
static void find_capacity(ul_timeline *timeline)
{
    const ul_device_snapshot *device = timeline->device;
    uint64_t reserved = timeline->start_reserved;
    size_t last = 0;
    for (size_t n = 0; n < timeline->landmarks.count; n++) {
        size_t i = timeline->landmarks.items[n];
        const ul_record *record = &device->records.items[i];
        reserved += (uint64_t)change_by(record);
        if (record->action != UL_ACTION_OOM)
            continue;
        timeline->cues[last = i].kind = UL_CUE_OOM;
        timeline->ooms++;
        bool full = record->address < growth_for(timeline, record->size);
        uint64_t seen = reserved + (full ? record->address : 0);
        timeline->capacity_is_exact = full && seen >= timeline->peak_reserved;
        timeline->capacity = ul_max(ul_max(seen, timeline->peak_reserved), UL_PAGE_SIZE);
    }
    if (timeline->ooms && last >= timeline->end_of_requests) {
        timeline->cues[last].extra = 1;
        timeline->fatal_request = device->records.items[last].size;
    }
}

static bool is_from_empty_cache(const ul_snapshot *snapshot, const ul_record *record)
{
    if (!record->stack)
        return false;
    const ul_stack *stack = &snapshot->stacks.items[record->stack - 1];
    for (size_t i = 0; i < ul_min(stack->frame_count, FRAMES_SEARCHED); i++) {
        const char *name =
            snapshot->text.items + snapshot->frames.items[stack->first_frame + i].name;
        if (!strcmp(name, "empty_cache") || strstr(name, "emptyCache"))
            return true;
    }
    return false;
}

/* Segments going back, with the completions among them, and the growth that follows at once. */
typedef struct flush {
    size_t first, end;
    uint64_t reserved_before, released, grown;
} flush;

static flush find_flush(const ul_device_snapshot *device, size_t first, uint64_t reserved)
{
    const ul_record *records = device->records.items;
    flush found = {first, first, reserved, 0, 0};
    for (; found.end < device->records.count; found.end++) {
        if (ul_is_shrinking(&records[found.end]))
            found.released += records[found.end].size;
        else if (records[found.end].action != UL_ACTION_FREE_COMPLETED)
            break;
    }
    for (size_t i = found.end; i < device->records.count && ul_is_growth(&records[i]); i++)
        found.grown += records[i].size;
    return found;
}

static void mark_waits(ul_timeline *timeline, size_t end)
{
    const ul_record *records = timeline->device->records.items;
    while (end-- &&
           (records[end].action == UL_ACTION_FREE_COMPLETED || ul_is_shrinking(&records[end])))
        if (timeline->cues[end].kind == UL_CUE_COMPLETE)
            timeline->cues[end].kind = UL_CUE_COMPLETE_IN_FLUSH;
}

static void explain_flush(ul_timeline *timeline, const flush *run)
{
    const ul_device_snapshot *device = timeline->device;
    const ul_settings *settings = &timeline->settings;
    bool before_oom =
        run->end < device->records.count && device->records.items[run->end].action == UL_ACTION_OOM;
    /* The device held the peak, so a request that would have stayed under it did not fail. */
    bool had_to = run->reserved_before + run->grown > timeline->peak_reserved;
    bool collects = settings->garbage_collection_threshold > 0 && !settings->expandable_segments;
    bool partial = collects || (!had_to && settings->max_split_size != UL_NO_MAX_SPLIT);

    if (is_from_empty_cache(timeline->snapshot, &device->records.items[run->first]) ||
        !(before_oom || (run->grown && (had_to || partial)))) {
        timeline->cues[run->first].kind = UL_CUE_EMPTY_CACHE;
        timeline->flushes++;
        return;
    }
    if (had_to && !timeline->capacity)
        timeline->capacity = timeline->peak_reserved;
    if (partial && !before_oom) {
        for (size_t i = run->first; i < run->end; i++)
            if (device->records.items[i].action == UL_ACTION_SEGMENT_FREE)
                timeline->cues[i].kind = UL_CUE_RELEASE;
        return;
    }
    mark_waits(timeline, run->end);
    timeline->retries += !before_oom;
    if (!before_oom && run->reserved_before + run->grown <= timeline->capacity)
        timeline->cues[run->end].block =
            pages_for(run->reserved_before - run->released + run->grown);
}

ul_status ul_timeline_follow_segments(ul_timeline *timeline)
{
    UL_TRY(measure(timeline));
    find_direction(timeline);
    find_capacity(timeline);
    /* The tight policy moves pages of its own accord. */
    if (timeline->snapshot->policy != UL_POLICY_TORCH)
        return UL_OK;

    const ul_device_snapshot *device = timeline->device;
    uint64_t reserved = timeline->start_reserved;
    for (size_t n = 0, explained = 0; n < timeline->landmarks.count; n++) {
        size_t i = timeline->landmarks.items[n];
        const ul_record *record = &device->records.items[i];
        if (ul_is_growth(record)) {
            timeline->cues[i].kind = UL_CUE_GROWTH;
        } else if (record->action == UL_ACTION_OOM) {
            mark_waits(timeline, i);
            if (reserved + ul_torch_segment_size(record->size) <= timeline->capacity)
                timeline->cues[i].block = pages_for(reserved);
        } else if (ul_is_shrinking(record) && i >= explained) {
            flush run = find_flush(device, i, reserved);
            explain_flush(timeline, &run);
            explained = run.end;
        }
        reserved += (uint64_t)change_by(record);
    }
    return UL_OK;
}
