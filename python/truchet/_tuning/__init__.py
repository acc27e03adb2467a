"""Chooses among a kernel's configurations by timing them, or by the timing model."""

import contextlib
import functools
import hashlib
import math
import os
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from typing import Any, Literal

from tqdm.auto import tqdm

from truchet import _arrays, _devices, _profile
from truchet._advice import suggest
from truchet._compiled import CompiledKernel, get_site_packages
from truchet._errors import CheckError, CompileError
from truchet._kernel import Kernel, parse_examples
from truchet._native import compiler
from truchet._native import profile as native_profile
from truchet._signature import TensorSpec
from truchet._threads import Cancellation
from truchet._tuning import model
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
    """The median time of a launch, or None if it was dropped or only predicted."""
    dropped: str | None
    """Why it was dropped."""
    predicted_seconds: float | None = None
    """The model's time, if the model did the ranking."""


@dataclass(frozen=True)
class Tuning:
    """The result of `tune`. Printing it lists the trials."""

    trials: tuple[Trial, ...]
    """In the order of the configurations."""
    reused: bool
    """Whether it came from the store."""
    source: Literal["measured", "predicted"] = "measured"
    """Whether a timer or the model did the ranking."""
    ties: tuple[Config, ...] = ()
    """The other configurations that the model cannot tell from the fastest."""

    @property
    def config(self) -> Config:
        """The fastest configuration, to pass as keywords."""
        return dict(min(self.trials, key=_rank).config)

    def __str__(self) -> str:
        lines = []
        for trial in sorted(self.trials, key=_rank):
            time = "dropped" if trial.dropped else f"{_rank(trial) * 1e6:.1f} us"
            if self.source == "predicted":
                time = f"{time if trial.dropped else time + ' predicted':>22}"
            config = ", ".join(f"{name}={value!r}" for name, value in trial.config.items())
            reason = ": " + trial.dropped.partition("\n")[0] if trial.dropped else ""
            if any(trial.config is tie for tie in self.ties):
                reason = ": too close to call"
            lines.append(f"{time:>12}  {config or 'the defaults'}{reason}")
        return "\n".join(lines)


def _rank(trial: Trial) -> float:
    seconds = trial.predicted_seconds if trial.seconds is None else trial.seconds
    return math.inf if seconds is None else seconds


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class _Search:
    """A kernel's configurations, traced for one call. Those that survive become launches."""

    def __init__(
        self,
        kernel: Kernel,
        configs: list[Config],
        arguments: Sequence[object],
        gpu_arch: str | None,
    ) -> None:
        """`gpu_arch` replaces the architecture of the arguments' device."""
        self.kernel, self.configs = kernel, configs
        self.arguments, self._lengths = kernel._bind(tuple(arguments), {})
        self._names = list(kernel._list_arguments(self._lengths))
        self.ordinal, self.specs = self._specify(self.arguments)
        self.device = _devices.get_device(self.ordinal)
        self.arch = kernel._choose_arch(gpu_arch or self.device.arch)
        self.sources: dict[int, bytes] = {}
        self.dropped: dict[int, str] = {}
        for index, config in enumerate(configs):
            try:
                self.sources[index] = kernel._trace(self.specs, config | self._lengths, self.arch)
            except CompileError as error:
                self.dropped[index] = f"does not compile: {error}"

    def _specify(self, arguments: tuple[object, ...]) -> tuple[int, Sequence[Any]]:
        return self.kernel._get_launcher(self.configs[0] | self._lengths).specify(arguments)

    def describe_problem(self) -> dict[str, object]:
        """The sizes and scalars of the call."""
        problem: dict[str, object] = {}
        arguments = zip(self._names, self.arguments, self.specs, strict=True)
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
        (given, _), (example, _) = kernel._flatten(given), kernel._flatten(kernel.example)
        for name, value, spec in zip(self._names, self.arguments, self.specs, strict=True):
            if name in given:
                values[name] = given[name]
            elif spec is None or (name not in example and not isinstance(spec, TensorSpec)):
                values[name] = value
            elif name in example:
                values[name] = example[name]
            else:
                raise ValueError(f"'{kernel.name}' has no example of '{name}'; {advice}")
        ordinal, specs = self._specify(parse_examples(values))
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

    def predict_all(
        self, survivors: dict[int, CompiledKernel], gpu: str, bar: Any
    ) -> tuple[dict[int, model.Prediction], dict[int, str]]:
        """The predictions, and why the others have none."""
        arguments = [_arrays.copy_to_host(value) for value in self.arguments if value is not None]
        predictions, failures = {}, {}
        for index, compiled in survivors.items():
            try:
                predictions[index] = model.predict(compiled, arguments, gpu)
            except ValueError as error:
                failures[index] = f"refuses the arguments: {error}"
            except (CheckError, NotImplementedError) as error:
                failures[index] = f"cannot be predicted: {error}"
            bar.update()
        return predictions, failures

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

    def conclude_predicted(self, predictions: dict[int, model.Prediction]) -> Tuning:
        seconds = {index: prediction.seconds for index, prediction in predictions.items()}
        trials = tuple(
            Trial(config, None, self.dropped.get(index), seconds.get(index))
            for index, config in enumerate(self.configs)
        )
        ties = model.find_ties(predictions) if predictions else []
        return Tuning(trials, False, "predicted", tuple(self.configs[index] for index in ties))

    def refuse_if_all_dropped(self, tuning: Tuning) -> None:
        if all(trial.dropped for trial in tuning.trials):
            name = self.kernel.name
            raise self.kernel._refuse(f"every configuration of '{name}' was dropped\n{tuning}")


