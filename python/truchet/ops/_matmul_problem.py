"""Checks the tensors of a product, and works out all that follows from their descriptions."""

import functools
import math
from typing import NamedTuple

from truchet._arrays import TensorInfo
from truchet._language import dtypes
from truchet.ops._arguments import check_device, check_dtype
from truchet.ops._matmul_batches import broadcast, merge_batch
from truchet.ops._matmul_operands import (
    OperandPlan,
    ScaleInfo,
    View,
    describe_operands,
    pack_along_k,
    transpose,
    unpack_shape,
)
from truchet.ops._matmul_plan import Launch, Recipe, get_target
from truchet.ops._matmul_recipes import Recipes, apply_recipes

RESULTS = ("f16", "bf16", "f32")
TMA_ROW_BITS = 16 * 8
"""TMA stores rows in whole multiples of 16 bytes."""

Fields = tuple[object, ...]
"""Those of a `TensorInfo`, which takes longer to make."""
Limits = tuple[tuple[int, ...], int | None, str | None]
"""What else decides a plan: the resident clusters, and the caller's `split_k` and `reduction`."""


class Scaling(NamedTuple):
    """The descriptions of a call's scales."""

    a: tuple[ScaleInfo, ...] = ()
    b: tuple[ScaleInfo, ...] = ()
    recipes: Recipes | None = None
    """What `scaled_mm` was told of them. Without it their shapes tell."""


class Problem(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    """Of the result."""
    a: OperandPlan
    b: OperandPlan
    c: View
    batches: int
    k_bytes: int
    """Of the wider operand."""
    tma_store: bool
    recipe: Recipe | None
    """None if there are no scales."""
    is_plain: bool
    """Whether the kernel can take a, `b.T` and c themselves, which is quicker than their views."""
    launches: dict[Limits, Launch]
    """Those that have been planned so far."""


def find_result_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    """As `torch.matmul` does."""

    def refuse(rule: str) -> ValueError:
        return ValueError(f"argument 'a' has shape {a} and 'b' has shape {b}, but {rule}")

    if not a or not b:
        raise refuse("each must be a vector, a matrix or a batch of matrices")
    if a[-1] != b[max(len(b) - 2, 0)]:
        raise refuse("b must have a row for each column of a")
    if (batch := broadcast(a[:-2], b[:-2])) is None:
        raise refuse("their batches must broadcast")
    return (*batch, *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def _as_row(info: TensorInfo) -> TensorInfo:
    """A vector as a matrix."""
    is_dense = info.suits_tma and info.strides == (1,)
    shape, strides = (1, *info.shape), (0, *info.strides)
    return info._replace(shape=shape, strides=strides, unit_stride=1, suits_tma=is_dense)


def _orient(info: TensorInfo, operand: TensorInfo, is_b: bool) -> TensorInfo:
    """An operand, or a scale that has its rank, with K as the last of two modes or more."""
    if len(info.shape) != len(operand.shape):
        return info
    if len(info.shape) == 1:
        return _as_row(info)
    return transpose(info) if is_b else info


def orient_scales(
    scales: tuple[ScaleInfo, ...], operand: TensorInfo, is_b: bool
) -> tuple[ScaleInfo, ...]:
    return tuple(None if x is None else _orient(x, operand, is_b) for x in scales)


def check_out_shape(out: tuple[int, ...], shape: tuple[int, ...]) -> None:
    if out != shape:
        raise ValueError(f"argument 'out' has shape {out}, but the result has {shape}")


def check_out(out: TensorInfo, shape: tuple[int, ...], dtype: str | None) -> None:
    check_dtype(out.dtype, "out", RESULTS if dtype is None else (dtype,))
    check_out_shape(out.shape, shape)
    if 0 not in shape and any(n > 1 and not s for n, s in zip(shape, out.strides, strict=True)):
        raise ValueError("argument 'out' has a stride of zero, so its elements overlap")


def _add_vector_modes(c: View, a: TensorInfo, b: TensorInfo) -> View:
    """The modes of one entry that the result lacks."""
    shape, strides = list(c.shape), list(c.strides)
    if len(b.shape) == 1:
        shape, strides = [*shape, 1], [*strides, 0]
    if len(a.shape) == 1:
        shape.insert(-1, 1)
        strides.insert(-1, 0)
    return View(tuple(shape), tuple(strides))


@functools.lru_cache(maxsize=4096)
def describe_problem(
    a_fields: Fields,
    b_fields: Fields,
    out_fields: Fields | None,
    dtype: str | None,
    scaling: Scaling | None,
    arch: str,
) -> Problem:
    a = pack_along_k(TensorInfo._make(a_fields), "a", -1)
    b = pack_along_k(TensorInfo._make(b_fields), "b", -2)
    out = None if out_fields is None else TensorInfo._make(out_fields)
    shape = find_result_shape(a.shape, unpack_shape(b))
    scales_a, scales_b, recipes = scaling or Scaling()
    others = {"b": (b,), "out": (out,), "scale_a": scales_a, "scale_b": scales_b}
    for name, infos in others.items():
        for info in filter(None, infos):
            check_device(info, name, a)

    left, right = _orient(a, a, is_b=False), _orient(b, b, is_b=True)
    if recipes is None:
        scales_a = orient_scales(scales_a, a, is_b=False)
        scales_b = orient_scales(scales_b, b, is_b=True)
    else:
        scales_a = apply_recipes(scales_a, recipes.a, recipes.swizzled_a, left, "a")
        scales_b = apply_recipes(scales_b, recipes.b, recipes.swizzled_b, right, "b")
    entry, a_plan, b_plan = describe_operands(left, right, scales_a, scales_b, get_target(arch))

    if out is not None:
        check_out(out, shape, dtype)
        dtype = out.dtype
    dtype = dtype or (a.dtype if a.dtype in RESULTS else "bf16")
    c = View.dense(shape) if out is None else View(out.shape, out.strides)
    a_plan, b_plan, c = merge_batch(a_plan, b_plan, _add_vector_modes(c, a, b))
    row_bits = c.shape[-1] * dtypes.BY_NAME[dtype].bits
    recipe = None
    if scaling is not None:
        is_fast = recipes is not None and recipes.fast_accum
        recipe = Recipe(
            entry.format, a_plan.kind, b_plan.kind, a_plan.swizzled, b_plan.swizzled, is_fast
        )
    is_in_place = scaling is None and a_plan.source is None and b_plan.source is None
    return Problem(
        shape,
        dtype,
        a_plan,
        b_plan,
        c,
        batches=math.prod(c.shape[:-2]),
        k_bytes=a.shape[-1] * max(a_plan.kind.dtype.bits, b_plan.kind.dtype.bits) // 8,
        tma_store=c.strides[-1] == 1 and row_bits % TMA_ROW_BITS == 0,
        recipe=recipe,
        # Transposed, a single row or column of b could be taken for its contiguous mode.
        is_plain=is_in_place and len(a.shape) == len(b.shape) == 2 and min(b.shape) > 1,
        launches={},
    )
