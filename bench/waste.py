"""Memory held beyond the peak of requested bytes, and the driver calls that it takes."""

import json
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench import jobs, measure, workloads
from bench.measure import Programs, print_head, print_row

ROOMY = f"capacity {1024 * workloads.GIB}\naddresses down"  # As Linux lays segments.
COLUMNS = {
    "PyTorch": ("PyTorch", ""),
    "PyTorch, expandable": ("PyTorch", "expandable_segments:True"),
    "tight": ("tight", ""),
    "tight, no virtual memory": ("tight", "tight_virtual_memory:False"),
}


def _is_whole_and_large(programs: Programs, path: Path) -> bool:
    done = subprocess.run([programs.ullage, "replay", "--json", path], capture_output=True)
    recorded = json.loads(done.stdout or "{}").get("recorded", {})
    return bool(recorded.get("whole") and recorded["peak_requested_bytes"] > workloads.GIB)


def _jobs(programs: Programs, histories: Sequence[Path]) -> Iterator[jobs.Job]:
    yield from jobs.generated()
    yield from (jobs.from_snapshot(p) for p in histories if _is_whole_and_large(programs, p))


def _cell(job: jobs.Job, figures: dict[str, float], peak: float) -> str:
    calls = figures["driver_calls"]
    per_step = f"{calls / job.marked_steps:,.0f}" if job.marked_steps else f"{calls:,.0f}*"
    return f"{figures['peak_reserved'] / peak - 1:.2%} ({per_step})"


def waste(programs: Programs, histories: Sequence[Path]) -> None:
    print_head("Waste", "job", "steps repeat", "peak MiB", *COLUMNS, "tight fits 1% over")
    for job in _jobs(programs, histories):
        results = [
            measure.timed(
                programs.allocator(name), workloads.text([ROOMY, f"conf {conf}"], job.lines)
            )
            for name, conf in COLUMNS.values()
        ]
        peak = results[0]["peak_requested"]
        snug = workloads.text([f"capacity {int(peak * 1.01)}"], job.lines)
        pressed = measure.timed(programs.allocator("tight"), snug)
        print_row(
            job.name,
            "yes" if job.repeats else "no",
            f"{peak / workloads.MIB:,.0f}",
            *(_cell(job, figures, peak) for figures in results),
            "NO" if pressed["ooms"] else f"yes, {_cell(job, pressed, peak)}",
        )
    print(
        "\nEach cell is peak reserved over peak requested, then driver calls for each step from"
        " the fifth on (*: in all, for a job of under five steps)."
    )
