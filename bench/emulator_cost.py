"""The emulator's time and memory on the shipped bf16 GEMM, as ratios measured in one run.

Each figure comes from a process of its own, which times warm calls. `--cpu` gives processor time,
with NumPy on one thread, which a busy machine disturbs less.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

SIZE = 1024


def measure_here(mode, m, k, cpu):
    """The least seconds of a few calls, and the process's peak of resident MiB."""
    import ml_dtypes
    import numpy as np
    import truchet
    from truchet.kernels import gemm

    dtype = np.float32 if mode == "numpy" else ml_dtypes.bfloat16
    random = np.random.default_rng(0)
    a, b, c = (
        random.standard_normal(shape, np.float32).astype(dtype)
        for shape in [(m, k), (SIZE, k), (m, SIZE)]
    )
    clock = time.process_time if cpu else time.perf_counter
    times = []
    with truchet.emulate(check=mode == "checked"):
        if mode != "numpy":
            gemm(a[:128], b, c[:128])
        for _ in range(10 if mode == "numpy" else 3):
            start = clock()
            if mode == "numpy":
                np.matmul(a, b.T, out=c)
            else:
                gemm(a, b, c)
            times.append(clock() - start)
    return min(times), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="measure processor time")
    cpu = parser.parse_args().cpu
    if cpu:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"

    def measure(mode, m=SIZE, k=SIZE):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(measure_here, mode, m, k, cpu).result()

    numpy, _ = measure("numpy")
    plain, _ = measure("plain")
    checked, memory = measure("checked")
    print(f"{SIZE}^3: NumPy f32 {numpy:.3f} s, emulated {plain:.3f} s, checked {checked:.3f} s")
    rows = [
        ("emulated / NumPy", plain / numpy, 40),
        ("checked / emulated", checked / plain, 5),
        ("checked, MiB", memory, 1024),
    ]
    for name, m, k in [("M", 10 * SIZE, SIZE), ("K", SIZE, 10 * SIZE)]:
        seconds, more_memory = measure("checked", m, k)
        tensor_growth = (m * k + SIZE * k + m * SIZE) / (3 * SIZE * SIZE)
        rows.append((f"checked, time at 10 x {name}", seconds / checked, 12))
        rows.append((f"checked, memory at 10 x {name}", more_memory / memory, tensor_growth))
    for name, value, aim in rows:
        print(f"{name:<28}{value:8.2f}   aim: at most {aim:g}")
    return any(value > aim for _, value, aim in rows)


if __name__ == "__main__":
    sys.exit(main())
