/* Intel's GPUs. Each device has a context of its own, and a stream is an immediate command list. */
#ifndef UL_DEVICE_LEVEL_ZERO_LEVEL_ZERO_H
#define UL_DEVICE_LEVEL_ZERO_LEVEL_ZERO_H

#include <pthread.h>

#include "base/map.h"
#include "device/level_zero/api.h"
#include "ullage/backend.h"

#define UL_ZE_MAX_ITEMS 16 /* Of drivers, memories, queue groups: of any list but devices. */

typedef struct ul_ze_marker ul_ze_marker;

typedef struct ul_ze_device {
    void *driver, *handle, *context;
    uint64_t total;
    void *modules[UL_ZE_MAX_ITEMS]; /* Sysman's memories. */
    uint32_t module_count;
    uint32_t group; /* Of queues that can compute. */

    pthread_mutex_t lock; /* Guards the rest. It is never held while the device is awaited. */
    ul_map list_locks;
    void *pool; /* Of events; the newest. */
    uint32_t pool_room;
    ul_ze_marker *spare;                  /* Reset, and ready for use. */
    ul_ze_marker *retired, *last_retired; /* Wanted by nobody, but perhaps still queued. */
} ul_ze_device;

extern ul_level_zero_api ul_ze;

ul_status ul_ze_check(const char *call, int result);
#define UL_ZE(call, ...) ul_ze_check(#call, ul_ze.call(__VA_ARGS__))

/* ---- devices.c ---- */

ul_status ul_ze_count(unsigned *count);
ul_status ul_ze_describe(unsigned index, ul_device_info *info);
ul_status ul_ze_open(unsigned index, void **self);
ul_status ul_ze_memory_info(void *backend, uint64_t *available, uint64_t *total);

/* ---- markers.c ---- */

/* A list is not thread-safe. Each has its own lock, because the driver may do a small copy on the
 * processor, and wait for the list inside the call that appends it. It comes before the device's.
 */
ul_status ul_ze_lock_list(ul_ze_device *self, void *list, pthread_mutex_t **lock);

ul_status ul_ze_event_create(void *backend, void **event);
void ul_ze_event_destroy(void *backend, void *event);
ul_status ul_ze_event_record(void *backend, void *event, void *stream);
ul_status ul_ze_event_query(void *backend, void *event, bool *done);
ul_status ul_ze_event_synchronize(void *backend, void *event);
ul_status ul_ze_stream_wait_event(void *backend, void *stream, void *event);
ul_status ul_ze_stream_synchronize(void *backend, void *stream);
ul_status ul_ze_stream_hold(void *backend, void *stream, void **hold);
void ul_ze_stream_resume(void *backend, void *hold);

#endif
