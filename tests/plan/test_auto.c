#include "plan/policy.h"
#include "plan/programs.h"

enum { NAMES = 4, MIXES = 81, BUDGETS = 8 };

static bool fits(const ul_plan_info *info, const ul_plan_options *options)
{
    return info->total_bytes <= options->device_budget &&
           info->host_total_bytes <= options->host_budget;
}

/* It also proves that the policy that "auto" names gives the same plan. */
static ul_plan_info choose(const ul_program *program, ul_plan_options options)
{
    ul_plan *plan = compile(program, options, "auto");
    ul_plan_info info = *ul_plan_describe(plan),
                 again = figures(program, options, info.remat_policy);
    assert_memory_equal(&info.stats, &again.stats, sizeof info.stats);
    assert_true(info.extra_seconds == again.extra_seconds && info.fits == fits(&info, &options));
    assert_int_equal(info.device_excess, ul_excess(info.total_bytes, options.device_budget));
    assert_int_equal(info.warning && strstr(info.warning, "no mix fits"), !info.fits);
    ul_plan_destroy(plan);
    return info;
}

static void assert_is_best(const ul_plan_info *chosen, const ul_plan_info *all,
                           const ul_plan_options *options)
{
    double cheapest = 1e9;
    uint64_t smallest = UINT64_MAX;
    for (const ul_plan_info *at = all; at <= all + MIXES; at++) {
        if (fits(at, options) && at->extra_seconds < cheapest)
            cheapest = at->extra_seconds;
        if (at->host_total_bytes <= options->host_budget)
            smallest = ul_min(smallest, at->total_bytes);
    }
    assert_int_equal(chosen->fits, cheapest < 1e9);
    assert_true(chosen->fits ? chosen->extra_seconds == cheapest : chosen->total_bytes == smallest);
}

static void test_it_equals_exhaustive_search(void **state)
{
    unsigned mixed = 0, unfit = 0;
    for (uint64_t seed = 1; seed <= 40; seed++) {
        ul_program *program = roll_program(seed, 3, NAMES);
        ul_plan_options options = quick_options();
        options.overlap = (uint32_t)(seed % 3);
        ul_plan_info all[MIXES + 1];
        uint64_t lowest = UINT64_MAX, previous = UINT64_MAX;
        for (size_t i = 0; i <= MIXES; i++) {
            all[i] = figures(program, options, i < MIXES ? custom_policy(program, i).text : "none");
            lowest = ul_min(lowest, all[i].total_bytes);
        }
        options.host_budget = seed % 2 ? UL_NO_LIMIT : all[0].host_total_bytes + seed % 8 * 512;
        for (uint64_t i = BUDGETS + 1; i--;) {
            options.device_budget =
                lowest - 1 + (all[MIXES].total_bytes + 1 - lowest) * i / BUDGETS;
            ul_plan_info chosen = choose(program, options);
            assert_is_best(&chosen, all, &options);
            assert_true(chosen.total_bytes <= previous);
            previous = chosen.total_bytes;
            mixed += chosen.moved_bytes && chosen.recompute_seconds > 0;
            unfit += !chosen.fits;
        }
        ul_program_destroy(program);
    }
    assert_true(mixed > 30 && unfit >= 40);
}

static void test_with_too_many_names_it_still_beats_the_named_policies(void **state)
{
    ul_program *program = roll_program(1, 12, 30);
    ul_plan_options options = quick_options();
    uint64_t top = figures(program, options, "none").total_bytes, previous = UINT64_MAX;
    uint64_t full = figures(program, options, "full").total_bytes;
    unsigned better = 0;
    for (uint64_t i = 0; i < 3; i++) {
        options.device_budget = top - (top - full) * (i + 1) / 3;
        ul_plan_info chosen = choose(program, options);
        double cheapest = 1e9;
        const ul_named_policy *named;
        for (size_t n = 0; (named = ul_named_policy_at(n)); n++) {
            ul_plan_info other = figures(program, options, named->name);
            cheapest =
                other.fits && other.extra_seconds < cheapest ? other.extra_seconds : cheapest;
        }
        assert_true(chosen.fits && chosen.extra_seconds <= cheapest &&
                    chosen.total_bytes <= previous);
        better += chosen.extra_seconds < cheapest;
        previous = chosen.total_bytes;
    }
    assert_true(better >= 2);
    ul_program_destroy(program);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_it_equals_exhaustive_search),
        cmocka_unit_test(test_with_too_many_names_it_still_beats_the_named_policies),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
