"""What a worker's process can be asked to do. Only this side imports PyTorch."""

import functools
import traceback
from collections.abc import Callable, Collection, Sequence
from unittest import mock

import catalog
import launches
import predictions
import torch
import truchet
from cases import Case, Problem, Published
from hollow import HollowTensors
from machine import IS_REHEARSAL, describe_machine
from records import Job, Machine, Progress, Result
from stalls import compare_stalls
from timing import EmulatorStream, GpuStream, Timer
from trial import Trial, describe_exception
from truchet import _devices


def _is_gpu_usable() -> bool:
    """After a fault, CUDA refuses all further work in a process."""
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True


def _add_published(result: Result, times: Sequence[Published], gpu: str) -> None:
    if own := [time for time in times if time.gpu.split()[0] in gpu.split()]:
        best = min(own, key=lambda time: time.microseconds)
        result["published"] = {
            "library": best.library,
            "us": best.microseconds,
            "source": best.source,
        }


def compile_job(job: Job, machine: Machine, emulated: bool) -> list[str]:
    """Compiles what a job would launch on that machine, without a GPU, and returns the hashes."""
    entry = catalog.find_jobs(job.part, job.family, emulated or IS_REHEARSAL, machine["arch"])[job]
    clusters = tuple(machine["resident_clusters"])
    with (
        truchet.emulate(machine["arch"], check=emulated, sms=machine["sms"]),
        mock.patch.object(_devices, "count_resident_clusters", lambda device: clusters),
        HollowTensors(),  # type: ignore[no-untyped-call]
    ):
        # A problem's set-up may launch kernels too, as a backward pass needs a forward one.
        with launches.watch(launch=False):
            problem = entry.make_problem("cpu")
        with launches.watch(launch=False) as seen:
            problem.ours()
    return seen


class Tasks:
    def __init__(self, emulated_arch: str | None, report: Callable[[Progress], None]) -> None:
        self._emulated_arch = emulated_arch
        self._report = report
        self._device = "cpu" if emulated_arch else "cuda"
        self._is_small = bool(emulated_arch) or IS_REHEARSAL
        self.is_spoiled = False

    @functools.cached_property
    def _machine(self) -> Machine:
        return describe_machine(self._emulated_arch)

    @functools.cached_property
    def _timer(self) -> Timer:
        sms = self._machine["sms"]
        return Timer(EmulatorStream(sms) if self._emulated_arch else GpuStream(sms))

    def list_jobs(self, part: str, family: str) -> list[Job] | None:
        """None if the family's kernels are not written for this GPU."""
        arch = self._machine["arch"]
        if not catalog.is_offered(family, arch):
            return None
        return list(catalog.find_jobs(part, family, self._is_small, arch))

    def compile(self, job: Job, machine: Machine) -> list[str]:
        return compile_job(job, machine, bool(self._emulated_arch))

    def warm_up(self, job: Job) -> None:
        """Does what only a process's first case would pay for, and could be taken for a hang."""
        self.list_jobs(job.part, job.family)
        # PyTorch loads cuBLAS and its solvers, hundreds of megabytes, at their first use.
        ones = torch.ones(8, 8, dtype=torch.float64, device=self._device)
        torch.linalg.solve_triangular(ones, ones @ ones, upper=False).cpu()

    def run(self, job: Job, peers_left_out: Collection[str] | None) -> Result:
        """With None for `peers_left_out`, no peer runs."""
        small, arch = self._is_small, self._machine["arch"]
        entry = catalog.find_jobs(job.part, job.family, small, arch)[job]
        result: Result
        try:
            problem = entry.make_problem(self._device)
            if job.part == "stalls":
                result = compare_stalls(problem.ours)
            else:
                result = self._try(job, entry.case, problem, peers_left_out)
        except Exception as error:
            result = {"status": "error", "message": describe_exception(error)}
            result["trace"] = traceback.format_exc()
        self.is_spoiled = self._device == "cuda" and not _is_gpu_usable()
        return result

    def _try(
        self, job: Job, case: Case, problem: Problem, peers_left_out: Collection[str] | None
    ) -> Result:
        trial = Trial(problem, self._timer, self._device)
        result, gpu = trial.result, self._machine["gpu"]
        if not trial.check() or job.part == "smoke":
            return result
        if job.part == "kernels":
            _add_published(result, case.published, gpu)
            if predicted := predictions.load(gpu).get(job.name):
                result["predicted"] = predicted
        left_out = problem.peers if peers_left_out is None else peers_left_out
        for progress in trial.time(left_out, case.tuning_seconds):
            self._report(progress)
        return result
