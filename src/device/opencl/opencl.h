/* OpenCL 1.2 and later. Each device has a context of its own.
 *
 * Memory is shared virtual memory where the device has it, because a pointer into that can be
 * passed to a kernel, and queues may use its parts side by side. Otherwise each allocation is a
 * buffer, and is given addresses that only stand for it. */
#ifndef UL_DEVICE_OPENCL_OPENCL_H
#define UL_DEVICE_OPENCL_OPENCL_H

#include <pthread.h>

#include "base/array.h"
#include "base/map.h"
#include "device/opencl/api.h"
#include "ullage/backend.h"

typedef struct ul_opencl_buffer {
    uint64_t address, size;
    void *handle;
} ul_opencl_buffer;

typedef struct ul_opencl_device {
    void *handle, *context;
    void *service; /* A queue for mapping and migrating, which no user's work holds up. */
    bool svm;
    void *_Atomic attention;            /* Its ul_gpu_program, from the first use on. */
    pthread_mutex_t lock;               /* Guards the rest, and every event's recording. */
    UL_ARRAY(ul_opencl_buffer) buffers; /* In address order. */
    uint64_t next_address;
    ul_map pinned; /* From a mapped address to its buffer. */
} ul_opencl_device;

extern ul_opencl_api ul_cl;

ul_status ul_opencl_check(const char *call, int result);
#define UL_CL(call, ...) ul_opencl_check(#call, ul_cl.call(__VA_ARGS__))

#define UL_CL_ASK(device, what, answer)                                                            \
    UL_CL(clGetDeviceInfo, device, what, sizeof(answer), &(answer), NULL)

/* Queues a command that waits for nothing but the queue, and sends it on its way. */
#define UL_CL_QUEUE(call, queue, ...)                                                              \
    ul_opencl_flush(queue, UL_CL(call, queue, __VA_ARGS__, 0, NULL, NULL))

/* Another queue that waits for this one would otherwise wait for ever. Passes on a failure. */
ul_status ul_opencl_flush(void *queue, ul_status queued);

/* ---- context.c ---- */

ul_status ul_opencl_count(unsigned *count);
ul_status ul_opencl_describe(unsigned index, ul_device_info *info);
ul_status ul_opencl_open(unsigned index, void **self);
ul_status ul_opencl_stream_create(void *self, void **stream);

/* ---- memory.c ---- */

ul_status ul_opencl_alloc(void *backend, uint64_t size, uint64_t *address);
void ul_opencl_free(void *backend, uint64_t address, uint64_t size);
ul_status ul_opencl_locate(void *backend, uint64_t address, void **buffer, uint64_t *offset);
ul_status ul_opencl_pinned_alloc(void *backend, uint64_t size, uint64_t *address);
void ul_opencl_pinned_free(void *backend, uint64_t address, uint64_t size);
ul_status ul_opencl_copy(void *backend, void *stream, uint64_t to, uint64_t from, uint64_t size,
                         ul_direction direction);
ul_status ul_opencl_fill(void *backend, void *stream, uint64_t to, uint8_t byte, uint64_t size);

#endif
