/* What only C callers can do. The results are tested from Python, and beside each kernel. */
#include <math.h>

#include "support.h"

static float query[2][4] = {{1, 0, 0, 0}, {0, 2, 0, 0}}, value[2] = {10, 20}, output[2];
static const uint32_t HALVES[] = {0, 1, 2};

static ul_attention_problem sound_problem(void)
{
    return (ul_attention_problem){UL_FLOAT32,
                                  1,
                                  2,
                                  2,
                                  1,
                                  1,
                                  4,
                                  1,
                                  .query = ul_dense_view(query, 2, 1, 4),
                                  .key = ul_dense_view(query, 2, 1, 4),
                                  .value = ul_dense_view(value, 2, 1, 1),
                                  .output = ul_dense_view(output, 2, 1, 1)};
}

static bench open_host(void)
{
    bench self = {device_named("host")};
    OK(ul_allocator_create(self.device, UL_POLICY_TIGHT, NULL, &self.allocator));
    return self;
}

static void the_workspace_is_the_allocators_or_the_callers(void **state)
{
    bench self = open_host();
    ul_attention_problem problem = sound_problem();
    uint64_t size;
    problem.causal = true;
    OK(ul_attention_workspace(self.device, &problem, false, &size));
    OK(ul_attention(self.allocator, NULL, &problem));
    assert_int_equal(stats_of(&self).requested_bytes.all.peak, size);
    assert_int_equal(stats_of(&self).requested_bytes.all.current, 0);

    problem.workspace = aligned_alloc(512, ul_round_up(size, 512));
    OK(ul_attention(self.allocator, NULL, &problem));
    OK(ul_stream_synchronize(self.device, NULL));
    assert_int_equal(stats_of(&self).allocation.all.allocated, 1);
    assert_float_equal(output[0], 10, 1e-5);
    assert_float_equal(output[1], 10 + 10 / (1 + expf(-2)), 1e-5);
    free(problem.workspace);
    ul_allocator_destroy(self.allocator);
}

#define REFUSED(change, words)                                                                     \
    do {                                                                                           \
        ul_attention_problem problem = sound_problem();                                            \
        change;                                                                                    \
        expect_refusal(&self, &problem, words);                                                    \
    } while (0)

static void expect_refusal(const bench *self, const ul_attention_problem *problem,
                           const char *words)
{
    assert_int_equal(ul_attention(self->allocator, NULL, problem), UL_ERR_INVALID_ARGUMENT);
    assert_error_says(words);
}

static void a_wrong_argument_is_named(void **state)
{
    bench self = open_host();
    REFUSED(problem.head_size = 257, "head_size is 257");
    REFUSED(problem.query_length = 0, "query_length is 0");
    REFUSED(problem.key_heads = 2, "multiple of key_heads");
    REFUSED(problem.batch = problem.heads = INT32_MAX, "too large together");
    REFUSED(problem.dtype = (ul_dtype)7, "dtype 7");
    REFUSED(problem.dropout = NAN, "dropout is");
    REFUSED((problem.has_scale = true, problem.scale = INFINITY), "scale");
    REFUSED(problem.workspace = ul_pointer(8), "workspace");
    REFUSED(problem.value.data = NULL, "value is NULL");
    REFUSED(problem.key.data = (char *)query + 1, "key is not aligned");
    REFUSED(problem.output.strides[1] = 0, "output is written");
    REFUSED(problem.query.strides[1] = INT64_MIN, "stride 1 of query");
    REFUSED(problem.sequences = 2, "query_starts is NULL");
    REFUSED((problem.sequences = 1, problem.query_starts = HALVES),
            "query_starts runs from 0 to 1");
    REFUSED((problem.sequences = 2, problem.query_starts = HALVES,
             problem.key_starts = (const uint32_t[]){0, 3, 2}),
            "key_starts falls");

    ul_attention_problem problem = sound_problem();
    ul_attention_gradients gradients = {problem.output, problem.query, problem.key, problem.value};
    assert_int_equal(ul_attention_backward(self.allocator, NULL, &problem, &gradients),
                     UL_ERR_INVALID_ARGUMENT);
    assert_error_says("logsumexp is NULL");
    assert_int_equal(stats_of(&self).allocation.all.allocated, 0);
    ul_allocator_destroy(self.allocator);
}

/* ul_alloc() would wait for this stream, to move the idle pages of its large heap. */
static void it_does_not_wait_for_pages(void **state)
{
    bench self = open_host();
    ul_attention_problem problem = sound_problem();
    sem_t gate;
    sem_init(&gate, 0, 0);
    drop(&self, take(&self, 300 * UL_MIB, 0));
    OK(ul_stream_launch(self.device, NULL, wait_for, &gate));
    OK(ul_attention(self.allocator, NULL, &problem));
    assert_int_equal(stats_of(&self).reserved_bytes.all.current, 302 * UL_MIB);
    sem_post(&gate);
    ul_allocator_destroy(self.allocator);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_workspace_is_the_allocators_or_the_callers),
        cmocka_unit_test(a_wrong_argument_is_named),
        cmocka_unit_test(it_does_not_wait_for_pages),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
