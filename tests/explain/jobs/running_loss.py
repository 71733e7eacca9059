"""leak: a running total keeps the graph of a second loss that never sees backward()."""

import nets
import torch

model = nets.mlp(1024, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
drift = 0
for _ in range(100):
    x = torch.randn(8192, 1024, device="cuda")
    optimizer.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()
    drift += model(x + 1).abs().mean()  # to blame
