base_config: sizes.yml
max_target_length: 128
mlp_activations: ["silu", "linear"]
remat_policy: minimal
