"""The products' rules for autocast, the FLOP counter and DTensor."""

import math
import string

import torch
from torch import Tensor

from truchet.ops._matmul_problem import find_result_shape
from truchet.ops._torch.custom_op import Rules
from truchet.ops._torch.sharding import Modes

_PACKED = (torch.float4_e2m1fn_x2, torch.uint8)
_BATCH_LETTERS = string.ascii_uppercase
_SCALES = "scale_a", "factor_a", "scale_b", "factor_b"


def count_elements(operand: Tensor, k_mode: int) -> tuple[int, ...]:
    """Its shape, if K counts elements rather than the bytes that hold two."""
    shape = list(operand.shape)
    if operand.dtype in _PACKED and shape:
        shape[max(k_mode, -len(shape))] *= 2
    return tuple(shape)


def _count_product(a: Tensor, b: Tensor, **others: object) -> int:
    a_shape = count_elements(a, -1)
    return math.prod(find_result_shape(a_shape, count_elements(b, -2))) * a_shape[-1]


def _count_grouped(a: Tensor, b: Tensor, index: Tensor | None, **others: object) -> int:
    """Rows, columns and depth past the last group's end count too."""
    rows = a.shape[-2] if index is None else index.shape[0]
    groups = a.shape[0] if a.ndim == b.ndim == 3 else 1
    return groups * rows * count_elements(a, -1)[-1] * b.shape[-1]


def _broadcast(modes: str, shape: tuple[int, ...]) -> str:
    """The last of the `modes`, where an extent of 1 serves every shard."""
    last = modes[len(modes) - len(shape) :]
    return "".join("." if extent == 1 else mode for mode, extent in zip(last, shape, strict=True))


def _name_product(
    a: Tensor, b: Tensor, bias: Tensor | None, activation: str | None, **others: object
) -> Modes:
    batch = _BATCH_LETTERS[: max(a.ndim, b.ndim, 2) - 2]
    m = "m" * (a.ndim > 1)
    n = "n" * (b.ndim > 1)
    modes = {
        "a": _broadcast(batch, a.shape[:-2]) + m + "k",
        "b": _broadcast(batch, b.shape[:-2]) + "k" + n,
        "bias": n,
    }
    # A letter that no operand has would leave every rank with the whole result.
    shardable = [x for x in batch + m + n if x in modes["a"] + modes["b"]]
    if bias is None and activation is None:
        shardable.append("k")

    is_swizzled = others.get("swizzled_a") or others.get("swizzled_b")
    for name in _SCALES:
        scale, operand = others.get(name), name[-1]
        shape: tuple[int, ...] = getattr(scale, "shape", ())
        if math.prod(shape) == 1 and not is_swizzled:
            continue
        extents = (a if operand == "a" else b).shape
        if is_swizzled or len(shape) != len(extents):
            return Modes({}, (batch + m + n,), "")
        modes[name] = _broadcast(modes[operand], shape)
        # A shard must hold whole blocks, which it does if the last block is whole.
        for mode, blocks, extent in zip(modes[name], shape, extents, strict=True):
            if mode in shardable and not _has_whole_blocks(extent, blocks):
                shardable.remove(mode)
    return Modes(modes, (batch + m + n,), "".join(shardable))


def _has_whole_blocks(extent: int, blocks: int) -> bool:
    """Blocks are powers of two, so a ragged last one leaves some other quotient."""
    size, rest = divmod(extent, max(blocks, 1))
    return rest == 0 and size.bit_count() == 1


def _name_grouped(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None,
    activation: str | None,
    gate: str | None,
    **others: object,
) -> Modes:
    """The ends of the groups count along the whole of one mode, which therefore stays whole."""
    has_groups = a.ndim == b.ndim
    batch = "G" if a.ndim == b.ndim == 3 and others["offs"] is None else "."
    modes = {"a": (batch + "mk")[-a.ndim :], "b": (batch + "kn")[-b.ndim :]}
    result = batch * has_groups + "mn"
    if bias is not None or any(others[name] is not None for name in (*_SCALES, "index")):
        return Modes({}, (result,), "")
    shardable = batch.strip(".")
    if a.ndim == 3 or has_groups:
        shardable += "m"
    if (b.ndim == 3 or has_groups) and gate is None:
        shardable += "n"
    if max(a.ndim, b.ndim) == 3 and activation is None:
        shardable += "k"
    return Modes(modes, (result,), shardable)


PRODUCT = Rules(operands=("a", "b"), count_multiply_adds=_count_product, name_modes=_name_product)
GROUPED = Rules(operands=("a", "b"), count_multiply_adds=_count_grouped, name_modes=_name_grouped)
