/* Turning a prediction into a layout.
 *
 * The step is packed into the heap's largest free block, and into the free parts of pages that
 * lasting blocks keep mapped anyway. The packer sees these gaps in a row, with walls between. */
#include "alloc/tight/tight.h"
#include "pack/pack.h"

#define MAX_ROUNDS 4 /* A block that outlives its period needs a place for each that it spans. */
#define MAX_SLOTS 32768
#define MAX_GAPS 1024
#define SHORT_PERIOD 16
#define LIVE_BLOCKS_PER_REQUEST 64 /* Adopting and ending both visit every block. */
#define WALL UL_BLOCK_UNIT

typedef struct gap {
    uint64_t offset; /* In the row. */
    uint64_t address, size;
} gap;

typedef struct draft {
    ul_layout layout;
    uint32_t period, count;
    ul_bitmap lasting;  /* Pages under blocks that are older than the step. */
    UL_ARRAY(gap) gaps; /* The last is the large one. */
    ul_buffer *buffers; /* The slots, then the walls. */
    uint32_t *distances;
} draft;

/* Sorts the live blocks into those that last and those that the step will free. */
static ul_status survey(const ul_tight_heap *heap, draft *plan)
{
    for (const ul_segment *segment = heap->base.segments; segment; segment = segment->next) {
        for (const ul_block *block = segment->first; block; block = block->next) {
            if (block->state == UL_BLOCK_FREE)
                continue;
            uint32_t age = heap->learner.clock - block->stamp;
            uint32_t phase = (plan->period - age % plan->period) % plan->period;
            uint32_t lifetime = plan->layout.step[phase].lifetime;
            if (age < lifetime) {
                plan->layout.moving_for = (uint32_t)ul_max(plan->layout.moving_for, lifetime - age);
            } else if (segment == plan->layout.segment) {
                ul_page_span span = ul_pages_under(segment, block->address, block->size);
                UL_TRY(ul_bitmap_reserve(&plan->lasting, span.end));
                ul_bitmap_assign(&plan->lasting, span.first, span.end, true);
            }
        }
    }
    return UL_OK;
}

static ul_status add_gap(draft *plan, uint64_t address, uint64_t size)
{
    const gap *last = plan->gaps.count ? &plan->gaps.items[plan->gaps.count - 1] : NULL;
    uint64_t offset = last ? last->offset + last->size + WALL : 0;
    return UL_PUSH(plan->gaps, (gap){offset, address, size});
}

static ul_status find_gaps(draft *plan, const ul_block *largest)
{
    const ul_segment *segment = largest->segment;
    uint64_t smallest = UINT64_MAX;
    for (uint32_t i = 0; i < plan->period; i++)
        smallest = ul_min(smallest, plan->layout.step[i].size);
    for (const ul_block *block = segment->first; block; block = block->next) {
        if (block->state != UL_BLOCK_FREE || block == largest)
            continue;
        ul_page_span span = ul_pages_under(segment, block->address, block->size);
        for (size_t first, end = span.first;
             (first = ul_bitmap_find(&plan->lasting, end, span.end, true)) < span.end;) {
            end = ul_bitmap_find(&plan->lasting, first, span.end, false);
            uint64_t from = ul_max(block->address, segment->address + first * UL_PAGE_SIZE);
            uint64_t to = ul_min(ul_block_end(block), segment->address + end * UL_PAGE_SIZE);
            if (to - from >= smallest && plan->gaps.count < MAX_GAPS)
                UL_TRY(add_gap(plan, from, to - from));
        }
    }
    return add_gap(plan, largest->address, largest->size);
}

