"""The table's figures, against published ones and against arithmetic."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models import QKV, QWEN3_8B, custom, llama, refusal, table

GIB = 2**30
TOKENS = {"batch": 2, "seq_len": 256}
EXPERTS = llama(model_type="mixtral", num_key_value_heads=2)
LATENT = llama(model_type="deepseek_v3", first_k_dense_replace=1, n_routed_experts=8)


def total(source, policy="full", **options):
    return table(source, **TOKENS | options)["policies"][policy]["total_bytes"]


def offloaded_width(source, *names, layers=3, **options):
    """The elements that go to the host for each token and layer."""
    result = table(source, remat_policy=custom("offload", *names), **TOKENS | options)
    assert result["policies"]["custom"]["moved_bytes"] == result["host_temp_size_in_bytes"]
    return result["host_temp_size_in_bytes"] / (2 * 256 * 2 * layers)


@pytest.mark.parametrize(
    ("batch", "host_temp", "temp"), [(1, 7.88, 9.72), (2, 15.75, 10.60), (3, 23.62, 13.09)]
)
def test_the_published_figures_of_qwen3_8b(batch, host_temp, temp):
    policy = custom("offload", "decoder_layer_input", *QKV, "out_proj")
    options = {"seq_len": 8192, "shards": 8, "platform": "tpu", "remat_policy": policy}
    result = table(QWEN3_8B, batch=batch, **options)
    assert result["model"]["parameters"] == 8_190_735_360
    assert round(result["host_temp_size_in_bytes"] / GIB, 2) == host_temp
    assert round(result["argument_size_in_bytes"] / GIB, 1) == 11.4
    assert result["total_bytes"] / GIB == pytest.approx(11.4 + temp, rel=0.11)


def test_the_published_figures_of_maxtexts_default_model():
    result = table("per_device_batch_size: 2\nremat_policy: full", seq_len=8192, shards=8)
    assert result["argument_size_in_bytes"] == pytest.approx(1657366016, rel=2e-4)
    assert result["output_size_in_bytes"] == pytest.approx(1657041920, rel=1e-5)
    assert result["temp_size_in_bytes"] == pytest.approx(4907988480, rel=0.15)


@pytest.mark.parametrize(
    ("source", "name", "width"),
    [
        (llama(), "decoder_layer_input", 64),
        (llama(num_key_value_heads=1), "key_proj", 16),
        (llama(head_dim=32), "query_proj", 128),
        (llama(), "attention_out", 64),
        (llama(), "context", 64 + 4 * 2),  # A float32 for each head.
        (llama(), "mlpwi_1", 192),
        (llama(), "mlpwo", 0),
        (llama(model_type="gemma2"), "mlpwo", 64),  # Its norm's gradient needs it.
        (llama(model_type="phi"), "mlpwi", 192),
        (llama(model_type="phi"), "out_proj", 0),  # The MLP does not wait for it.
        (EXPERTS, "mlpwi_0", 2 * 192),
        (EXPERTS, "moe_mlpwi_0", 2 * 192),
        (EXPERTS, "moe_mlpwo", 2 * 64),
        (LATENT, "query_wa_proj", 1536),
        (LATENT, "kv_wa_proj", 512 + 64),
        (LATENT, "mla_kv", 512),
        (LATENT, "key_proj", 4 * 192),
        (LATENT, "value_proj", 4 * 128),
    ],
)
def test_an_activation_has_its_width_and_moves_only_if_it_is_needed(source, name, width):
    assert offloaded_width(source, name) == width


@pytest.mark.parametrize(
    ("keys", "name", "width"),
    [
        ("fused_qkv: true", "qkv_proj", 3 * 2048),
        ("fused_mlp: true", "mlpwi", 2 * 7168),
        ("decoder_block: gemma2", "query_proj", 2 * 2048),
        ("decoder_block: gemma2", "decoder_layer_input", 2048),
        ("decoder_block: gemma3", "decoder_layer_input", 2048 / 6),
        ("decoder_block: mixtral\nnum_experts: 4\nsparse_matmul: false", "mlpwi_0", 4 * 7168),
        (
            "decoder_block: mixtral\nnum_experts: 4\nsparse_matmul: false\ncapacity_factor: 1.5",
            "mlpwi_0",
            1.5 * 7168,
        ),
        ("ici_tensor_parallelism: 4", "query_proj", 2048),
    ],
)
def test_activations_that_depend_on_maxtexts_keys(keys, name, width):
    assert offloaded_width(f"base_num_decoder_layers: 6\n{keys}", name, layers=6) == width


@pytest.mark.parametrize(
    ("optimizer", "weights", "bytes_each"),
    [("adamw", "fp32", 12), ("adam", "bf16", 6), ("lion", "fp32", 8), ("sgd", "fp16", 2)],
)
def test_arguments_are_the_weights_their_state_and_the_batch(optimizer, weights, bytes_each):
    result = table(llama(), optimizer=optimizer, weight_precision=weights, **TOKENS)
    state = result["model"]["parameters"] * bytes_each
    for row in result["policies"].values():
        assert row["alias_size_in_bytes"] == state == row["output_size_in_bytes"] - 4
        assert row["argument_size_in_bytes"] == state + 2 * 256 * 8


def test_shards_divide_the_matrices_but_not_the_norms():
    one, eight = (table(llama(), shards=n)["training"]["weight_bytes"] for n in (1, 8))
    norms = (2 * 3 + 1) * 64 * 4
    assert one - norms == 8 * (eight - norms)


def test_tensor_and_expert_shards_gather_less():
    wide = llama(width=2048, mlp=8192)
    assert total(wide, shards=4, tensor_shards=4) < 0.9 * total(wide, shards=4)
    moe = "decoder_block: mixtral\nbase_num_decoder_layers: 2\nnum_experts: 8\n"
    saved = total(moe, shards=8) - total(moe + "ici_expert_parallelism: 8")
    expert = 3 * 2048 * 7168 * 2
    assert saved == pytest.approx(2 * 7 * expert, rel=0.01)  # Their weights and gradients.


def test_context_shards_gather_the_keys_and_values():
    base = "base_num_decoder_layers: 2\nbase_mlp_dim: 64\nvocab_size: 64\n"
    gathered = total(base + "ici_context_parallelism: 8") - total(base, shards=8)
    assert gathered >= 8 * 2 * 512 * 2048 * 2


def test_score_matrices_grow_with_the_square_of_the_length():
    def growth(attention):
        short, long = (total(llama(), attention=attention, seq_len=n) for n in (8192, 16384))
        return long / short

    assert (growth("fused"), growth("scores")) == pytest.approx((2, 4), rel=0.05)


def test_recomputing_everything_costs_a_forward_pass_less_the_last_product():
    result = table(llama(width=8192, mlp=32768, heads=64), seq_len=4096)
    forward = 4 + 3 * 4 + 0.5  # In squares of the width; the half is attention.
    assert result["policies"]["none"]["extra_compute"] == 0
    expected = (forward - 4) / (3 * forward)
    assert result["policies"]["full"]["extra_compute"] == pytest.approx(expected, rel=0.05)


def test_switches_that_move_or_add_state():
    def full(keys):
        result = table(f"base_num_decoder_layers: 2\n{keys}", **TOKENS)
        return result["policies"]["full"], result["training"]

    usual, training = full("")
    weights = training["weight_bytes"]
    moved, _ = full("optimizer_memory_host_offload: true")
    assert moved["host_argument_size_in_bytes"] == 2 * weights == moved["host_total_bytes"]
    assert weights * 2 < moved["total_bytes"] < usual["total_bytes"]
    assert full("parameter_memory_host_offload: true")[0]["host_total_bytes"] == weights
    summing, _ = full("gradient_accumulation_steps: 4")
    assert summing["total_bytes"] - usual["total_bytes"] == pytest.approx(weights, rel=0.05)
    assert full("mu_dtype: bfloat16")[1]["optimizer_bytes"] == 1.5 * weights


def test_tiles_of_the_vocabulary_shrink_the_logits():
    base = "base_num_decoder_layers: 1\nbase_emb_dim: 8\nvocab_size: 1_000_000\n"
    saved = total(base) - total(base + "num_vocab_tiling: 4")
    assert saved == pytest.approx(0.75 * 512 * 1e6 * 2, rel=0.05)


@settings(max_examples=15)
@given(
    kind=st.sampled_from(["llama", "qwen3", "gemma2", "gpt2", "olmo2", "qwen2_moe", "gpt_oss"]),
    sizes=st.tuples(st.integers(1, 5), st.sampled_from([64, 320]), st.sampled_from([4, 8])),
    attention=st.sampled_from(["fused", "scores"]),
    platform=st.sampled_from(["gpu", "tpu", "cpu"]),
    shards=st.sampled_from([1, 4]),
)
def test_keeping_more_needs_more_memory_and_less_compute(kind, sizes, **options):
    config = llama(*sizes, model_type=kind, num_key_value_heads=2)
    rows = table(config, **TOKENS, **options)["policies"]
    order = ["full", "save_qkv_proj", "save_dot_except_mlp", "minimal", "minimal_with_context"]
    chain = [rows[name] for name in [*order, "none"]]
    for key, sign in (("lower_bound_bytes", 1), ("extra_compute", -1)):
        values = [sign * row[key] for row in chain]
        assert values == sorted(values)
    for name, row in rows.items():
        moves = "offloaded" in name and options["platform"] != "cpu"
        assert (row["host_total_bytes"] > 0) == moves == (row["moved_bytes"] > 0)
    assert rows["minimal_offloaded"]["extra_compute"] == rows["minimal"]["extra_compute"]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (llama(), {"shards": 6, "tensor_shards": 4}, "does not divide the 6 shards"),
        (llama(), {"tensor_shards": 8}, "4 heads cannot be split among 8"),
        (llama(), {"batch": 0.5}, "not whole sequences"),
        ("decoder_block: mixtral\nnum_experts: 6\nici_expert_parallelism: 4", {}, "6 experts"),
        (llama(), {"batch": 2**24, "seq_len": 2**24}, "over the limit of 2^50"),
        (llama(1000, 2**24, 4, 2**24), {}, "parameters, over the limit"),
    ],
)
def test_a_step_that_cannot_be(source, options, message):
    assert message in refusal(source, **options)
