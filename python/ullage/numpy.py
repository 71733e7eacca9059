"""NumPy on ullage's allocator."""

from __future__ import annotations

__all__ = ["install"]


def install() -> None:
    """Puts the arrays that NumPy makes from now on in the host's allocator."""
    from ullage._hooks import numpy

    numpy.install()
