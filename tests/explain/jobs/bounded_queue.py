"""none: a queue of the latest eight batches of features, and an average of the weights."""

import nets
import torch

model = nets.mlp(2048, 2)
average = torch.optim.swa_utils.AveragedModel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
queue = []
for _ in range(14):
    z = model(torch.randn(4096, 2048, device="cuda"))
    z.mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    average.update_parameters(model)
    queue = [*queue[-7:], z.detach().clone()]
