"""Chooses among a kernel's configurations by timing them."""

import contextlib
import functools
import hashlib
import math
import os
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from typing import Any

from tqdm.auto import tqdm

from truchet import _arrays, _devices
from truchet._advice import suggest
from truchet._compiled import CompiledKernel, get_site_packages
from truchet._errors import CompileError
from truchet._kernel import Kernel
from truchet._native import compiler
from truchet._signature import TensorSpec
from truchet._threads import Cancellation
from truchet._tuning.store import Entry, Record
from truchet._tuning.timer import open_gpu_timer
from truchet._tuning.vet import vet

Config = dict[str, Any]
Timer = Callable[[Config, Callable[[], None]], float]

_ROUNDS = 5


@dataclass(frozen=True)
class Trial:
    """What became of one configuration."""

    config: Config
    seconds: float | None
    """The median time of a launch, or None if it was dropped."""
    dropped: str | None
    """Why it was dropped."""


@dataclass(frozen=True)
class Tuning:
    """The result of `tune`. Printing it lists the trials."""

    trials: tuple[Trial, ...]
    """In the order of the configurations."""
    reused: bool
    """Whether it came from the store."""

    @property
    def config(self) -> Config:
        """The fastest configuration, to pass as keywords."""
        return dict(min(self.trials, key=_rank).config)

    def __str__(self) -> str:
        lines = []
        for trial in sorted(self.trials, key=_rank):
            time = "dropped" if trial.seconds is None else f"{trial.seconds * 1e6:.1f} us"
            config = ", ".join(f"{name}={value!r}" for name, value in trial.config.items())
            reason = ": " + trial.dropped.partition("\n")[0] if trial.dropped else ""
            lines.append(f"{time:>12}  {config or 'the defaults'}{reason}")
        return "\n".join(lines)


def _rank(trial: Trial) -> float:
    return math.inf if trial.seconds is None else trial.seconds


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class _Search:
    """A kernel's configurations, traced for one call. Those that survive become launches."""

    def __init__(self, kernel: Kernel, configs: list[Config], arguments: Sequence[object]) -> None:
        self.kernel, self.configs = kernel, configs
        self.arguments, _ = kernel._bind(tuple(arguments), {})
        self.ordinal, self.specs = self._specify(self.arguments)
        self.device = _devices.get_device(self.ordinal)
        self.arch = kernel._choose_arch(self.device.arch)
        self.sources: dict[int, bytes] = {}
        self.dropped: dict[int, str] = {}
        for index, config in enumerate(configs):
            try:
                self.sources[index] = kernel._trace(self.specs, config, self.arch)
            except CompileError as error:
                self.dropped[index] = f"does not compile: {error}"

    def _specify(self, arguments: tuple[object, ...]) -> tuple[int, Sequence[Any]]:
        return self.kernel._get_launcher(self.configs[0]).specify(arguments)

    def describe_problem(self) -> dict[str, object]:
        """The sizes and scalars of the call."""
        problem: dict[str, object] = {}
        arguments = zip(self.kernel._arguments, self.arguments, self.specs, strict=True)
        for name, value, spec in arguments:
            if isinstance(spec, TensorSpec):
                info = _arrays.describe(value, name)
                problem[name] = f"{info.dtype} {info.shape}:{info.strides}"
            else:
                problem[name] = str(value)
        return problem

    def choose_check_arguments(self, given: Mapping[str, object]) -> dict[str, object]:
        """Small arguments that select the very code that is to be timed."""
        kernel = self.kernel
        advice = "give small arguments for the emulator in check={...}, or pass check=False"
        values = {}
        for name, value, spec in zip(kernel._arguments, self.arguments, self.specs, strict=True):
            if name in given:
                values[name] = given[name]
            elif spec is None or (name not in kernel.example and not isinstance(spec, TensorSpec)):
                values[name] = value
            elif name in kernel.example:
                values[name] = kernel.example[name]
            else:
                raise ValueError(f"'{kernel.name}' has no example of '{name}'; {advice}")
        ordinal, specs = self._specify(kernel._bind((), values, with_examples=True)[0])
        if ordinal != _devices.HOST:
            raise ValueError("the check runs on the emulator, so its tensors must be on the CPU")
        for name, small, real in zip(values, specs, self.specs, strict=True):
            if small != real:
                raise ValueError(
                    f"argument '{name}' is {real} to time, but {small} to check; {advice}"
                )
        return {name: values[name] for name, spec in zip(values, specs, strict=True) if spec}

    def vet_all(
        self, executor: Executor, small: dict[str, object] | None, bar: Any
    ) -> dict[int, CompiledKernel]:
        cancellation = Cancellation()
        jobs = {}
        survivors = {}
        try:
            for index, code in self.sources.items():
                jobs[executor.submit(vet, code, self.arch, small, cancellation)] = index
            for job in as_completed(jobs):
                if isinstance(outcome := job.result(), str):
                    self.dropped[jobs[job]] = outcome
                else:
                    survivors[jobs[job]] = outcome
                bar.update()
        finally:
            cancellation.is_requested = True
            for job in jobs:
                job.cancel()
        return dict(sorted(survivors.items()))

    def time_all(
        self, survivors: dict[int, CompiledKernel], timer: Timer, bar: Any
    ) -> dict[int, float]:
        arguments = [argument for argument in self.arguments if argument is not None]
        launches = {}
        for index, compiled in survivors.items():
            try:
                compiled(*arguments)
                launches[index] = functools.partial(compiled, *arguments)
            except ValueError as error:
                self.dropped[index] = f"refuses the arguments: {error}"
                bar.update(_ROUNDS)
        samples: dict[int, list[float]] = {index: [] for index in launches}
        # Each round times them all, so that a drifting clock favours none.
        for _ in range(_ROUNDS):
            for index, launch in launches.items():
                seconds = float(timer(dict(self.configs[index]), launch))
                if not math.isfinite(seconds):
                    raise ValueError(f"the timer gave {seconds} for {self.configs[index]}")
                samples[index].append(seconds)
                bar.update()
        return {index: statistics.median(times) for index, times in samples.items()}

    def identify_code(self, index: int) -> str:
        """Tells whether the compiler still makes what was timed."""
        if index not in self.sources:
            return ""
        try:
            bundle = compiler.compile(self.sources[index], self.arch, False, get_site_packages())
        except CompileError:
            return ""
        return _digest(bundle.ptx.encode())

    def conclude(self, record: Record, reused: bool) -> Tuning:
        outcomes = zip(self.configs, record.seconds, record.dropped, strict=True)
        return Tuning(tuple(Trial(*outcome) for outcome in outcomes), reused)


