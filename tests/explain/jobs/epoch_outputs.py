"""leak: the validation outputs of every epoch are kept."""

import nets
import torch

model = nets.mlp(1024, 1, out=8192)
optimizer = torch.optim.Adam(model.parameters())
report = {}
for epoch in range(30):
    for _ in range(3):
        model(torch.randn(2048, 1024, device="cuda")).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    with torch.no_grad():
        held_out = [torch.randn(8192, 1024, device="cuda") for _ in range(3)]
        report[epoch] = [model(x) for x in held_out]  # to blame
