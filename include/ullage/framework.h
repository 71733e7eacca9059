/* Serving a framework that makes its own streams, captures its own graphs and keeps its own
 * records. The hook for PyTorch on CUDA uses all of it. All functions are thread-safe. */
#ifndef ULLAGE_FRAMEWORK_H
#define ULLAGE_FRAMEWORK_H

#include "history.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What must have finished before idle memory is unmapped or goes back to the device. A program that
 * was written for cudaFree(), which waits for the whole device, needs more than the default. */
typedef enum ul_release_rule {
    UL_RELEASE_AFTER_STREAM = 0, /* The work of the stream that it was allocated for. */
    /* All the device's work. That is waited for without limit only when the device is full or the
     * cache is emptied. Otherwise memory moves only while every stream that was made or wrapped
     * here is idle, and never out of a private pool, whose graph may have been launched on any
     * stream. ul_alloc() gives the streams five seconds, and then takes new memory: their work may
     * be waiting for the caller. After that, no request waits so for a minute. */
    UL_RELEASE_WHEN_IDLE = 1,
} ul_release_rule;

UL_API ul_status ul_set_release_rule(ul_allocator *allocator, ul_release_rule rule);

/* For a wrapped stream that may be destroyed without notice. Under UL_RELEASE_WHEN_IDLE it is then
 * never asked whether it is idle, and its memory stays with it as a private pool's does. */
UL_API ul_status ul_never_ask_stream(ul_allocator *allocator, ul_stream *stream);

/* These go around a capture that another library makes. Between them the device's allocators only
 * grow, as graph.h describes. The caller serves the capture by ul_pool_alloc(). They nest. */
UL_API ul_status ul_capture_announce(ul_device *device);
UL_API ul_status ul_capture_withdraw(ul_device *device);

/* Lets work on `peer`, another device of the same back end, use the allocator's mapped pages, now
 * and later. Whole device allocations are the driver's affair, as by cuCtxEnablePeerAccess(). */
UL_API ul_status ul_grant_access(ul_allocator *allocator, ul_device *peer);

/* What ul_block_info calls it. */
UL_API uint64_t ul_pool_number(const ul_pool *pool);

/* Allocates again a block of this pool that ul_visit_blocks() once showed, at the same address: a
 * graph's launch brings its results back to life. UL_ERR_INVALID_POINTER if the place is taken. */
UL_API ul_status ul_pool_reclaim(ul_pool *pool, const ul_block_info *block);

/* `pool` is 0 unless the event is of a private pool. */
typedef void ul_listener_function(const ul_history_event *event, uint64_t pool, void *argument);

/* Calls `listener` for each event, on the thread that causes it, whether or not a history is
 * recorded. The allocator is locked meanwhile, so it must not be called. There is one listener at
 * a time, and NULL removes it. */
UL_API ul_status ul_set_listener(ul_allocator *allocator, ul_listener_function *listener,
                                 void *argument);

#ifdef __cplusplus
}
#endif
#endif
