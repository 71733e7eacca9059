"""shortage: a second stage of training, at a higher resolution, has a loop of its own."""

import nets
import torch

model = nets.convnet(64, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(3):
    model(torch.randn(8, 3, 128, 128, device="cuda")).mean().backward()
    optimizer.step()
for _ in range(3):
    model(torch.randn(8, 3, 512, 512, device="cuda")).mean().backward()  # to blame
    optimizer.step()
