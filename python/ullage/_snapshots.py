"""An allocator's blocks, in the form of torch.cuda.memory_snapshot()."""

from __future__ import annotations

from itertools import groupby
from typing import Any

from ullage import _core
from ullage._devices import Device


def _block(address: int, size: int, requested: int, allocated: int, pending: int) -> dict[str, Any]:
    state = "active_allocated" if allocated else "active_pending_free" if pending else "inactive"
    return {
        "address": address,
        "size": size,
        "requested_size": requested,
        "state": state,
        "frames": [],
    }


def segments_of(device: Device) -> list[dict[str, Any]]:
    segments = []
    for segment, rows in groupby(_core.blocks(device._allocator()), key=lambda row: row[0]):
        address, size, pool, stream, large, expandable = segment
        blocks = [_block(*row[1:]) for row in rows]
        segments.append(
            {
                "device": device.index,
                "device_name": device.name,
                "address": address,
                "total_size": size,
                "allocated_size": sum(
                    b["size"] for b in blocks if b["state"] == "active_allocated"
                ),
                "active_size": sum(b["size"] for b in blocks if b["state"] != "inactive"),
                "requested_size": sum(b["requested_size"] for b in blocks),
                "stream": stream,
                "segment_type": "large" if large else "small",
                "segment_pool_id": (0, pool),
                "is_expandable": bool(expandable),
                "frames": [],
                "blocks": blocks,
            }
        )
    return segments
