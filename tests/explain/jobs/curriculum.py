"""none: lengths rise from step to step, with accumulation and evaluation."""

import nets
import torch

model = nets.Transformer(512, 2, words=8000).cuda()
optimizer = torch.optim.AdamW(model.parameters())
for step in range(1, 9):
    for _ in range(2):
        logits = model(nets.tokens(8, 128 * step))
        logits.mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 4 == 0:
        with torch.no_grad():
            accuracy = [model(nets.tokens(16, 512)).argmax(-1).float().mean() for _ in range(3)]
