#include "kernels.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define LEARNING_RATE 0.1F

void linear(float *const *t, size_t from, size_t to)
{
    const float *x = t[0], *weight = t[1];
    float *y = memset(t[2], 0, sizeof(float) * TOKENS * to);
    for (size_t row = 0; row < TOKENS; row++)
        for (size_t i = 0; i < from; i++)
            for (size_t j = 0; j < to; j++)
                y[row * to + j] += x[row * from + i] * weight[i * to + j];
}

void linear_backward(float *const *t, size_t from, size_t to)
{
    const float *x = t[0], *weight = t[1], *dy = t[2];
    float *dx = t[3], *dweight = memset(t[4], 0, sizeof(float) * from * to);
    for (size_t row = 0; row < TOKENS; row++)
        for (size_t i = 0; i < from; i++) {
            float sum = 0;
            for (size_t j = 0; j < to; j++) {
                sum += dy[row * to + j] * weight[i * to + j];
                dweight[i * to + j] += x[row * from + i] * dy[row * to + j];
            }
            dx[row * from + i] = sum;
        }
}

static float mean_product(const float *a, const float *b, size_t count)
{
    float sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum / (float)count;
}

static float inverse_rms(const float *x, size_t count)
{
    return 1 / sqrtf(mean_product(x, x, count) + 1e-6F);
}

void norm(float *const *t, size_t from, size_t to)
{
    for (size_t at = 0; at < TOKENS * from; at += from) {
        float scale = inverse_rms(t[0] + at, from);
        for (size_t i = at; i < at + from; i++)
            t[1][i] = t[0][i] * scale;
    }
}

void norm_backward(float *const *t, size_t from, size_t to)
{
    const float *x = t[0], *dy = t[1];
    for (size_t at = 0; at < TOKENS * from; at += from) {
        float scale = inverse_rms(x + at, from);
        float along = mean_product(x + at, dy + at, from) * scale * scale;
        for (size_t i = at; i < at + from; i++)
            t[3][i] = t[2][i] + scale * (dy[i] - x[i] * along);
    }
}

static float sigmoid(float x)
{
    return 1 / (1 + expf(-x));
}

void gate(float *const *t, size_t from, size_t to)
{
    for (size_t i = 0; i < TOKENS * from; i++)
        t[2][i] = t[0][i] * sigmoid(t[0][i]) * t[1][i];
}

void gate_backward(float *const *t, size_t from, size_t to)
{
    for (size_t i = 0; i < TOKENS * from; i++) {
        float a = t[0][i], s = sigmoid(a);
        t[3][i] = t[2][i] * t[1][i] * s * (1 + a * (1 - s));
        t[4][i] = t[2][i] * a * s;
    }
}

void add(float *const *t, size_t from, size_t to)
{
    for (size_t i = 0; i < TOKENS * from; i++)
        t[2][i] = t[0][i] + t[1][i];
}

void squared_error(float *const *t, size_t from, size_t to)
{
    float count = (float)(TOKENS * from);
    *t[2] = 0;
    for (size_t i = 0; i < TOKENS * from; i++) {
        float error = t[0][i] - t[1][i];
        *t[2] += error * error / count;
        t[3][i] = 2 * error / count;
    }
}

void descend(float *const *t, size_t from, size_t to)
{
    for (size_t i = 0; i < from * to; i++)
        t[2][i] = t[0][i] - LEARNING_RATE * t[1][i];
}

typedef struct job {
    kernel kernel;
    float *tensors[5];
} job;

static void work(void *argument)
{
    job *queued = argument;
    queued->kernel.function(queued->tensors, queued->kernel.from, queued->kernel.to);
    free(queued);
}

ul_status launch(const ul_operation_call *call)
{
    job *queued = malloc(sizeof *queued);
    if (!queued)
        return UL_ERR_NO_HOST_MEMORY;
    queued->kernel = *(const kernel *)call->argument;
    for (size_t i = 0; i < call->input_count; i++)
        queued->tensors[i] = call->inputs[i];
    for (size_t i = 0; i < call->output_count; i++)
        queued->tensors[call->input_count + i] = call->outputs[i];
    ul_status status = ul_stream_launch(call->device, call->stream, work, queued);
    if (status != UL_OK)
        free(queued);
    return status;
}

ul_attention_problem attention_problem(void)
{
    return (ul_attention_problem){.batch = BATCH,
                                  .query_length = LENGTH,
                                  .key_length = LENGTH,
                                  .heads = HEADS,
                                  .key_heads = HEADS,
                                  .head_size = WIDTH / HEADS,
                                  .value_size = WIDTH / HEADS,
                                  .causal = true,
                                  .threads = 1};
}

static ul_view by_head(void *data)
{
    return ul_dense_view(data, LENGTH, HEADS, WIDTH / HEADS);
}

static ul_attention_problem problem_of(const ul_operation_call *call, void *const *results)
{
    ul_attention_problem problem = attention_problem();
    problem.query = by_head(call->inputs[0]);
    problem.key = by_head(call->inputs[1]);
    problem.value = by_head(call->inputs[2]);
    problem.output = by_head(results[0]);
    problem.logsumexp = results[1];
    problem.workspace = call->outputs[call->output_count - 1];
    return problem;
}

ul_status attend(const ul_operation_call *call)
{
    ul_attention_problem problem = problem_of(call, call->outputs);
    return ul_attention(call->context, call->stream, &problem);
}

ul_status attend_backward(const ul_operation_call *call)
{
    ul_attention_problem problem = problem_of(call, call->inputs + 3);
    ul_attention_gradients gradients = {by_head(call->inputs[5]), by_head(call->outputs[0]),
                                        by_head(call->outputs[1]), by_head(call->outputs[2])};
    return ul_attention_backward(call->context, call->stream, &problem, &gradients);
}
