#include "explain/player.h"

#include <string.h>

#include "device/virtual.h"

/* Leaves room for a device's worth of segments beyond the recorded ones. */
static bool has_room_beyond(uint64_t frontier)
{
    return frontier > 2 * UL_UNBOUNDED_CAPACITY && frontier < (uint64_t)1 << 62;
}

ul_status ul_player_open(ul_player *self, const ul_timeline *timeline, ul_replay_result *result)
{
    const ul_replay_options *options = &result->options;
    *self = (ul_player){
        .timeline = timeline, .result = result, .recorded_reserved = timeline->start_reserved};
    self->recorded_rules = options->policy == UL_POLICY_TORCH &&
                           timeline->snapshot->policy == UL_POLICY_TORCH &&
                           !strcmp(ul_settings_for_torch(&options->settings).text,
                                   ul_settings_for_torch(&timeline->settings).text);
    self->as_recorded = self->recorded_rules && !options->capacity;

    ul_virtual_options device = {.capacity =
                                     result->capacity ? result->capacity : UL_UNBOUNDED_CAPACITY,
                                 .descending = timeline->descending,
                                 .manual_events = true};
    if (self->recorded_rules && !options->settings.expandable_segments &&
        timeline->frontier % UL_ALIGNMENT == 0 && has_room_beyond(timeline->frontier))
        device.origin = timeline->frontier;
    UL_TRY(ul_virtual_open(&device, &self->device));
    UL_TRY(ul_allocator_start(self->device, options->policy, &options->settings, &self->allocator));

    self->streams = calloc(timeline->snapshot->streams.count + 1, sizeof(ul_stream *));
    self->pools = calloc(timeline->pools.count + 1, sizeof(ul_pool *));
    self->blocks = calloc((size_t)timeline->block_count + 1, sizeof *self->blocks);
    if (!self->streams || !self->pools || !self->blocks)
        return ul_fail_host_memory();
    for (size_t pool = 1; pool <= timeline->pools.count; pool++)
        UL_TRY(ul_pool_create(self->allocator, &self->pools[pool]));
    return UL_OK;
}

void ul_player_close(ul_player *self)
{
    ul_allocator_destroy(self->allocator);
    ul_device_close(self->device);
    free(self->streams);
    free(self->pools);
    free(self->blocks);
    ul_map_clear(&self->shifts);
}

ul_status ul_player_stream(ul_player *self, uint16_t index, ul_stream **out)
{
    if (!self->streams[index])
        UL_TRY(ul_stream_create(self->device, &self->streams[index]));
    *out = self->streams[index];
    return UL_OK;
}

ul_status ul_player_alloc(ul_player *self, uint64_t size, uint16_t stream, uint16_t pool,
                          void **out)
{
    ul_stream *on;
    UL_TRY(ul_player_stream(self, stream, &on));
    return pool ? ul_pool_alloc(self->pools[pool], size, on, out)
                : ul_alloc(self->allocator, size, on, out);
}

ul_status ul_player_free(ul_player *self, uint32_t block, uint16_t stream, uint16_t helper)
{
    void *pointer = self->blocks[block].pointer;
    self->blocks[block].pointer = NULL;
    if (!helper || !pointer)
        return ul_free(self->allocator, pointer, self->streams[stream]);
    if (!self->helpers[helper])
        UL_TRY(ul_stream_create(self->device, &self->helpers[helper]));
    self->blocks[block].ticket = ++self->tickets[helper];
    return ul_free(self->allocator, pointer, self->helpers[helper]);
}

/* No event says where a range of addresses was reserved, so its first block tells. */
ul_status ul_player_compare(ul_player *self, uint64_t address, uint64_t recorded, bool *same)
{
    uint64_t ordinal, offset;
    *same = address == recorded;
    if (!self->timeline->settings.expandable_segments ||
        !ul_virtual_locate(self->device, address, &ordinal, &offset))
        return UL_OK;
    const uint64_t *shift = ul_map_find(&self->shifts, ordinal);
    *same = !shift || *shift == address - recorded;
    return shift ? UL_OK : ul_map_put(&self->shifts, ordinal, address - recorded);
}
