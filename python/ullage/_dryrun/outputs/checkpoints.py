"""The libraries that write and read checkpoints without Python's file calls."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

from ..._startup import imports
from .changes import Changes

_READS, _WRITES, _UPDATES, _SAVES = "reads", "writes", "updates", "saves"
_BY_MODE = "by mode"  # Which is the next argument.
_MODES = {"w": _WRITES, "a": _UPDATES, "r+": _UPDATES}
# Each function, and the position and keyword of its path.
_FUNCTIONS = {
    "torch": [
        ("save", 1, "f", _SAVES),
        ("serialization.save", 1, "f", _SAVES),
        ("load", 0, "f", _READS),
        ("serialization.load", 0, "f", _READS),
        ("ScriptModule.save", 1, "filename", _SAVES),
        ("jit.load", 0, "f", _READS),
        ("export.save", 1, "f", _SAVES),
        ("export.load", 0, "f", _READS),
    ],
    "safetensors": [
        ("serialize_file", 1, "filename", _SAVES),
        ("safe_open", 0, "filename", _READS),
    ],
    "tokenizers": [
        ("Tokenizer.save", 1, "path", _WRITES),
        ("Tokenizer.from_file", 0, "path", _READS),
    ],
    "cv2": [("imwrite", 0, "filename", _WRITES)],
    "h5py": [("File.__init__", 1, "name", _BY_MODE)],
    "pandas": [("DataFrame.to_parquet", 1, "path", _WRITES), ("read_parquet", 0, "path", _READS)],
    "pyarrow.parquet": [("ParquetWriter.__init__", 1, "where", _WRITES)],
}


def _divert_open_file(files: Changes, file: Any) -> None:
    """The script opened it under a name that did not tell what it is for."""
    try:
        number = file.fileno()
        path = os.readlink(f"/proc/self/fd/{number}")
    except (AttributeError, OSError):
        return
    if not os.path.isfile(path) or not files.is_marked("made", path):
        return
    file.flush()
    moved = os.open(files.for_writing(path, keeps=True, is_weights=True), os.O_RDWR)
    os.lseek(moved, os.lseek(number, 0, os.SEEK_CUR), os.SEEK_SET)
    os.dup2(moved, number, inheritable=False)
    os.close(moved)


def _redirected(files: Changes, target: Any, use: str) -> Any:
    with files.unseen():
        if not isinstance(target, str | os.PathLike):
            if use == _SAVES:
                _divert_open_file(files, target)
            return target
        if use != _SAVES and "://" in os.fsdecode(target):
            return target
        place = files.place_of(os.path.expanduser(os.fsdecode(target)))
        if use == _READS:
            found = files.locate(place)
        else:
            found = files.for_writing(place, use == _UPDATES, use == _SAVES)
        return target if found == place and os.path.exists(target) else found


def _redirecting(files: Changes, real: Any, place: int, keyword: str, use: str) -> Any:
    @functools.wraps(real, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        how = use
        if use == _BY_MODE:
            how = _MODES.get(
                args[place + 1] if args[place + 1 :] else kwargs.get("mode", ""), _READS
            )
        if place < len(args):
            args = (*args[:place], _redirected(files, args[place], how), *args[place + 1 :])
        elif keyword in kwargs:
            kwargs[keyword] = _redirected(files, kwargs[keyword], how)
        return real(*args, **kwargs)

    return call


def _redirect(files: Changes, module: Any) -> None:
    for name, place, keyword, use in _FUNCTIONS[module.__name__]:
        *owners, attribute = name.split(".")
        owner = functools.reduce(lambda outer, inner: getattr(outer, inner, None), owners, module)
        if not hasattr(owner, attribute):  # Newer releases have dropped TorchScript's.
            continue
        call = _redirecting(files, getattr(owner, attribute), place, keyword, use)
        is_static = isinstance(owner, type) and place == 0
        setattr(owner, attribute, staticmethod(call) if is_static else call)


def _thin(install: str) -> Callable[[Any], None]:
    def when_imported(module: Any) -> None:
        from . import holes

        getattr(holes, install)(module)

    return when_imported


def install(files: Changes) -> None:
    for name in _FUNCTIONS:
        imports.after(name, functools.partial(_redirect, files))
    imports.after("torch", _thin("in_archives"))
    imports.after("safetensors.torch", _thin("in_safetensors"))
