"""What a file in families/ provides, and how one of its cases is checked and timed.

A family has `KERNELS`, the shipped kernels that it covers, and `get_cases(small)`, which yields
`Case`s. With `small`, they must be quick on the emulator.
"""

import functools
import importlib
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

L2_FLUSH_BYTES = 256 << 20
SECONDS_TO_TIME = 0.5


@dataclass
class Problem:
    """One set of inputs. Each function returns a tensor or a tuple of them."""

    ours: Callable
    reference: Callable
    """In float64."""
    tolerance: float
    """For `get_error`. Twice the peer's error passes too."""
    peer: Callable | None = None
    """With a peer, the problem is timed."""
    peer_name: str = ""
    flops: float = 0
    floor_bytes: float = 0
    """What any kernel must move. The floor is its time at the bandwidth of a large copy."""
    floor_dtype: torch.dtype | None = None
    """With it, the floor is at least the time of `flops` at the rate of a large cuBLAS product."""
    group: str = ""
    """The table gives the geometric mean of each group's ratios."""


@dataclass
class Case:
    name: str
    make: Callable[[str], Problem]
    """Draws random inputs on a device, "cuda" or "cpu"."""
    tuning_seconds: float = 0
    """For a peer that tunes itself at its first call, beyond the case's and the run's limits."""


def load_family(name):
    return importlib.import_module(f"families.{name}")


def get_error(results, references):
    """The worst element's error, over its size plus the typical size. NaN gives infinity."""
    if isinstance(results, torch.Tensor):
        results, references = (results,), (references,)
    worst = 0.0
    for result, reference in zip(results, references, strict=True):
        if result.shape != reference.shape:
            return math.inf
        typical = reference.nan_to_num(0, 0, 0).square().mean().sqrt()
        error = (result.double() - reference).abs_() / (reference.abs() + typical)
        error[result.double() == reference] = 0
        worst = max(worst, error.nan_to_num(math.inf, math.inf).max().item())
    return worst


def call_poisoned(function):
    """In this mode PyTorch fills new tensors with NaN, so an element left unwritten shows."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        return function()
    finally:
        torch.use_deterministic_algorithms(False)


def sample_on_gpu(functions, rounds):
    """Microseconds of each call, from a cold L2. The calls alternate, so drift reaches all."""
    flush = torch.empty(L2_FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    spans = [[] for _ in functions]
    for index in range(rounds):
        for function, own in list(zip(functions, spans, strict=True))[:: -1 if index % 2 else 1]:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            # The flush also keeps the GPU busy while the host prepares the call.
            flush.zero_()
            start.record()
            function()
            end.record()
            own.append((start, end))
    torch.cuda.synchronize()
    return [[1000 * start.elapsed_time(end) for start, end in own] for own in spans]


def sample_on_host(functions, rounds):
    def clock(function):
        start = time.perf_counter()
        function()
        return 1e6 * (time.perf_counter() - start)

    return [[clock(function) for _ in range(rounds)] for function in functions]


def summarize(samples, flops):
    low, median, high = statistics.quantiles(samples, method="inclusive")
    return {
        "median_us": median,
        "quartiles_us": [low, high],
        "samples": len(samples),
        "tflops": flops / median / 1e6 if flops else None,
    }


@functools.cache
def measure_bandwidth(device):
    """The bytes that a large copy reads and writes in a microsecond."""
    size = 2 * L2_FLUSH_BYTES if device == "cuda" else 1 << 20
    source, target = torch.zeros(2, size, dtype=torch.uint8, device=device)
    sample = sample_on_gpu if device == "cuda" else sample_on_host
    return 2 * size / statistics.median(sample([lambda: target.copy_(source)], 9)[0])


@functools.cache
def measure_tensor_rate(device, dtype):
    """The operations of a large product in a microsecond."""
    size = 8192 if device == "cuda" else 64
    a, b = torch.randn(2, size, size, device=device).to(dtype)
    product = functools.partial(torch.matmul, a, b.T)
    if dtype.itemsize == 1:
        one = torch.ones((), device=device)
        options = {"out_dtype": torch.bfloat16, "use_fast_accum": True}
        product = functools.partial(torch._scaled_mm, a, b.T, one, one, **options)
    sample = sample_on_gpu if device == "cuda" else sample_on_host
    return 2 * size**3 / statistics.median(sample([product], 9)[0])


def measure_floor(problem, device):
    """In microseconds, or 0 if the problem names none."""
    floor = problem.floor_bytes and problem.floor_bytes / measure_bandwidth(device)
    if problem.floor_dtype:
        return max(floor, problem.flops / measure_tensor_rate(device, problem.floor_dtype))
    return floor


def time_beside_peer(problem, device):
    functions = problem.ours, problem.peer
    if device == "cpu":
        samples = sample_on_host(functions, 2)
    else:
        round_us = sum(map(min, sample_on_gpu(functions, 10)))
        rounds = min(200, max(20, round(1e6 * SECONDS_TO_TIME / round_us)))
        samples = sample_on_gpu(functions, rounds)
    ours, peer = (summarize(own, problem.flops) for own in samples)
    return {
        "ours": ours,
        "peer": peer | {"name": problem.peer_name},
        "ratio": ours["median_us"] / peer["median_us"],
        "floor_us": measure_floor(problem, device),
        "group": problem.group,
    }


def run_case(case, device):
    torch.manual_seed(0)
    problem = case.make(device)
    reference = problem.reference()
    result = {"error": get_error(call_poisoned(problem.ours), reference)}
    result["limit"] = problem.tolerance
    if problem.peer:
        result["peer_error"] = get_error(problem.peer(), reference)
        if math.isfinite(result["peer_error"]):
            result["limit"] = max(problem.tolerance, 2 * result["peer_error"])
        if result["error"] <= result["limit"]:
            result |= time_beside_peer(problem, device)
            # A race may show only on a warm, busy GPU.
            again = get_error(call_poisoned(problem.ours), reference)
            result["error"] = max(result["error"], again)
    result["status"] = "ok" if result["error"] <= result["limit"] else "wrong"
    # JSON has no infinity.
    return {key: None if value == math.inf else value for key, value in result.items()}
