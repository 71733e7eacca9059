/* A device is a back end and the streams made on it. */
#ifndef UL_DEVICE_DEVICE_H
#define UL_DEVICE_DEVICE_H

#include <pthread.h>

#include "device/backend.h"
#include "ullage/device.h"

#define UL_MAX_STREAMS 1024

/* Lives as long as its device, because blocks refer to it: destroying a stream only parks it
 * for the next ul_stream_create(). */
struct ul_stream {
    ul_device *device;
    void *native;
    uint32_t index; /* In order of creation; 0 is the default stream. */
    bool parked;
};

struct ul_event {
    ul_device *device;
    void *native;
};

struct ul_device {
    const ul_backend_ops *ops;
    void *backend;
    uint64_t total;
    pthread_mutex_t lock; /* Guards the stream table. */
    uint32_t stream_count;
    ul_stream *streams[UL_MAX_STREAMS];
};

/* Takes over `backend`, and closes it on failure. */
ul_status ul_device_create(const ul_backend_ops *ops, void *backend, ul_device **out);

/* Turns NULL into the default stream, and refuses a stream of another device. */
ul_status ul_device_resolve(ul_device *device, ul_stream **stream);

#endif
