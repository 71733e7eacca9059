"""leak: every step's gradients are kept for a plot."""

import nets
import torch

model = nets.mlp(6144, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
history = []
for _ in range(40):
    model(torch.randn(256, 6144, device="cuda")).mean().backward()  # to blame
    optimizer.step()
    history.append([weight.grad for weight in model.parameters()])
    optimizer.zero_grad()
