"""none: a gradient penalty, with checkpointed layers."""

import nets
import torch

model = nets.mlp(1024, 4)
optimizer = torch.optim.Adam(model.parameters())
for _ in range(5):
    x = torch.randn(8192, 1024, device="cuda", requires_grad=True)
    (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
    fit = torch.utils.checkpoint.checkpoint_sequential(model, 3, x.detach(), use_reentrant=False)
    (slope.square().mean() + fit.mean()).backward()
    optimizer.step()
    optimizer.zero_grad()
