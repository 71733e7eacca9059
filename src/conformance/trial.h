/* One run of one check. A trial owns all that the check makes, so a check may return anywhere. */
#ifndef UL_CONFORMANCE_TRIAL_H
#define UL_CONFORMANCE_TRIAL_H

#include <semaphore.h>
#include <stdatomic.h>

#include "base/error.h"
#include "ullage/ullage.h"

#define UL_TRIAL_STREAMS 4
#define UL_TRIAL_EVENTS 3
#define UL_TRIAL_BUFFER (8 * UL_MIB)

typedef struct ul_trial {
    ul_device *device;
    const ul_device_info *info;
    ul_policy policy;
    ul_allocator *allocator, *pinned;
    ul_stream *streams[UL_TRIAL_STREAMS];
    ul_event *events[UL_TRIAL_EVENTS]; /* The first is plain, and the rest are timed. */
    ul_graph *graph;
    uint8_t *host; /* UL_TRIAL_BUFFER bytes of pinned memory, because other copies may wait. */
    bool can_copy;

    sem_t gate;
    bool gate_is_shut;
    atomic_bool gate_timed_out;
} ul_trial;

ul_status ul_trial_begin(ul_trial *trial, ul_device *device, ul_policy policy);

/* Returns `status`, unless that is UL_OK and the gate was never opened in time. */
ul_status ul_trial_end(ul_trial *trial, ul_status status);

/* Holds the stream back until the gate is opened, if the device queues calls. Nothing may be taken
 * from the device meanwhile, because a driver may wait for its streams to do that. */
ul_status ul_trial_shut_gate(ul_trial *trial, ul_stream *stream);
void ul_trial_open_gate(ul_trial *trial);

/* Allocates, and queues a fill where the device can. */
ul_status ul_trial_block(ul_trial *trial, uint64_t size, ul_stream *stream, uint8_t byte,
                         char **out);

/* Reads device memory back through `stream`, and fails unless it is all `byte`. */
ul_status ul_trial_verify(ul_trial *trial, ul_stream *stream, const char *block, uint64_t size,
                          uint8_t byte);

#define UL_EXPECT(condition, ...)                                                                  \
    UL_TRY((condition) ? UL_OK : ul_fail(UL_ERR_INTERNAL, __VA_ARGS__))

/* ---- The checks: memory_checks.c and order_checks.c ---- */

ul_status ul_try_allocation(ul_trial *trial);
ul_status ul_try_memory_report(ul_trial *trial);
ul_status ul_try_copies(ul_trial *trial);
ul_status ul_try_largest_allocation(ul_trial *trial);
ul_status ul_try_out_of_memory(ul_trial *trial);
ul_status ul_try_virtual_memory(ul_trial *trial);

ul_status ul_try_streams(ul_trial *trial);
ul_status ul_try_events(ul_trial *trial);
ul_status ul_try_timing(ul_trial *trial);
ul_status ul_try_shared_blocks(ul_trial *trial);
ul_status ul_try_pinned_memory(ul_trial *trial);
ul_status ul_try_threads(ul_trial *trial);
ul_status ul_try_graphs(ul_trial *trial);

#endif
