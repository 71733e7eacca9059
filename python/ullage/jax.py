"""The memory that a compiled JAX program will need. Nothing here imports JAX."""

from __future__ import annotations

import dataclasses
import json
import logging
import subprocess
import sys
from typing import Any

from ullage import _command

__all__ = ["MemoryStats", "log_memory_stats"]

_LOGGER = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class MemoryStats:
    """XLA's compiled memory stats, for each device. A size that is unknown is None."""

    argument_size_in_bytes: int | None
    output_size_in_bytes: int | None
    alias_size_in_bytes: int | None
    temp_size_in_bytes: int | None
    host_argument_size_in_bytes: int | None
    host_output_size_in_bytes: int | None
    host_alias_size_in_bytes: int | None
    host_temp_size_in_bytes: int | None
    estimated: tuple[str, ...] = ()
    """The names of the sizes that come from the program's text, not from its back end."""

    def __str__(self) -> str:
        output, temp, argument, host_temp = (
            "unknown" if (size := getattr(self, f"{name}_size_in_bytes")) is None else size
            for name in ("output", "temp", "argument", "host_temp")
        )
        return (
            f"Output size: {output}, temp size: {temp}, argument size: {argument}, "
            f"host temp size: {host_temp}, in bytes."
        )


_NAMES = [field.name for field in dataclasses.fields(MemoryStats) if field.name != "estimated"]


def _from_back_end(compiled: Any) -> dict[str, int]:
    try:
        analysis = compiled.memory_analysis()
    except (AttributeError, RuntimeError):  # Back ends without one raise, or return None.
        return {}
    sizes = {name: getattr(analysis, name, None) for name in _NAMES}
    known = {name: size for name, size in sizes.items() if isinstance(size, int) and size >= 0}
    return known if any(known.values()) else {}  # Or they leave it all zeros.


def _from_text(compiled: Any) -> dict[str, int]:
    text = compiled.as_text()
    if not text:
        raise RuntimeError("the back end gives no text of the program")
    command = [_command.find(), "plan", "-", "--json", "--time-limit", "0"]
    done = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip()
        raise RuntimeError(cause or f"{command[0]} ended with status {done.returncode}")
    result = json.loads(done.stdout)
    return {name: result[name] for name in _NAMES}


def _log(message: str) -> None:
    """Logging drops INFO unless it is set up to show it, and the line must not be lost."""
    if _LOGGER.isEnabledFor(logging.INFO) and _LOGGER.hasHandlers():
        _LOGGER.info("%s", message)
    else:
        print(message, file=sys.stderr, flush=True)


def log_memory_stats(compiled: Any) -> MemoryStats:
    """Logs and returns the stats of what `jax.jit(f).lower(...).compile()` gave.

    Sizes that the back end does not report are worked out from the program's text.
    """
    if not hasattr(compiled, "as_text") or hasattr(compiled, "compile"):
        raise TypeError(
            f"expected jax.jit(f).lower(...).compile(), not a {type(compiled).__name__}"
        )
    sizes = _from_back_end(compiled)
    missing = tuple(name for name in _NAMES if name not in sizes)
    estimated, note = missing, None
    if missing:
        lack = f"The back end reports {'only some' if sizes else 'no'} sizes"
        try:
            sizes = _from_text(compiled) | sizes
            note = f"{lack}, so those it lacks are estimated from the program's text."
        except (OSError, RuntimeError) as error:
            estimated, note = (), f"{lack}, and the text does not tell: {error}"
    stats = MemoryStats(**{name: sizes.get(name) for name in _NAMES}, estimated=estimated)
    _log(str(stats))
    if note:
        _log(note)
    return stats
