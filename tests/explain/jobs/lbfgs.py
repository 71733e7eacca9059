"""none: L-BFGS calls a closure, and fills a history of its own."""

import nets
import torch

model = nets.mlp(2048, 1)
optimizer = torch.optim.LBFGS(model.parameters(), max_iter=2, tolerance_grad=-1)
x = torch.randn(4096, 2048, device="cuda")


def closure():
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    return loss


for _ in range(5):
    optimizer.step(closure)
