#include "device/device.h"

#include <stdlib.h>

ul_status ul_device_create(const ul_backend_ops *ops, void *backend, ul_device **out)
{
    ul_device *device = calloc(1, sizeof *device);
    if (!device) {
        ops->close(backend);
        return ul_fail_host_memory();
    }
    device->ops = ops;
    device->backend = backend;
    pthread_mutex_init(&device->lock, NULL);

    uint64_t available;
    ul_stream *first;
    ul_status status = ops->memory_info(backend, &available, &device->total);
    if (status == UL_OK)
        status = ul_stream_create(device, &first);
    if (status != UL_OK) {
        ul_device_close(device);
        return status;
    }
    *out = device;
    return UL_OK;
}

void ul_device_close(ul_device *device)
{
    if (!device)
        return;
    /* One stream may be waiting on another, so all finish before any goes. */
    for (uint32_t i = 0; i < device->stream_count; i++)
        (void)device->ops->stream_synchronize(device->backend, device->streams[i]->native);
    for (uint32_t i = 0; i < device->stream_count; i++) {
        device->ops->stream_destroy(device->backend, device->streams[i]->native);
        free(device->streams[i]);
    }
    device->ops->close(device->backend);
    pthread_mutex_destroy(&device->lock);
    free(device);
}

ul_status ul_device_memory_info(ul_device *device, uint64_t *available, uint64_t *total)
{
    if (!device || !available || !total)
        return ul_fail_null();
    return device->ops->memory_info(device->backend, available, total);
}

ul_status ul_device_resolve(ul_device *device, ul_stream **stream)
{
    if (!*stream)
        *stream = device->streams[0];
    if ((*stream)->device != device)
        return ul_fail(UL_ERR_INVALID_ARGUMENT, "the stream belongs to another device");
    return UL_OK;
}

static ul_status take_stream(ul_device *device, ul_stream **out)
{
    for (uint32_t i = 0; i < device->stream_count; i++) {
        if (device->streams[i]->parked) {
            device->streams[i]->parked = false;
            *out = device->streams[i];
            return UL_OK;
        }
    }
    if (device->stream_count == UL_MAX_STREAMS)
        return ul_fail(UL_ERR_INVALID_ARGUMENT, "a device has at most %d streams", UL_MAX_STREAMS);
    ul_stream *stream = malloc(sizeof *stream);
    if (!stream)
        return ul_fail_host_memory();
    *stream = (ul_stream){.device = device, .index = device->stream_count};
    ul_status status = device->ops->stream_create(device->backend, &stream->native);
    if (status != UL_OK) {
        free(stream);
        return status;
    }
    *out = device->streams[device->stream_count++] = stream;
    return UL_OK;
}

ul_status ul_stream_create(ul_device *device, ul_stream **out)
{
    if (!device || !out)
        return ul_fail_null();
    pthread_mutex_lock(&device->lock);
    ul_status status = take_stream(device, out);
    pthread_mutex_unlock(&device->lock);
    return status;
}

ul_status ul_stream_destroy(ul_stream *stream)
{
    if (!stream)
        return UL_OK;
    UL_TRY(ul_stream_synchronize(stream->device, stream));
    pthread_mutex_lock(&stream->device->lock);
    stream->parked = true;
    pthread_mutex_unlock(&stream->device->lock);
    return UL_OK;
}

ul_status ul_stream_launch(ul_device *device, ul_stream *stream, void (*function)(void *),
                           void *argument)
{
    if (!device || !function)
        return ul_fail_null();
    UL_TRY(ul_device_resolve(device, &stream));
    return device->ops->stream_launch(device->backend, stream->native, function, argument);
}

ul_status ul_stream_synchronize(ul_device *device, ul_stream *stream)
{
    if (!device)
        return ul_fail_null();
    UL_TRY(ul_device_resolve(device, &stream));
    return device->ops->stream_synchronize(device->backend, stream->native);
}

ul_status ul_stream_wait_event(ul_stream *stream, ul_event *event)
{
    if (!event)
        return ul_fail_null();
    ul_device *device = event->device;
    UL_TRY(ul_device_resolve(device, &stream));
    return device->ops->stream_wait_event(device->backend, stream->native, event->native);
}

ul_status ul_event_create(ul_device *device, ul_event **out)
{
    if (!device || !out)
        return ul_fail_null();
    ul_event *event = malloc(sizeof *event);
    if (!event)
        return ul_fail_host_memory();
    event->device = device;
    ul_status status = device->ops->event_create(device->backend, &event->native);
    if (status != UL_OK) {
        free(event);
        return status;
    }
    *out = event;
    return UL_OK;
}

void ul_event_destroy(ul_event *event)
{
    if (!event)
        return;
    event->device->ops->event_destroy(event->device->backend, event->native);
    free(event);
}

ul_status ul_event_record(ul_event *event, ul_stream *stream)
{
    if (!event)
        return ul_fail_null();
    ul_device *device = event->device;
    UL_TRY(ul_device_resolve(device, &stream));
    return device->ops->event_record(device->backend, event->native, stream->native);
}

ul_status ul_event_query(ul_event *event, bool *done)
{
    if (!event || !done)
        return ul_fail_null();
    return event->device->ops->event_query(event->device->backend, event->native, done);
}

ul_status ul_event_synchronize(ul_event *event)
{
    if (!event)
        return ul_fail_null();
    return event->device->ops->event_synchronize(event->device->backend, event->native);
}
