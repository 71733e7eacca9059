/* Recording what an allocator does, and saving it as a PyTorch memory snapshot. */
#ifndef ULLAGE_HISTORY_H
#define ULLAGE_HISTORY_H

#include <stddef.h>

#include "allocator.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Starts a new history that keeps the latest `max_events` events, at 32 bytes each.
 * 0 stops recording and drops the history. Thread-safe. */
UL_API ul_status ul_record_history(ul_allocator *allocator, size_t max_events);

/* Writes the present segments and the history to `path`, for `ullage replay` and PyTorch's
 * viewer. On failure, a file that was there before is untouched. Thread-safe. */
UL_API ul_status ul_dump_snapshot(ul_allocator *allocator, const char *path);

typedef struct ul_block_info {
    /* A segment is a device allocation, or if `expandable` a run of mapped pages. */
    uint64_t segment_address, segment_size;
    uint64_t pool;   /* 0 unless it is private. */
    unsigned stream; /* As ul_stream_number() gives it. */
    bool large, expandable;

    uint64_t address, size, requested;
    bool allocated;
    bool pending; /* Freed, but another stream may still use it. */
} ul_block_info;

/* Calls `visit` for every block, free ones too, as they were at one instant, in address order.
 * No lock is held meanwhile. Thread-safe. */
UL_API ul_status ul_visit_blocks(ul_allocator *allocator,
                                 void (*visit)(const ul_block_info *block, void *argument),
                                 void *argument);

#ifdef __cplusplus
}
#endif
#endif
