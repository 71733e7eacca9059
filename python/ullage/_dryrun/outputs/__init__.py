"""Keeps what a dry run makes up from replacing anything real. See docs/dry-run-values.md.

overlay      decides where a path leads, and `changes` what writing, moving and removing do
calls        sends Python's file calls through them
checkpoints  does so for the libraries that open files by themselves
services     diverts compile caches, and silences trackers and uploads
"""

from contextlib import AbstractContextManager

from .. import report
from . import calls, checkpoints, services
from .changes import Changes

MOST_NAMED = 8

_files = Changes(str(report.folder()), services.download_folders, report.note)


def install() -> None:
    """Needs no framework, and is called before the script starts."""
    calls.install(_files)
    checkpoints.install(_files)
    services.install(report.folder())


def unguarded() -> AbstractContextManager[object]:
    """For the dry run's own files."""
    return _files.unseen()


def name_new_files() -> None:
    """A later run, or the user, might take them for the results of a real one."""
    with _files.unseen():
        names = _files.left_behind()
    if names:
        more = f", and {len(names) - MOST_NAMED:,} more" if len(names) > MOST_NAMED else ""
        listed = ", ".join(names[:MOST_NAMED]) + more
        report.note(f"These are new and were left in place, with any made-up figures: {listed}.")