def _check_names(kernel: Kernel, configs: list[Config], check: Iterable[str]) -> None:
    if not configs:
        raise ValueError("there are no configurations to try")
    for names, known, kind in (
        ([name for config in configs for name in config], kernel._constants, "compile-time"),
        (check, kernel._arguments, "run-time"),
    ):
        for name in names:
            if name not in known:
                advice = suggest(name, known)
                raise TypeError(f"'{kernel.name}' has no {kind} parameter '{name}'; {advice}")


def tune(
    kernel: Kernel,
    configs: Iterable[Mapping[str, object]],
    /,
    *arguments: object,
    check: bool | Mapping[str, object] = True,
    key: str | None = None,
    store: str | os.PathLike[str] | None = None,
    retune: bool = False,
    executor: Executor | None = None,
    timer: Timer | None = None,
    progress: bool = True,
) -> Tuning:
    """Finds the fastest of `configs` for a call, or recalls it from the store.

    Those that do not compile, spill or fail the check are dropped. The rest are launched many
    times on `arguments`, so whatever the kernel writes is overwritten.

    Args:
        configs: Each gives values to compile-time parameters.
        check: Small arguments for the emulator, by name, where the kernel's example will not do.
            False skips the check.
        key: Names the problem in the store. By default the arguments' sizes and scalars do.
        store: The store's folder; by default `tuning` in the cache's.
        retune: Whether to tune even if the store has an answer.
        executor: Compiles and checks. By default a pool of threads does.
        timer: Given a configuration and a function that launches it, returns its cost in seconds.
            By default that is its time on the GPU, from a cold L2.
        progress: Whether to show progress bars on standard error.

    Raises:
        CompileError: Every configuration was dropped. The message says why.
    """
    if not isinstance(kernel, Kernel):
        raise TypeError(f"tune needs a function marked @kernel, not {kernel!r}")
    given = list(configs)
    if not all(isinstance(config, Mapping) for config in given):
        raise TypeError("configs must be a list of dictionaries, such as [{'stages': 3}]")
    candidates = [dict(config) for config in given]
    overrides = check if isinstance(check, Mapping) else {}
    _check_names(kernel, candidates, overrides)
    search = _Search(kernel, candidates, arguments)
    if timer is None and search.device.is_emulated:
        raise ValueError("tune times on a GPU, but the tensors are on the CPU and timer is None")
    small = search.choose_check_arguments(overrides) if check or check == {} else None

    indices = range(len(candidates))
    question = {
        "kernel": kernel.name,
        "device": f"{search.device.name}, {search.device.arch}, {search.device.sm_count} SMs",
        "problem": search.describe_problem() if key is None else str(key),
        "checked": small is not None,
        "timer": getattr(timer, "__qualname__", type(timer).__qualname__) if timer else "events",
        "sources": [_digest(search.sources.get(index, b"")) for index in indices],
    }
    entry = Entry(store, question)
    record = None if retune else entry.load(len(candidates))
    if record and record.code == search.identify_code(record.best):
        return search.conclude(record, reused=True)

    show = functools.partial(tqdm, disable=not progress, leave=False)
    with contextlib.ExitStack() as stack:
        executor = executor or stack.enter_context(ThreadPoolExecutor(len(os.sched_getaffinity(0))))
        with show(desc=f"compiling {kernel.name}", total=len(search.sources)) as bar:
            survivors = search.vet_all(executor, small, bar)
        timer = timer or stack.enter_context(open_gpu_timer(search.ordinal, search.arguments))
        with show(desc=f"timing {kernel.name}", total=len(survivors) * _ROUNDS) as bar:
            times = search.time_all(survivors, timer, bar)

    record = Record([times.get(i) for i in indices], [search.dropped.get(i) for i in indices], "")
    tuning = search.conclude(record, reused=False)
    if not times:
        raise kernel._refuse(f"every configuration of '{kernel.name}' was dropped\n{tuning}")
    entry.save(record._replace(code=_digest(survivors[record.best].ptx.encode())))
    return tuning
