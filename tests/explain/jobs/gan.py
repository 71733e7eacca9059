"""none: two networks and two optimizers take turns."""

import nets
import torch

maker, judge = nets.convnet(32, 2), nets.convnet(32, 2)
for_maker, for_judge = torch.optim.Adam(maker.parameters()), torch.optim.Adam(judge.parameters())
losses = []
for _ in range(6):
    real = torch.randn(32, 3, 128, 128, device="cuda")
    fake = maker(torch.randn_like(real))
    for_judge.zero_grad()
    judge(real).mean().backward()
    (-judge(fake.detach()).mean()).backward()
    for_judge.step()
    for_maker.zero_grad()
    loss = judge(fake).mean()
    loss.backward()
    for_maker.step()
    losses.append(loss.detach())
