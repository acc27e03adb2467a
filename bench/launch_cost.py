"""The host time of a warm kernel call, as a ratio to Triton's, on a driver that does nothing.

Both sides launch a GEMM that takes three PyTorch tensors by TMA, through the same stand-in
libcuda. Triton is also timed on plain pointers, its cheapest kind of launch. The tensors are on
the CPU, so neither side asks PyTorch for a stream.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SIZE, BM, BN, BK = 1024, 128, 256, 64


def run_on_null_driver():
    """Starts again with the stand-in first on the loader's path."""
    import triton

    include = Path(triton.__file__).parent / "backends/nvidia/include"
    with tempfile.TemporaryDirectory() as folder:
        source, library = ROOT / "test/Inputs/null-libcuda.c", f"{folder}/libcuda.so.1"
        flags = ["-O2", "-shared", "-fPIC", f"-I{include}", "-Wl,-soname,libcuda.so.1"]
        subprocess.run(["cc", *flags, source, "-o", library], check=True)
        paths = {"LD_LIBRARY_PATH": folder, "TRITON_LIBCUDA_PATH": folder}
        caches = {"TRITON_CACHE_DIR": f"{folder}/triton", "TRUCHET_CACHE_DIR": f"{folder}/truchet"}
        command = [sys.executable, __file__, "--measure"]
        return subprocess.run(command, env=os.environ | paths | caches).returncode


def make_triton_calls(a, b, c):
    import triton
    import triton.language as tl
    from triton.backends.nvidia.driver import CudaDriver
    from triton.tools.tensor_descriptor import TensorDescriptor

    driver = CudaDriver()
    driver.get_current_device = int
    driver.get_current_stream = int
    driver.get_device_capability = lambda device: (9, 0)
    triton.runtime.driver.set_active(driver)

    @triton.jit
    def by_tma(a, b, c, depth, bm: tl.constexpr, bn: tl.constexpr, bk: tl.constexpr):
        m, n = tl.program_id(0) * bm, tl.program_id(1) * bn
        acc = tl.zeros((bm, bn), tl.float32)
        for k in range(0, depth, bk):
            acc = tl.dot(a.load([m, k]), b.load([n, k]).T, acc)
        c.store([m, n], acc.to(tl.bfloat16))

    @triton.jit
    def by_pointer(a, b, c):
        tl.store(c, tl.load(a) * tl.load(b))

    describe, grid = TensorDescriptor.from_tensor, (SIZE // BM, SIZE // BN)

    def call_by_tma():
        maps = describe(a, [BM, BK]), describe(b, [BN, BK]), describe(c, [BM, BN])
        by_tma[grid](*maps, SIZE, BM, BN, BK, num_warps=8)

    return call_by_tma, lambda: by_pointer[grid](a, b, c)


def measure():
    import torch
    from truchet import _devices, kernels, ops

    a, b, c = (torch.empty(SIZE, SIZE, dtype=torch.bfloat16) for _ in range(3))
    by_tma, by_pointer = make_triton_calls(a, b, c)
    gemm = kernels.gemm
    calls = {
        "Triton, TMA GEMM": by_tma,
        "Triton, three pointers": by_pointer,
        "Truchet, gemm": lambda: gemm(a, b, c),
        "Truchet, gemm with constants": lambda: gemm(a, b, c, bn=BN, stages=4),
        "Truchet, ops.matmul": lambda: ops.matmul(a, b),
    }
    samples = {name: [] for name in calls}
    with _devices.use(_devices.get_device(0)):
        for call in calls.values():
            call()
        # Rounds alternate, so that a change in the machine's load reaches every side.
        for _ in range(31):
            for name, call in calls.items():
                start = time.thread_time()
                for _ in range(1000):
                    call()
                samples[name].append((time.thread_time() - start) * 1000)

    medians = {name: statistics.median(times) for name, times in samples.items()}
    tma, pointers, *_ = medians.values()
    print(f"{'':30}{'us a call':>10}{'/ TMA':>8}{'/ pointers':>12}")
    for name, median in medians.items():
        print(f"{name:30}{median:10.2f}{median / tma:8.2f}{median / pointers:12.2f}")


if __name__ == "__main__":
    sys.exit(measure() if "--measure" in sys.argv else run_on_null_driver())
