#include "explain/replay.h"

#define EVENT_BUDGET ((uint64_t)20000000) /* For all trials together: a second or two. */
#define FLUSHES_DOUBTED 8                 /* Before each divergence. */

typedef struct calibration {
    ul_timeline *timeline;
    ul_replay_options options;
    uint64_t spent;
    size_t agreed; /* The first divergence under the present reasons. */
} calibration;

static ul_status find_divergence(calibration *self, size_t *out)
{
    ul_replay_result result;
    UL_TRY(ul_replay(self->timeline, &self->options, &result));
    *out = result.placements.first_divergence;
    self->spent +=
        ul_min(*out, self->timeline->device->records.count) + self->timeline->older.count + 1000;
    return UL_OK;
}

static ul_status try_other_reasons(calibration *self, ul_flush *flush)
{
    ul_reason guess = flush->reason, best = guess;
    for (ul_reason reason = 0; reason < UL_REASON_COUNT && self->agreed != SIZE_MAX; reason++) {
        size_t agreed;
        if (reason == guess)
            continue;
        ul_timeline_set_reason(self->timeline, flush, reason);
        UL_TRY(find_divergence(self, &agreed));
        if (agreed > self->agreed) {
            self->agreed = agreed;
            best = reason;
        }
    }
    ul_timeline_set_reason(self->timeline, flush, best);
    return UL_OK;
}

/* Tries the latest uncertain flushes before the divergence, until it moves. */
static ul_status doubt_flushes(calibration *self)
{
    size_t divergence = self->agreed, doubted = 0;
    for (size_t i = self->timeline->flushes.count;
         i-- > 0 && doubted < FLUSHES_DOUBTED && self->agreed == divergence;) {
        ul_flush *flush = &self->timeline->flushes.items[i];
        if (flush->is_certain || flush->first > divergence)
            continue;
        doubted++;
        UL_TRY(try_other_reasons(self, flush));
    }
    return UL_OK;
}

ul_status ul_timeline_calibrate(ul_timeline *timeline, ul_progress *progress)
{
    bool in_doubt = false;
    for (size_t i = 0; i < timeline->flushes.count; i++)
        in_doubt |= !timeline->flushes.items[i].is_certain;
    if (!in_doubt)
        return UL_OK;
    calibration self = {timeline,
                        {.policy = UL_POLICY_TORCH,
                         .settings = timeline->settings,
                         .until_divergence = true,
                         .progress = progress}};
    UL_TRY(find_divergence(&self, &self.agreed));
    for (size_t before = SIZE_MAX;
         self.agreed != SIZE_MAX && self.agreed != before && self.spent < EVENT_BUDGET;) {
        before = self.agreed;
        UL_TRY(doubt_flushes(&self));
    }
    return UL_OK;
}
