"""Calls four examples, or their peers, once each, for `truchet profile --`: truchet | peers"""

import runpy
import sys
from collections.abc import Callable
from pathlib import Path

import torch

EXAMPLES = Path(__file__).parents[2] / "examples"


def allocate(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.zeros(shape, dtype=dtype, device="cuda")


def load_example(name: str) -> Callable[..., None]:
    kernel: Callable[..., None] = runpy.run_path(str(EXAMPLES / f"{name}.py"))[name]
    return kernel


def layernorm_backward(ours: bool, rows: int = 8192, width: int = 2880) -> None:
    x, dy, dx = (allocate(rows, width) for _ in range(3))
    weight, dw, db = (allocate(width) for _ in range(3))
    mean, rstd = (allocate(rows, dtype=torch.float32) for _ in range(2))
    if ours:
        load_example("layernorm_backward")(dy, x, weight, mean, rstd, dx, dw, db)
        return
    from quack.rmsnorm import layernorm_bwd

    layernorm_bwd(x, weight, dy, rstd, mean, has_bias=True)


def cross_entropy(ours: bool, rows: int = 1024, classes: int = 128256) -> None:
    logits, labels = allocate(rows, classes), allocate(rows, dtype=torch.int32)
    if ours:
        loss, grad = allocate(rows, dtype=torch.float32), allocate(rows, classes)
        load_example("cross_entropy")(logits, labels, loss, grad)
        return
    from quack.cross_entropy import cross_entropy_fwd

    cross_entropy_fwd(logits, labels, return_dx=True)


def rope(ours: bool, tokens: int = 8192, heads: int = 32, width: int = 128) -> None:
    x, y = (allocate(tokens, heads, width) for _ in range(2))
    positions = allocate(tokens, dtype=torch.int32)
    arguments = x, allocate(width), positions, allocate(width // 4, dtype=torch.float32), y
    if ours:
        load_example("rope")(*arguments)
        return
    import triton_rows

    triton_rows.rope(*arguments)


def dropout(ours: bool, size: int = 2**25, p: float = 0.1, seed: int = 7) -> None:
    x, y = allocate(size), allocate(size)
    if ours:
        load_example("dropout")(x, y, p, seed)
        return
    import triton_rows

    triton_rows.dropout(x, y, p, seed)


if __name__ == "__main__":
    for call in layernorm_backward, cross_entropy, rope, dropout:
        call(sys.argv[1] == "truchet")
