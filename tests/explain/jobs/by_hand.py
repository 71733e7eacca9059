"""none: no modules and no optimizer, with the data on the device."""

import torch

data = [torch.randn(8192, 1024, device="cuda") for _ in range(10)]
weights = [torch.randn(1024, 1024, device="cuda", requires_grad=True) for _ in range(6)]
for x in data:
    for weight in weights:
        x = (x @ weight).tanh()
    x.mean().backward()
    with torch.no_grad():
        for weight in weights:
            weight -= 0.1 * weight.grad
            weight.grad = None
