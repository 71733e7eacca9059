"""Running the programs that are compared, and printing tables."""

import re
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROUNDS = 7


@dataclass
class Programs:
    build: Path

    @property
    def ullage(self) -> str:
        return str(self.build / "ullage")

    def allocator(self, name: str) -> list[str]:
        """The command for "PyTorch", or for one of ullage's policies."""
        if name == "PyTorch":
            return [str(self.build / "run_ops_pytorch")]
        return [str(self.build / "run_ops"), "--policy", name]


def _figures(line: str) -> dict[str, float]:
    words = line.split()
    return dict(zip(words[::2], map(float, words[1::2]), strict=True))


def timed(command: Sequence[str], script: str, *options: str) -> dict[str, float]:
    full = [*command, "--bench", *options, "-"]
    return _figures(subprocess.check_output(full, input=script, text=True))


def instructions_per_op(command: Sequence[str], script: str, repeat: int = 1) -> float:
    """Callgrind counts only inside the function that runs the operations after the mark."""
    with tempfile.TemporaryDirectory() as folder:
        counter = ["valgrind", "--tool=callgrind", f"--callgrind-out-file={folder}/counts"]
        counter += ["--toggle-collect=run_marked", *command]
        full = [*counter, "--bench", "--repeat", str(repeat), "-"]
        done = subprocess.run(full, input=script, text=True, capture_output=True, check=True)
    (collected,) = re.findall(r"Collected : (\d+)", done.stderr)
    return int(collected) / _figures(done.stdout)["ops"]


def interleaved(trials: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    """The median of each trial, taken in turns so that a noisy machine slows all alike."""
    rounds = [{name: trial() for name, trial in trials.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(taken[name] for taken in rounds) for name in trials}


def print_head(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    print_row(*columns)
    print("|---" + "|--:" * (len(columns) - 1) + "|")


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
