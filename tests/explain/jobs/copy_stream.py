"""stream_cache: flags pin the staging buffer of a copy stream."""

import nets
import torch

copier = torch.cuda.Stream()
model = nets.mlp(2048, 1)
with torch.no_grad():
    with torch.cuda.stream(copier):
        staging = torch.empty(1_100_000_000, device="cuda")
        del staging
        flags = torch.zeros(4_000_000, device="cuda")  # to blame
    model(torch.randn(150_000, 2048, device="cuda"))
