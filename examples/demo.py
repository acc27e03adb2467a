"""Compiles the shipped GEMM, runs it on the emulator, and prints its error against NumPy."""

import sys

import ml_dtypes
import numpy as np
import truchet as tr
from truchet import kernels, ops


def main() -> int:
    m, n, k = 500, 776, 328
    random = np.random.default_rng(0)
    a = random.standard_normal((m, k)).astype(ml_dtypes.bfloat16)
    b = random.standard_normal((k, n)).astype(ml_dtypes.bfloat16)

    ptx = kernels.gemm.compile().ptx
    print(f"gemm compiles to {len(ptx.splitlines())} lines of PTX")
    with tr.emulate(arch="sm_90a", check=True):
        c = ops.matmul(a, b, out_dtype=np.float32)

    exact = a.astype(np.float64) @ b.astype(np.float64)
    error = np.linalg.norm(c - exact) / np.linalg.norm(exact)
    print(f"bf16[{m},{k}] @ bf16[{k},{n}] on the emulator: relative error {error:.1e}")
    return 0 if error < 1e-5 else 1


if __name__ == "__main__":
    sys.exit(main())
