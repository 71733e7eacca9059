"""Work that the script has prepared for and not yet done. A verdict without it may be too kind."""

import functools
import weakref
from typing import Any

from .._startup import imports
from . import report

NO_STEP = (
    "No step of this optimiser was seen, so the figures may lack its state and the gradients. "
    "Did the script skip its training, or catch an error?"
)
NO_EVALUATION = (
    "The Trainer had not yet evaluated, which can need far more than training: with "
    "compute_metrics it keeps all the logits on the GPU. To count that, set max_steps to a few "
    "and use --steps all."
)

# Each with the line that made it.
_optimisers: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()
_trainers: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()
_first_optimiser: str | None = None


def install() -> None:
    imports.after("transformers.trainer", _watch_trainer)


def _watch_trainer(module: Any) -> None:
    train = module.Trainer.train

    @functools.wraps(train)
    def note_and_train(self: Any, *arguments: Any, **options: Any) -> Any:
        _trainers[self] = report.user_line()
        return train(self, *arguments, **options)

    module.Trainer.train = note_and_train


def add_optimiser(optimiser: Any) -> None:
    global _first_optimiser
    _optimisers[optimiser] = report.user_line()
    if _first_optimiser is None:
        _first_optimiser = _optimisers[optimiser]


def _parameters(optimiser: Any) -> set[int]:
    return {id(each) for group in optimiser.param_groups for each in group["params"]}


def has_stepped(optimiser: Any) -> None:
    """That goes for any that it wraps or has replaced, too."""
    if optimiser in _optimisers:
        stepped = _parameters(optimiser)
        for each in list(_optimisers):
            if _parameters(each) <= stepped:
                del _optimisers[each]


def awaits_optimiser() -> bool:
    return bool(_optimisers)


def warn(steps: int, is_cut_short: bool) -> None:
    """`steps` counts those of optimisers."""
    places = set(_optimisers.values()) if steps else {_first_optimiser}
    for place in sorted(each for each in places if each is not None):
        report.guess(NO_STEP, place)
    for trainer, place in _trainers.items() if is_cut_short else ():
        logged = (key for entry in trainer.state.log_history for key in entry)
        if trainer.eval_dataset is not None and not any(key.startswith("eval_") for key in logged):
            report.guess(NO_EVALUATION, place)
