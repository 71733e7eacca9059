/* Whatever the policy, a plan is sound and computes the same. */
#include "plan/programs.h"

static bool share_a_buffer(const ul_program *program, ul_tensor a, ul_tensor b)
{
    const ul_tensor_node *nodes = program->tensors.items;
    return nodes[a].alias == b || nodes[b].alias == a;
}

static void assert_apart(const ul_program *program, const ul_plan_info *info)
{
    const ul_plan_buffer *end = info->buffers + info->buffer_count;
    for (const ul_plan_buffer *a = info->buffers; a < end; a++) {
        uint64_t room = a->space == UL_ON_HOST ? info->stats.host_temp_size_in_bytes
                                               : info->stats.temp_size_in_bytes;
        assert_true(a->offset % 512 == 0 && (a->owner || a->offset + a->size <= room));
        for (const ul_plan_buffer *b = a + 1; b < end; b++)
            assert_false(a->space == b->space && a->owner == b->owner && a->size && b->size &&
                         a->first_step <= b->last_step && b->first_step <= a->last_step &&
                         a->offset < b->offset + b->size && b->offset < a->offset + a->size &&
                         !share_a_buffer(program, a->tensor, b->tensor));
    }
}

static void assert_steps_add_up(const ul_program *program, const ul_plan_info *info)
{
    uint64_t moved = 0, fetched = 0, next = 0;
    double seconds = 0;
    for (const ul_plan_step *step = info->steps; step < info->steps + info->step_count; step++) {
        if (step->kind == UL_STEP_RUN)
            assert_int_equal(step->subject, next++);
        if (step->kind == UL_STEP_RECOMPUTE) {
            const ul_operation_node *again = &program->operations.items[step->subject];
            assert_true(again->layer && !again->once && !again->backward);
            seconds += again->seconds;
        }
        if (step->kind == UL_STEP_OFFLOAD || step->kind == UL_STEP_PREFETCH)
            *(step->kind == UL_STEP_OFFLOAD ? &moved : &fetched) +=
                program->tensors.items[step->subject].size;
    }
    assert_int_equal(next, program->operations.count);
    assert_true(moved == info->moved_bytes && fetched == moved &&
                seconds == info->recompute_seconds);
    assert_true(info->lower_bound_bytes <= info->stats.temp_size_in_bytes);
}

/* A hash of the outputs. *bytes is what the caller had to provide on the device. */
static uint64_t run(ul_program *program, const ul_plan *plan, uint64_t *bytes)
{
    const ul_plan_info *info = ul_plan_describe(plan);
    ul_device *device = device_named("host");
    ul_allocator *allocator = NULL;
    void *addresses[MAX_TENSORS] = {0};
    OK(ul_device_allocator(device, &allocator));
    for (ul_tensor t = 1; t < program->tensors.count; t++) {
        const ul_plan_buffer *first = &info->buffers[t - 1];
        if (first->owner != t)
            continue;
        OK(ul_alloc(allocator, first->size, NULL, &addresses[t - 1]));
        OK(ul_fill(device, NULL, addresses[t - 1], (uint8_t)t, first->size));
        *bytes += first->space == UL_ON_DEVICE ? first->size : 0;
    }
    OK(ul_plan_run(plan, &(ul_run_spec){device, NULL, addresses, .context = program}));
    OK(ul_stream_synchronize(device, NULL));
    uint64_t hash = 0;
    for (ul_tensor t = 1; t < program->tensors.count; t++) {
        const ul_tensor_node *node = &program->tensors.items[t];
        if (node->output || (node->argument && !node->donated))
            hash = ul_scramble(
                hash ^ ul_hash_bytes(addresses[info->buffers[t - 1].owner - 1], node->size));
    }
    for (ul_tensor t = 1; t < program->tensors.count; t++)
        OK(ul_free(allocator, addresses[t - 1], NULL));
    return hash;
}

/* The same hash with no plan: every tensor has memory of its own. */
static uint64_t interpret(const ul_program *program)
{
    uint8_t(*values)[1536] = calloc(MAX_TENSORS, sizeof *values);
    for (ul_tensor t = 1; t < program->tensors.count; t++)
        memset(values[t], (uint8_t)t, sizeof *values);
    for (size_t index = 0; index < program->operations.count; index++) {
        const ul_operation_node *node = &program->operations.items[index];
        digest_job *job = calloc(1, sizeof *job);
        *job =
            (digest_job){.salt = index, node->input_count, node->input_count + node->output_count};
        for (size_t i = 0; i < job->count; i++) {
            job->data[i] = values[ul_inputs_of(program, node)[i]];
            job->sizes[i] = program->tensors.items[ul_inputs_of(program, node)[i]].size;
        }
        digest(job);
    }
    uint64_t hash = 0;
    for (ul_tensor t = 1; t < program->tensors.count; t++) {
        const ul_tensor_node *node = &program->tensors.items[t];
        if (node->output || (node->argument && !node->donated))
            hash = ul_scramble(hash ^ ul_hash_bytes(values[t], node->size));
    }
    free(values);
    return hash;
}

