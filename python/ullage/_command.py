"""Finding the `ullage` command that was installed, or built, with this package."""

from __future__ import annotations

import os
import shutil
from pathlib import Path


def find() -> str:
    """Its path. The package's own comes before any on the PATH, which may be of another version."""
    above = Path(__file__).absolute().parents
    # A build folder has it beside python/. An installer puts it in bin/, beside the package or
    # beside lib/python3.N/site-packages.
    nearby = [
        above[n] / name
        for n, name in ((2, "ullage"), (1, "bin/ullage"), (4, "bin/ullage"))
        if n < len(above)
    ]
    for path in nearby:
        if path.is_file() and os.access(path, os.X_OK):
            return str(path)
    if found := shutil.which("ullage"):
        return found
    raise FileNotFoundError("the ullage command is neither beside the package nor on the PATH")
