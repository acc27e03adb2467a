"""What `truchet profile` costs on attention at B=2 and 8,192 tokens, in time and memory.

Each figure is of the whole command, which also draws the tensors' random data. `--cpu` gives
processor time, which a busy machine disturbs less.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import truchet

COMMAND = Path(truchet.__file__).parent / "bin/truchet"
BATCH, TOKENS, HEADS, HEAD_DIM = 2, 8192, 64, 128
FEWER_HEADS = 6
"""Gives a grid that is over ten times smaller."""


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int


def count_tensor_bytes(heads: int) -> int:
    """q, k, v and o in bf16, and lse in f32."""
    return BATCH * TOKENS * heads * (4 * HEAD_DIM * 2 + 4)


def measure(gpu: str, heads: int, cpu: bool) -> Cost:
    arguments = [f"--arg={name}=bf16[{BATCH},{TOKENS},{heads},{HEAD_DIM}]" for name in "qkvo"]
    arguments.append(f"--arg=lse=f32[{BATCH},{heads},{TOKENS}]")
    words = [str(COMMAND), "profile", "attention", "--gpu", gpu, *arguments]
    start = time.perf_counter()
    with subprocess.Popen(words, stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"error: `{' '.join(words)}` failed")
    seconds = usage.ru_utime + usage.ru_stime if cpu else time.perf_counter() - start
    return Cost(seconds, usage.ru_maxrss * 1024)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="measure processor time")
    cpu = parser.parse_args().cpu
    rows = []
    for gpu in "h100", "b200":
        # This fills the cache of compiled kernels for both.
        measure(gpu, FEWER_HEADS, cpu)
        small, large = (measure(gpu, heads, cpu) for heads in (FEWER_HEADS, HEADS))
        rows += [
            (f"{gpu}: seconds at {HEADS} heads", large.seconds, 60),
            (f"{gpu}: peak memory / tensors", large.peak_bytes / count_tensor_bytes(HEADS), 1.5),
            (f"{gpu}: time at {HEADS} / at {FEWER_HEADS} heads", large.seconds / small.seconds, 2),
        ]
    for name, value, aim in rows:
        print(f"{name:<34}{value:8.2f}   aim: at most {aim:g}")
    return any(value > aim for _, value, aim in rows)


if __name__ == "__main__":
    sys.exit(main())
