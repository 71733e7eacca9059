/* Single rules of docs/graphs.md, each on the smallest program that shows it. */
#include "plan/programs.h"

static ul_program *start(ul_tensor_spec argument)
{
    ul_program *program = NULL;
    argument.argument = true;
    OK(ul_program_create(&program));
    add_tensor(program, argument);
    return program;
}

/* Layer 0 stands for the backward pass. */
static ul_tensor derive(ul_program *program, ul_tensor input, ul_tensor_spec spec, uint32_t layer)
{
    ul_tensor output = add_tensor(program, spec);
    OK(ul_program_add_operation(
        program, &(ul_operation_spec){"f", &input, 1, &output, 1, 1, layer, .backward = !layer}));
    return output;
}

static void only_a_donated_argument_may_be_overwritten(void **state)
{
    ul_program *program = start((ul_tensor_spec){"x", 512});
    ul_tensor tensor;
    assert_int_equal(
        ul_program_add_tensor(program, &(ul_tensor_spec){"y", 512, .alias = 1}, &tensor),
        UL_ERR_INVALID_ARGUMENT);
    assert_error_says("not donated");
    ul_program_destroy(program);
}

static void donated_memory_counts_once_in_either_space(void **state)
{
    for (ul_space space = UL_ON_DEVICE; space <= UL_ON_HOST; space++) {
        ul_program *program = start((ul_tensor_spec){"x", 1024, .donated = true, .space = space});
        derive(program, 1, (ul_tensor_spec){"y", 1024, .output = true, .alias = 1, .space = space},
               1);
        ul_plan_info info = figures(program, quick_options(), "none");
        assert_int_equal(space == UL_ON_HOST ? info.host_total_bytes : info.total_bytes, 1024);
        ul_program_destroy(program);
    }
}

/* Without the rule, the shared memory would follow the larger tensor at once, at 1001. */
static void shared_memory_has_the_strictest_alignment(void **state)
{
    ul_program *program = start((ul_tensor_spec){"x", 512});
    ul_tensor odd = derive(program, 1, (ul_tensor_spec){"odd", 1001, .alignment = 1}, 1);
    ul_tensor strict = derive(program, odd, (ul_tensor_spec){"strict", 600, .alignment = 256}, 1);
    derive(program, strict, (ul_tensor_spec){"lax", 600, .alias = strict, .alignment = 1}, 1);
    ul_plan *plan = compile(program, quick_options(), "none");
    assert_int_equal(ul_plan_describe(plan)->buffers[strict - 1].offset % 256, 0);
    ul_plan_destroy(plan);
    ul_program_destroy(program);
}

static void a_chain_is_recomputed_from_its_start(void **state)
{
    ul_program *program = start((ul_tensor_spec){"x", 512});
    ul_tensor last = 1;
    for (int i = 0; i < 3; i++)
        last = derive(program, last, (ul_tensor_spec){"inner", 512}, 1);
    derive(program, last, (ul_tensor_spec){"gradient", 512, .output = true}, 0);
    ul_plan *plan = compile(program, quick_options(), "full");
    const ul_plan_info *info = ul_plan_describe(plan);
    assert_int_equal(info->step_count, 7);
    for (uint32_t i = 0; i < 3; i++)
        assert_true(info->steps[3 + i].kind == UL_STEP_RECOMPUTE &&
                    info->steps[3 + i].subject == i);
    ul_plan_destroy(plan);
    ul_program_destroy(program);
}

/* A fate is d for the device, r to be recomputed or o to be offloaded. */
static void a_named_policy_saves_what_it_names(void **state)
{
    static const char *const NAMES[] = {"query_proj", "out_proj", "context", "mlpwi", "mlpwo"};
    static const struct {
        const char *policy, *fates;
    } CASES[] = {{"none", "ddddd"},
                 {"full", "rrrrr"},
                 {"minimal", "ddrdd"},
                 {"minimal_with_context", "ddddd"},
                 {"save_dot_except_mlpwi", "ddrrd"},
                 {"save_dot_with_context_except_mlp", "dddrr"},
                 {"save_dot_except_mlp", "ddrrr"},
                 {"save_qkv_proj", "drrrr"},
                 {"save_out_proj", "rdrrr"},
                 {"qkv_proj_offloaded", "orrrr"},
                 {"minimal_offloaded", "ooroo"}};
    for (size_t i = 0; i < UL_COUNT_OF(NAMES); i++) {
        ul_program *program = start((ul_tensor_spec){"x", 512});
        derive(program, derive(program, 1, (ul_tensor_spec){NAMES[i], 512}, 1),
               (ul_tensor_spec){NULL, 512, .output = true}, 0);
        for (size_t j = 0; j < UL_COUNT_OF(CASES); j++) {
            ul_plan_info info = figures(program, quick_options(), CASES[j].policy);
            assert_int_equal(info.moved_bytes             ? 'o'
                             : info.recompute_seconds > 0 ? 'r'
                                                          : 'd',
                             CASES[j].fates[i]);
        }
        ul_program_destroy(program);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_donated_argument_may_be_overwritten),
        cmocka_unit_test(donated_memory_counts_once_in_either_space),
        cmocka_unit_test(shared_memory_has_the_strictest_alignment),
        cmocka_unit_test(a_chain_is_recomputed_from_its_start),
        cmocka_unit_test(a_named_policy_saves_what_it_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
