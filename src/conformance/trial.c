#include "conformance/trial.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#define GATE_SECONDS 20

ul_status ul_trial_begin(ul_trial *trial, ul_device *device, ul_policy policy)
{
    *trial = (ul_trial){.device = device, .info = ul_device_describe(device), .policy = policy};
    sem_init(&trial->gate, 0, 0);
    UL_TRY(ul_allocator_create(device, policy, NULL, &trial->allocator));
    UL_TRY(ul_device_pinned_allocator(device, &trial->pinned));
    for (size_t i = 0; i < UL_TRIAL_STREAMS; i++)
        UL_TRY(ul_stream_create(device, &trial->streams[i]));
    for (size_t i = 0; i < UL_TRIAL_EVENTS; i++)
        UL_TRY((i ? ul_event_create_timed : ul_event_create)(device, &trial->events[i]));
    UL_TRY(ul_alloc(trial->pinned, UL_TRIAL_BUFFER, NULL, (void **)&trial->host));

    void *block;
    UL_TRY(ul_alloc(trial->allocator, 1, NULL, &block));
    ul_status status = ul_copy(device, NULL, trial->host, block, 1, UL_DEVICE_TO_HOST);
    trial->can_copy = status != UL_ERR_UNSUPPORTED;
    UL_TRY(trial->can_copy ? status : UL_OK);
    UL_TRY(ul_free(trial->allocator, block, NULL));
    return ul_empty_cache(trial->allocator);
}

ul_status ul_trial_end(ul_trial *trial, ul_status status)
{
    char message[1024];
    snprintf(message, sizeof message, "%s", ul_last_error());
    ul_trial_open_gate(trial);
    ul_graph_destroy(trial->graph);
    for (size_t i = 0; i < UL_TRIAL_STREAMS; i++)
        (void)ul_stream_destroy(trial->streams[i]);
    for (size_t i = 0; i < UL_TRIAL_EVENTS; i++)
        ul_event_destroy(trial->events[i]);
    ul_allocator_destroy(trial->allocator);
    (void)ul_free(trial->pinned, trial->host, NULL);
    (void)ul_empty_cache(trial->pinned);
    sem_destroy(&trial->gate);
    if (trial->gate_timed_out)
        return ul_fail(UL_ERR_INTERNAL, "a call that must not wait did wait for a stream");
    return ul_fail(status, "%s", message);
}

static void wait_at_gate(void *argument)
{
    ul_trial *trial = argument;
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += GATE_SECONDS;
    while (!trial->gate_timed_out && sem_timedwait(&trial->gate, &deadline) != 0)
        trial->gate_timed_out = errno != EINTR;
}

ul_status ul_trial_shut_gate(ul_trial *trial, ul_stream *stream)
{
    if (trial->info->queues_calls)
        UL_TRY(ul_stream_launch(trial->device, stream, wait_at_gate, trial));
    trial->gate_is_shut = trial->info->queues_calls;
    return UL_OK;
}

void ul_trial_open_gate(ul_trial *trial)
{
    if (trial->gate_is_shut)
        sem_post(&trial->gate);
    trial->gate_is_shut = false;
}

ul_status ul_trial_block(ul_trial *trial, uint64_t size, ul_stream *stream, uint8_t byte,
                         char **out)
{
    UL_TRY(ul_alloc(trial->allocator, size, stream, (void **)out));
    return trial->can_copy ? ul_fill(trial->device, stream, *out, byte, size) : UL_OK;
}

ul_status ul_trial_verify(ul_trial *trial, ul_stream *stream, const char *block, uint64_t size,
                          uint8_t byte)
{
    for (uint64_t at = 0; trial->can_copy && at < size; at += UL_TRIAL_BUFFER) {
        uint64_t count = ul_min(size - at, UL_TRIAL_BUFFER);
        const uint8_t *host = trial->host;
        memset(trial->host, ~byte, count);
        UL_TRY(ul_copy(trial->device, stream, trial->host, block + at, count, UL_DEVICE_TO_HOST));
        UL_TRY(ul_stream_synchronize(trial->device, stream));
        UL_EXPECT(host[0] == byte && !memcmp(host, host + 1, count - 1),
                  "a block of %" PRIu64 " bytes does not hold the %d that was written to it", size,
                  byte);
    }
    return UL_OK;
}
