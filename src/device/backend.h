/* Where memory, streams and events come from. A back end never caches and never counts.
 *
 * Every function may be called from any thread, and sets the error message when it fails.
 * Running out of memory is UL_ERR_NO_DEVICE_MEMORY. */
#ifndef UL_DEVICE_BACKEND_H
#define UL_DEVICE_BACKEND_H

#include "base/error.h"

/* Physical pages and address ranges come in multiples of this. */
#define UL_PAGE_SIZE (2 * UL_MIB)

typedef struct ul_backend_ops {
    const char *name;
    void (*close)(void *self);
    ul_status (*memory_info)(void *self, uint64_t *available, uint64_t *total);

    /* Addresses are aligned to 512 bytes at least. */
    ul_status (*alloc)(void *self, uint64_t size, uint64_t *address);
    /* The caller has seen all work on the memory finish: drivers need not wait. */
    void (*free)(void *self, uint64_t address, uint64_t size);

    /* Virtual memory: all six, or none. A page is mapped at one address at a time, whole,
     * and need not keep its contents when it is unmapped. As with free(), the caller has
     * seen all work on a page finish before it unmaps it. */
    ul_status (*range_reserve)(void *self, uint64_t size, uint64_t *address);
    void (*range_release)(void *self, uint64_t address, uint64_t size);
    ul_status (*page_create)(void *self, uint64_t size, uint64_t *page);
    void (*page_destroy)(void *self, uint64_t page, uint64_t size);
    ul_status (*page_map)(void *self, uint64_t page, uint64_t address, uint64_t size);
    void (*page_unmap)(void *self, uint64_t address, uint64_t size);

    ul_status (*stream_create)(void *self, void **stream);
    /* Called for all streams together, after each has been synchronised. */
    void (*stream_destroy)(void *self, void *stream);
    ul_status (*stream_launch)(void *self, void *stream, void (*function)(void *), void *argument);
    /* Whether all its work has finished. Never waits. */
    ul_status (*stream_query)(void *self, void *stream, bool *done);
    ul_status (*stream_synchronize)(void *self, void *stream);
    ul_status (*stream_wait_event)(void *self, void *stream, void *event);

    ul_status (*event_create)(void *self, void **event);
    void (*event_destroy)(void *self, void *event);
    ul_status (*event_record)(void *self, void *event, void *stream);
    ul_status (*event_query)(void *self, void *event, bool *done);
    ul_status (*event_synchronize)(void *self, void *event);
} ul_backend_ops;

#endif
