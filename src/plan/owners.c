#include "plan/owners.h"

/* A donated argument, or an output that could take one's memory. */
typedef struct party {
    uint64_t size;
    ul_space space;
    uint32_t step; /* Its last use, or its first. */
    ul_tensor tensor;
} party;

typedef UL_ARRAY(party) parties;

/* A buffer's owner is kept in the first stay of its root. */
static ul_plan_buffer *head_of(const ul_schedule *schedule, ul_tensor tensor)
{
    return &schedule->stays.items[schedule->traits[tensor].root - 1];
}

static int compare_kinds(const party *a, const party *b)
{
    return a->space != b->space ? ul_compare(a->space, b->space) : ul_compare(a->size, b->size);
}

static int compare_parties(const void *left, const void *right)
{
    const party *a = left, *b = right;
    int order = compare_kinds(a, b);
    return order ? order
                 : ul_compare((uint64_t)a->step << 32 | a->tensor,
                              (uint64_t)b->step << 32 | b->tensor);
}

static ul_status find_parties(const ul_schedule *schedule, parties *donors, parties *heirs)
{
    const ul_program *program = schedule->program;
    for (ul_tensor t = 1; t < program->tensors.count; t++) {
        const ul_tensor_node *node = &program->tensors.items[t];
        const ul_plan_buffer *head = head_of(schedule, t);
        if (node->donated && !node->output && !schedule->traits[t].shares)
            UL_TRY(UL_PUSH(*donors, (party){node->size, node->space, head->last_step, t}));
        if (node->output && !node->argument && head->owner == t)
            UL_TRY(UL_PUSH(*heirs, (party){node->size, node->space, head->first_step, t}));
    }
    return UL_OK;
}

/* Gives each donated argument to the first output of its size that is written after its last use.
 */
static ul_status hand_down(ul_schedule *schedule, ul_tensor *unused)
{
    parties donors = {0}, heirs = {0};
    ul_status status = find_parties(schedule, &donors, &heirs);
    UL_SORT(donors, compare_parties);
    UL_SORT(heirs, compare_parties);
    for (size_t d = 0, h = 0; d < donors.count; d++) {
        const party *donor = &donors.items[d];
        party last_too_early = {donor->size, donor->space, donor->step, UINT32_MAX};
        while (h < heirs.count && compare_parties(&heirs.items[h], &last_too_early) < 0)
            h++;
        if (h < heirs.count && !compare_kinds(&heirs.items[h], donor)) {
            head_of(schedule, heirs.items[h++].tensor)->owner = donor->tensor;
            continue;
        }
        *unused = *unused ? *unused : donor->tensor;
        head_of(schedule, donor->tensor)->last_step = (uint32_t)ul_excess(schedule->steps.count, 1);
    }
    free(donors.items);
    free(heirs.items);
    return status;
}

static void count(const ul_tensor_node *node, bool in_argument, ul_compiled_stats *stats)
{
    bool host = node->space == UL_ON_HOST;
    if (node->argument)
        *(host ? &stats->host_argument_size_in_bytes : &stats->argument_size_in_bytes) +=
            node->size;
    if (node->output)
        *(host ? &stats->host_output_size_in_bytes : &stats->output_size_in_bytes) += node->size;
    if (node->output && in_argument)
        *(host ? &stats->host_alias_size_in_bytes : &stats->alias_size_in_bytes) += node->size;
}

ul_status ul_owners_assign(ul_schedule *schedule, ul_compiled_stats *stats, ul_tensor *unused)
{
    const ul_tensor_node *nodes = schedule->program->tensors.items;
    size_t tensors = schedule->program->tensors.count;
    *stats = (ul_compiled_stats){0};
    *unused = 0;
    for (ul_tensor t = 1; t < tensors; t++)
        if (nodes[t].argument || (nodes[t].output && !head_of(schedule, t)->owner))
            head_of(schedule, t)->owner = t;
    UL_TRY(hand_down(schedule, unused));
    for (ul_tensor t = 1; t < tensors; t++) {
        ul_plan_buffer *stay = &schedule->stays.items[t - 1];
        stay->owner = head_of(schedule, t)->owner;
        if (nodes[t].output || (nodes[t].argument && !nodes[t].donated))
            stay->last_step = (uint32_t)ul_excess(schedule->steps.count, 1);
        count(&nodes[t], nodes[stay->owner].argument, stats);
    }
    return UL_OK;
}
