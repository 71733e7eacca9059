/* Running a history through the allocator itself, on a virtual device. */
#ifndef UL_EXPLAIN_REPLAY_H
#define UL_EXPLAIN_REPLAY_H

#include "base/progress.h"
#include "explain/timeline.h"

/* The size of the device when nothing says what it was, and the largest that may be asked for. */
#define UL_UNBOUNDED_CAPACITY (16 * UL_TIB)

typedef struct ul_replay_options {
    ul_policy policy;
    ul_settings settings;
    uint64_t capacity; /* 0 for the timeline's. */
    bool find_min_capacity;
    bool until_divergence; /* Stop there. */
    bool until_failure;    /* Stop after the request that ended the job, if it fits. */
    uint64_t *block_sizes; /* If not NULL, receives that of each allocation in turn. */
    ul_progress *progress;
} ul_replay_options;

typedef enum ul_start {
    UL_START_EMPTY,       /* The history is whole. */
    UL_START_RESTORED,    /* The older blocks are in their recorded segments. */
    UL_START_REALLOCATED, /* They were allocated anew, in the order of their addresses. */
} ul_start;

typedef struct ul_placements {
    size_t checked, matched;
    /* The first request after which an address or the reserved bytes differ; or SIZE_MAX. */
    size_t first_divergence;
} ul_placements;

typedef struct ul_replay_result {
    ul_replay_options options;
    uint64_t capacity; /* 0 if unbounded. */
    ul_start start;
    bool fits;
    struct {
        size_t event; /* SIZE_MAX for an older block. */
        uint64_t size;
        char message[512];
    } failure;
    ul_stats stats;
    uint64_t driver_calls;
    ul_placements placements; /* Only under the recorded policy and settings. */
    uint64_t held_at_failure; /* With `until_failure`: what a flush then leaves reserved. */
    uint64_t min_capacity;    /* 0 if it was not asked for, or there is none. */
} ul_replay_result;

/* Where the reason for a flush is a guess and a replay as recorded diverges after it, takes the
 * reason under which the replay agrees for longest. */
ul_status ul_timeline_calibrate(ul_timeline *timeline, ul_progress *progress);

/* Running out of device memory is a result, not an error. */
ul_status ul_replay(const ul_timeline *timeline, const ul_replay_options *options,
                    ul_replay_result *out);

#endif