def _open_executor(given: Executor | None) -> contextlib.AbstractContextManager[Executor]:
    """The caller's is left open."""
    if given is not None:
        return contextlib.nullcontext(given)
    return ThreadPoolExecutor(len(os.sched_getaffinity(0)))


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
    gpu: str | None = None,
    prune: bool = False,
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
        gpu: Ranks by the timing model of this GPU, such as "h100", and times and stores nothing.
        prune: Times only those that the model does not find far slower than the best. The model
            is that of `gpu`, or else of the GPU that is most like the tensors' device.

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
    gpu, gpu_arch = (None, None) if gpu is None else native_profile.find_gpu(gpu)
    only_predicts = gpu is not None and not prune
    if only_predicts and timer is not None:
        raise ValueError("gpu= ranks by the model and timer= by timing; add prune=True to do both")
    search = _Search(kernel, candidates, arguments, gpu_arch if only_predicts else None)
    if timer is None and search.device.is_emulated and not only_predicts:
        raise ValueError(
            "tune times on a GPU, but the tensors are on the CPU and timer is None; "
            "gpu='h100' ranks by the timing model instead"
        )
    if prune and gpu_arch not in (None, search.device.arch):
        raise ValueError(f"gpu is '{gpu}', but the tensors' device is {search.device.arch}")
    gpu = gpu or (_profile.choose_gpu(search.device) if prune else None)
    small = search.choose_check_arguments(overrides) if check or check == {} else None

    show = functools.partial(tqdm, disable=not progress, leave=False)

    def vet_all() -> dict[int, CompiledKernel]:
        with (
            _open_executor(executor) as pool,
            show(desc=f"compiling {kernel.name}", total=len(search.sources)) as bar,
        ):
            return search.vet_all(pool, small, bar)

    if gpu and only_predicts:
        survivors = vet_all()
        with show(desc=f"predicting {kernel.name}", total=len(survivors)) as bar:
            predictions, failures = search.predict_all(survivors, gpu, bar)
        search.dropped |= failures
        tuning = search.conclude_predicted(predictions)
        search.refuse_if_all_dropped(tuning)
        return tuning

    indices = range(len(candidates))
    question = {
        "kernel": kernel.name,
        "device": f"{search.device.name}, {search.device.arch}, {search.device.sm_count} SMs",
        "problem": search.describe_problem() if key is None else str(key),
        "checked": small is not None,
        "timer": getattr(timer, "__qualname__", type(timer).__qualname__) if timer else "events",
        "sources": [_digest(search.sources.get(index, b"")) for index in indices],
    }
    if gpu:
        question["pruned for"] = gpu
    entry = Entry(store, question)
    record = None if retune else entry.load(len(candidates))
    if record and record.code == search.identify_code(record.best):
        return search.conclude(record, reused=True)

    survivors = vet_all()
    if gpu:
        with show(desc=f"predicting {kernel.name}", total=len(survivors)) as bar:
            predictions, _ = search.predict_all(survivors, gpu, bar)
        search.dropped |= model.find_hopeless(predictions)
        survivors = {i: compiled for i, compiled in survivors.items() if i not in search.dropped}
    with contextlib.ExitStack() as stack:
        timer = timer or stack.enter_context(open_gpu_timer(search.ordinal, search.arguments))
        with show(desc=f"timing {kernel.name}", total=len(survivors) * _ROUNDS) as bar:
            times = search.time_all(survivors, timer, bar)

    record = Record([times.get(i) for i in indices], [search.dropped.get(i) for i in indices], "")
    tuning = search.conclude(record, reused=False)
    search.refuse_if_all_dropped(tuning)
    entry.save(record._replace(code=_digest(survivors[record.best].ptx.encode())))
    return tuning
