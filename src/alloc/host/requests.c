/* Blocks that the host uses at once. They belong to a stream that never has work, so no block that
 * was freed with work still queued can be among them. */
#include "ullage/host.h"

#include "alloc/host/trim.h"
#include "alloc/tight/tight.h"
#include "device/host/bytes.h"
#include "device/host/pages.h"

/* Zeros are often written sparsely. NumPy itself asks for huge pages from this size. */
#define LEAST_HUGE_ZEROS (4 * UL_MIB)

static ul_allocator *_Atomic served; /* Once it has its `immediate` stream. */

UL_NOINLINE static ul_status start(ul_allocator **out)
{
    ul_device *host;
    ul_stream *stream;
    UL_TRY(ul_device_get("host", &host));
    UL_TRY(ul_device_allocator(host, out));
    UL_TRY(ul_stream_create(host, &stream));
    ul_status status = ul_allocator_enter(*out);
    if (status == UL_OK) {
        if (!(*out)->immediate) {
            (*out)->immediate = ul_stream_retain(stream);
            host->total = UL_MAX_CAPACITY; /* Programs count on the kernel to overcommit. */
        }
        ul_unlock_all(*out);
        served = *out;
    }
    (void)ul_stream_release(stream);
    return status;
}

ul_status ul_host_alloc(uint64_t size, void **out)
{
    ul_allocator *allocator = served;
    if (UL_UNLIKELY(!allocator))
        UL_TRY(start(&allocator));
    return ul_alloc(allocator, size, allocator->immediate, out);
}

ul_status ul_host_alloc_zeros(uint64_t size, void **out)
{
    ul_host_wants_small_pages = size < LEAST_HUGE_ZEROS;
    ul_status status = ul_host_alloc(size, out);
    ul_host_wants_small_pages = false;
    if (status == UL_OK && size)
        ul_bytes_zero((uintptr_t)*out, size);
    return status;
}

typedef struct finding {
    uint64_t size;   /* 0 unless the block is one of these. */
    uint64_t cached; /* Once it is freed, at most. */
} finding;

static finding look_up(ul_allocator *allocator, const void *pointer)
{
    finding found = {0};
    ul_heap *small = allocator ? ul_immediate_heap(allocator, false) : NULL;
    if (!small || (uintptr_t)pointer % UL_BLOCK_UNIT)
        return found;
    ul_lane_lock(allocator, small->lane);
    const ul_block *block = *ul_table_find(&small->lane->table, (uintptr_t)pointer);
    if (block)
        found = (finding){block->size, ul_trim_cached(allocator) + block->size};
    ul_lane_unlock(small->lane);
    return found;
}

/* An abandoned allocator knows no block, and its own must not be passed on to another. */
static bool may_be_abandoned(const ul_allocator *allocator, const void *pointer)
{
    return allocator && allocator->abandoned && (uintptr_t)pointer % UL_BLOCK_UNIT == 0;
}

static ul_status fail_foreign(void)
{
    return ul_fail(UL_ERR_INVALID_POINTER, "it is not a live block of ul_host_alloc()");
}

ul_status ul_host_free(void *block)
{
    ul_allocator *allocator = served;
    finding found = look_up(allocator, block);
    if (!found.size)
        return !block || may_be_abandoned(allocator, block) ? UL_OK : fail_foreign();
    /* The program may be about to need as much again, or more, from malloc(). */
    ul_bytes_offer((uintptr_t)block, found.size, 2 * found.cached);
    UL_TRY(ul_free(allocator, block, allocator->immediate));
    if (found.cached > UL_TRIM_ABOVE)
        ul_trim_later(allocator);
    return UL_OK;
}

/* The counters and the history see a free, and a request at the same address. */
static bool resize_in_place(ul_allocator *allocator, void *pointer, uint64_t requested)
{
    uint64_t size = ul_round_up(requested, UL_BLOCK_UNIT);
    if (!ul_tight_pages(allocator) || requested <= UL_SMALL_SIZE || requested > allocator->capacity)
        return false;
    uint32_t stack = ul_history_stack(&allocator->history);
    ul_lock_all(allocator);
    allocator->history.stack = stack;
    ul_block *block = ul_allocator_find(allocator, (uintptr_t)pointer), *holder = NULL;
    bool resized = block && ul_tight_make_room(block, size, &holder) &&
                   ul_free_locked(allocator, pointer) == UL_OK;
    if (resized)
        ul_block_commit(allocator, ul_tight_take_at(holder, (uintptr_t)pointer, size), requested);
    allocator->history.stack = 0;
    ul_unlock_all(allocator);
    return resized;
}

ul_status ul_host_resize(void **block, uint64_t size)
{
    if (!block || !size)
        return block ? ul_fail(UL_ERR_INVALID_ARGUMENT, "a block cannot be resized to 0 bytes")
                     : ul_fail_null();
    ul_allocator *allocator = served;
    finding found = look_up(allocator, *block);
    if (!found.size)
        return may_be_abandoned(allocator, *block) ? ul_allocator_enter(allocator) : fail_foreign();
    if (resize_in_place(allocator, *block, size)) {
        if (ul_excess(found.cached, size) > UL_TRIM_ABOVE)
            ul_trim_later(allocator);
        return UL_OK;
    }
    void *old = *block, *moved;
    UL_TRY(ul_host_alloc(size, &moved));
    ul_bytes_move((uintptr_t)moved, (uintptr_t)old, ul_min(size, found.size));
    *block = moved;
    (void)ul_host_free(old);
    return UL_OK;
}
