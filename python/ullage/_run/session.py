"""`ullage run` in one process, from the start of Python to its exit."""

import atexit
import functools
import importlib
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .._startup import imports, package
from . import roles

_is_worker = False  # It is recorded only once it trains.
_server: Any = None


def start() -> None:
    global _is_worker
    if "t" in sys.abiflags:
        raise ImportError("ullage's extension needs a Python with a GIL")
    package.provide()
    if roles.is_launcher():
        return
    _is_worker = roles.is_worker()
    atexit.register(_at_exit)
    os.register_at_fork(after_in_child=_become_worker)
    imports.after("ullage", _guarded("record this process", _begin))
    imports.after("numpy", _guarded("put NumPy on its allocator", _hook))
    imports.after("torch", _guarded("put PyTorch on its allocator", _hook))
    imports.after("torch", _guarded("follow PyTorch's steps", _watch_steps))
    imports.after("torch.distributed.distributed_c10d", _watch_groups)
    imports.after("torch.multiprocessing.spawn", _watch_spawning)


def _recording() -> Any:
    """The module, if ullage has been imported."""
    return sys.modules.get(f"{__package__}.recording")


def _at_exit() -> None:
    if _recording():
        _recording().finish()


def _become_worker() -> None:
    global _is_worker, _server
    _is_worker, _server = True, None


def _guarded(purpose: str, action: Callable[[ModuleType], object]) -> imports.Action:
    """Nothing that goes wrong here is a reason to stop the job."""

    def act(module: ModuleType) -> None:
        try:
            action(module)
        except Exception as error:
            _warn(f"cannot {purpose}, so the job goes on without: {error}")

    return act


def _warn(text: str) -> None:
    if _recording():
        _recording().note("refusal", text)
    if not _is_worker and sys.stderr:
        print(f"ullage: {text}", file=sys.stderr, flush=True)


def _hook(framework: ModuleType) -> None:
    importlib.import_module(f"ullage.{framework.__name__}").install()


# ---- Becoming a part of the job ----


def _begin(_: ModuleType) -> None:
    from . import recording

    if _is_worker:
        return
    is_helper = roles.is_helper()
    recording.start(is_helper)
    if not is_helper:
        _take_rank(*roles.stated_rank() or (0, 1))


def _wake() -> None:
    """A worker that joins a process group, or steps an optimiser, is no mere data loader."""
    global _is_worker
    if _is_worker and _recording():
        _is_worker = False
        _recording().start(is_helper=True)
        if "multiprocessing.util" in sys.modules:  # Its forked children skip atexit.
            sys.modules["multiprocessing.util"].Finalize(None, _at_exit, exitpriority=-100)


def _take_rank(rank: int, world_size: int) -> None:
    roles.claim()
    if world_size > 1:
        _recording().note("world_size", world_size)
        _recording().note("rank", rank)
        _recording().note("role", "main")
    if not _server and "ULLAGE_RUN_METRICS" in os.environ:
        _serve(roles.local_rank(rank) if world_size > 1 else 0)


def _serve(offset: int) -> None:
    global _server
    address, _, port = os.environ["ULLAGE_RUN_METRICS"].rpartition(":")
    try:
        from ullage import prometheus

        _server = prometheus.serve(int(port) + offset, address.strip("[]") or "127.0.0.1")
    except (ImportError, OSError, ValueError) as error:
        _server = _server or error  # Once is enough.
        print(f"ullage: --metrics: {getattr(error, 'strerror', error)}", file=sys.stderr)


# ---- Watching PyTorch ----


def _watch_steps(_: ModuleType) -> None:
    if _recording():
        from ullage import _steps

        _steps.watch()
        _steps.listeners.append(_wake)


def _before_each_call(module: ModuleType, name: str, action: Callable[..., None]) -> None:
    if not (function := getattr(module, name, None)):
        return

    @functools.wraps(function)
    def act_and_call(*arguments: Any, **options: Any) -> Any:
        action(*arguments[:1])
        return function(*arguments, **options)

    setattr(module, name, act_and_call)


def _watch_groups(module: ModuleType) -> None:
    """torch.multiprocessing.spawn() gives its ranks no variables."""

    def join(group: Any = None) -> None:
        if _recording() and hasattr(group, "rank") and group.size() > 1:
            _wake()
            _take_rank(group.rank(), group.size())

    _before_each_call(module, "_update_default_pg", join)


def _watch_spawning(module: ModuleType) -> None:
    def leave_port_to_ranks(*_: object) -> None:
        if hasattr(_server, "close"):
            _server.close()

    _before_each_call(module, "start_processes", leave_port_to_ranks)
