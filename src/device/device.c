/* A device's life, and what every call checks first. */
#include "device/device.h"

#include <stdio.h>
#include <stdlib.h>

#include "device/immediate.h"

ul_device_info ul_backend_defaults(const ul_backend *backend)
{
    ul_device_info info = {.kind = backend->kind ? backend->kind : backend->name,
                           .backend = backend->name,
                           .accelerator = true,
                           .reports_free_memory = backend->memory_info,
                           .virtual_memory = backend->page_map,
                           .queues_calls = backend->stream_launch || backend->stream_hold,
                           .graphs = backend->capture_begin};
    snprintf(info.name, sizeof info.name, "%s", info.kind);
    snprintf(info.model, sizeof info.model, "%s", backend->name);
    return info;
}

static void on_fork(void *owner, ul_fork_stage stage)
{
    ul_device *device = owner;
    if (stage != UL_IN_CHILD)
        return;
    pthread_mutex_init(&device->lock, NULL);
    if (!device->ops.after_fork) {
        device->state = UL_DEVICE_FORKED;
        return;
    }
    for (uint32_t i = 0; device->state == UL_DEVICE_OPEN && i < device->stream_count; i++) {
        ul_stream *stream = device->streams[i];
        pthread_mutex_init(&stream->lock, NULL);
        stream->callers = 0;
        if (stream->relay)
            ul_worker_revive(stream->relay);
        if (device->ops.after_fork(device->backend, stream->native))
            stream->mishap = UL_LOST_TO_A_FORK;
    }
}

ul_status ul_device_create(const ul_backend *backend, const ul_device_info *info, ul_device **out)
{
    ul_device *device = calloc(1, sizeof *device);
    ul_stream *first;
    if (!device || ul_stream_add(device, &first) != UL_OK) {
        free(device);
        return ul_fail_host_memory();
    }
    first->references = 1;
    device->stream_count = 1;
    device->ops = *backend;
    if (!backend->stream_create)
        ul_make_immediate(&device->ops);
    device->info = *info;
    device->checker.device = device->info.name;
    device->total = info->total ? ul_min(info->total, UL_MAX_CAPACITY) : UL_MAX_CAPACITY;
    pthread_mutex_init(&device->lock, NULL);
    ul_fork_watch(&device->guard, on_fork, device);
    *out = device;
    return UL_OK;
}

ul_status ul_device_adopt(ul_device **device, void *backend, void (*close)(ul_device *))
{
    (*device)->backend = backend;
    (*device)->has_backend = true;
    (*device)->close = close;
    ul_status status = ul_device_enter(*device);
    if (status != UL_OK) {
        ul_device_close(*device);
        *device = NULL;
    }
    return status;
}

void ul_device_close(ul_device *device)
{
    if (!device || !device->close)
        return;
    /* One stream may be waiting on another, so all finish before any goes. */
    if (device->state == UL_DEVICE_OPEN)
        (void)ul_device_synchronize(device);
    ul_fork_unwatch(&device->guard);
    if (device->has_current)
        pthread_key_delete(device->current);
    device->close(device);
    ul_checker_clear(&device->checker);
    for (size_t i = 0; i < UL_COUNT_OF(device->padding); i++)
        ul_map_clear(&device->padding[i]);
    for (uint32_t i = 0; i < device->stream_count; i++) {
        pthread_mutex_destroy(&device->streams[i]->lock);
        free(device->streams[i]);
    }
    pthread_mutex_destroy(&device->lock);
    free(device);
}

/* A failure leaves it to be tried again: the device may only have been full. */
static ul_status open_backend(ul_device *device)
{
    const ul_backend *ops = &device->ops;
    if (device->state == UL_DEVICE_OPEN)
        return UL_OK;
    if (!device->has_backend && ops->open)
        UL_TRY(ops->open(device->ordinal, &device->backend));
    device->has_backend = true;
    ul_stream *first = device->streams[0];
    if (ops->stream_default)
        first->own = ops->stream_default(device->backend);
    else
        UL_TRY(ops->stream_create(device->backend, &first->own));
    first->native = first->own;
    first->exposed = ops->stream_default != NULL;
    device->state = UL_DEVICE_OPEN;
    return UL_OK;
}

ul_status ul_device_fail_forked(const ul_device *device)
{
    return ul_fail(UL_ERR_UNSUPPORTED,
                   "%s cannot be used in a forked process, because its driver was started before "
                   "the fork. Use the host device here, or start the process afresh (in Python, "
                   "with the 'spawn' start method).",
                   device->info.name);
}

ul_status ul_device_enter(ul_device *device)
{
    ul_about_to_wait();
    if (device->state == UL_DEVICE_OPEN)
        return UL_OK;
    if (device->state == UL_DEVICE_FORKED)
        return ul_device_fail_forked(device);
    pthread_mutex_lock(&device->lock);
    ul_status status = open_backend(device);
    pthread_mutex_unlock(&device->lock);
    if (status != UL_OK)
        ul_set_error("cannot open %s: %s", device->info.name, ul_last_error());
    return status;
}

ul_status ul_device_resolve(ul_device *device, ul_stream **stream)
{
    if (!*stream)
        *stream = ul_current_stream(device);
    if ((*stream)->device != device)
        return ul_fail(UL_ERR_INVALID_ARGUMENT, "the stream belongs to another device (%s, not %s)",
                       (*stream)->device->info.name, device->info.name);
    return UL_OK;
}

ul_status ul_stream_enter(ul_device *device, ul_stream **stream)
{
    UL_TRY(ul_device_resolve(device, stream));
    return ul_device_enter(device);
}

ul_status ul_device_refuse_in_capture(const ul_device *device, const char *what)
{
    if (device->captures)
        return ul_fail(UL_ERR_UNSUPPORTED, "cannot %s while a graph is captured on %s", what,
                       device->info.name);
    return UL_OK;
}

const ul_device_info *ul_device_describe(const ul_device *device)
{
    return device ? &device->info : NULL;
}

ul_status ul_device_context(ul_device *device, void **out)
{
    if (!device || !out)
        return ul_fail_null();
    UL_TRY(ul_device_enter(device));
    *out = device->ops.context ? device->ops.context(device->backend) : NULL;
    return UL_OK;
}
