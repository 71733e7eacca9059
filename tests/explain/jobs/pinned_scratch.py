"""fragmentation: small results are cut from the segments of large scratch tensors."""

import torch


def summarise(rows):
    scratch = torch.randn(rows, 4096, device="cuda")
    del scratch
    return torch.ones(2048, 1024, device="cuda")  # to blame


summary = summarise(300_000)
scores = torch.randn(320_000, 4096, device="cuda")
