/* Moving memory wastes nothing but costs driver calls, and growing is the reverse. So the cache
 * moves, until it has moved so much that growing would have been cheaper. */
#include "alloc/tight/tight.h"

#define NEVER_MOVE_BELOW (256 * UL_MIB)
#define MOVES_PER_GROWTH 2

ul_growth ul_tight_plan_growth(const ul_tight_heap *heap, uint64_t size)
{
    const ul_allocator *allocator = heap->base.allocator;
    ul_tight_state *state = ul_tight_state_of(allocator);
    uint64_t in_use = ul_allocator_current(allocator, UL_ACTIVE_BYTES) + size;
    uint64_t allowed = in_use + (uint64_t)((double)in_use * allocator->settings.tight_slack);
    allowed = ul_max(allowed, ul_max(state->high_water, NEVER_MOVE_BELOW));
    /* Moving into a layout is the last of the moves, and leaves the old pages of no use. */
    if (!heap->layout.next)
        allowed = ul_max(allowed, state->moved / MOVES_PER_GROWTH);
    ul_growth growth = {ul_excess(ul_min(allowed, allocator->limit), ul_reserved_bytes(allocator)),
                        in_use > state->most_in_use};
    state->most_in_use = ul_max(state->most_in_use, ul_min(in_use, allocator->device->total));
    return growth;
}

static ul_status collect_from(ul_tight_heap *donor, ul_tight_taker *take, uint64_t *wanted)
{
    if (!*wanted || !ul_heap_can_release(&donor->base))
        return UL_OK;
    uint64_t before = *wanted;
    UL_TRY(take(donor, wanted));
    ul_tight_state_of(donor->base.allocator)->moved += before - *wanted;
    return UL_OK;
}

ul_status ul_tight_collect(ul_tight_heap *heap, bool pressed, ul_tight_taker *take,
                           uint64_t *wanted)
{
    const ul_allocator *allocator = heap->base.allocator;
    for (size_t i = 0; *wanted && i < allocator->heaps.count; i++) {
        ul_tight_heap *donor = ul_as_tight(allocator->heaps.items[i]);
        if (donor == heap || (donor->keeps && !pressed))
            continue;
        uint64_t before = *wanted;
        UL_TRY(collect_from(donor, take, wanted));
        donor->robbed |= *wanted < before;
    }
    uint64_t before = *wanted;
    UL_TRY(collect_from(heap, take, wanted));
    if (*wanted < before)
        heap->moved_at = heap->learner.clock;
    return UL_OK;
}

void ul_tight_note_growth(ul_tight_heap *heap)
{
    ul_tight_state *state = ul_tight_state_of(heap->base.allocator);
    state->high_water = ul_max(state->high_water, ul_reserved_bytes(heap->base.allocator));
    heap->keeps |= heap->robbed;
}

ul_status ul_tight_begin_retry(ul_allocator *allocator)
{
    allocator->stats.num_alloc_retries++;
    return ul_pending_drain(allocator);
}
