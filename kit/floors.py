"""The least time that a problem could take, from what this GPU does on a copy and a product."""

import functools

import torch
from cases import Problem
from timing import L2_FLUSH_BYTES, Timer

ROUNDS = 9


@functools.cache
def measure_bandwidth(timer: Timer, device: str) -> float:
    """The bytes that a large copy reads and writes in a microsecond."""
    size = 2 * L2_FLUSH_BYTES if device == "cuda" else 1 << 20
    source, target = torch.zeros(2, size, dtype=torch.uint8, device=device)
    (copy,) = timer.sample([lambda: target.copy_(source)], ROUNDS)
    return 2 * size / copy["median_us"]


@functools.cache
def measure_tensor_rate(timer: Timer, device: str, dtype: torch.dtype) -> float:
    """The operations of a large product in a microsecond."""
    size = 8192 if device == "cuda" else 64
    a, b = torch.randn(2, size, size, device=device).to(dtype)
    one = torch.ones((), device=device)

    def multiply() -> torch.Tensor:
        if dtype.itemsize > 1:
            return torch.matmul(a, b.T)
        return torch._scaled_mm(a, b.T, one, one, out_dtype=torch.bfloat16, use_fast_accum=True)

    multiply()  # cuBLAS starts up in its first call.
    (product,) = timer.sample([multiply], ROUNDS)
    return 2 * size**3 / product["median_us"]


def measure_floor(problem: Problem, timer: Timer, device: str) -> float:
    """In microseconds, or 0 if the problem names none."""
    floor = problem.floor_bytes and problem.floor_bytes / measure_bandwidth(timer, device)
    if problem.floor_dtype:
        return max(floor, problem.flops / measure_tensor_rate(timer, device, problem.floor_dtype))
    return floor
