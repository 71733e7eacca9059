"""`ullage explain`, with its whole search, beside the summary that PyTorch prints."""

import subprocess
import sys
import tempfile
from pathlib import Path

from bench import measure, reading, workloads
from bench.measure import Programs, print_head, print_row

ROUNDS = 3
STEPS_IN_A_MILLION = 633


def _cost(command: list[str]) -> tuple[float, float]:
    """CPU seconds and peak MiB."""
    done = subprocess.run(["time", "-f", "%U %S %M", *command], capture_output=True, check=True)
    user, system, kib = map(float, done.stderr.split()[-3:])
    return user + system, kib / 1024


def _compare(title: str, commands: dict[str, list[str]]) -> None:
    rounds = [{name: _cost(each) for name, each in commands.items()} for _ in range(ROUNDS)]
    costs = {name: sorted(taken[name] for taken in rounds)[ROUNDS // 2] for name in commands}
    first = next(iter(costs.values()))
    print_head(title, "program", "CPU seconds", "of the first", "peak MiB", "of the first")
    for name, (seconds, mib) in costs.items():
        ratios = f"{seconds / first[0]:.2f}", f"{mib / first[1]:.2f}"
        print_row(name, f"{seconds:.2f}", ratios[0], f"{mib:.0f}", ratios[1])


def explaining(programs: Programs, snapshot: Path | None) -> None:
    explain = [programs.ullage, "explain"]
    with tempfile.TemporaryDirectory() as folder:
        path = snapshot or Path(folder, "generated.pickle")
        if not snapshot:
            reading.generate(programs, path)
        stats = [sys.executable, "-m", "torch.cuda._memory_viz", "stats", str(path)]
        _compare(
            f"Explaining {path.name}",
            {"_memory_viz stats": stats, "explain": [*explain, str(path)]},
        )
        # Without stacks: Python would take several GiB to add them to ten million events.
        commands = {}
        for millions in (1, 10):
            path = Path(folder, f"{millions}.pickle")
            job = workloads.Training(steps=millions * STEPS_IN_A_MILLION, vary=60)
            measure.timed(programs.allocator("torch"), workloads.text(job), "--snapshot", str(path))
            commands[f"explain, {millions} million events"] = [*explain, str(path)]
        _compare("Explaining a longer history", commands)
