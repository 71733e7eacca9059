"""The `with` block of ullage.torch.offload()."""

from __future__ import annotations

import contextlib
import logging
import sys
from typing import Any

import torch

from ullage import _sizes
from ullage._compiled_stats import MemoryStats, log_line
from ullage._offload.mover import MOST_LOOKED_AT, mover_of, movers
from ullage._offload.saved import Kept, Movable, is_parameter, is_plain
from ullage._offload.stored import Level

_LOGGER = logging.getLogger("ullage.torch")


def _count(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 0:
        raise ValueError(f"{name} must be a number of storages, 0 or more, not {value!r:.80}")
    return value


def _unpack(saved: Kept | Movable) -> torch.Tensor:
    return saved.unpack()


class Offload(contextlib.ContextDecorator):
    def __init__(self, min_size: int | str, lag: int, prefetch: int, log: bool) -> None:
        self._min_size = max(_sizes.in_bytes("min_size", min_size), 1)
        self._lag, self._prefetch = _count("lag", lag), _count("prefetch", prefetch)
        self._log = log
        self._arguments, self._on_device, self._on_host = Level(), Level(), Level()

    @property
    def stats(self) -> MemoryStats:
        """The most that the saved tensors have held so far, in their backward pass too."""
        sizes = self._arguments.peak, 0, 0, self._on_device.peak
        return MemoryStats(*sizes, 0, 0, 0, self._on_host.peak)

    def __enter__(self) -> Offload:
        hooks: Any = self._pack, _unpack
        if "torch._dynamo" in sys.modules:  # It would trace them between two graphs.
            hooks = map(torch.compiler.disable, hooks)
        self._hooks = torch.autograd.graph.saved_tensors_hooks(*hooks)
        self._hooks.__enter__()
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        self._hooks.__exit__()
        if failure is None:
            self._send_idle(most=None)
            if self._log:
                log_line(_LOGGER, str(self.stats))

    def _send_idle(self, most: int | None = MOST_LOOKED_AT) -> None:
        for mover in list(movers.values()):
            with mover.lock:
                mover.send_idle(self._lag, most)

    def _pack(self, tensor: torch.Tensor) -> Kept | Movable:
        with torch._C.DisableTorchFunction():
            if not is_plain(tensor):
                return Kept(tensor)
            with torch._C._DisableTorchDispatch():
                self._send_idle()
                return self._pack_plain(tensor)

    def _pack_plain(self, tensor: torch.Tensor) -> Kept | Movable:
        storage, mover = tensor.untyped_storage(), mover_of(tensor.device)
        with mover.lock:
            if is_parameter(tensor):
                return Kept(tensor, mover.find(storage, self._arguments, self._on_host))
            stored = mover.find(storage, self._on_device, self._on_host)
            # What cannot be resized is borrowed, as from NumPy, and would not be freed.
            if stored.size < self._min_size or not storage.resizable() or mover.is_capturing():
                return Kept(tensor, stored)
            return Movable(tensor, stored, mover, self._prefetch)
