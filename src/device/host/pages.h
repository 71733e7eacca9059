/* The host's virtual memory.
 *
 * A page's handle is only a charge against the capacity: the kernel supplies memory when an address
 * is first touched. That is slow, so a page that is unmapped keeps its memory until it is either
 * destroyed, or mapped elsewhere and the memory follows it. */
#ifndef UL_DEVICE_HOST_PAGES_H
#define UL_DEVICE_HOST_PAGES_H

#include <pthread.h>

#include "base/error.h"

#define UL_VACATED_RUNS 256

typedef struct ul_host_run {
    uint64_t start, end;
} ul_host_run;

typedef struct ul_host_pages {
    bool huge;            /* Whether to ask for transparent huge pages. */
    uint64_t most_moving; /* Memory follows its pages only while no more bytes are mapped. */
    pthread_mutex_t lock; /* Guards the rest. */
    uint64_t mapped;
    size_t count;
    ul_host_run vacated[UL_VACATED_RUNS]; /* Unmapped, but still with their memory. */
} ul_host_pages;

/* While it is set, no huge pages are asked for on behalf of this thread. */
extern _Thread_local bool ul_host_wants_small_pages;

void ul_host_pages_start(ul_host_pages *pages);
void ul_host_pages_revive(ul_host_pages *pages); /* In the child of a fork(). */
void ul_host_pages_end(ul_host_pages *pages);

/* A back end's entries. `self` begins with a ul_host_pages. */
ul_status ul_host_range_reserve(void *self, uint64_t size, uint64_t *address);
ul_status ul_host_page_create(void *self, uint64_t size, uint64_t *page);
void ul_host_page_destroy(void *self, uint64_t page, uint64_t size);
ul_status ul_host_page_map(void *self, uint64_t page, uint64_t address, uint64_t size);
ul_status ul_host_pages_enable(void *self, uint64_t address, uint64_t size);
void ul_host_page_unmap(void *self, uint64_t address, uint64_t size);

#endif
