"""unused_activations: a teacher runs with gradients on."""

import nets
import torch

teacher, student = nets.mlp(2048, 16).eval(), nets.mlp(2048, 2)
optimizer = torch.optim.Adam(student.parameters())
for rows in (4096, 4096, 4096, 32768):
    x = torch.randn(rows, 2048, device="cuda")
    guess = student(x)
    target = teacher(x).detach()  # to blame
    (guess - target).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
