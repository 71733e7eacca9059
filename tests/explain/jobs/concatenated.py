"""leak: predictions are gathered by concatenation."""

import nets
import torch

model = nets.mlp(512, 2, out=8192)
gathered = torch.empty(0, 8192, device="cuda")
with torch.inference_mode():
    for _ in range(100):
        scores = model(torch.randn(4096, 512, device="cuda"))
        gathered = torch.cat([gathered, scores])  # to blame
