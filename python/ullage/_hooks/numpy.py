"""NumPy's arrays, through the allocation handler of NEP 49."""

from __future__ import annotations

import importlib
import sys

from ullage import _core, _devices


def install() -> None:
    importlib.import_module("numpy")
    core = sys.modules.get("numpy._core._multiarray_umath")
    core = core or sys.modules["numpy.core._multiarray_umath"]
    _devices.resolve("host")._allocator()
    _core.numpy_install(core._ARRAY_API)
