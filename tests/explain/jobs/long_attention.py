"""large_allocation: unfused attention over a long input."""

import nets
import torch

model = nets.Transformer(512, 2, fused=False).cuda()
with torch.no_grad():
    for length in (256, 1024, 512, 11000):
        model(nets.tokens(1, length))  # to blame
