"""When the saved storages of one device go to the host, and when they come back.

A storage goes once no tensor uses it any more. Before that, moving it would free nothing; after
that, nothing can change it, so the copy is what the backward pass would have read. One mover serves
all blocks, so that one block can move and prefetch what another has saved.
"""

from __future__ import annotations

import atexit
import bisect
import contextlib
import os
import threading
import warnings
from collections import deque
from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary, ref

import torch

from ullage import _core
from ullage._devices import resolve
from ullage._offload.stored import Level, Stored, current_stream
from ullage._streams import Stream

# So that the work for one saved tensor does not grow with the graph.
MOST_LOOKED_AT = 64


def is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def is_captured(place: torch.device) -> bool:
    return bool(place.type == "cuda" and torch.cuda.is_current_stream_capturing())


class Mover:
    """The caller holds `lock`. Only autograd keeps a Stored alive: all references here are weak."""

    def __init__(self, place: torch.device) -> None:
        self.place, self.lock = place, threading.RLock()
        self.side = Stream(resolve(place))
        self._by_address: WeakValueDictionary[int, Stored] = WeakValueDictionary()
        self._waiting: deque[ref[Stored]] = deque()  # For their last tensor to go.
        self._leaving: deque[ref[Stored]] = deque()  # Sent, but still on the device.
        self._back: WeakKeyDictionary[Stored, None] = WeakKeyDictionary()  # Likewise, for a pass.
        self._unused: WeakSet[Stored] = WeakSet()  # Those of them that are only prefetched.
        self._saves: list[tuple[int, ref[Stored]]] = []  # By node, in the forward pass's order.
        self._prune_at = MOST_LOOKED_AT
        self._node, self._sequence, self._pass = 0, -1, -1

    # ---- The forward pass ----

    def find(self, storage: Any, on_device: Level, on_host: Level) -> Stored:
        stored = self._by_address.get(storage._cdata)
        if stored is None or stored.storage is not storage:
            stored = Stored(storage, self.side, on_device, on_host)
            self._by_address[storage._cdata] = stored
        return stored

    def add(self, stored: Stored) -> int:
        """Notes a save of a storage that may move. Returns a number for the node that saves it."""
        sequence = torch.autograd._get_sequence_nr()
        self._node += sequence != self._sequence
        self._sequence = sequence
        if stored.first_node < 0:
            stored.first_node = self._node
            self._waiting.append(ref(stored))
        elif stored.pinned:  # A backward pass saves it again, and may have changed it.
            stored.forget_copy()
            self._back.pop(stored, None)
            self._stop_leaving(stored)
            self._waiting.append(ref(stored))
        stored.streams.add(current_stream(self.place))
        if len(self._saves) >= self._prune_at:
            self._saves = [each for each in self._saves if each[1]()]
            self._prune_at = 2 * len(self._saves) + MOST_LOOKED_AT
        self._saves.append((self._node, ref(stored)))
        return self._node

    def send_idle(self, lag: int, most: int | None = MOST_LOOKED_AT) -> None:
        """What a backward pass saves, as when it recomputes, it will mostly need at once."""
        if not self._waiting or is_in_backward() or is_captured(self.place):
            return
        for _ in range(min(len(self._waiting), most or len(self._waiting))):
            stored = self._waiting.popleft()()
            if stored and stored.is_held():
                self._waiting.append(ref(stored))
            elif stored:
                self._send(stored, lag)

    def _send(self, stored: Stored, lag: int) -> None:
        try:
            stored.send()
        except _core.OutOfMemoryError:
            message = "there is no more pinned memory, so some activations stay on the device"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
            return
        self._leaving.append(ref(stored))
        while len(self._leaving) > lag:
            if oldest := self._leaving.popleft()():
                oldest.release()

    def _stop_leaving(self, stored: Stored) -> bool:
        is_leaving = ref(stored) in self._leaving
        if is_leaving:
            self._leaving.remove(ref(stored))
        return is_leaving

    # ---- The backward pass ----

    def take(self, stored: Stored) -> Any:
        """Its storage on the device, which may still be on its way."""
        if stored.storage is None:
            if is_captured(self.place):
                raise RuntimeError("a CUDA graph cannot capture the use of an offloaded activation")
            self._fetch(stored)
        elif self._stop_leaving(stored):
            self._back[stored] = None
        self._unused.discard(stored)
        return stored.storage

    def _fetch(self, stored: Stored) -> None:
        stored.fetch()
        self._by_address[stored.storage._cdata] = stored
        self._back[stored] = None

    def release_after(self, node: int = -1) -> None:
        """Of what has come back, gives up what only later nodes need. Autograd frees it first,
        unless the graph is retained or the pass leaves out a branch."""
        with self.lock:
            for stored in [each for each in self._back if each.first_node > node]:
                del self._back[stored]
                self._unused.discard(stored)
                stored.release()

    def prefetch(self, node: int, depth: int) -> None:
        if self._pass != torch._C._current_graph_task_id():
            self._pass = torch._C._current_graph_task_id()
            torch.autograd.Variable._execution_engine.queue_callback(self.release_after)
        with contextlib.suppress(torch.OutOfMemoryError):  # There may be room when it is needed.
            for stored in self._saved_up_to(node):
                if len(self._unused) >= depth:
                    break
                if stored.storage is None and not is_captured(self.place):
                    self._fetch(stored)
                    self._unused.add(stored)

    def _saved_up_to(self, node: int) -> Iterator[Stored]:
        end = bisect.bisect(self._saves, node, key=lambda each: each[0])
        recent = self._saves[max(end - MOST_LOOKED_AT, 0) : end]
        return filter(None, (stored() for _, stored in reversed(recent)))


movers: dict[torch.device, Mover] = {}
os.register_at_fork(after_in_child=movers.clear)


def mover_of(place: torch.device) -> Mover:
    return movers.get(place) or movers.setdefault(place, Mover(place))


@atexit.register
def _finish_copies() -> None:
    """The interpreter is about to free what they use."""
    for mover in movers.values():
        with contextlib.suppress(RuntimeError):
            mover.side.synchronize()
