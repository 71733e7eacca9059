"""leak: every fifth step keeps a copy of the weights. The job ends before memory does."""

import nets
import torch

model = nets.mlp(4096, 3)
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
best = []
for step in range(24):
    model(torch.randn(512, 4096, device="cuda")).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 5 == 4:
        best.append([weight.detach().clone() for weight in model.parameters()])  # to blame
