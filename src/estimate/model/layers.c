/* A decoder's layers and head. Activations are named where MaxText names them: queries and keys
 * after their norm and rotation. Biases and rotations fuse into their neighbours. */
#include "estimate/model/block.h"

#define ACTIVATION_RESIDUALS 3 /* Of SiLU: the sigmoid, its derivative and the result. */

typedef struct heads {
    size_t query, key, value;
} heads;

static bool has(const ul_block *block, uint32_t traits)
{
    return ul_model_has(block->model, traits);
}

static size_t named(ul_block *block, size_t node, const char *activation)
{
    block->nodes[node].activation = activation;
    return node;
}

static size_t slice(ul_block *block, size_t input, double width)
{
    return ul_block_add(block,
                        (ul_block_node){"slice", NULL, {input}, ul_block_split(block, width)});
}

static size_t pre_norm(ul_block *block, size_t input)
{
    double width = block->model->width;
    return has(block, UL_NO_PRE_NORM)
               ? input
               : ul_block_normalise(block, input, width, ul_block_whole(block, width));
}

static size_t finish_branch(ul_block *block, size_t result, uint32_t post_norm)
{
    double bytes = block->nodes[result].bytes;
    if (has(block, UL_DROPOUT))
        ul_block_add_residual(block, bytes / block->element);
    return has(block, post_norm) ? ul_block_normalise(block, result, block->model->width, bytes)
                                 : result;
}

static size_t head_norm(ul_block *block, size_t input, double width)
{
    if (!has(block, UL_HEAD_NORM | UL_WHOLE_NORM))
        return input;
    return ul_block_normalise(block, input,
                              has(block, UL_HEAD_NORM) ? block->model->head_size : width,
                              block->nodes[input].bytes);
}

static heads project(ul_block *block, size_t input)
{
    const ul_model *model = block->model;
    double query = (double)model->heads * model->head_size;
    double key = (double)model->kv_heads * model->head_size;
    double widths[] = {query, key, key};
    ul_product product = {"qkv_proj", model->width, query + 2 * key, has(block, UL_QKV_BIAS)};
    size_t fused = has(block, UL_FUSED_QKV) ? ul_block_multiply(block, input, product) : 0, raw[3];
    for (size_t i = 0; i < 3; i++)
        raw[i] = fused
                     ? slice(block, fused, widths[i])
                     : ul_block_multiply(block, input,
                                         (ul_product){NULL, model->width, widths[i], product.bias});
    heads result = {.value = named(block, raw[2], "value_proj")};
    result.query = named(block, head_norm(block, raw[0], query), "query_proj");
    result.key = named(block, head_norm(block, raw[1], key), "key_proj");
    return result;
}

static size_t latent_norm(ul_block *block, size_t input, double rank, const char *activation)
{
    return named(block, ul_block_normalise(block, input, rank, ul_block_whole(block, rank)),
                 activation);
}

static heads project_latent(ul_block *block, size_t input)
{
    const ul_model *model = block->model;
    double count = model->heads, rank = model->query_rank, width = model->width;
    bool bias = has(block, UL_QKV_BIAS);
    size_t from = input;
    if (model->query_rank) {
        from = ul_block_multiply(block, input, (ul_product){"query_wa_proj", width, rank, bias});
        from = latent_norm(block, from, rank, "mla_q");
    }
    heads result = {ul_block_multiply(
        block, from,
        (ul_product){"query_proj", model->query_rank ? rank : width, count * model->head_size})};
    rank = model->kv_rank;
    size_t low = ul_block_multiply(
        block, input, (ul_product){"kv_wa_proj", width, rank + model->rope_size, bias});
    size_t both = ul_block_multiply(
        block, latent_norm(block, low, rank, "mla_kv"),
        (ul_product){NULL, rank,
                     count * (model->head_size - model->rope_size + model->value_size)});
    result.key = ul_block_add(
        block,
        (ul_block_node){"concatenate", "key_proj", {both, low}, block->nodes[result.query].bytes});
    result.value = named(block, slice(block, both, count * model->value_size), "value_proj");
    return result;
}

