/* What a policy may do with each tensor. It depends on the program alone. */
#ifndef UL_PLAN_TRAITS_H
#define UL_PLAN_TRAITS_H

#include "plan/program.h"

typedef struct ul_traits {
    ul_tensor root; /* The first tensor in its buffer. */
    bool shares;    /* Its buffer has others. */
    /* Both are false if no policy makes the backward pass need it. */
    bool can_recompute, can_offload;
} ul_traits;

/* An array by tensor, which the caller frees. Fails if a tensor is never written. */
ul_status ul_traits_find(const ul_program *program, ul_traits **out);

#endif
