#include "ullage/history.h"

#include <time.h>

#include "alloc/allocator.h"

void ul_history_add(ul_history *history, ul_action action, const ul_heap *heap, uint64_t address,
                    uint64_t size)
{
    if (!history->limit)
        return;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t time_us = (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
    if (time_us > history->latest_us) /* The clock may be set back; a history may not. */
        history->latest_us = time_us;
    ul_record record = {.address = address,
                        .size = size,
                        .time_us = history->latest_us,
                        .stream = (uint16_t)heap->stream->index,
                        .action = (uint8_t)action};

    if (history->records.count < history->limit) {
        if (UL_PUSH(history->records, record) == UL_OK)
            return;
        history->limit = history->records.count;
    }
    history->records.items[history->oldest] = record;
    history->oldest = (history->oldest + 1) % history->limit;
}

ul_status ul_record_history(ul_allocator *allocator, size_t max_events)
{
    if (!allocator)
        return ul_fail_null();
    ul_history history = {.limit = max_events};
    UL_TRY(UL_RESERVE(history.records, ul_min(max_events, 1024)));
    ul_status status = ul_allocator_enter(allocator);
    if (status != UL_OK) {
        free(history.records.items);
        return status;
    }
    ul_record *dropped = allocator->history.records.items;
    allocator->history = history;
    ul_unlock_all(allocator);
    free(dropped);
    return UL_OK;
}
