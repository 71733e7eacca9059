"""none: layers are unfrozen one by one, so the optimizer's state grows."""

import nets
import torch

model = nets.mlp(2048, 7).requires_grad_(False)
optimizer = torch.optim.AdamW(model.parameters())
for layer in model[::-2]:
    layer.requires_grad_(True)
    model(torch.randn(2048, 2048, device="cuda")).mean().backward()
    optimizer.step()
    optimizer.zero_grad(set_to_none=False)
