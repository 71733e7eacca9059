/* MaxText's keys that change memory in ways that are not modelled. */
#include <string.h>
#include <strings.h>

#include "estimate/model/maxtext.h"

typedef enum effect { REFUSED, MORE, LESS, OTHER } effect;

static const struct {
    const char *key, *usual;
    effect effect;
} KEYS[] = {
    {"ici_pipeline_parallelism", "1", REFUSED},
    {"dcn_pipeline_parallelism", "1", REFUSED},
    {"ici_diloco_parallelism", "1", REFUSED},
    {"dcn_diloco_parallelism", "1", REFUSED},
    {"enable_diloco", "false", REFUSED},
    {"use_indexer", "false", REFUSED},
    {"moba", "false", REFUSED},
    {"mhc_expansion_rate", "1", REFUSED},
    {"engram_layers", "", REFUSED},
    {"training_objective", "causal_lm", REFUSED},
    {"scan_layers", "true", MORE},
    {"use_multimodal", "false", MORE},
    {"use_audio", "false", MORE},
    {"mtp_num_layers", "0", MORE},
    {"use_dpo", "false", MORE},
    {"activations_in_float32", "false", MORE},
    {"logits_dot_in_fp32", "false", MORE},
    {"record_internal_nn_metrics", "0", MORE},
    {"use_ring_of_experts", "false", MORE},
    {"shard_optimizer_over_data", "false", LESS},
    {"trainable_parameters_mask", "", LESS},
    {"lora.enable_lora", "false", LESS},
    {"share_kv_projections", "false", LESS},
    {"num_moe_token_chunks", "1", LESS},
    {"mla_qk_head_chunk_size", "0", LESS},
    {"grad_dtype", "float32", LESS},
    {"quantization", "", OTHER},
    {"use_batch_split_schedule", "false", OTHER},
    {"attention_output_dim", "-1", OTHER},
    {"moe_expert_input_dim", "-1", OTHER},
    {"custom_mesh_and_rule", "", OTHER},
    {"override_logical_axis_rules", "false", OTHER},
};

void ul_maxtext_check_unmodelled(ul_config *config, ul_model_job *job)
{
    static const char *const EFFECTS[] = {"", "more", "less", "more or less"};
    for (size_t i = 0; i < UL_COUNT_OF(KEYS); i++) {
        const ul_config_entry *entry = ul_config_find(config, KEYS[i].key);
        if (!entry || entry->kind == UL_CONFIG_NULL || !strcasecmp(entry->text, KEYS[i].usual))
            continue;
        if (KEYS[i].effect == REFUSED)
            ul_config_reject(config, KEYS[i].key, "and that is not modelled");
        else
            ul_model_warn(job, "%s is '%.40s', which is not modelled: the step may need %s",
                          KEYS[i].key, entry->text, EFFECTS[KEYS[i].effect]);
    }
}
