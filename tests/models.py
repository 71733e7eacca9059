"""Configurations of models, and the command's table for them."""

import json

from helpers import ullage

QKV = ["query_proj", "key_proj", "value_proj"]
QWEN3_8B = {
    "model_type": "qwen3",
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151936,
    "torch_dtype": "bfloat16",
}


def llama(layers=3, width=64, heads=4, mlp=192, vocabulary=512, **more):
    return {
        "model_type": "llama",
        "num_hidden_layers": layers,
        "hidden_size": width,
        "num_attention_heads": heads,
        "intermediate_size": mlp,
        "vocab_size": vocabulary,
        **more,
    }


def custom(choice, *names):
    return "custom:" + ",".join(f"{name}={choice}" for name in names)


def flags(**options):
    return [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]


def run(source, *arguments):
    """`source` is a path, a config.json's content, or a file's text or bytes."""
    source = json.dumps(source) if isinstance(source, dict) else source
    source = source.encode() if isinstance(source, str) else source
    path, stdin = ("-", source) if isinstance(source, bytes) else (source, b"")
    return ullage("plan", path, *arguments, stdin=stdin)


def table(source, **options):
    """The JSON, with its policies by name."""
    done = run(source, "--json", *flags(**options))
    assert done.stderr == ""
    result = json.loads(done.stdout)
    assert done.returncode == (1 if result["fits"] is False else 0)
    return result | {"policies": {row["name"]: row for row in result["policies"]}}


def refusal(source, **options):
    done = run(source, *flags(**options))
    assert (done.returncode, done.stdout) == (2, "")
    return done.stderr
