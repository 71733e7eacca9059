"""The memory behind an array, and keeping it safe while streams use it."""

from __future__ import annotations

from ullage import _core
from ullage._devices import Device
from ullage._streams import Stream, state


class Memory:
    """`device` is the one whose streams work on it; if `pinned`, it lies in the host's memory."""

    def __init__(self, device: Device, owner: _core.Handle, pinned: bool = False) -> None:
        self.device, self.owner, self.pinned = device, owner, pinned
        self.latest = Stream._get(device)  # Where ullage last queued work on it.

    @property
    def is_on_host(self) -> bool:
        return self.pinned or self.device.kind == "host"

    def note_use(self, stream: Stream) -> None:
        """Comes after work that uses it has been queued."""
        self.latest = stream
        stream._keep(self.owner)

    def protect_from(self, stream: Stream) -> None:
        """Keeps it from being used again, once freed, until the stream has passed the free.
        Borrowed memory is its lender's to protect."""

    def streams(self) -> set[Stream]:
        """Those that a reader from outside must come after."""
        return {self.latest, Stream._get(self.device)}

    def settle(self) -> None:
        for stream in self.streams():
            stream.synchronize()


class Block(Memory):
    """Memory from one of ullage's allocators."""

    def __init__(self, device: Device, size: int, pinned: bool) -> None:
        self.device, self.pinned = device, pinned
        self.home = self.latest = Stream._get(device)
        # A graph's own pool keeps what was made in its capture.
        self.made_in = None if pinned or state.captured is None else state.capture_number
        self.allocator = device._allocator(pinned)
        self.owner = _core.alloc(self.allocator, min(size, 2**64 - 1), self.home._pointer)

    def note_use(self, stream: Stream) -> None:
        self.latest = stream
        if state.captured is not None and state.capture_number != self.made_in:
            stream._keep(self)
        self.protect_from(stream)

    def protect_from(self, stream: Stream) -> None:
        if stream != self.home:
            _core.record_stream(self.allocator, self.owner.pointer, stream._pointer)
