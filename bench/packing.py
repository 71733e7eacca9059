"""The planner's packer: how its heuristic grows, and its search beside MiniMalloc."""

import json
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from bench.measure import Programs, cost, print_head, print_row
from bench.workloads import Dice

Row = tuple[int, int, int]  # lower, upper, size
PEER_SECONDS = 20


def _size(dice: Dice) -> int:
    return 256 + dice.below(256 << dice.below(15))


def short(count: int, dice: Dice) -> Iterator[Row]:
    for start in range(count):
        yield start, start + 1 + dice.below(60), _size(dice)


def long(count: int, dice: Dice) -> Iterator[Row]:
    for _ in range(count):
        ends = dice.below(count), dice.below(count)
        yield min(ends), max(ends) + 1, _size(dice)


def nested(count: int, dice: Dice) -> Iterator[Row]:
    """As in training: activations that wait for the backward pass, temporaries and gradients."""
    last = 6 * (count // 4)
    for layer in range(count // 4):
        forward, backward = 2 * layer, last - 4 * layer - 4
        yield forward, backward + 2 + dice.below(3), _size(dice)
        yield forward, forward + 1 + dice.below(6), _size(dice)
        yield backward, backward + 1 + dice.below(8), _size(dice)
        yield backward + 2, backward + 4 if layer % 3 else last + 8, _size(dice)


def jigsaw(instants: int, height: int, dice: Dice) -> Iterator[Row]:
    """A rectangle cut up from the bottom, so the pieces fit in `height` with no byte to spare."""
    tops = [0] * instants
    while (floor := min(tops)) < height:
        start = tops.index(floor)
        end = start + 1
        while end < instants and tops[end] == floor and dice.below(8):
            end += 1
        top = min(floor + 1 + dice.below(height // 4), height)
        if start and dice.below(2) and floor < tops[start - 1] < top + height // 8:
            top = tops[start - 1]
        tops[start:end] = [top] * (end - start)
        yield start, end, top - floor


SHAPES: dict[str, Callable[[int, Dice], Iterator[Row]]] = {
    "short": short,
    "long": long,
    "nested": nested,
}


def as_csv(rows: Iterable[Row]) -> str:
    lines = (f"{i},{lower},{upper},{size}\n" for i, (lower, upper, size) in enumerate(rows))
    return "id,lower,upper,size\n" + "".join(lines)


def _plan(programs: Programs, path: Path, *options: str) -> tuple[float, Any]:
    done = cost([programs.ullage, "plan", str(path), "--json", *options], check=False)
    return done.cpu_seconds, json.loads(done.stdout)


def _excess(result: Any) -> str:
    return f"{result['packed_bytes'] / result['lower_bound_bytes'] - 1:.2%}"


def _growth(programs: Programs, path: Path) -> None:
    columns = "lives", "buffers", "CPU seconds", "µs a buffer", "above the bound"
    print_head("The heuristic alone, with reading and checking", *columns)
    for name, shape in SHAPES.items():
        for count in 10_000, 100_000, 1_000_000:
            path.write_text(as_csv(shape(count, Dice(1))))
            seconds, result = _plan(programs, path, "--time-limit", "0")
            each = f"{seconds / count * 1e6:.1f}"
            print_row(name, f"{count:,}", f"{seconds:.2f}", each, _excess(result))


def _peer(program: Path | None, path: Path, capacity: int) -> str:
    if not program:
        return "not run"
    options = [f"--input={path}", "--output=/dev/null", f"--capacity={capacity}"]
    done = cost(["prlimit", f"--cpu={PEER_SECONDS}", str(program), *options], check=False)
    return f"{done.cpu_seconds:.2f}" + (", unfinished" if done.returncode else "")


def _search(programs: Programs, paths: list[Path], minimalloc: Path | None) -> None:
    """A file called NAME.CAPACITY.csv is to fit in that; any other is to reach its bound."""
    columns = "file", "buffers", "heuristic", "searched", "fits", "CPU seconds", "MiniMalloc's"
    print_head("The search: bytes above the lower bound", *columns)
    for path in paths:
        capacity = Path(path.stem).suffix[1:]
        options = ["--capacity", capacity] if capacity.isdigit() else []
        _, quick = _plan(programs, path, "--time-limit", "0")
        seconds, best = _plan(programs, path, *options)
        peer = _peer(minimalloc, path, best["capacity_bytes"] or best["lower_bound_bytes"])
        fits = {True: "yes", False: "no", None: ""}[best["fits"]]
        cells = _excess(quick), _excess(best), fits, f"{seconds:.2f}", peer
        print_row(path.stem, best["buffers"], *cells)


def packing(programs: Programs, lists: Path | None, minimalloc: Path | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        _growth(programs, Path(folder, "growing.csv"))
        made = {f"jigsaw{seed}.1024": jigsaw(60, 1024, Dice(seed)) for seed in range(1, 4)}
        made |= {name: shape(2000, Dice(1)) for name, shape in SHAPES.items()}
        paths = [Path(folder, f"{name}.csv") for name in made]
        for path, rows in zip(paths, made.values(), strict=True):
            path.write_text(as_csv(rows))
        _search(programs, paths + (sorted(lists.glob("*.csv")) if lists else []), minimalloc)
