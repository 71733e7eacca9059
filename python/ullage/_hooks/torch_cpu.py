"""PyTorch's tensors on the CPU."""

from __future__ import annotations

from ullage import _devices
from ullage._hooks import native


def install() -> None:
    _devices.resolve("host")._allocator()
    native.load("torch_cpu.cpp", ["c10"]).ullage_install()
