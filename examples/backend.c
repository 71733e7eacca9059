/* A whole back end: two "cards" of 256 MiB, whose memory is the host's heap.
 *
 *     cc -shared -fPIC backend.c -o libtoy.so $(pkg-config --cflags ullage)
 *     ULLAGE_PLUGINS=./libtoy.so ullage devices toy --check
 *
 * Allocating and freeing alone give caching, every counter and snapshots. The other three entries
 * add a second card, sizes and copies. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <ullage/backend.h>

static ul_fail_function *fail;

static void *pointer_to(uint64_t address)
{
    return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}

static ul_status toy_alloc(void *self, uint64_t size, uint64_t *address)
{
    *address = (uintptr_t)malloc(size);
    return *address ? UL_OK : fail(UL_ERR_NO_DEVICE_MEMORY, "the heap is full");
}

static void toy_free(void *self, uint64_t address, uint64_t size)
{
    free(pointer_to(address));
}

static ul_status toy_count(unsigned *count)
{
    *count = 2;
    return UL_OK;
}

static ul_status toy_describe(unsigned index, ul_device_info *info)
{
    snprintf(info->model, sizeof info->model, "Toy card %u", index);
    info->total = 256 << 20;
    return UL_OK;
}

/* With no streams in the table, work is done when it is queued. */
static ul_status toy_copy(void *self, void *stream, uint64_t to, uint64_t from, uint64_t size,
                          ul_direction direction)
{
    memcpy(pointer_to(to), pointer_to(from), size);
    return UL_OK;
}

UL_API const ul_backend *ullage_backend(ul_fail_function *given)
{
    static const ul_backend TOY = {
        .size = sizeof(ul_backend),
        .name = "toy",
        .alloc = toy_alloc,
        .free = toy_free,
        .count = toy_count,
        .describe = toy_describe,
        .copy = toy_copy,
    };
    fail = given;
    return &TOY;
}
