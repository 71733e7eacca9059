"""shortage: after a warm-up, training takes two views of a larger batch."""

import nets
import torch

model = nets.convnet(64, 6)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in (4, 4, 4, 16):
    images = torch.randn(batch, 3, 256, 256, device="cuda")
    left = model(images)
    right = model(images.flip(-1))
    (left - right).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
