base_emb_dim: 64
base_num_query_heads: 4
base_num_kv_heads: 4
head_dim: 16
base_mlp_dim: 192
base_num_decoder_layers: 1
vocab_size: 512
