"""shortage: the activations of a deep stack of equal layers, in the first pass."""

import nets
import torch

model = nets.mlp(1024, 40)
optimizer = torch.optim.Adam(model.parameters())
for _ in range(3):
    loss = model(torch.randn(32768, 1024, device="cuda")).mean()  # to blame
    loss.backward()
    optimizer.step()
