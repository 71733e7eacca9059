"""PyTorch on the CPU and NumPy under `ullage run`, beside three kinds of malloc()."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from bench.measure import Programs, print_head, print_row

SCRIPTS = Path(__file__).with_name("scripts")
WORKLOADS = {
    "GPT-2": ["gpt2_step.py"],
    "GPT-2, lengths vary": ["gpt2_step.py", "--vary"],
    "NumPy": ["kmeans.py"],
}
WARM_STEPS, STEPS = 3, 20
BASE = "ullage by install()"  # It records nothing. `ullage run` always keeps the latest stacks.

Step = dict[str, Any]


class Contender(NamedTuple):
    name: str  # Its first word is the allocator that must serve the tensors.
    prefix: Sequence[str] = ()
    env: Mapping[str, str] = {}


def _contenders(programs: Programs, folder: str) -> list[Contender]:
    mimalloc = {"LD_PRELOAD": "libmimalloc.so.2"}
    return [
        Contender("glibc"),
        Contender("jemalloc", env={"LD_PRELOAD": "libjemalloc.so.2"}),
        Contender("mimalloc", env=mimalloc),
        Contender("mimalloc with huge pages", env={**mimalloc, "MIMALLOC_LARGE_OS_PAGES": "1"}),
        Contender(BASE, env={"BENCH_INSTALL": "1", "PYTHONPATH": str(programs.build / "python")}),
        Contender("ullage run", [programs.ullage, "run", "--"]),
        Contender(
            "ullage run --record", [programs.ullage, "run", "--record", f"{folder}/run", "--"]
        ),
    ]


class Job:
    """A workload in a process of its own, which takes a step when it is told to."""

    def __init__(self, contender: Contender, script: Sequence[str], stack: ExitStack) -> None:
        self.name = contender.name
        self.errors = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        command = [*contender.prefix, sys.executable, str(SCRIPTS / script[0]), *script[1:]]
        pipe, env = subprocess.PIPE, {**os.environ, **contender.env}
        self.process = stack.enter_context(
            subprocess.Popen(command, 0, None, pipe, pipe, self.errors, env=env)
        )
        source = self._answer()["source"]
        if source != self.name.split()[0]:
            raise RuntimeError(f"the tensors of {self.name} come from {source}")

    def _answer(self) -> Step:
        assert self.process.stdout
        if line := self.process.stdout.readline():
            return dict(json.loads(line))
        self.errors.seek(0)
        raise RuntimeError(f"{self.name} has ended:\n{self.errors.read()}")

    def step(self) -> Step:
        assert self.process.stdin
        self.process.stdin.write(b"\n")
        return self._answer()


def _race(contenders: Sequence[Contender], script: Sequence[str]) -> dict[str, list[Step]]:
    """All take each step in turn, so a noisy machine slows them alike."""
    with ExitStack() as stack:
        jobs = [Job(each, script, stack) for each in contenders]
        steps: dict[str, list[Step]] = {job.name: [] for job in jobs}
        for _ in range(WARM_STEPS + STEPS):
            for job in jobs:
                steps[job.name].append(job.step())
    if len({tuple(step["result"] for step in taken) for taken in steps.values()}) > 1:
        raise RuntimeError(f"the results of {script[0]} depend on the allocator")
    return {name: taken[WARM_STEPS:] for name, taken in steps.items()}


def _print_rows(workload: str, steps: Mapping[str, Sequence[Step]]) -> None:
    for name, taken in steps.items():
        seconds = [step["seconds"] for step in taken]
        ratios = [each / own["seconds"] for each, own in zip(seconds, steps[BASE], strict=True)]
        low, median, high = statistics.quantiles(ratios)
        ratio = "" if name == BASE else f"{median:.3f} ({low:.2f} to {high:.2f})"
        milliseconds = f"{statistics.median(seconds) * 1e3:.0f}"
        print_row(workload, name, milliseconds, ratio, f"{taken[-1]['peak_mib']:.1f}")


def cpu(programs: Programs) -> None:
    columns = "allocator", "ms a step", "time / install()'s (quartiles)", "peak resident MiB"
    print_head("Frameworks on the CPU", "workload", *columns)
    for workload, script in WORKLOADS.items():
        with tempfile.TemporaryDirectory() as folder:
            _print_rows(workload, _race(_contenders(programs, folder), script))
