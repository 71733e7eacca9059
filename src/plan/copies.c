/* Where copies start and are awaited. Each run has a slot for itself and one for each phase of a
 * move after it, and a counting sort by slot gives the steps. */
#include <string.h>

#include "plan/schedule.h"

enum { RUN, LEAVE, LEFT, RETURN, RETURNED, SLOTS };

typedef struct itinerary {
    size_t slots[SLOTS];
} itinerary;

static itinerary itinerary_of(const ul_schedule *self, const ul_move *move)
{
    uint64_t due = move->needed - 1, written = move->written;
    uint64_t left = ul_min(ul_max(move->last_read, written + self->overlap), due);
    uint64_t back = ul_max(ul_excess(due, self->overlap), left);
    return (itinerary){{0, written * SLOTS + LEAVE, left * SLOTS + LEFT, back * SLOTS + RETURN,
                        due * SLOTS + RETURNED}};
}

/* Leaves in `places` the first step of each slot. */
static ul_status count_slots(ul_schedule *self)
{
    size_t count = self->runs.count * SLOTS + 1;
    UL_TRY(UL_RESERVE(self->places, count));
    uint32_t *places = memset(self->places.items, 0, count * sizeof *places);
    for (size_t run = 0; run < self->runs.count; run++)
        places[run * SLOTS + 1] = 1;
    for (size_t i = 0; i < self->moves.count; i++) {
        itinerary way = itinerary_of(self, &self->moves.items[i]);
        for (size_t phase = LEAVE; phase < SLOTS; phase++)
            places[way.slots[phase] + 1]++;
    }
    for (size_t slot = 1; slot < count; slot++)
        places[slot] += places[slot - 1];
    self->steps.count = places[count - 1];
    return UL_RESERVE(self->steps, self->steps.count + 1);
}

static void place_move(ul_schedule *self, const ul_move *move)
{
    static const ul_step_kind KINDS[] = {UL_STEP_RUN, UL_STEP_OFFLOAD, UL_STEP_AWAIT,
                                         UL_STEP_PREFETCH, UL_STEP_AWAIT};
    itinerary way = itinerary_of(self, move);
    uint32_t at[SLOTS];
    for (size_t phase = LEAVE; phase < SLOTS; phase++) {
        at[phase] = self->places.items[way.slots[phase]]++;
        self->steps.items[at[phase]] = (ul_plan_step){KINDS[phase], move->tensor};
    }
    ul_plan_buffer *first = &self->stays.items[move->tensor - 1];
    ul_plan_buffer *host = &self->stays.items[move->host], *second = host + 1;
    first->last_step = at[LEFT];
    host->first_step = at[LEAVE];
    host->last_step = at[RETURNED];
    second->first_step = at[RETURN];
}

ul_status ul_schedule_add_copies(ul_schedule *schedule)
{
    UL_TRY(count_slots(schedule));
    for (size_t run = 0; run < schedule->runs.count; run++)
        schedule->steps.items[schedule->places.items[run * SLOTS]] = schedule->runs.items[run];
    for (size_t i = 0; i < schedule->stays.count; i++) {
        ul_plan_buffer *stay = &schedule->stays.items[i];
        stay->first_step = schedule->places.items[(size_t)stay->first_step * SLOTS];
        stay->last_step = schedule->places.items[(size_t)stay->last_step * SLOTS];
    }
    for (size_t i = 0; i < schedule->moves.count; i++)
        place_move(schedule, &schedule->moves.items[i]);
    return UL_OK;
}
