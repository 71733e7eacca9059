/* Devices, and the streams and events that order work on them.
 *
 * Wherever a stream is taken, NULL means the device's default stream unless the
 * function says otherwise. All functions but ul_device_close() are thread-safe. */
#ifndef ULLAGE_DEVICE_H
#define ULLAGE_DEVICE_H

#include <stdbool.h>
#include <stdint.h>

#include "status.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ul_device ul_device;
typedef struct ul_stream ul_stream;
typedef struct ul_event ul_event;

/* Opens this machine's own memory as a device. Each stream is a worker thread.
 * It gives out at most `capacity` bytes; 0 means the size of physical memory. */
UL_API ul_status ul_device_open_host(uint64_t capacity, ul_device **out);

/* Opens a device of `capacity` bytes (2 MiB to 1 PiB) that is only addresses:
 * its pointers must not be dereferenced, and its work is done when it is queued. */
UL_API ul_status ul_device_open_virtual(uint64_t capacity, ul_device **out);

/* Waits for all streams and frees them. Destroy its allocators and events first. NULL is fine. */
UL_API void ul_device_close(ul_device *device);

/* The driver's view, in bytes: memory cached by an allocator is not free. */
UL_API ul_status ul_device_memory_info(ul_device *device, uint64_t *available, uint64_t *total);

/* A device has at most 1024 streams at a time, the default one included. */
UL_API ul_status ul_stream_create(ul_device *device, ul_stream **out);

/* Waits for the stream's work, then gives the stream up. Blocks allocated on it stay valid. */
UL_API ul_status ul_stream_destroy(ul_stream *stream);

/* Queues a call of `function` after the stream's earlier work. An allocator may wait for
 * a stream while it holds its lock, so `function` must not call an allocator. */
UL_API ul_status ul_stream_launch(ul_device *device, ul_stream *stream, void (*function)(void *),
                                  void *argument);

/* Waits until the work queued so far has finished. */
UL_API ul_status ul_stream_synchronize(ul_device *device, ul_stream *stream);

/* Makes later work on `stream` wait for the event's latest recording. Does not block. */
UL_API ul_status ul_stream_wait_event(ul_stream *stream, ul_event *event);

/* An event that has never been recorded counts as done. */
UL_API ul_status ul_event_create(ul_device *device, ul_event **out);
UL_API void ul_event_destroy(ul_event *event);

/* The event is done once the work queued on `stream` so far has finished. */
UL_API ul_status ul_event_record(ul_event *event, ul_stream *stream);
UL_API ul_status ul_event_query(ul_event *event, bool *done);
UL_API ul_status ul_event_synchronize(ul_event *event);

#ifdef __cplusplus
}
#endif
#endif
