"""The files as a dry run sees them: the real ones, under a layer of its own.

The layer is kept in the run's scratch folder, so all of the run's processes share it:

    upper/PATH  what the run has put at PATH
    marks       real paths that are "gone" for the run, or that it has "made" and so may change;
                a mark holds for all that is below the path

A "place" is an absolute path with no link in it, as the script would name it. All of this
must run with Python's own file calls: see `Overlay.unseen`.
"""

from __future__ import annotations

import errno
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Starts the target of a link in the layer that stands for a real file, which the run has moved.
BORROWED = "/././"
_MOST_LINKS = 40


def failure(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def lineage(place: str) -> Iterator[str]:
    """The place, and the folders above it but for the root."""
    while place not in ("", "/"):
        yield place
        place = place.rpartition("/")[0]


class _Thread(threading.local):
    is_unseen = False


class Overlay:
    def __init__(self, scratch: str) -> None:
        self.scratch = os.path.realpath(scratch)
        self._upper, self._log = f"{self.scratch}/upper", f"{self.scratch}/marks"
        self._marks: set[str] = set()
        self._read = 0
        os.close(os.open(self._log, os.O_WRONLY | os.O_CREAT, 0o600))
        self.thread = _Thread()

    @contextmanager
    def unseen(self) -> Iterator[None]:
        """Within it, this thread's file calls reach the real files."""
        before, self.thread.is_unseen = self.thread.is_unseen, True
        try:
            self._read_marks()
            yield
        finally:
            self.thread.is_unseen = before

    def upper(self, place: str) -> str:
        return self._upper + place

    def is_in_use(self) -> bool:
        return os.access(self._upper, os.F_OK)

    def mark(self, kind: str, place: str) -> None:
        with open(self._log, "ab", buffering=0) as log:
            log.write(os.fsencode(f"{kind}{place}\0"))
        self._marks.add(kind + place)

    def _read_marks(self) -> None:
        """Other processes add to them."""
        start = self._read
        if os.stat(self._log).st_size > start:
            with open(self._log, "rb") as log:
                log.seek(start)
                added = log.read().rpartition(b"\0")[0]
            self._marks.update(os.fsdecode(added).split("\0"))
            self._read = start + len(added) + bool(added)

    def is_marked(self, kind: str, place: str) -> bool:
        return any(kind + each in self._marks for each in lineage(place))

    def marked(self, kind: str) -> list[str]:
        return sorted(each.removeprefix(kind) for each in self._marks if each.startswith(kind))

    def shows_real(self, place: str) -> bool:
        return os.path.lexists(place) and not self.is_marked("gone", place)

    def borrowed(self, place: str) -> str | None:
        upper = self.upper(place)
        target = os.readlink(upper) if os.path.islink(upper) else ""
        return target.removeprefix(BORROWED) if target.startswith(BORROWED) else None

    def locate(self, place: str) -> str:
        """Where the place's contents are. If there are none, nothing is at the path either."""
        upper = self.upper(place)
        if not os.path.lexists(upper):
            return upper if self.is_marked("gone", place) else place
        if is_folder(upper) and self.shows_real(place):
            return place
        return self.borrowed(place) or upper

    def exists(self, place: str) -> bool:
        return os.path.lexists(self.locate(place))

    def names(self, place: str) -> list[str]:
        names = set(os.listdir(self.locate(place)))
        if is_folder(self.upper(place)):
            names.update(os.listdir(self.upper(place)))
        return sorted(name for name in names if self.exists(os.path.join(place, name)))

    def _as_named(self, path: str) -> str:
        return path.removeprefix(self._upper) or "/" if is_within(path, self._upper) else path

    def place_of(self, path: str, follow: bool = True, folder: int | None = None) -> str:
        """Follows links as the run sees them; the last one only if asked to."""
        if not os.path.isabs(path):
            start = os.getcwd() if folder is None else os.readlink(f"/proc/self/fd/{folder}")
            path = os.path.join(start, path)
        place, parts, links = "/", self._as_named(path).split("/")[::-1], 0
        while parts:
            place = os.path.normpath(os.path.join(place, parts.pop()))
            if is_within(place, "/proc"):  # Its links lead to pipes and to open files.
                return os.path.join(place, *parts[::-1])
            if (parts or follow) and os.path.islink(link := self.locate(place)):
                if (links := links + 1) > _MOST_LINKS:
                    raise failure(errno.ELOOP, path)
                target = self._as_named(os.readlink(link))
                place = "/" if os.path.isabs(target) else os.path.dirname(place)
                parts += target.split("/")[::-1]
        return place
