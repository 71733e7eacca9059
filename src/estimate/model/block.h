/* A layer, or the head, as one device computes it: the operations that remain after fusion, with
 * what the gradient of each needs. Sizes are doubles, so that none overflows before it is checked.
 */
#ifndef UL_ESTIMATE_MODEL_BLOCK_H
#define UL_ESTIMATE_MODEL_BLOCK_H

#include "estimate/model/model.h"

#define UL_BLOCK_MAX_NODES 64
#define UL_BLOCK_MAX_RESIDUALS 32
#define UL_NODE_MAX_INPUTS 3
#define UL_BLOCK_INPUT 1 /* The node that stands for it. Node 0 is none. */

typedef enum ul_node_needs {
    UL_NEEDS_NOTHING = 0,
    UL_NEEDS_INPUTS = 1,
    UL_NEEDS_OUTPUT = 2,
    UL_NEEDS_BOTH = 3,
    UL_PASSES_GRADIENT = 4, /* A sum, or a second name: its inputs' gradient is its own. */
} ul_node_needs;

typedef struct ul_block_node {
    const char *operation;
    const char *activation; /* MaxText's name for its result, or NULL. */
    size_t inputs[UL_NODE_MAX_INPUTS];
    double bytes;
    ul_node_needs needs;
    double flops;
    double scratch_bytes, backward_scratch_bytes;
    double matrix_bytes; /* Its weights, as the device multiplies by them. */
} ul_block_node;

typedef struct ul_block {
    const ul_model *model;
    const ul_training *training;
    double tokens;  /* Those that a device sees some of: a tensor group's. */
    double element; /* Bytes. */

    ul_block_node nodes[UL_BLOCK_MAX_NODES]; /* The last is the result. */
    size_t node_count;
    /* Bytes that automatic differentiation saves if nothing is recomputed. When a layer is, they
     * are fused away. */
    double residuals[UL_BLOCK_MAX_RESIDUALS];
    size_t residual_count;

    double parameters, active_parameters; /* On all devices together. */
    double resident;                      /* Those that this device stores. */
    double matrix_bytes;
} ul_block;

/* In layers.c. */
void ul_block_describe_layer(ul_block *block, const ul_model_job *job, bool routed);
void ul_block_describe_head(ul_block *block, const ul_model_job *job);

/* ---- Parts of a description. Each that adds a node returns its number. ---- */

void ul_block_start(ul_block *block, const ul_model_job *job);
size_t ul_block_add(ul_block *block, ul_block_node node);
void ul_block_add_residual(ul_block *block, double bytes);

/* Weights that every device has whole: a norm's, or a bias. */
void ul_block_add_vector(ul_block *block, double count);

/* The bytes of so many elements for each token: all of them, or a tensor shard's. */
double ul_block_whole(const ul_block *block, double width);
double ul_block_split(const ul_block *block, double width);

typedef struct ul_product {
    const char *activation;
    double rows, columns;
    bool bias;
    bool reduces; /* Tensor shards split its rows, and add their results up. */
    bool routed;  /* There is one for each expert. */
} ul_product;

size_t ul_block_multiply(ul_block *block, size_t input, ul_product product);

/* Its weights are `width` long, and its result has `bytes`. */
size_t ul_block_normalise(ul_block *block, size_t input, double width, double bytes);

size_t ul_block_sum(ul_block *block, size_t a, size_t b);
size_t ul_block_rename(ul_block *block, size_t input, const char *activation);

/* The rows that the experts compute for each token. */
double ul_block_expert_load(const ul_block *block);

#endif
