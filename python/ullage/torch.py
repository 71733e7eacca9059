"""PyTorch on ullage's allocator. Importing this imports no PyTorch."""

from __future__ import annotations

import importlib
import importlib.util

__all__ = ["install"]


def install() -> None:
    """Puts the tensors that PyTorch makes from now on, on the CPU and on CUDA, on ullage."""
    import torch

    from ullage._hooks import torch_cpu

    torch_cpu.install()
    if torch.version.cuda and importlib.util.find_spec("ullage._hooks.torch_cuda"):
        importlib.import_module("ullage._hooks.torch_cuda").install()
