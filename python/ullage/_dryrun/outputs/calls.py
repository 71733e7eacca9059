"""Sends Python's file calls through the run's layer. pathlib, shutil and tempfile use these."""

from __future__ import annotations

import builtins
import functools
import io
import os
import stat
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .changes import Changes

_READERS = ("stat", "lstat", "access", "readlink", "chdir", "statvfs", "listxattr", "getxattr")
_ATTRIBUTES = ("chmod", "chown", "utime", "setxattr", "removexattr")
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


class _Builtin:
    """Like the function that it replaces, it stays unbound in a class and is pickled by name."""

    def __init__(self, real: Any, call: Callable[..., Any]) -> None:
        functools.update_wrapper(self, real)
        self.__module__ = "io" if real is io.open else "os"
        self._name, self._call = real.__name__, call

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __reduce__(self) -> str:
        return str(self._name)


class _Entry:
    """What os.scandir() gives."""

    def __init__(self, name: Any, path: Any, place: str) -> None:
        self.name, self.path, self._place = name, path, place

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._place, follow_symlinks=follow_symlinks)

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self._place) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self._place) and (follow_symlinks or not self.is_symlink())

    def is_symlink(self) -> bool:
        return stat.S_ISLNK(os.lstat(self._place).st_mode)

    def is_junction(self) -> bool:
        return False

    def inode(self) -> int:
        return os.lstat(self._place).st_ino


class _Entries(Iterator[_Entry]):
    def __init__(self, entries: list[_Entry]) -> None:
        self._rest = iter(entries)

    def __next__(self) -> _Entry:
        return next(self._rest)

    def __enter__(self) -> _Entries:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def close(self) -> None:
        self._rest = iter(())


class _Calls:
    """Each method is given the real function, and then the script's arguments."""

    def __init__(self, files: Changes) -> None:
        self.files = files

    def _place(self, path: Any, follow: bool, folder: int | None = None) -> str:
        if not os.fspath(path):
            os.stat(path)  # Raises what any call would.
        return self.files.place_of(os.fsdecode(path), follow, folder)

    def _place_in(self, real: Any, path: Any, options: dict[str, Any]) -> str:
        follow = options.get("follow_symlinks", real.__name__ not in ("lstat", "readlink"))
        return self._place(path, follow, options.get("dir_fd"))

    def read(self, real: Any, path: Any, *args: Any, **options: Any) -> Any:
        if not isinstance(path, int) and self.files.is_in_use():
            found = self.files.locate(self._place_in(real, path, options))
            path = os.fsencode(found) if isinstance(path, bytes) else found
        return real(path, *args, **options)

    def attribute(self, real: Any, path: Any, *args: Any, **options: Any) -> Any:
        if not isinstance(path, int):
            path = self.files.for_attributes(self._place_in(real, path, options))
        return None if path is None else real(path, *args, **options)

    def open(self, real: Any, path: Any, flags: int, mode: int = 0o777, **options: Any) -> Any:
        if flags & _WRITING or self.files.is_in_use():
            place = self._place(
                path, not flags & (os.O_NOFOLLOW | os.O_EXCL), options.get("dir_fd")
            )
            exists = self.files.exists(place)
            if flags & _WRITING and (not flags & os.O_EXCL if exists else flags & os.O_CREAT):
                path = self.files.for_writing(place, keeps=not flags & os.O_TRUNC)
            else:
                path = self.files.locate(place)
        return real(path, flags, mode, **options)

    def truncate(self, real: Any, path: Any, length: int) -> None:
        if not isinstance(path, int):
            path = self.files.for_writing(self._place(path, True), keeps=True)
        real(path, length)

    def mkdir(self, real: Any, path: Any, mode: int = 0o777, *, dir_fd: Any = None) -> None:
        place = self._place(os.fsdecode(path).rstrip("/") or path, False, dir_fd)
        real(self.files.for_creating(place, makes_folder=True), mode)

    def remove(self, real: Any, path: Any, *, dir_fd: Any = None) -> None:
        self.files.remove(self._place(path, False, dir_fd), real.__name__ == "rmdir")

    def _pair(self, src: Any, dst: Any, options: dict[str, Any]) -> tuple[str, str]:
        first = self._place(src, False, options.get("src_dir_fd"))
        return first, self._place(dst, False, options.get("dst_dir_fd"))

    def rename(self, real: Any, src: Any, dst: Any, **options: Any) -> None:
        self.files.move(*self._pair(src, dst, options))

    def link(self, real: Any, src: Any, dst: Any, **options: Any) -> None:
        self.files.link(*self._pair(src, dst, options))

    def symlink(self, real: Any, src: Any, dst: Any, *unused: Any, **options: Any) -> None:
        place = self._place(dst, False, options.get("dir_fd"))
        real(src, self.files.for_link(os.fsdecode(src), place))

    def listing(self, real: Any, path: Any = None) -> Any:
        if not self.files.is_in_use():
            return real(path)
        is_open = isinstance(path, int)
        place = self._place(".", True, path) if is_open else self._place(path or ".", True)
        is_real = self.files.locate(place) == place and not os.path.exists(self.files.upper(place))
        if is_real and (is_open or os.path.realpath(os.fsdecode(path or ".")) == place):
            return real(path)
        typed = os.fsencode if isinstance(path, bytes) else str
        names = self.files.names(place)
        if real.__name__ == "listdir":
            return [typed(name) for name in names]
        start: Any = "" if is_open else path or "."
        paths = [(typed(n), os.path.join(start, typed(n)), os.path.join(place, n)) for n in names]
        return _Entries([_Entry(*each) for each in paths])


def _replace(files: Changes, name: str, method: Callable[..., Any]) -> None:
    real = getattr(os, name)

    def call(*args: Any, **kwargs: Any) -> Any:
        if files.thread.is_unseen:
            return real(*args, **kwargs)
        try:
            with files.unseen():
                return method(real, *args, **kwargs)
        except OSError as error:
            if args and error.filename is not None and not isinstance(args[0], int):
                error.filename = os.fspath(args[0])
            raise

    replacement = _Builtin(real, call)
    setattr(os, name, replacement)
    for able in os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks:
        if real in able:
            able.add(replacement)
    # Python 3.10's pathlib holds on to the functions, and may have been imported already.
    accessor = getattr(sys.modules.get("pathlib"), "_NormalAccessor", None)
    if accessor and getattr(accessor, name, None) is real:
        setattr(accessor, name, replacement)


def _replace_open() -> None:
    real = io.open

    def opener(path: Any, flags: int) -> int:
        return os.open(path, flags, 0o666)

    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) < 8 and kwargs.get("opener") is None:
            kwargs["opener"] = opener
        return real(*args, **kwargs)

    replacement: Any = _Builtin(real, call)
    builtins.open = io.open = replacement
    if accessor := getattr(sys.modules.get("pathlib"), "_NormalAccessor", None):
        accessor.open = replacement


def install(files: Changes) -> None:
    calls = _Calls(files)
    methods: dict[tuple[str, ...], Callable[..., Any]] = {
        _READERS: calls.read,
        _ATTRIBUTES: calls.attribute,
        ("open",): calls.open,
        ("truncate",): calls.truncate,
        ("mkdir",): calls.mkdir,
        ("remove", "unlink", "rmdir"): calls.remove,
        ("rename", "replace"): calls.rename,
        ("link",): calls.link,
        ("symlink",): calls.symlink,
        ("listdir", "scandir"): calls.listing,
    }
    for names, method in methods.items():
        for name in names:
            _replace(files, name, method)
    _replace_open()