static void test_every_policy_computes_what_the_graph_says(void **state)
{
    uint64_t moved = 0, recomputed = 0, aliased = 0;
    ul_check_streams(true);
    for (uint64_t seed = 1; seed <= 150; seed++) {
        ul_program *program = roll_program(seed, 1 + (unsigned)(seed % 4), 5);
        uint64_t expected = interpret(program), dice = seed;
        for (int round = 0; round < 6; round++) {
            ul_plan_options options = quick_options();
            options.overlap = (uint32_t)roll(&dice, 5);
            policy_text custom = custom_policy(program, roll(&dice, 243));
            ul_plan *plan = compile(program, options,
                                    round > 1 ? custom.text
                                    : round   ? "full"
                                              : "none");
            const ul_plan_info *info = ul_plan_describe(plan);
            uint64_t bytes = info->stats.temp_size_in_bytes;
            assert_apart(program, info);
            assert_steps_add_up(program, info);
            assert_int_equal(run(program, plan, &bytes), expected);
            assert_int_equal(bytes, info->total_bytes);
            moved += info->moved_bytes > 0;
            recomputed += info->recompute_seconds > 0;
            aliased += info->stats.alias_size_in_bytes > 0;
            ul_plan_destroy(plan);
        }
        ul_program_destroy(program);
    }
    ul_check_streams(false);
    assert_true(moved > 300 && recomputed > 300 && aliased > 100);
}

typedef struct relay {
    ul_device *device;
    sem_t gate;
    uint8_t seen[4096];
    bool fails;
} relay;

static ul_status produce(const ul_operation_call *call)
{
    relay *self = call->context;
    if (self->device->info.queues_calls && call->argument)
        UL_TRY(ul_stream_launch(call->device, call->stream, wait_for, &self->gate));
    return ul_fill(call->device, call->stream, call->outputs[0], call->argument ? 7 : 9, 4096);
}

static ul_status consume(const ul_operation_call *call)
{
    relay *self = call->context;
    if (self->fails)
        return ul_fail(UL_ERR_DRIVER, "the kernel is missing");
    return ul_copy(call->device, call->stream, self->seen, call->inputs[0], 4096,
                   UL_DEVICE_TO_HOST);
}

/* A tensor is made, its place goes to another, and then it is needed. */
static ul_program *relay_program(void)
{
    ul_program *program = NULL;
    OK(ul_program_create(&program));
    ul_tensor kept = add_tensor(program, (ul_tensor_spec){"query_proj", 4096});
    ul_tensor other = add_tensor(program, (ul_tensor_spec){NULL, 4096});
    ul_operation_spec first = {"make", NULL, 0, &kept, 1, .run = produce, .argument = program};
    OK(ul_program_add_operation(program, &first));
    OK(ul_program_add_operation(program,
                                &(ul_operation_spec){"spoil", NULL, 0, &other, 1, .run = produce}));
    OK(ul_program_add_operation(
        program, &(ul_operation_spec){"use", &kept, 1, .backward = true, .run = consume}));
    return program;
}

static void relay_on(const char *name, bool fails)
{
    relay self = {device_named(name), .fails = fails};
    ul_program *program = relay_program();
    ul_plan_options options = quick_options();
    options.overlap = 0;
    ul_plan *plan = compile(program, options, "qkv_proj_offloaded");
    assert_string_equal(
        ul_plan_describe(plan)->line,
        "Output size: 0, temp size: 4096, argument size: 0, host temp size: 4096, in bytes.");
    ul_stream *stream = NULL;
    ul_allocator *allocator = NULL;
    sem_init(&self.gate, 0, 0);
    OK(ul_stream_create(self.device, &stream));
    ul_check_streams(true);
    ul_status status = ul_plan_run(plan, &(ul_run_spec){self.device, stream, .context = &self});
    assert_int_equal(status, fails ? UL_ERR_DRIVER : UL_OK);
    if (fails)
        assert_error_says("operation 2 (use) failed: the kernel is missing");
    sem_post(&self.gate);
    OK(ul_stream_destroy(stream));
    ul_check_streams(false);
    assert_true(fails || (self.seen[0] == 7 && self.seen[4095] == 7));

    ul_stats stats;
    OK(ul_device_allocator(self.device, &allocator));
    OK(ul_get_stats(allocator, &stats));
    assert_int_equal(stats.allocated_bytes.all.current, 0);
    ul_plan_destroy(plan);
    ul_program_destroy(program);
}

static void test_copies_wait_for_a_stream_that_is_held_back(void **state)
{
    relay_on("host", false);
    relay_on("opencl", false);
}

static void test_a_failing_operation_is_named_and_nothing_leaks(void **state)
{
    relay_on("host", true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_policy_computes_what_the_graph_says),
        cmocka_unit_test(test_copies_wait_for_a_stream_that_is_held_back),
        cmocka_unit_test(test_a_failing_operation_is_named_and_nothing_leaks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
