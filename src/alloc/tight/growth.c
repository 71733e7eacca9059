/* Moving memory wastes nothing but costs driver calls, and growing is the reverse. So the cache
 * moves, until it has moved so much that growing would have been cheaper. */
#include "alloc/tight/tight.h"

#define NEVER_MOVE_BELOW (256 * UL_MIB)
#define NEVER_MOVE_BELOW_ON_HOST (8 * UL_MIB)
#define MOVES_PER_GROWTH 2

static uint64_t in_use_with(const ul_allocator *allocator, uint64_t size)
{
    return ul_allocator_current(allocator, UL_ACTIVE_BYTES) + size;
}

ul_demand ul_tight_demand(ul_tight_heap *heap, uint64_t needed, uint64_t size, bool pressed)
{
    const ul_allocator *allocator = heap->base.allocator;
    const ul_tight_state *state = ul_tight_state_of(allocator);
    uint64_t in_use = in_use_with(allocator, size);
    uint64_t allowed = in_use + (uint64_t)((double)in_use * allocator->settings.tight_slack);
    /* On the host a move costs less than a new page, which the kernel has to zero. */
    bool cheap = ul_heap_is_immediate(&heap->base);
    allowed = ul_max(allowed, cheap ? NEVER_MOVE_BELOW_ON_HOST : NEVER_MOVE_BELOW);
    allowed = ul_max(allowed, state->high_water);
    /* Moving into a layout is the last of the moves, and leaves the old pages of no use. */
    if (!heap->layout.next && !cheap)
        allowed = ul_max(allowed, state->moved / MOVES_PER_GROWTH);
    uint64_t room = ul_excess(ul_min(allowed, allocator->limit), ul_reserved_bytes(allocator));
    uint64_t loose = allocator->loose_pages.count * UL_PAGE_SIZE;
    return (ul_demand){heap, ul_excess(needed, ul_max(room, loose)), pressed,
                       in_use > state->most_in_use};
}

ul_status ul_tight_await(ul_tight_heap *donor, const ul_demand *demand, bool *ready)
{
    *ready = false;
    if (ul_must_only_grow(donor->base.allocator))
        return UL_OK;
    /* A framework may hold a lock that the stream's work needs, such as Python's. */
    bool waits = demand->pressed && !ul_heap_is_immediate(&demand->heap->base);
    UL_TRY((waits ? ul_heap_wait : ul_heap_poll)(&donor->base));
    *ready = !donor->base.in_use;
    bool own = donor->base.stream == demand->heap->base.stream;
    return !*ready && own && !donor->base.allocator->has_waited ? UL_WAIT_FIRST : UL_OK;
}

/* The largest blocks give first: best fit comes to them last. */
ul_status ul_tight_collect_from(ul_tight_heap *donor, ul_demand *demand)
{
    unsigned index = UL_CLASS_COUNT - 1, lowest = ul_class_of(UL_PAGE_SIZE);
    bool ready = true, paged = donor->base.allocator->may_page;
    while ((index = ul_classes_below(&donor->free, index)) != UL_NO_CLASS && index >= lowest) {
        ul_block **head = &donor->free.heads[index];
        for (ul_block *block; (block = *head) && !(block->stamp & UL_FIT_BARE);) {
            UL_TRY((paged ? ul_tight_loosen : ul_tight_release)(donor, block, demand, &ready));
            if (!demand->wanted || !ready)
                return UL_OK;
            if (*head == block) {
                block->stamp |= UL_FIT_BARE;
                *head = block->right;
            }
        }
    }
    return UL_OK;
}

static ul_status move_from(ul_tight_heap *donor, ul_demand *demand)
{
    uint64_t before = demand->wanted;
    if (!before || !ul_heap_can_release(&donor->base))
        return UL_OK;
    UL_TRY(ul_tight_collect_from(donor, demand));
    if (demand->wanted == before)
        return UL_OK;
    ul_tight_state_of(donor->base.allocator)->moved += before - demand->wanted;
    if (donor == demand->heap)
        donor->moved_at = donor->learner.clock;
    else
        donor->robbed = true;
    return UL_OK;
}

ul_status ul_tight_collect(ul_demand *demand)
{
    const ul_allocator *allocator = demand->heap->base.allocator;
    for (size_t i = 0; demand->wanted && i < allocator->heaps.count; i++) {
        ul_tight_heap *donor = ul_as_tight(allocator->heaps.items[i]);
        if (donor != demand->heap && (!donor->keeps || demand->pressed || demand->is_record))
            UL_TRY(move_from(donor, demand));
    }
    return move_from(demand->heap, demand);
}

void ul_tight_note_growth(ul_tight_heap *heap, uint64_t size)
{
    const ul_allocator *allocator = heap->base.allocator;
    ul_tight_state *state = ul_tight_state_of(allocator);
    state->high_water = ul_max(state->high_water, ul_reserved_bytes(allocator));
    state->most_in_use = ul_max(state->most_in_use, in_use_with(allocator, size));
    heap->keeps |= heap->robbed && !ul_heap_is_immediate(&heap->base);
}

void ul_tight_trim(ul_tight_heap *heap, uint64_t bytes)
{
    ul_allocator *allocator = heap->base.allocator;
    (void)ul_tight_collect_from(heap, &(ul_demand){heap, bytes});
    ul_pages_destroy_loose(allocator, UL_PAGE_SIZE);
    *ul_tight_state_of(allocator) = (ul_tight_state){.high_water = ul_reserved_bytes(allocator)};
}

ul_status ul_tight_begin_retry(const ul_tight_heap *heap)
{
    ul_allocator *allocator = heap->base.allocator;
    if (ul_must_only_grow(allocator))
        return UL_ERR_NO_DEVICE_MEMORY;
    allocator->stats.num_alloc_retries++;
    return (ul_heap_is_immediate(&heap->base) ? ul_pending_poll : ul_pending_drain)(allocator);
}
