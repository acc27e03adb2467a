"""The emulator's time and memory on a bf16 GEMM, as ratios measured in one run.

The PTX is that of Triton's TMA and wgmma matmul, with a tile of 128x256x64. Times are those of
the whole `truchet` command, less those of the same command with one idle CTA, which reads the PTX
and makes the same random operands. `--cpu` gives processor time, which a busy machine disturbs
less.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import truchet

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test/python/emulator"))
import triton_kernels as kernels

COMMAND = Path(truchet.__file__).parent / "bin/truchet"
SIZE, BM, BN, BK = 1024, 128, 256, 64
REPEATS = 3


class Random(kernels.Pointer):
    def spec(self):
        return f"{self.dtype}[{self.shape[0]},{self.shape[1]}]"


def prepare(folder, m, n, k, idle=False):
    arguments = {
        "a": kernels.Descriptor(Random("bf16", (m, k)), (BM, BK)),
        "b": kernels.Descriptor(Random("bf16", (n, k)), (BN, BK)),
        "c": kernels.Descriptor(kernels.Pointer("bf16", (m, n)), (BM, BN)),
        "size_k": 0 if idle else k,
    }
    grid = (1, 1) if idle else (m // BM, n // BN)
    orders = {"a_is_km": False, "b_is_kn": False}
    return kernels.prepare(folder, kernels.matmul, grid, arguments, orders, num_warps=8)


def measure(words, cpu):
    """The least seconds of several runs, and the peak of resident MiB."""
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        with subprocess.Popen(
            [COMMAND, *words], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"failed: {COMMAND} {' '.join(words)}")
        times.append(usage.ru_utime + usage.ru_stime if cpu else time.perf_counter() - start)
    return min(times), usage.ru_maxrss / 1024


def measure_gemm(mode, m, n, k, cpu):
    with tempfile.TemporaryDirectory() as folder:
        idle, _ = measure([*mode, *prepare(folder, m, n, k, idle=True)], cpu)
        seconds, memory = measure([*mode, *prepare(folder, m, n, k)], cpu)
    return seconds - idle, memory


def measure_numpy(cpu):
    clock = time.process_time if cpu else time.perf_counter
    a = np.random.default_rng(0).standard_normal((SIZE, SIZE), np.float32)
    b = a.copy()
    times = []
    for _ in range(4 * REPEATS):
        start = clock()
        a @ b.T
        times.append(clock() - start)
    # Processor time is charged in ticks, so its least value flatters.
    return float(np.median(times)) if cpu else min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="measure processor time")
    cpu = parser.parse_args().cpu
    plain, _ = measure_gemm(["run", "--emulate"], SIZE, SIZE, SIZE, cpu)
    checked, memory = measure_gemm(["check"], SIZE, SIZE, SIZE, cpu)
    numpy = measure_numpy(cpu)
    print(f"{SIZE}^3: NumPy f32 {numpy:.4f} s, emulated {plain:.3f} s, checked {checked:.3f} s")
    rows = [
        ("emulated / NumPy", plain / numpy, 40),
        ("checked / emulated", checked / plain, 5),
        ("checked, MiB", memory, 1024),
    ]
    tensors = 3 * SIZE * SIZE
    for name, m, k in [("M", 10 * SIZE, SIZE), ("K", SIZE, 10 * SIZE)]:
        seconds, more_memory = measure_gemm(["check"], m, SIZE, k, cpu)
        rows.append((f"checked, time at 10 x {name}", seconds / checked, 12))
        growth = (m * k + SIZE * k + m * SIZE) / tensors
        rows.append((f"checked, memory at 10 x {name}", more_memory / memory, growth))
    for name, value, aim in rows:
        print(f"{name:<28}{value:8.2f}   aim: at most {aim:g}")
    return any(value > aim for _, value, aim in rows)


if __name__ == "__main__":
    sys.exit(main())
