"""Reading and replaying a million events, beside pickle.load() alone; and a profiler's trace."""

import json
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from bench import jobs, measure, workloads
from bench.measure import Programs, print_head, print_row

# At its fastest: with no garbage collection, and no tidying up at the exit.
LOAD = "import gc, os, pickle, sys; gc.disable(); pickle.load(open(sys.argv[1], 'rb')); os._exit(0)"


def _dress_as_pytorch(snapshot: Any) -> None:
    """Adds what PyTorch's events have: shared frames in lists of their own, and two more keys."""
    dice = workloads.Dice(1)
    frames = [{"name": f"forward{i}", "filename": "model.py", "line": i} for i in range(200)]
    stacks = [[dice.pick(frames) for _ in range(dice.below(2) * 16)] for _ in range(85)]
    stack: list[dict[str, Any]] = []
    for event in snapshot["device_traces"][0]:
        if event["action"] != "free_completed":
            stack = list(dice.pick(stacks))
        event.update(frames=stack, compile_context="N/A", user_metadata="")


def generate(programs: Programs, path: Path) -> None:
    script = workloads.text(workloads.Training(steps=633, vary=60))
    measure.timed(programs.allocator("torch"), script, "--snapshot", str(path))
    snapshot = jobs.load(path)
    _dress_as_pytorch(snapshot)
    path.write_bytes(pickle.dumps(snapshot, 4))


def _seconds(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def reading(programs: Programs, snapshot: Path | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = snapshot or Path(folder, "generated.pickle")
        if not snapshot:
            generate(programs, path)
        replay = [programs.ullage, "replay", str(path)]
        commands = {
            "pickle.load": [sys.executable, "-c", LOAD, str(path)],
            "replay --policy torch": [*replay, "--policy", "torch"],
            "replay --policy tight": [*replay, "--policy", "tight"],
            "replay, both": replay,
        }
        _compare(path, commands)


def _compare(path: Path, commands: dict[str, list[str]]) -> None:
    """The first command is the peer."""
    times = measure.interleaved({key: partial(_seconds, each) for key, each in commands.items()})
    peaks = {name: measure.cost(command).peak_mib for name, command in commands.items()}
    title, peer = f"Reading {path.name}, {path.stat().st_size / 1e6:.0f} MB", next(iter(commands))
    print_head(title, "program", "seconds", "ratio", "peak MiB", "ratio")
    for name in commands:
        faster, smaller = times[peer] / times[name], peaks[peer] / peaks[name]
        print_row(
            name, f"{times[name]:.2f}", f"{faster:.1f}x", f"{peaks[name]:.0f}", f"{smaller:.1f}x"
        )


def _trace_events(steps: int) -> Iterator[dict[str, Any]]:
    """In each step, 100 operators keep a block each, and then those are freed."""
    for time_us in range(steps * 200):
        layer, frees = time_us % 100, time_us % 200 >= 100
        place = {"pid": 1, "tid": 1, "ts": 7e12 + time_us * 10.125}
        shapes = {"Input Dims": [[512, 1024], [1024, 1024]], "Ev Idx": time_us}
        for kind, name in (
            ("python_function", f"model.py({layer}): forward"),
            ("cpu_op", "aten::mm"),
        ):
            yield {"ph": "X", "cat": kind, "name": name, **place, "dur": 5.5, "args": shapes}
        block = {"Addr": (layer + 1) << 30, "Bytes": (-2 if frees else 2) << 20, "Device Type": 1}
        yield {"ph": "i", "name": "[memory]", **place, "args": block}


def trace(programs: Programs) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.json")
        path.write_text(json.dumps({"traceEvents": list(_trace_events(500))}))
        load = [sys.executable, "-c", LOAD.replace("pickle", "json"), str(path)]
        _compare(path, {"json.load": load, "explain": [programs.ullage, "explain", str(path)]})
