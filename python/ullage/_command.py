"""The package's own copy of the `ullage` command. One on the PATH may be of another version."""

from pathlib import Path

COMMAND = str(Path(__file__).absolute().with_name("bin") / "ullage")
