/* Bringing pages to where they are needed. A page is idle if it is mapped, lies wholly inside a
 * free block, and no layout holds it. */
#include "alloc/tight/tight.h"

/* Makes the block's idle pages loose, the highest first: blocks are cut from the low end. */
static ul_status loosen_block(ul_tight_heap *heap, const ul_block *block, uint64_t *wanted)
{
    static const ul_bitmap NONE;
    ul_segment *segment = block->segment;
    const ul_bitmap *held = segment == heap->layout.segment ? &heap->layout.held : &NONE;
    size_t low = (block->address - segment->address + UL_PAGE_SIZE - 1) / UL_PAGE_SIZE;
    size_t end = (ul_block_end(block) - segment->address) / UL_PAGE_SIZE;
    while (*wanted && (end = ul_bitmap_last_end(&segment->mapped, held, low, end)) > low) {
        size_t first = end - 1;
        while (first > low && (end - first) * UL_PAGE_SIZE < *wanted &&
               ul_bitmap_test(&segment->mapped, first - 1) && !ul_bitmap_test(held, first - 1))
            first--;
        UL_TRY(ul_heap_wait(&heap->base));
        ul_pages_unmap(segment, first, end);
        *wanted -= ul_min(*wanted, (end - first) * UL_PAGE_SIZE);
        end = first;
    }
    return UL_OK;
}

/* The largest blocks give first: best fit comes to them last. */
static ul_status loosen_heap(ul_tight_heap *heap, uint64_t *wanted)
{
    unsigned index = UL_CLASS_COUNT - 1, lowest = ul_class_of(UL_PAGE_SIZE);
    while ((index = ul_classes_below(&heap->free, index)) != UL_NO_CLASS && index >= lowest) {
        for (ul_block **head = &heap->free.heads[index]; !((*head)->stamp & UL_FIT_BARE);) {
            UL_TRY(loosen_block(heap, *head, wanted));
            if (!*wanted)
                return UL_OK;
            (*head)->stamp |= UL_FIT_BARE;
            *head = (*head)->right;
        }
    }
    return UL_OK;
}

/* Loosens idle pages until `count` are loose, or none is left. */
static ul_status move_pages(ul_tight_heap *heap, size_t count, bool pressed)
{
    uint64_t wanted = ul_excess(count, heap->base.allocator->loose_pages.count) * UL_PAGE_SIZE;
    return ul_tight_collect(heap, pressed, loosen_heap, &wanted);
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
    ul_growth growth = ul_tight_plan_growth(heap, size);
    UL_TRY(move_pages(heap, ul_excess(count, growth.allowance / UL_PAGE_SIZE),
                      pressed || growth.is_record));
    UL_TRY(create_pages(allocator, count));
    UL_TRY(move_pages(heap, count, pressed));
    if (allocator->loose_pages.count < count)
        return UL_ERR_NO_DEVICE_MEMORY;
    /* A limit may have been set below what was held already. */
    bool over = ul_reserved_bytes(allocator) + count * UL_PAGE_SIZE > allocator->limit;
    if (over && pressed)
        UL_TRY(move_pages(heap, 2 * allocator->page_count, true));
    over = ul_reserved_bytes(allocator) + count * UL_PAGE_SIZE > allocator->limit;
    return over ? UL_ERR_NO_DEVICE_MEMORY : UL_OK;
}

ul_status ul_tight_back(ul_tight_heap *heap, ul_segment *segment, ul_page_span span, uint64_t size,
                        bool pressed)
{
    const ul_bitmap *mapped = &segment->mapped;
    size_t missing = span.end - span.first - ul_bitmap_count(mapped, span.first, span.end);
    if (!missing)
        return UL_OK;
    ul_status status = gather(heap, missing, size, pressed);
    for (size_t first, end = span.first;
         status == UL_OK && (first = ul_bitmap_find(mapped, end, span.end, false)) < span.end;) {
        end = ul_bitmap_find(mapped, first, span.end, true);
        status = ul_pages_map(segment, first, end);
    }
    if (status == UL_OK)
        ul_tight_note_growth(heap);
    return status;
}

ul_status ul_tight_release_pages(ul_tight_heap *heap)
{
    uint64_t everything = UINT64_MAX;
    ul_status status = loosen_heap(heap, &everything);
    ul_pages_destroy_loose(heap->base.allocator, UL_PAGE_SIZE);
    return status == UL_OK ? ul_tight_release_segments(heap, &everything) : status;
}
