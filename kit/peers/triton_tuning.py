"""Runs Triton's autotuner in seconds rather than minutes.

Left alone, it compiles one candidate at a time and times each for 125 ms, and does both again
whenever a count of heads changes. Here all candidates compile at once, and are timed briefly. An
operation's first tuning tries all that its authors list. Later ones still try every tile, but each
with only the warps and stages that did best. Every case is tuned anew, since the authors' keys
leave out the batch and the length, and it would inherit a choice that suited another.
"""

# mypy: disable-error-code="import-untyped"

import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial, partialmethod
from unittest import mock

import triton
from triton.runtime import Autotuner, JITFunction
from triton.testing import do_bench

KEPT_FOR_A_TILE = 2
WARM_UP_MS = 2
TIMING_MS = 15

_first_timings: dict[tuple[str, Autotuner], Mapping[triton.Config, list[float]]] = {}
_prune = Autotuner.prune_configs


def _shortlist(
    tuner: Autotuner, keywords: dict[str, object], operation: str
) -> list[triton.Config]:
    timings, tiles = _first_timings.get((operation, tuner), {}), defaultdict(list)
    candidates = _prune(tuner, keywords)
    for config in sorted((x for x in candidates if x in timings), key=timings.__getitem__):
        tiles[str(config.kwargs)].append(config)
    dropped = [config for ranked in tiles.values() for config in ranked[KEPT_FOR_A_TILE:]]
    return [config for config in candidates if config not in dropped]


def _compile_candidates(operation: str, call: Callable[[], object]) -> set[Autotuner]:
    """Makes the call without launching any Triton kernel. Returns the tuners that it met."""
    launch, tuners = JITFunction.run, set()

    def compile_one(kernel: JITFunction, /, *arguments: object, **keywords: object) -> None:
        launch(kernel, *arguments, **keywords | {"warmup": True})

    def compile_all(tuner: Autotuner, /, *arguments: object, **keywords: object) -> None:
        tuners.add(tuner)
        tuner.nargs = dict(zip(tuner.arg_names, arguments, strict=False))
        for config in _shortlist(tuner, keywords, operation):
            tuner.fn.run(*arguments, **keywords, **config.all_kwargs())

    with (
        ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool,
        # A candidate that fails does so again when it is timed, where the tuner deals with it.
        triton.AsyncCompileMode(pool, ignore_errors=True),
        mock.patch.object(JITFunction, "run", compile_one),
        mock.patch.object(Autotuner, "run", compile_all),
    ):
        call()
    return tuners


def tune(operation: str, call: Callable[[], object]) -> None:
    """Afterwards `call` runs the best candidates. No host code may depend on a kernel's results."""
    tuners = _compile_candidates(operation, call)
    for tuner in tuners:
        tuner.cache.clear()
        tuner.cache_results = False
        tuner.do_bench = partial(do_bench, warmup=WARM_UP_MS, rep=TIMING_MS)
    shortlist = partialmethod(_shortlist, operation=operation)
    with mock.patch.object(Autotuner, "prune_configs", shortlist):
        call()
    for tuner in tuners:
        _first_timings.setdefault((operation, tuner), getattr(tuner, "configs_timings", {}))
