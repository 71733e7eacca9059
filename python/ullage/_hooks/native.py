"""Compiling a hook's C++ against the installed PyTorch, once, and loading it."""

from __future__ import annotations

import ctypes
import hashlib
import os
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

HERE = Path(__file__).absolute().parent
PACKAGE = HERE.parent


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ullage" / "hooks"


def load(source: str, libraries: Sequence[str], flags: Sequence[str] = ()) -> ctypes.CDLL:
    """`source` lies beside this file, and is linked to libullage and these of PyTorch's."""
    import torch

    root = Path(torch.__file__).parent
    command = [
        *shlex.split(os.environ.get("CXX") or "c++"),
        *("-std=c++20", "-O2", "-shared", "-fPIC"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *("-isystem", str(root / "include"), "-I", str(PACKAGE / "include")),
        *flags,
        str(HERE / source),
        *("-L", str(root / "lib"), "-L", str(PACKAGE / "lib")),
        *(f"-l{name}" for name in (*libraries, "ullage")),
    ]
    key = hashlib.sha256(repr((torch.__version__, command)).encode() + (HERE / source).read_bytes())
    library = cache_folder() / f"{Path(source).stem}-{key.hexdigest()[:16]}.so"
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=library.parent) as folder:
            subprocess.run([*command, "-o", f"{folder}/hook.so"], check=True)
            os.replace(f"{folder}/hook.so", library)
    return ctypes.CDLL(str(library))
