#ifndef UL_BASE_THREAD_H
#define UL_BASE_THREAD_H

#include <pthread.h>
#include <stdbool.h>

/* Starts a thread of the library's own. Signals from outside belong to the program's threads, so it
 * takes none but its own faults. */
bool ul_thread_start(pthread_t *thread, void *(*work)(void *), void *argument);

#endif
