"""Instructions and time for each operation."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bench import measure, workloads
from bench.measure import Programs, print_head, print_row

ALLOCATORS = ("PyTorch", "torch", "tight")
ROOMY = f"capacity {4096 * workloads.GIB}"


def _scripts() -> dict[str, tuple[str, int]]:
    """Each with the repeats that make a run last long enough to time."""
    return {
        "train": (workloads.text(workloads.Training()), 1000),
        "churn": (workloads.text([ROOMY], workloads.churn(20_000, 400_000)), 2),
    }


def _nanoseconds(command: list[str], script: str, repeat: int, threads: int = 1) -> float:
    options = ["--repeat", str(repeat), "--threads", str(threads), "--own-streams"]
    figures = measure.timed(command, script, *options)
    if figures["ooms"]:
        raise RuntimeError(f"{command} ran out of memory")
    return figures["wall_ns_per_op"]


def speed(programs: Programs) -> None:
    print_head(
        "Speed", "script", "allocator", "instructions/op", "ratio", "ns/op", "ratio", "driver calls"
    )
    for name, (script, repeat) in _scripts().items():
        commands = {allocator: programs.allocator(allocator) for allocator in ALLOCATORS}
        counts = {
            allocator: measure.instructions_per_op(command, script, max(1, repeat // 20))
            for allocator, command in commands.items()
        }
        times = measure.interleaved(
            {key: partial(_nanoseconds, each, script, repeat) for key, each in commands.items()}
        )
        for allocator, command in commands.items():
            print_row(
                name,
                allocator,
                f"{counts[allocator]:.0f}",
                f"{counts['PyTorch'] / counts[allocator]:.1f}x",
                f"{times[allocator]:.0f}",
                f"{times['PyTorch'] / times[allocator]:.1f}x",
                f"{measure.timed(command, script)['driver_calls']:,.0f}",
            )


def flatness(programs: Programs) -> None:
    print_head("Instructions/op on churn, by live blocks", "live blocks", *ALLOCATORS)
    for live in (100, 10_000, 1_000_000):
        script = workloads.text([ROOMY], workloads.churn(live, 200_000, warmup=2))
        with ThreadPoolExecutor(2) as pool:
            count = partial(measure.instructions_per_op, script=script)
            counts = list(pool.map(count, map(programs.allocator, ALLOCATORS)))
        print_row(f"{live:,}", *(f"{count:.0f}" for count in counts))


def threads(programs: Programs) -> None:
    print_head("Threads", "script", "allocator", "1 thread, Mop/s", "2 threads, Mop/s", "ratio")
    for name, (script, repeat) in _scripts().items():
        for allocator in ALLOCATORS:
            command = programs.allocator(allocator)
            one, two = measure.interleaved(
                {str(n): partial(_nanoseconds, command, script, repeat, n) for n in (1, 2)}
            ).values()
            print_row(name, allocator, f"{1e3 / one:.1f}", f"{1e3 / two:.1f}", f"{one / two:.2f}x")
