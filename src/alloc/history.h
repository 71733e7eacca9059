/* The ring of an allocator's latest events. Used only while every lane is locked. */
#ifndef UL_ALLOC_HISTORY_H
#define UL_ALLOC_HISTORY_H

#include "alloc/snapshot.h"

typedef struct ul_history {
    size_t limit;  /* 0 while recording is off. */
    size_t oldest; /* Where the next event goes, once the ring is full. */
    int64_t latest_us;
    UL_ARRAY(ul_record) records;
} ul_history;

/* Does nothing while recording is off. If host memory runs out, the ring stays at its size. */
void ul_history_add(ul_history *history, ul_action action, const ul_heap *heap, uint64_t address,
                    uint64_t size);

/* Oldest first. */
static inline const ul_record *ul_history_at(const ul_history *history, size_t index)
{
    return &history->records.items[(history->oldest + index) % history->records.count];
}

#endif
