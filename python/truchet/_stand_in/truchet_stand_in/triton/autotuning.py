"""Runs a benchmark once, and an autotuner's first configuration or all of them.

The emulator's time says nothing of a GPU's, so every benchmark has the same result.
"""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from weakref import WeakKeyDictionary

from triton import testing
from triton.runtime.autotuner import Autotuner

from ..patching import wrap
from . import launches

MILLISECONDS = 100.0

_Timing = float | list[float]
_first_timings: WeakKeyDictionary[Autotuner, _Timing] = WeakKeyDictionary()


def adapt() -> None:
    testing.do_bench = _do_bench
    testing.do_bench_cudagraph = _do_bench_cudagraph
    # The choices that an earlier run stored would keep this one from trying the others.
    Autotuner.check_disk_cache = lambda tuner, key, configs, benchmark: benchmark()
    if not os.environ.get("TRUCHET_STAND_IN_EVERY_CONFIG"):
        wrap(Autotuner, "prune_configs")(_start_search)
        wrap(Autotuner, "_bench")(_bench_until_one_runs)


def _do_bench(
    fn: Callable[[], object],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Iterable[object] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> _Timing:
    fn()
    timing: _Timing = testing._summarize_statistics([MILLISECONDS], quantiles, return_mode)
    return timing


def _do_bench_cudagraph(
    fn: Callable[[], object],
    rep: float = 20,
    grad_to_none: Iterable[object] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> _Timing:
    return _do_bench(fn, quantiles=quantiles, return_mode=return_mode)


def _start_search(original: Callable[..., object], tuner: Autotuner, *args: object) -> object:
    _first_timings.pop(tuner, None)
    return original(tuner, *args)


def _bench_until_one_runs(
    original: Callable[..., _Timing], tuner: Autotuner, /, *args: object, **kwargs: object
) -> _Timing:
    """The later configurations tie with the first that runs, and a tie goes to the first."""
    if tuner in _first_timings:
        return _first_timings[tuner]
    # A profile would count both the trial and the launch that follows it.
    with launches.skip() if os.environ.get("TRUCHET_STAND_IN_GPU") else nullcontext():
        timing = original(tuner, *args, **kwargs)
    # One that does not compile, or does not fit the GPU, takes infinite time.
    if math.isfinite(timing[0] if isinstance(timing, Sequence) else timing):
        _first_timings[tuner] = timing
    return timing