/* Leaves each slot's address in its buffer. Fails if the packing is not worth having. */
static ul_status pack(draft *plan)
{
    size_t walls = plan->gaps.count - 1, total = plan->count + walls;
    const gap *gaps = plan->gaps.items;
    if (!(plan->buffers = calloc(total, sizeof *plan->buffers)))
        return UL_ERR_NO_HOST_MEMORY;
    for (uint32_t i = 0; i < plan->count; i++) {
        const ul_request *request = &plan->layout.step[i % plan->period];
        plan->buffers[i] =
            (ul_buffer){.size = request->size, .start = i, .length = request->lifetime};
    }
    for (size_t i = 0; i < walls; i++)
        plan->buffers[plan->count + i] = (ul_buffer){.size = WALL,
                                                     .offset = gaps[i + 1].offset - WALL,
                                                     .length = plan->count,
                                                     .fixed = true};

    uint64_t load, height, base = gaps[walls].offset;
    UL_TRY(ul_pack_load(plan->buffers, total, plan->count, &load));
    UL_TRY(ul_pack(plan->buffers, total, plan->count, base + load + load / 1024, &height));
    if (height > base + load + load / 16 + 2 * UL_PAGE_SIZE)
        return UL_ERR_NO_DEVICE_MEMORY;

    for (ul_buffer *buffer = plan->buffers; buffer < plan->buffers + plan->count; buffer++) {
        const gap *home = &gaps[walls];
        while (home->offset > buffer->offset)
            home--;
        if (buffer->offset + buffer->size > home->offset + home->size)
            return UL_ERR_NO_DEVICE_MEMORY;
        buffer->offset += home->address - home->offset;
    }
    return UL_OK;
}

static ul_status make_slots(draft *plan, ul_block_store *store)
{
    ul_layout *layout = &plan->layout;
    layout->slots = calloc(plan->count, sizeof *layout->slots);
    plan->distances = calloc(plan->count, sizeof *plan->distances);
    if (!layout->slots || !plan->distances)
        return UL_ERR_NO_HOST_MEMORY;
    UL_TRY(ul_pack_reuse_distances(plan->buffers, plan->count, plan->distances));
    for (const ul_buffer *buffer = plan->buffers; buffer < plan->buffers + plan->count; buffer++)
        UL_TRY(ul_bitmap_reserve(
            &layout->held, ul_pages_under(layout->segment, buffer->offset, buffer->size).end));
    UL_TRY(ul_block_store_reserve(store, plan->count));

    for (uint32_t i = 0; i < plan->count; i++) {
        ul_block *block = layout->slots[i].block = ul_block_take(store);
        *block = (ul_block){.address = plan->buffers[i].offset,
                            .size = plan->buffers[i].size,
                            .segment = layout->segment,
                            .due = &layout->slots[(i + plan->distances[i]) % plan->count].due,
                            .planned = true};
    }
    layout->next = layout->slots;
    layout->end = layout->slots + plan->count;
    return UL_OK;
}

static ul_status build(ul_tight_heap *heap, draft *plan, uint32_t longest)
{
    uint32_t rounds = (longest + plan->period - 1) / plan->period;
    const ul_block *largest = ul_fit_largest(&heap->free);
    plan->count = rounds * plan->period;
    if (!largest || !rounds || rounds > MAX_ROUNDS || plan->count > MAX_SLOTS)
        return UL_ERR_NO_DEVICE_MEMORY;
    plan->layout.segment = largest->segment;
    UL_TRY(survey(heap, plan));
    UL_TRY(find_gaps(plan, largest));
    UL_TRY(pack(plan));
    return make_slots(plan, &heap->base.lane->store);
}

/* A short cycle that needs nothing of the device is served as well without a layout. */
static bool is_worth_trying(const ul_tight_heap *heap)
{
    const ul_learner *learner = &heap->learner;
    bool calm = learner->clock - heap->grown_at > learner->run;
    return !(calm && learner->period < SHORT_PERIOD) &&
           learner->run >= heap->base.lane->table.count / LIVE_BLOCKS_PER_REQUEST;
}

void ul_tight_adopt(ul_tight_heap *heap)
{
    ul_learner *learner = &heap->learner;
    draft plan = {.period = learner->period};
    uint64_t delay = learner->run;
    if (is_worth_trying(heap) && (plan.layout.step = calloc(plan.period, sizeof(ul_request)))) {
        uint32_t longest = ul_learner_predict(learner, plan.layout.step);
        if (!longest && learner->run < MAX_ROUNDS * plan.period)
            delay = plan.period / 32 + 1;
        if (build(heap, &plan, longest) == UL_OK)
            heap->layout = plan.layout;
    }
    if (!heap->layout.next) {
        ul_learner_postpone(learner, delay);
        ul_layout_clear(&plan.layout);
    }
    ul_bitmap_clear(&plan.lasting);
    free(plan.gaps.items);
    free(plan.buffers);
    free(plan.distances);
}
