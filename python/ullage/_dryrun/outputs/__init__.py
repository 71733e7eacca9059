"""Keeps what a dry run makes up from replacing anything real. See docs/dry-run-values.md.

overlay      decides where a path leads, and `changes` what writing, moving and removing do
calls        sends Python's file calls through them
checkpoints  does so for the libraries that open files by themselves
services     diverts compile caches, and silences trackers and uploads
"""

from .. import report
from . import calls, checkpoints, services
from .changes import Changes


def install() -> None:
    """Needs no framework, and is called before the script starts."""
    files = Changes(str(report.folder()), services.download_folders, report.note)
    calls.install(files)
    checkpoints.install(files)
    services.install(report.folder())
