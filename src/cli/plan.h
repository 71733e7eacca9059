/* `ullage plan`: its options, and a function for each kind of input. */
#ifndef UL_CLI_PLAN_H
#define UL_CLI_PLAN_H

#include "cli/cli.h"
#include "formats/input.h"
#include "ullage/plan.h"

typedef struct plan_request {
    const char *path, *name; /* The second is for messages. */
    bool json;
    ul_plan_options options; /* With the capacities as budgets, and the time limit. */
    bool has_time_limit;

    /* As they were typed, or NULL. An input is given only those that apply to it. */
    const char *remat_policy, *batch, *seq_len, *precision, *optimizer, *shards, *attention;
    const char *weight_precision, *tensor_shards, *tflops, *host_bandwidth;
    const char *platform;
    const char *output;
} plan_request;

/* Each prints its result or its complaint, and returns the exit status. `input` is text of which
 * nothing has been taken, or NULL for a folder. */
int cli_plan_hlo(const plan_request *request, ul_input *input);
int cli_plan_model(const plan_request *request, ul_input *input);
int cli_plan_buffers(const plan_request *request, ul_input *input);

#endif
