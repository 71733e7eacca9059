"""none: the first epoch moves the data set to the device, and the others reuse it."""

import nets
import torch

model = nets.mlp(1024, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
batches = {}
for step in range(18):
    if step % 6 not in batches:
        batches[step % 6] = torch.randn(16384, 1024, device="cuda")
    model(batches[step % 6]).mean().backward()
    optimizer.step()
    optimizer.zero_grad()
