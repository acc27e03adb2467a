"""Compiles causal bf16 attention with 128x128 tiles, head dim 128, TMA and a peeled mask."""

from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def visit(acc, top, total, query, k, v, base, start, stop, rows, factor, masked: tl.constexpr):
    for first in range(start, stop, 128):
        s = tl.dot(query, k.load([base + first, 0]).T)
        if masked:
            s = tl.where(first + tl.arange(0, 128)[None, :] <= rows[:, None], s, float("-inf"))
        grown = tl.maximum(top, tl.max(s, 1) * factor)
        p, rescale = tl.exp2(s * factor - grown[:, None]), tl.exp2(top - grown)
        acc = tl.dot(p.to(tl.bfloat16), v.load([base + first, 0]), acc * rescale[:, None])
        top, total = grown, total * rescale + tl.sum(p, 1)
    return acc, top, total


@triton.jit
def attention(q, k, v, o, lse, length, factor):
    first, base = tl.program_id(0) * 128, tl.program_id(1) * length
    query, rows = q.load([base + first, 0]), first + tl.arange(0, 128)
    acc = tl.zeros((128, 128), tl.float32)
    top, total = tl.full((128,), float("-inf"), tl.float32), tl.zeros((128,), tl.float32)
    acc, top, total = visit(acc, top, total, query, k, v, base, 0, first, rows, factor, False)
    acc, top, total = visit(
        acc, top, total, query, k, v, base, first, first + 128, rows, factor, True
    )
    o.store([base + first, 0], (acc / total[:, None]).to(tl.bfloat16))
    tl.store(lse + base + rows, (top + tl.log2(total)) * 0.6931472)


signature = dict.fromkeys("qkvo", "tensordesc<bf16[128,128]>")
signature |= {"lse": "*fp32", "length": "i32", "factor": "fp32"}
source = triton.compiler.ASTSource(attention, signature)
options = {"num_warps": 8, "num_stages": 2}
kernel = triton.compile(source, target=GPUTarget("cuda", 90, 32), options=options)
assert "wgmma" in kernel.asm["ptx"] and "cp.async.bulk.tensor" in kernel.asm["ptx"]
Path("out.cubin").write_bytes(kernel.asm["cubin"])
