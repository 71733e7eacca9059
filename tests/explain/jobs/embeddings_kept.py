"""leak: an inference loop collects every batch's output on the device."""

import nets
import torch

model = nets.mlp(2048, 3).eval()
results = []
with torch.no_grad():
    for _ in range(200):
        batch = torch.randn(16384, 2048, device="cuda")
        results.append(model(batch))  # to blame
