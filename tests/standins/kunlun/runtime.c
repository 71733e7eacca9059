/* A stand-in for libxpurt.so. Kunlun's headers are in no distribution, so this follows their
 * published text. Its addresses are aligned to 64 bytes only. With OLDER it lacks the event query
 * and the queued copy. */
#include <stdlib.h>

#include "../machine.h"

enum { STREAM = 0x4b4b, EVENT };
enum { BAD_DEVICE = -701, NO_MEMORY = -705, NO_HOST_MEMORY = -706, INVALID = -707, BUSY = -716 };
enum { DEVICE_TO_HOST, HOST_TO_DEVICE, DEVICE_TO_DEVICE };

typedef struct event {
    int type, device;
    machine_flag *flag;
} event;

static _Thread_local int current;
static machine_queue defaults[MACHINE_MAX_DEVICES];

/* The card behind the thread's device: XPU_VISIBLE_DEVICES may name one. */
static int card(void)
{
    return (int)machine_setting("XPU_VISIBLE_DEVICES", (uint64_t)current);
}

static int visible_count(void)
{
    return getenv("XPU_VISIBLE_DEVICES") ? 1 : machine_device_count();
}

static machine_queue *resolve(machine_queue *stream)
{
    if (!defaults[card()].type)
        machine_queue_start(&defaults[card()], STREAM, card());
    stream = stream ? stream : &defaults[card()];
    return machine_is(stream, STREAM) && stream->device == card() ? stream : NULL;
}

static bool is_ours(const event *given)
{
    return machine_is(given, EVENT) && given->device == card();
}

CONTROL int xpu_device_count(int *count)
{
    ENTER();
    *count = visible_count();
    return 0;
}

CONTROL int xpu_device_get_attr(uint64_t *value, int attribute, int device)
{
    ENTER();
    REQUIRE(attribute == 5 && device >= 0 && device < visible_count(), INVALID);
    *value = machine_capacity();
    return 0;
}

CONTROL int xpu_current_device(int *device)
{
    ENTER();
    *device = current;
    return 0;
}

CONTROL int xpu_set_device(int device)
{
    ENTER();
    REQUIRE(device >= 0 && device < visible_count(), BAD_DEVICE);
    current = device;
    return 0;
}

CONTROL int xpu_malloc(void **pointer, uint64_t size, int kind)
{
    ENTER();
    REQUIRE(size && kind == 0, INVALID);
    *pointer = ul_pointer(machine_alloc(card(), size, 64));
    return *pointer ? 0 : NO_MEMORY;
}

CONTROL int xpu_free(void *pointer)
{
    ENTER();
    REQUIRE(machine_free(card(), (uintptr_t)pointer), INVALID);
    return 0;
}

CONTROL int xpu_host_alloc(void **pointer, uint64_t size, unsigned flags)
{
    ENTER();
    REQUIRE(size && !flags, INVALID);
    *pointer = ul_pointer(machine_alloc(MACHINE_HOST, size, 0));
    return *pointer ? 0 : NO_HOST_MEMORY;
}

CONTROL int xpu_host_free(void *pointer)
{
    ENTER();
    REQUIRE(machine_free(MACHINE_HOST, (uintptr_t)pointer), INVALID);
    return 0;
}

static bool is_on(bool device, uint64_t address, uint64_t size)
{
    return device ? machine_owns(card(), address, size) : !machine_is_device_address(address);
}

static bool is_valid(const machine_command *copy, int kind)
{
    return kind >= 0 && kind <= DEVICE_TO_DEVICE &&
           is_on(kind != DEVICE_TO_HOST, copy->to, copy->size) &&
           is_on(kind != HOST_TO_DEVICE, copy->from, copy->size);
}

/* It waits only when it copies to the host, and then only for the default stream. */
CONTROL int xpu_memcpy(void *to, const void *from, uint64_t size, int kind)
{
    ENTER();
    machine_command copy = {.to = (uintptr_t)to, .from = (uintptr_t)from, .size = size};
    REQUIRE(is_valid(&copy, kind), INVALID);
    if (kind == DEVICE_TO_HOST)
        machine_finish(resolve(NULL), true);
    machine_write(&copy);
    return 0;
}

CONTROL int xpu_stream_create(machine_queue **stream)
{
    ENTER();
    machine_queue_start(*stream = machine_new(sizeof **stream), STREAM, card());
    return 0;
}

CONTROL int xpu_wait(machine_queue *stream)
{
    ENTER();
    REQUIRE(stream = resolve(stream), INVALID);
    machine_finish(stream, true);
    return 0;
}

CONTROL int xpu_event_create(event **out)
{
    ENTER();
    *out = machine_new_handle(sizeof **out, EVENT);
    (*out)->device = card();
    return 0;
}

CONTROL int xpu_event_destroy(event *ended)
{
    ENTER();
    REQUIRE(is_ours(ended), INVALID);
    ended->type = 0;
    return 0;
}

CONTROL int xpu_event_record(event *marked, machine_queue *stream)
{
    ENTER();
    REQUIRE(is_ours(marked) && (stream = resolve(stream)), INVALID);
    marked->flag = machine_new(sizeof *marked->flag);
    machine_submit(stream, (machine_command){.raised = marked->flag});
    return 0;
}

CONTROL int xpu_event_wait(event *awaited)
{
    ENTER();
    REQUIRE(is_ours(awaited) && awaited->flag, INVALID);
    machine_finish_flag(awaited->flag, true);
    return 0;
}

CONTROL int xpu_stream_wait_event(machine_queue *stream, event *awaited)
{
    ENTER();
    REQUIRE(is_ours(awaited) && awaited->flag && (stream = resolve(stream)), INVALID);
    machine_submit(stream, (machine_command){.awaited = awaited->flag});
    return 0;
}

#ifndef OLDER
CONTROL int xpu_event_query(event *asked)
{
    ENTER();
    REQUIRE(is_ours(asked) && asked->flag, INVALID);
    return machine_finish_flag(asked->flag, false) ? 0 : BUSY;
}

CONTROL int xpu_memcpy_async(void *to, const void *from, uint64_t size, int kind,
                             machine_queue *stream)
{
    ENTER();
    machine_command copy = {.to = (uintptr_t)to, .from = (uintptr_t)from, .size = size};
    REQUIRE(is_valid(&copy, kind) && (stream = resolve(stream)), INVALID);
    machine_submit(stream, copy);
    return 0;
}
#endif
