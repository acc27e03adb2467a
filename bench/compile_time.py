"""The time from source to cubin, in a fresh process with empty caches, as a ratio to Triton's.

Both sides compile a bf16 GEMM with a 128x256x64 tile that goes through TMA, with neither bias nor
activation. Triton's is the plain one, and Truchet's is the shipped one. No GPU is needed.
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import truchet

ROUNDS = 7
TRITON = """
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

@triton.jit
def matmul(a, b, c, depth, bm: tl.constexpr, bn: tl.constexpr, bk: tl.constexpr):
    m, n = tl.program_id(0) * bm, tl.program_id(1) * bn
    acc = tl.zeros((bm, bn), tl.float32)
    for k in range(0, depth, bk):
        acc = tl.dot(a.load([m, k]), b.load([n, k]).T, acc)
    c.store([m, n], acc.to(tl.bfloat16))

boxes = {"a": "128,64", "b": "256,64", "c": "128,256"}
constants = {"bm": 128, "bn": 256, "bk": 64}
signature = {name: f"tensordesc<bf16[{box}]>" for name, box in boxes.items()}
signature |= {"depth": "i32"} | dict.fromkeys(constants, "constexpr")
source = triton.compiler.ASTSource(matmul, signature, constants)
options = {"num_warps": 8, "num_stages": 3}
kernel = triton.compile(source, target=GPUTarget("cuda", 90, 32), options=options)
assert "wgmma" in kernel.asm["ptx"] and "cp.async.bulk.tensor" in kernel.asm["ptx"]
open("out.cubin", "wb").write(kernel.asm["cubin"])
"""
TRUCHET = """
from truchet.kernels import gemm
open("out.cubin", "wb").write(gemm.compile().cubin)
"""
PACKAGE = Path(truchet.__file__).absolute().parent
COMMAND = [PACKAGE / "bin/truchet", "compile", "gemm", "--emit", "cubin", "-o", "out.cubin"]
SIDES = {
    "Triton": [sys.executable, "with_triton.py"],
    "Truchet, from Python": [sys.executable, "with_truchet.py"],
    "Truchet, the command": COMMAND,
}


def measure(words):
    """The wall-clock and the CPU seconds of one process, with its children."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "with_triton.py").write_text(TRITON)
        Path(folder, "with_truchet.py").write_text(TRUCHET)
        caches = {"TRITON_CACHE_DIR": f"{folder}/a", "TRUCHET_CACHE_DIR": f"{folder}/b"}
        environment = os.environ | caches | {"PYTHONPATH": str(PACKAGE.parent)}
        used, start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
        subprocess.run(words, cwd=folder, env=environment, check=True)
        wall = time.perf_counter() - start
        if not Path(folder, "out.cubin").read_bytes().startswith(b"\x7fELF"):
            sys.exit(f"error: {words} wrote no cubin")
        return wall, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


def main():
    # The first round only warms the system's file cache. The sides alternate.
    _, *rounds = [[measure(words) for words in SIDES.values()] for _ in range(1 + ROUNDS)]
    medians = [
        [statistics.median(times) for times in zip(*side, strict=True)]
        for side in zip(*rounds, strict=True)
    ]
    peer_wall, peer_cpu = medians[0]
    print(f"{'':22}{'wall s':>8}{'/ Triton':>10}{'CPU s':>8}{'/ Triton':>10}")
    for name, (wall, cpu) in zip(SIDES, medians, strict=True):
        print(f"{name:22}{wall:8.3f}{wall / peer_wall:10.2f}{cpu:8.3f}{cpu / peer_cpu:10.2f}")


if __name__ == "__main__":
    main()
