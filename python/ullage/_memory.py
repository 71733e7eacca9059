"""The memory behind an array, and keeping it safe while streams use it."""

from __future__ import annotations

from ullage import _core
from ullage._devices import Device
from ullage._streams import Event, Stream, state


class Memory:
    """Another library's memory. `device` is the one whose streams work on it."""

    pinned = False

    def __init__(self, device: Device, owner: _core.Handle) -> None:
        self.device, self.owner = device, owner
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
        """Waits until the host may touch it."""
        for stream in self.streams():
            stream.synchronize()


class Block(Memory):
    """Memory from a device's allocator."""

    def __init__(self, device: Device, size: int) -> None:
        self.device = device
        self.home = self.latest = Stream._get(device)
        # A graph's own pool keeps what was made in its capture.
        self.made_in = None if self.pinned or state.captured is None else state.capture_number
        self.allocator = device._allocator(self.pinned)
        self.owner = _core.alloc(self.allocator, min(size, 2**64 - 1), self.home._pointer)

    def note_use(self, stream: Stream) -> None:
        self.latest = stream
        if state.captured is not None and state.capture_number != self.made_in:
            stream._keep(self)
        self.protect_from(stream)

    def protect_from(self, stream: Stream) -> None:
        if stream != self.home:
            _core.record_stream(self.allocator, self.owner.pointer, stream._pointer)


class PinnedBlock(Block):
    """Host memory from a device's pinned pool. The host waits only for the copies that use it, so
    that one buffer can be filled while the device works on another."""

    pinned = True

    def __init__(self, device: Device, size: int) -> None:
        super().__init__(device, size)
        self.uses: dict[Stream, Event] = {}
        self.is_in_graph = False

    def note_use(self, stream: Stream) -> None:
        super().note_use(stream)
        if state.captured is None:
            self.uses[stream] = stream.record_event(self.uses.get(stream))
        else:
            self.is_in_graph = True

    def settle(self) -> None:
        for event in list(self.uses.values()):
            event.synchronize()
        if self.is_in_graph:
            super().settle()
