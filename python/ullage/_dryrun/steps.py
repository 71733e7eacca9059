"""Counting steps: an optimiser's, or while there is none, passes through the first model called."""

import functools
import os
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from . import pending, report, standin
from .pattern import ENOUGH_STEPS, Pattern, Reading

PATIENCE_WITH_PASSES = 10  # An evaluation may come before the training.

pattern = Pattern(PATIENCE_WITH_PASSES)
are_passes = True

_limit = os.environ.get("ULLAGE_DRY_RUN_STEPS")
_stop: Callable[[str], None]
_stepped: set[int] = set()  # The optimisers of the current step.
_hooks: list[Any] = []
_model: "weakref.ref[object] | None" = None


def install(stop: Callable[[str], None]) -> None:
    global _stop
    _stop = stop
    register_optimizer_step_post_hook(_after_optimiser)
    initialise = torch.optim.Optimizer.__init__

    @functools.wraps(initialise)
    def initialise_and_count(optimiser: Any, *arguments: Any, **options: Any) -> None:
        initialise(optimiser, *arguments, **options)
        pending.add_optimiser(optimiser)
        _count_optimiser_steps()

    torch.optim.Optimizer.__init__ = initialise_and_count
    if _limit != "all":
        _hooks.append(torch.nn.modules.module.register_module_forward_pre_hook(_before_module))
        torch.compile = _unhooking(torch.compile)


def _unhook() -> None:
    while _hooks:
        _hooks.pop().remove()


def _unhooking(compile: Callable[..., object]) -> Callable[..., object]:
    """The hook on every module would change what is compiled."""

    @functools.wraps(compile)
    def unhook_and_compile(*arguments: Any, **options: Any) -> object:
        _unhook()
        return compile(*arguments, **options)

    return unhook_and_compile


def _before_module(module: Any, _: object) -> None:
    global _model
    if torch.compiler.is_compiling():
        return
    if _model is None or _model() is None:
        # A transform of the data is a module too, but has no parameters.
        _model = weakref.ref(module) if next(module.parameters(), None) is not None else None
    elif _model() is module:
        _end_step()


def _count_optimiser_steps() -> None:
    global pattern, are_passes
    if are_passes:
        pattern, are_passes = Pattern(), False
        _unhook()


def _after_optimiser(optimiser: object, *_: object) -> None:
    """Several optimisers may share a step. It is counted at the first of them."""
    if torch.compiler.is_compiling():
        return
    pending.has_stepped(optimiser)
    if not _stepped or id(optimiser) in _stepped:
        _stepped.clear()
        _end_step()
    _stepped.add(id(optimiser))


def _end_step() -> None:
    if not torch.cuda.is_initialized() or torch.cuda.is_current_stream_capturing():
        return
    now = _read()
    if now.allocations == (pattern.last.allocations if are_passes else 0):
        return  # The work was the host's.
    ending = pattern.add(now)
    if ending == "repeated" and pending.awaits_optimiser() and pattern.steps < ENOUGH_STEPS:
        ending = None
    if _limit:
        ending = "steps" if str(pattern.steps) == _limit else None
    if not ending:
        return
    if pattern.growth and pattern.steps > 3:
        text = f"Each step leaves {pattern.growth:,} more bytes allocated than the last."
        if now.room > 0:
            text += f" At that rate the GPU is full after {now.room // pattern.growth:,} more."
        report.guess(text, "")
    _stop(ending)


def _read() -> Reading:
    allocations = requested = live = reserved = 0
    rooms = []
    for device in standin.devices():
        stats = torch._C._cuda_memoryStats(device.number)
        allocations += stats["allocation"]["all"]["allocated"]
        requested += stats["requested_bytes"]["all"]["allocated"]
        live += stats["requested_bytes"]["all"]["current"]
        reserved += stats["reserved_bytes"]["all"]["peak"]
        room = device.grown_to - device.outside - stats["allocated_bytes"]["all"]["peak"]
        rooms.append(-1 if device.failed_request else room)
    return Reading(allocations, requested, live, reserved, min(rooms, default=0))