static double score_count(const ul_block *block)
{
    const ul_training *training = block->training;
    return training->batch * block->model->heads * training->length * training->length;
}

/* Both the exponentials and the probabilities are kept. */
static size_t attend_by_scores(ul_block *block, heads from, ul_block_node context)
{
    const ul_model *model = block->model;
    double count = score_count(block);
    double bytes = count * (block->training->float32_scores ? 4 : block->element);
    size_t scores = ul_block_add(block, (ul_block_node){"dot",
                                                        NULL,
                                                        {from.query, from.key},
                                                        bytes,
                                                        UL_NEEDS_INPUTS,
                                                        2 * count * model->head_size});
    ul_block_add_residual(block, has(block, UL_CAPPED_SCORES) ? 2 * bytes : 0);
    ul_block_add_residual(block, has(block, UL_SCORE_DROPOUT) ? count : 0);
    context.inputs[0] = ul_block_add(
        block, (ul_block_node){"softmax", NULL, {scores}, count * block->element, UL_NEEDS_BOTH});
    context.inputs[1] = from.value;
    context.inputs[2] = 0;
    context.needs = UL_NEEDS_INPUTS;
    context.flops = 2 * count * model->value_size;
    return ul_block_add(block, context);
}

/* A fused kernel skips the masked half, keeps a log-sum-exp for each row, and sums the queries'
 * gradient in float32. */
static size_t attend(ul_block *block, heads from)
{
    const ul_model *model = block->model;
    double shards = block->training->context_shards;
    double rows = ul_block_split(block, model->heads) / block->element;
    double gathered =
        shards > 1 ? shards * (block->nodes[from.key].bytes + block->nodes[from.value].bytes) : 0;
    ul_block_node context = {"attention",
                             "context",
                             {from.query, from.key, from.value},
                             rows * model->value_size * block->element,
                             UL_NEEDS_BOTH,
                             score_count(block) * (model->head_size + model->value_size),
                             gathered,
                             2 * gathered};
    ul_block_add_vector(block, has(block, UL_ATTENTION_SINKS) ? model->heads : 0);
    if (block->training->attention == UL_ATTENTION_SCORES)
        return attend_by_scores(block, from, context);
    context.bytes += 4 * rows;
    context.backward_scratch_bytes += 4 * rows * model->head_size;
    return ul_block_add(block, context);
}

static size_t attention(ul_block *block, size_t input)
{
    const ul_model *model = block->model;
    double width = (double)model->heads * model->value_size;
    heads from = model->kv_rank ? project_latent(block, input) : project(block, input);
    size_t result = ul_block_rename(block, attend(block, from), "attention_out");
    block->nodes[result].bytes = ul_block_split(block, width);
    return ul_block_multiply(
        block, result,
        (ul_product){"out_proj", width, model->width, has(block, UL_OUT_BIAS), true});
}

/* An expert's result has both the usual name and its own. */
static size_t mlp_product(ul_block *block, size_t input, ul_product product, const char *as_expert)
{
    size_t result = ul_block_multiply(block, input, product);
    return product.routed ? ul_block_rename(block, result, as_expert) : result;
}

/* XLA leaves the last matrix's gradient until after the activation's, so its result stays that
 * long. For a CPU it stores the sigmoid as well. */
static size_t mlp(ul_block *block, size_t input, double width, bool routed)
{
    bool gated = has(block, UL_GATED) || routed;
    bool bias = has(block, routed ? UL_EXPERT_BIAS : UL_MLP_BIAS);
    bool apart = routed || (gated && !has(block, UL_FUSED_MLP));
    ul_product up = {apart ? "mlpwi_0" : "mlpwi", block->model->width,
                     gated && !apart ? 2 * width : width, bias, .routed = routed};
    ul_block_node hidden = {"activation", .needs = UL_NEEDS_BOTH};
    hidden.inputs[0] = mlp_product(block, input, up, "moe_mlpwi_0");
    up.activation = "mlpwi_1";
    hidden.inputs[1] = apart ? mlp_product(block, input, up, "moe_mlpwi_1") : 0;
    hidden.bytes = ul_block_split(block, width) * (routed ? ul_block_expert_load(block) : 1);
    hidden.backward_scratch_bytes = block->training->platform == UL_TRAIN_CPU ? hidden.bytes : 0;
    ul_block_add_residual(block, ACTIVATION_RESIDUALS * hidden.bytes);
    ul_product down = {"mlpwo", width, block->model->width, bias, true, routed};
    return mlp_product(block, ul_block_add(block, hidden), down, "moe_mlpwo");
}

