"""large_allocation: distances by broadcasting."""

import nets
import torch

model = nets.mlp(256, 2)
optimizer = torch.optim.Adam(model.parameters())
for batch in (64, 64, 64, 4096):
    z = model(torch.randn(batch, 256, device="cuda"))
    distances = (z[:, None] - z[None]).square().sum(-1)  # to blame
    distances.mean().backward()
    optimizer.step()
    optimizer.zero_grad()
