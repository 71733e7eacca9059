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

#ifdef __cplusplus
}
#endif
#endif
