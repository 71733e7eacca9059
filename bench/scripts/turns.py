"""Lets a benchmark run a workload's steps in turns with other processes."""

import ctypes
import json
import os
import re
import sys
import time
from pathlib import Path

PROBE = 2 << 20

if "BENCH_INSTALL" in os.environ:
    import ullage

    ullage.numpy.install()
    if "torch" in sys.modules:
        ullage.torch.install()


def _jemalloc_total(process):
    total, size = ctypes.c_uint64(), ctypes.c_size_t(8)
    process.mallctl(b"thread.allocated", ctypes.byref(total), ctypes.byref(size), None, None)
    return total.value


def _source(make):
    """Which allocator counts a new tensor among its own. `make` gives one, and its address."""
    process, ullage = ctypes.CDLL(None), sys.modules.get("ullage")
    totals = {}
    if ullage:
        totals["ullage"] = ullage.host.memory_allocated
    if hasattr(process, "mallctl"):
        totals["jemalloc"] = lambda: _jemalloc_total(process)
    before = {name: total() for name, total in totals.items()}
    _tensor, address = make(PROBE)
    for name, total in totals.items():
        if total() - before[name] >= PROBE:
            return name
    owns = getattr(process, "mi_is_in_heap_region", lambda _: 0)
    return "mimalloc" if owns(ctypes.c_void_p(address)) & 0xFF else "glibc"


def serve(step, make):
    """Takes a step for each line of input, and prints a line of JSON for it."""
    print(json.dumps({"source": _source(make)}), flush=True)
    for _ in sys.stdin:
        start = time.perf_counter()
        result = step()
        seconds = time.perf_counter() - start
        peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
        line = {"seconds": seconds, "result": result.hex(), "peak_mib": int(peak) / 1024}
        print(json.dumps(line), flush=True)
