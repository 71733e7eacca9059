"""PyTorch's tensors on the CPU."""

from __future__ import annotations

import ctypes
import functools

from ullage import _core, _devices
from ullage._hooks import native


@functools.cache
def install() -> None:
    allocator = _devices.resolve("host")._allocator()
    hook = native.load("torch_cpu.cpp", ["c10"])
    hook.ullage_install(ctypes.c_void_p(allocator), ctypes.c_void_p(_core.hook_stream()))
