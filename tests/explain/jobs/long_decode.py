"""shortage: a KV cache that is written by hand outgrows the device."""

import nets
import torch

model = nets.Transformer(1024, 6).cuda().half()
pasts = [{} for _ in model.blocks]
with torch.no_grad():
    for _ in range(200):
        model(nets.tokens(1024, 16), pasts)  # to blame
