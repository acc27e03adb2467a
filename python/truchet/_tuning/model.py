"""Compares configurations by the timing model."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from truchet import _arrays, _profile
from truchet._compiled import CompiledKernel
from truchet._native import profile as native

_PRUNED_RATIO = 1.3
"""The model can find a kernel that is this much slower, and a closer one is worth timing."""


class Prediction(NamedTuple):
    seconds: float
    trials: list[float]
    """The microseconds under each perturbation of the model's constants."""


def predict(compiled: CompiledKernel, arguments: Sequence[object], gpu: str) -> Prediction:
    """Raises `NotImplementedError` if the model refuses a launch."""
    with _profile.profile(gpu, progress=False) as profile, _arrays.ignore_workspace():
        compiled(*arguments)
    return Prediction(profile.microseconds / 1e6, profile._sum_trials())


def _find_best(predictions: Mapping[int, Prediction]) -> int:
    return min(predictions, key=lambda index: predictions[index].seconds)


def find_ties(predictions: Mapping[int, Prediction]) -> list[int]:
    """Those that the model cannot tell from the best, without the best itself."""
    best = _find_best(predictions)
    return [
        index
        for index, prediction in predictions.items()
        if index != best and not native.is_faster(predictions[best].trials, prediction.trials)
    ]


def find_hopeless(predictions: Mapping[int, Prediction]) -> dict[int, str]:
    """Those that are not worth timing, each with the reason."""
    if not predictions:
        return {}
    best = predictions[_find_best(predictions)]
    return {
        index: f"pruned: predicted to take {own.seconds / best.seconds:.1f} times the best's time"
        for index, own in predictions.items()
        if own.seconds > _PRUNED_RATIO * best.seconds and native.is_faster(best.trials, own.trials)
    }