static size_t experts(ul_block *block, size_t input)
{
    const ul_model *model = block->model;
    double bytes = ul_block_split(block, model->width);
    size_t router = ul_block_multiply(
        block, input, (ul_product){NULL, model->width, model->experts, has(block, UL_EXPERT_BIAS)});
    /* Where every expert takes every token, there is nothing to sort. */
    double load = ul_block_expert_load(block), copies = load < model->experts ? load : 1;
    size_t sorted = ul_block_add(
        block,
        (ul_block_node){"dispatch", NULL, {input, router}, copies * block->nodes[input].bytes});
    size_t each = mlp(block, sorted, model->expert_width, true);
    size_t result = ul_block_add(
        block, (ul_block_node){"combine", NULL, {each, router}, bytes, UL_NEEDS_INPUTS});
    if (!model->shared_expert_width)
        return result;
    size_t shared = mlp(block, input, model->shared_expert_width, false);
    if (has(block, UL_GATED_SHARED_EXPERT)) {
        ul_block_add_vector(block, model->width);
        shared = ul_block_add(
            block, (ul_block_node){"gate", NULL, {shared, input}, bytes, UL_NEEDS_INPUTS});
    }
    return ul_block_sum(block, result, shared);
}

void ul_block_describe_layer(ul_block *block, const ul_model_job *job, bool routed)
{
    ul_block_start(block, job);
    size_t normed = pre_norm(block, UL_BLOCK_INPUT);
    size_t attended = finish_branch(block, attention(block, normed), UL_ATTENTION_POST_NORM);
    size_t stream = ul_block_sum(block, UL_BLOCK_INPUT, attended);
    if (!has(block, UL_SHARED_NORM))
        normed = pre_norm(block, has(block, UL_PARALLEL) ? UL_BLOCK_INPUT : stream);
    size_t mixed =
        routed ? experts(block, normed) : mlp(block, normed, job->model.mlp_width, false);
    ul_block_sum(block, stream, finish_branch(block, mixed, UL_MLP_POST_NORM));
}

/* On a TPU, the softmax and its gradient fuse into the products around them, and only the logits
 * are stored. A GPU stores the log-probabilities in float32, and a CPU their gradient too. */
static void add_loss(ul_block *block, size_t logits)
{
    ul_training_platform platform = block->training->platform;
    double bytes = block->nodes[logits].bytes / block->element * sizeof(float);
    size_t last = logits;
    if (platform == UL_TRAIN_TPU)
        block->nodes[logits].needs = UL_NEEDS_BOTH;
    else
        last = ul_block_add(block,
                            (ul_block_node){"log_softmax", NULL, {logits}, bytes, UL_NEEDS_OUTPUT});
    ul_block_add(block,
                 (ul_block_node){"loss",
                                 NULL,
                                 {last},
                                 sizeof(float),
                                 platform == UL_TRAIN_CPU ? UL_NEEDS_NOTHING : UL_PASSES_GRADIENT});
}

void ul_block_describe_head(ul_block *block, const ul_model_job *job)
{
    const ul_model *model = &job->model;
    ul_block_start(block, job);
    size_t normed = ul_block_normalise(block, UL_BLOCK_INPUT, model->width,
                                       ul_block_whole(block, model->width));
    block->residual_count = 0; /* Outside the loop, they are fused away. */
    size_t logits = ul_block_multiply(
        block, normed,
        (ul_product){NULL, model->width, model->vocabulary, has(block, UL_HEAD_BIAS)});
    block->nodes[logits].bytes /= job->training.vocabulary_tiles;
    add_loss(block, logits);
}
