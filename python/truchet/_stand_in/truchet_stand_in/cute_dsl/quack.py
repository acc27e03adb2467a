"""Makes quack's autotuner run its first configuration once, or each of them once.

The emulator's time says nothing of a GPU's, so every configuration that runs has the same.
"""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType

from quack.cache.async_compile import suppress_pool

from ..patching import wrap
from ..triton.autotuning import MILLISECONDS

_Timings = list[float]
_TIMINGS = [MILLISECONDS] * 3  # The median and two other quantiles.

_tuners_with_a_choice: set[object] = set()


def adapt(autotuner: ModuleType) -> None:
    # It would multiply large matrices until the GPU is warm.
    autotuner._gpu_warmup = lambda: None  # type: ignore[attr-defined]
    autotuner._pick_l2_rotate_count = lambda args, kwargs: 1  # type: ignore[attr-defined]
    autotuner._bench_cuda_graph_l2_rotate = _run_once  # type: ignore[attr-defined]
    # The choices that an earlier run stored would keep this one from trying the others.
    autotuner.Autotuner.check_disk_cache = lambda tuner, key, configs, benchmark: benchmark()
    wrap(autotuner.Autotuner, "prune_configs")(_start_search)
    wrap(autotuner.Autotuner, "_bench")(_bench)


def _run_once(
    function: Callable[..., object],
    copies_of_args: Sequence[Sequence[object]],
    copies_of_kwargs: Sequence[Mapping[str, object]],
    extra_kwargs: Mapping[str, object],
    quantiles: Sequence[float],
) -> _Timings:
    function(*copies_of_args[0], **copies_of_kwargs[0], **extra_kwargs)
    return _TIMINGS


def _start_search(original: Callable[..., object], tuner: object, *args: object) -> object:
    _tuners_with_a_choice.discard(tuner)
    return original(tuner, *args)


def _bench(
    original: Callable[..., _Timings], tuner: object, /, *args: object, **kwargs: object
) -> _Timings:
    """The later configurations tie with the first that runs, and a tie goes to the first."""
    if tuner in _tuners_with_a_choice and not os.environ.get("TRUCHET_STAND_IN_EVERY_CONFIG"):
        return _TIMINGS
    # Otherwise workers would compile every configuration, and the first to finish would run.
    with suppress_pool():
        timings = original(tuner, *args, **kwargs)
    if math.isfinite(timings[0]):
        _tuners_with_a_choice.add(tuner)
    return timings
