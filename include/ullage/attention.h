/* Memory-efficient attention, on the host, OpenCL and CUDA:
 *
 *     output = dropout(softmax(scale * query . key + bias)) . value
 *
 * The scores are never stored. Arithmetic is float32 whatever the type, and on one device, with
 * one number of threads, equal inputs give equal bits. A query that sees no key gives zeros.
 * docs/attention.md has more. */
#ifndef ULLAGE_ATTENTION_H
#define ULLAGE_ATTENTION_H

#include "allocator.h"

#ifdef __cplusplus
extern "C" {
#endif

#define UL_MAX_HEAD_SIZE 256

typedef enum ul_dtype { UL_FLOAT32, UL_FLOAT16, UL_BFLOAT16 } ul_dtype;

/* Four dimensions. Strides count elements, and in an input may be 0 or negative. What is written
 * must not overlap anything else. */
typedef struct ul_view {
    void *data;
    int64_t strides[4];
} ul_view;

/* Contiguous memory whose last three dimensions have these sizes. */
static inline ul_view ul_dense_view(void *data, int64_t second, int64_t third, int64_t fourth)
{
    ul_view view = {data, {second * third * fourth, third * fourth, fourth, 1}};
    return view;
}

/* Start from zeros, which switch every option off. */
typedef struct ul_attention_problem {
    ul_dtype dtype; /* Of every view. */
    /* Each is below 2^31, and only key_length may be 0. `heads` is a multiple of `key_heads`, and
     * query head h reads key and value head h / (heads / key_heads). */
    uint32_t batch, query_length, key_length, heads, key_heads, head_size, value_size;

    ul_view query, key, value, output; /* [batch, length, head, column] */
    ul_view bias;                      /* [batch, head, query, key]; no data for none. */
    /* [batch, head, query], contiguous. The backward pass reads it and `output`; without one to
     * follow, it may be NULL. */
    float *logsumexp;

    bool has_scale; /* Else it is head_size^-0.5. */
    float scale;

    /* Query i's diagonal is key i, or if `bottom_right`, key i + keys - queries. If `causal`, it
     * sees no key past that. If `windowed`, it sees at most so many on each side of it. */
    bool causal, bottom_right, windowed;
    uint32_t window_left, window_right;

    /* Packs sequences into a batch of 1: sequence s has the rows from starts[s] to starts[s + 1],
     * sees only its own keys, and has its own diagonal. Both lists are in host memory, run from 0
     * to the whole length, and are needed only during the call. */
    uint32_t sequences;
    const uint32_t *query_starts, *key_starts;

    double dropout; /* The chance that a weight is dropped. */
    uint64_t seed;  /* With the positions, it decides which: alike in both passes, on any device. */

    /* On the host. For 0: ULLAGE_NUM_THREADS, OMP_NUM_THREADS, or the processors that it may use.
     */
    uint32_t threads;
    /* ul_attention_workspace() bytes, aligned to 512; NULL to take them from the allocator. */
    void *workspace;
    /* Tells the stream checker nothing, for memory whose waits it cannot see. */
    bool undeclared;
} ul_attention_problem;

/* Each has the shape of what it is the gradient of. */
typedef struct ul_attention_gradients {
    ul_view output;            /* Read. */
    ul_view query, key, value; /* Written whole. */
    ul_view bias;              /* Likewise; no data for none. */
} ul_attention_gradients;

/* Each queues all its work on `stream`, of the allocator's device, and returns without waiting.
 * The workspace is allocated for that stream, and freed before the call returns. A wrong argument
 * is named in the message. */
UL_API ul_status ul_attention(ul_allocator *allocator, ul_stream *stream,
                              const ul_attention_problem *problem);
UL_API ul_status ul_attention_backward(ul_allocator *allocator, ul_stream *stream,
                                       const ul_attention_problem *problem,
                                       const ul_attention_gradients *gradients);

/* The bytes that one pass will ask for: at most linear in the lengths. Views are not looked at. */
UL_API ul_status ul_attention_workspace(ul_device *device, const ul_attention_problem *problem,
                                        bool backward, uint64_t *bytes);

#ifdef __cplusplus
}
#endif
#endif
