"""unused_activations: a script that only scores, with gradients on."""

import nets
import torch

model = nets.convnet(64, 12).eval()
for size in (128, 128, 384):
    images = torch.randn(8, 3, size, size, device="cuda")
    score = model(images).mean().item()  # to blame
