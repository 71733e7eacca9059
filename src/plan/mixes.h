/* The mixes of keeping, recomputing and offloading that "auto" chooses from: every named policy,
 * and all of the custom form if that is few enough, else a promising part. They do not depend on
 * the budgets, which is why a smaller budget never gives a larger plan. */
#ifndef UL_PLAN_MIXES_H
#define UL_PLAN_MIXES_H

#include "plan/plan.h"

typedef struct ul_mix {
    double cost;
    uint64_t totals[UL_SPACES]; /* Before packing, which can only add. */
    size_t number;              /* The named policies come first, in their order. */
} ul_mix;

typedef struct ul_mixes {
    UL_ARRAY(ul_mix) list;
    UL_ARRAY(ul_choice) choices; /* `width` for each number. */
    size_t width;
} ul_mixes;

/* Start from zeros, and free both arrays. It drafts in `plan`. */
ul_status ul_mixes_find(ul_mixes *mixes, ul_plan *plan);

static inline const ul_choice *ul_choices_of(const ul_mixes *mixes, const ul_mix *mix)
{
    return mixes->choices.items + mix->number * mixes->width;
}

#endif
