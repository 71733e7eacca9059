"""What reading a counter costs from Python, and declaring a kernel while the checker is off."""

import sys
import timeit

from bench.measure import print_head, print_row

CALLS = (
    "nothing()",
    "memory_allocated()",
    'memory_allocated("host")',
    "host.memory_allocated()",
    'declare("kernel", kept)',
)
BATCH = 50_000
ROUNDS = 41


def nothing() -> None:
    pass


def calls() -> None:
    import ullage

    kept = [ullage.empty(1 << 20), ullage.host.empty(1 << 20)]
    names = {"nothing": nothing, **vars(ullage), "kept": kept}
    timers = [timeit.Timer(call, globals=names) for call in CALLS]
    rounds = [[timer.timeit(BATCH) for timer in timers] for _ in range(ROUNDS)]
    best = [min(times) / BATCH * 1e9 for times in zip(*rounds, strict=True)]
    print_head(f"Calls from Python {sys.version.split()[0]}", "call", "ns", "ratio")
    for call, ns in zip(CALLS, best, strict=True):
        print_row(f"`{call}`", f"{ns:.0f}", f"{ns / best[0]:.1f}x")
