"""Compiles a plain bf16 GEMM with a 128x256x64 tile that goes through TMA."""

from pathlib import Path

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
Path("out.cubin").write_bytes(kernel.asm["cubin"])
