"""Dropout, whose mask is a function of a seed: the backward pass is the same call on the gradient.

Try: truchet check --strict examples/dropout.py
"""

from typing import Annotated

import truchet as tr
from truchet.library import uniform

BLOCK = 2048


@tr.kernel(example={"x": "bf16[5000]", "y": "bf16[5000]", "p": 0.1, "seed": 7})
def dropout(x: tr.Tensor, y: tr.Tensor, p: float, seed: Annotated[tr.Scalar, tr.u64]) -> None:
    """y = 0 with probability p, and otherwise x / (1 - p)"""
    tr.require_shape(y, x.shape)
    source, result = x.tiled(BLOCK), y.tiled(BLOCK)
    block = tr.grid(source.grid[0])

    with tr.role("drop", warps=4):
        values = tr.load(source[block]).to(tr.f32)
        # Each counter gives four neighbours their numbers.
        counters = block * (BLOCK // 4) + tr.arange(BLOCK // 4)
        is_kept = uniform(seed, counters) >= p
        result[block] = tr.where(is_kept, values * tr.rcp(1 - p), 0).to(y.dtype)
