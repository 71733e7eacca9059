"""leak: a forward hook keeps a copy of a layer's output."""

import nets
import torch

model = nets.convnet(64, 3)
optimizer = torch.optim.Adam(model.parameters())
seen = []


def watch(module, inputs, output):
    seen.append(output.detach().clone())  # to blame


model[3].register_forward_hook(watch)
for _ in range(60):
    images = torch.randn(16, 3, 256, 256, device="cuda")
    (model(images) - images).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
