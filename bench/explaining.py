"""`ullage explain`, with its whole search, beside the summary that PyTorch prints."""

import sys
import tempfile
from pathlib import Path

from bench import measure, reading, workloads
from bench.measure import Programs, print_head, print_row

ROUNDS = 3
STEPS_IN_A_MILLION = 633


def _compare(title: str, commands: dict[str, list[str]]) -> None:
    rounds = [{name: measure.cost(each) for name, each in commands.items()} for _ in range(ROUNDS)]
    costs = {name: sorted(taken[name] for taken in rounds)[ROUNDS // 2] for name in commands}
    first = next(iter(costs.values()))
    print_head(title, "program", "CPU seconds", "of the first", "peak MiB", "of the first")
    for name, (seconds, mib, *_) in costs.items():
        ratios = f"{seconds / first.cpu_seconds:.2f}", f"{mib / first.peak_mib:.2f}"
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
