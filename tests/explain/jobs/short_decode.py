"""none: two requests are decoded with a KV cache that is written by hand."""

import nets
import torch

model = nets.Transformer(1024, 2).cuda().half()
with torch.no_grad():
    for _ in range(2):
        pasts = [{} for _ in model.blocks]
        ids = nets.tokens(256, 32)
        for _ in range(10):
            ids = model(ids, pasts)[:, -1:].argmax(-1)
