"""shortage: the weights and gradients fit, and Adam's state does not."""

import nets
import torch

model = nets.mlp(8192, 8)
optimizer = torch.optim.Adam(model.parameters())
model(torch.randn(16, 8192, device="cuda")).mean().backward()
optimizer.step()  # to blame
