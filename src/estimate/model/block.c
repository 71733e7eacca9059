#include "estimate/model/block.h"

void ul_block_start(ul_block *block, const ul_model_job *job)
{
    const ul_training *training = &job->training;
    *block = (ul_block){&job->model, training, .node_count = UL_BLOCK_INPUT};
    block->tokens = training->batch * training->length * training->tensor_shards;
    /* XLA's CPU back end widens 16-bit arrays. */
    block->element = training->platform == UL_TRAIN_CPU ? 4 : training->activations.bytes;
    ul_block_add(block, (ul_block_node){.bytes = ul_block_split(block, job->model.width)});
}

size_t ul_block_add(ul_block *block, ul_block_node node)
{
    block->matrix_bytes += node.matrix_bytes;
    block->nodes[block->node_count] = node;
    return block->node_count++;
}

void ul_block_add_residual(ul_block *block, double bytes)
{
    if (bytes > 0)
        block->residuals[block->residual_count++] = bytes;
}

void ul_block_add_vector(ul_block *block, double count)
{
    block->parameters += count;
    block->active_parameters += count;
    block->resident += count;
}

double ul_block_whole(const ul_block *block, double width)
{
    return block->tokens * width * block->element;
}

double ul_block_split(const ul_block *block, double width)
{
    return ul_block_whole(block, width) / block->training->tensor_shards;
}

double ul_block_expert_load(const ul_block *block)
{
    double load = block->training->expert_load;
    return load > 0 ? load : block->model->experts_per_token;
}

size_t ul_block_multiply(ul_block *block, size_t input, ul_product product)
{
    const ul_training *training = block->training;
    double size = product.rows * product.columns, bias = product.bias ? product.columns : 0;
    double copies = product.routed ? block->model->experts : 1;
    double load = product.routed ? ul_block_expert_load(block) : 1;
    double split = (double)training->tensor_shards * (product.routed ? training->expert_shards : 1);
    bool partial = product.reduces && training->tensor_shards > 1;
    block->parameters += copies * (size + bias);
    block->active_parameters +=
        (product.routed ? block->model->experts_per_token : 1) * (size + bias);
    block->resident += copies * (size / training->shards + bias);
    double unreduced = partial ? load * ul_block_whole(block, product.columns) : 0;
    return ul_block_add(block,
                        (ul_block_node){"dot",
                                        product.activation,
                                        {input},
                                        load * ul_block_split(block, product.columns),
                                        UL_NEEDS_INPUTS,
                                        2 * load * block->tokens * size / training->tensor_shards,
                                        unreduced,
                                        unreduced,
                                        copies * size / split * block->element});
}

size_t ul_block_normalise(ul_block *block, size_t input, double width, double bytes)
{
    double own = block->nodes[input].bytes;
    /* It works in float32, and it is that copy of its input that is saved. */
    ul_block_add_residual(block, own / block->element * (4 - block->element));
    bool plain = ul_model_has(block->model, UL_PLAIN_NORM);
    size_t unit = ul_block_add(
        block, (ul_block_node){"norm", NULL, {input}, plain ? bytes : own, UL_NEEDS_INPUTS});
    if (plain)
        return unit;
    ul_block_add_vector(block, ul_model_has(block->model, UL_NORM_BIAS) ? 2 * width : width);
    return ul_block_add(block, (ul_block_node){"scale", NULL, {unit}, bytes, UL_NEEDS_INPUTS});
}

size_t ul_block_sum(ul_block *block, size_t a, size_t b)
{
    return ul_block_add(
        block, (ul_block_node){"add", NULL, {a, b}, block->nodes[a].bytes, UL_PASSES_GRADIENT});
}

size_t ul_block_rename(ul_block *block, size_t input, const char *activation)
{
    return ul_block_add(
        block, (ul_block_node){
                   "name", activation, {input}, block->nodes[input].bytes, UL_PASSES_GRADIENT});
}
