"""Checks one problem, times it, and then times it beside each peer."""

import math
import traceback
from collections.abc import Collection, Iterator

import launches
import torch
from cases import Call, Problem, Results
from errors import derive_limit, get_error
from floors import measure_floor
from records import PeerResult, Progress, Result
from timing import Timer

WRONG_PEER_ERROR = 0.5
"""A peer may round more than we do, but beyond this it computes something else."""


def call_poisoned(call: Call) -> Results:
    """In this mode PyTorch fills new tensors with NaN, so an element left unwritten shows."""
    torch.set_deterministic_debug_mode("warn")
    try:
        return call()
    finally:
        torch.set_deterministic_debug_mode("default")


def describe_exception(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _for_json(error: float) -> float | None:
    return error if math.isfinite(error) else None


class Trial:
    def __init__(self, problem: Problem, timer: Timer, device: str) -> None:
        self._problem = problem
        self._timer = timer
        self._device = device
        self._reference = problem.reference()
        self._worst = 0.0
        self.result: Result = {"limit": derive_limit(problem, self._reference)}

    def check(self) -> bool:
        with launches.watch() as seen:
            ours = call_poisoned(self._problem.ours)
        self._worst = max(self._worst, get_error(self._problem.select(ours), self._reference))
        is_right = self._worst <= self.result["limit"]
        self.result["status"] = "ok" if is_right else "wrong"
        self.result["error"] = _for_json(self._worst)
        self.result["ptx"] = seen
        return is_right

    def time(self, left_out: Collection[str], tuning_seconds: float) -> Iterator[Progress]:
        """Our own time is reported before any peer starts."""
        problem = self._problem
        (ours,) = self._timer.compare([problem.ours], problem.flops)
        # A race may show only on a warm, busy GPU.
        if not self.check():
            return
        self.result["ours"] = ours
        self.result["group"] = problem.group
        self.result["floor_us"] = measure_floor(problem, self._timer, self._device)
        self.result["peers"] = {}
        for name, peer in problem.peers.items():
            if name in left_out:
                continue
            yield Progress(self.result, name, tuning_seconds)
            try:
                outcome = self._compare(name, peer)
            except Exception as error:
                traceback.print_exc()
                outcome = {"status": "error", "message": describe_exception(error)}
                if isinstance(error, ModuleNotFoundError):
                    outcome["status"] = "absent"
            self.result["peers"][name] = outcome

    def _compare(self, name: str, peer: Call) -> PeerResult:
        problem, result = self._problem, self.result
        error = get_error(problem.select(peer()), self._reference)
        if error > WRONG_PEER_ERROR:
            return {"status": "wrong", "error": _for_json(error)}
        ours, theirs = self._timer.compare([problem.ours, peer], problem.flops)
        ratio = ours["median_us"] / theirs["median_us"]
        if "peer" not in result or theirs["median_us"] < result["peer"]["median_us"]:
            result["ours"] = ours
            result["peer"] = {**theirs, "name": name}
            result["peer_error"] = error
            result["ratio"] = ratio
        return {"status": "ok", "error": error, "time": theirs, "ratio": ratio}
