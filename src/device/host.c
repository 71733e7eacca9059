/* The host device: anonymous mappings for memory, worker threads for streams.
 *
 * A page need not keep its contents when it moves, so a page handle is only a charge against
 * the capacity: the kernel supplies memory when an address is mapped, and takes it back when
 * the address is unmapped. */
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "device/device.h"
#include "device/worker.h"

typedef struct host {
    uint64_t capacity;
    _Atomic uint64_t used;
    pthread_mutex_t event_lock; /* An event may be recorded and read on different threads. */
} host;

static ul_status refuse(uint64_t size)
{
    return ul_fail(UL_ERR_NO_DEVICE_MEMORY, "the host cannot give %" PRIu64 " more bytes", size);
}

static ul_status charge(host *self, uint64_t size)
{
    uint64_t used = atomic_load(&self->used);
    do {
        if (size > self->capacity - used)
            return refuse(size);
    } while (!atomic_compare_exchange_weak(&self->used, &used, used + size));
    return UL_OK;
}

static void refund(host *self, uint64_t size)
{
    atomic_fetch_sub(&self->used, size);
}

static void host_close(void *backend)
{
    host *self = backend;
    pthread_mutex_destroy(&self->event_lock);
    free(self);
}

static ul_status host_memory_info(void *backend, uint64_t *available, uint64_t *total)
{
    host *self = backend;
    *total = self->capacity;
    *available = self->capacity - atomic_load(&self->used);
    return UL_OK;
}

static ul_status host_alloc(void *backend, uint64_t size, uint64_t *address)
{
    UL_TRY(charge(backend, size));
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        refund(backend, size);
        return refuse(size);
    }
    *address = (uintptr_t)memory;
    return UL_OK;
}

static void host_free(void *backend, uint64_t address, uint64_t size)
{
    munmap(ul_pointer(address), size);
    refund(backend, size);
}

static ul_status host_range_reserve(void *backend, uint64_t size, uint64_t *address)
{
    /* Aligned, so that the kernel can back each page with one huge page. */
    char *memory = mmap(NULL, size + UL_PAGE_SIZE, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        return refuse(size);
    *address = ul_round_up((uintptr_t)memory, UL_PAGE_SIZE);
    size_t before = *address - (uintptr_t)memory;
    if (before)
        munmap(memory, before);
    munmap(memory + before + size, UL_PAGE_SIZE - before);
    return UL_OK;
}

static void host_range_release(void *backend, uint64_t address, uint64_t size)
{
    munmap(ul_pointer(address), size);
}

static ul_status host_page_create(void *backend, uint64_t size, uint64_t *page)
{
    *page = 0;
    return charge(backend, size);
}

static void host_page_destroy(void *backend, uint64_t page, uint64_t size)
{
    refund(backend, size);
}

static ul_status host_page_map(void *backend, uint64_t page, uint64_t address, uint64_t size)
{
    return mprotect(ul_pointer(address), size, PROT_READ | PROT_WRITE) ? refuse(size) : UL_OK;
}

static void host_page_unmap(void *backend, uint64_t address, uint64_t size)
{
    madvise(ul_pointer(address), size, MADV_DONTNEED);
    mprotect(ul_pointer(address), size, PROT_NONE);
}

static ul_status host_stream_create(void *backend, void **stream)
{
    ul_worker *worker;
    UL_TRY(ul_worker_create(&worker));
    *stream = worker;
    return UL_OK;
}

static void host_stream_destroy(void *backend, void *stream)
{
    ul_worker_destroy(stream);
}

static ul_status host_stream_launch(void *backend, void *stream, void (*function)(void *),
                                    void *argument)
{
    return ul_worker_submit(stream, (ul_milestone){0}, function, argument);
}

static ul_status host_stream_query(void *backend, void *stream, bool *done)
{
    *done = ul_milestone_reached(ul_worker_milestone(stream));
    return UL_OK;
}

static ul_status host_stream_synchronize(void *backend, void *stream)
{
    ul_milestone_wait(ul_worker_milestone(stream));
    return UL_OK;
}

static ul_milestone milestone_of(host *self, const ul_milestone *event)
{
    pthread_mutex_lock(&self->event_lock);
    ul_milestone milestone = *event;
    pthread_mutex_unlock(&self->event_lock);
    return milestone;
}

static ul_status host_stream_wait_event(void *backend, void *stream, void *event)
{
    return ul_worker_submit(stream, milestone_of(backend, event), NULL, NULL);
}

static ul_status host_event_create(void *backend, void **event)
{
    *event = calloc(1, sizeof(ul_milestone));
    return *event ? UL_OK : ul_fail_host_memory();
}

static void host_event_destroy(void *backend, void *event)
{
    free(event);
}

static ul_status host_event_record(void *backend, void *event, void *stream)
{
    host *self = backend;
    ul_milestone milestone = ul_worker_milestone(stream);
    pthread_mutex_lock(&self->event_lock);
    *(ul_milestone *)event = milestone;
    pthread_mutex_unlock(&self->event_lock);
    return UL_OK;
}

static ul_status host_event_query(void *backend, void *event, bool *done)
{
    *done = ul_milestone_reached(milestone_of(backend, event));
    return UL_OK;
}

static ul_status host_event_synchronize(void *backend, void *event)
{
    ul_milestone_wait(milestone_of(backend, event));
    return UL_OK;
}

static const ul_backend_ops HOST_OPS = {
    .name = "host",
    .close = host_close,
    .memory_info = host_memory_info,
    .alloc = host_alloc,
    .free = host_free,
    .range_reserve = host_range_reserve,
    .range_release = host_range_release,
    .page_create = host_page_create,
    .page_destroy = host_page_destroy,
    .page_map = host_page_map,
    .page_unmap = host_page_unmap,
    .stream_create = host_stream_create,
    .stream_destroy = host_stream_destroy,
    .stream_launch = host_stream_launch,
    .stream_query = host_stream_query,
    .stream_synchronize = host_stream_synchronize,
    .stream_wait_event = host_stream_wait_event,
    .event_create = host_event_create,
    .event_destroy = host_event_destroy,
    .event_record = host_event_record,
    .event_query = host_event_query,
    .event_synchronize = host_event_synchronize,
};

ul_status ul_device_open_host(uint64_t capacity, ul_device **out)
{
    if (!out)
        return ul_fail_null();
    if (capacity > 1024 * UL_TIB)
        return ul_fail(UL_ERR_INVALID_ARGUMENT, "the host's capacity is at most 1 PiB");
    host *self = calloc(1, sizeof *self);
    if (!self)
        return ul_fail_host_memory();
    self->capacity =
        capacity ? capacity : (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    pthread_mutex_init(&self->event_lock, NULL);
    return ul_device_create(&HOST_OPS, self, out);
}
