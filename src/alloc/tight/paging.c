/* Bringing pages to where they are needed. A page is idle if it is mapped, lies wholly inside a
 * free block, and no layout holds it. */
#include "alloc/tight/tight.h"

/* The highest go first, because blocks are cut from the low end. */
ul_status ul_tight_loosen(ul_tight_heap *donor, const ul_block *block, ul_demand *demand,
                          bool *ready)
{
    static const ul_bitmap NONE;
    ul_segment *segment = block->segment;
    const ul_bitmap *held = segment == donor->layout.segment ? &donor->layout.held : &NONE;
    size_t low = (block->address - segment->address + UL_PAGE_SIZE - 1) / UL_PAGE_SIZE;
    size_t end = (ul_block_end(block) - segment->address) / UL_PAGE_SIZE;
    while (demand->wanted && (end = ul_bitmap_last_end(&segment->mapped, held, low, end)) > low) {
        UL_TRY(ul_tight_await(donor, demand, ready));
        if (!*ready)
            break;
        size_t first = end - 1;
        while (first > low && (end - first) * UL_PAGE_SIZE < demand->wanted &&
               ul_bitmap_test(&segment->mapped, first - 1) && !ul_bitmap_test(held, first - 1))
            first--;
        ul_pages_unmap(segment, first, end);
        demand->wanted = ul_excess(demand->wanted, (end - first) * UL_PAGE_SIZE);
        end = first;
    }
    return UL_OK;
}

/* Creates pages until `count` are loose, or the limit or the device allows no more. */
static ul_status create_pages(ul_allocator *allocator, size_t count)
{
    uint64_t room = ul_excess(allocator->limit, ul_reserved_bytes(allocator)) / UL_PAGE_SIZE;
    ul_status status = ul_pages_create(allocator, ul_min(count, room), UL_PAGE_SIZE);
    return status == UL_ERR_NO_DEVICE_MEMORY ? UL_OK : status;
}

static ul_status gather(ul_tight_heap *heap, size_t count, uint64_t size, bool pressed)
{
    ul_allocator *allocator = heap->base.allocator;
    uint64_t needed = count * UL_PAGE_SIZE;
    ul_demand demand = ul_tight_demand(heap, needed, size, pressed);
    UL_TRY(ul_tight_collect(&demand));
    UL_TRY(create_pages(allocator, count));
    /* What the device refused, and what is held above a limit that was set later. */
    demand.wanted = ul_max(ul_excess(count, allocator->loose_pages.count) * UL_PAGE_SIZE,
                           ul_excess(ul_reserved_bytes(allocator) + needed, allocator->limit));
    UL_TRY(ul_tight_collect(&demand));
    return demand.wanted ? UL_ERR_NO_DEVICE_MEMORY : UL_OK;
}

ul_status ul_tight_back(ul_tight_heap *heap, ul_segment *segment, ul_span span, uint64_t size,
                        bool pressed)
{
    const ul_bitmap *mapped = &segment->mapped;
    size_t missing = span.end - span.first - ul_bitmap_count(mapped, span.first, span.end);
    if (!missing)
        return UL_OK;
    ul_status status = gather(heap, missing, size, pressed);
    ul_span run = {.end = span.first};
    while (status == UL_OK && ul_bitmap_next_run(mapped, false, span.end, &run))
        status = ul_pages_map(segment, run.first, run.end);
    if (status == UL_OK)
        ul_tight_note_growth(heap, size);
    return status;
}
