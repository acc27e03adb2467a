"""Finds the format of two operands from their types and their scales' shapes.

All is worked out from descriptions, so that it can be cached, and in the kernels' order: b is
`[..., N, K]` here, as a is `[..., M, K]`.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from truchet import _arrays, kernels
from truchet._arrays import Array, TensorInfo
from truchet._language import dtypes
from truchet._language.functions import cdiv
from truchet._language.targets import Target
from truchet._native import runtime
from truchet.kernels._hardware import SCALE_COLUMNS, SCALE_ROWS
from truchet.kernels._matmul.formats import FORMATS, Entry, Side, list_formats
from truchet.kernels._matmul.product import Block, Kind, count_packed
from truchet.ops._arguments import check_dtype, get_number

Scale = Array | float
Scales = Scale | tuple[Scale, ...] | list[Scale] | None
"""One scale, or the scales of blocks and then a factor."""
ScaleInfo = TensorInfo | None
"""None stands for a Python number."""

_PITCH = 64
"""Suits TMA for every type. It takes rows of 16 bytes, or of 32 for e2m1 beside fp8."""
_SWIZZLED_TILE = Block(rows=SCALE_ROWS, depth=SCALE_COLUMNS)
"""cuBLAS's blocked layout has whole tiles of so many scales."""
_FEW_ROWS = 64
"""Up to here, each tile of b is read once, and memory sets the pace."""


class View(NamedTuple):
    """Extents and strides, in elements, that start at a tensor's first element."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def dense(cls, shape: Sequence[int]) -> "View":
        return cls(tuple(shape), tuple(math.prod(shape[i + 1 :]) for i in range(len(shape))))

    def of(self, tensor: object) -> runtime.Strided:
        return runtime.Strided(tensor, *self)


class OperandPlan(NamedTuple):
    """How an operand and its scales reach a kernel."""

    kind: Kind
    values: View
    """Of the operand, or else of its copy."""
    scales: View | None = None
    swizzled: bool = False
    has_factor: bool = False
    factor: View | None = None
    """None if it is a Python number."""
    source: View | None = None
    """The operand, if it must be copied before a kernel can read it."""
    has_gaps: bool = False
    """Whether TMA must give each element of e2m1 a byte of shared memory."""

    def with_copy(self) -> "OperandPlan":
        shape, strides = self.values
        # What the batch repeats is copied once.
        batch = tuple(n if stride else 1 for n, stride in zip(shape[:-2], strides, strict=False))
        shape = (*batch, *shape[-2:])
        return self._replace(source=View(shape, strides), values=View(shape, _pad(shape).strides))

    def pass_values(self, operand: Array) -> runtime.Strided:
        if self.has_gaps and self.source is None and runtime.get_address(operand) % (_PITCH // 2):
            return self.with_copy().pass_values(operand)
        if self.source is None:
            return self.values.of(operand)
        room = _pad(self.source.shape)
        copy = _arrays.empty(room.shape, self.kind.dtype.name, like=operand)
        if 0 not in self.source.shape:
            kernels.repack(self.source.of(operand), View(self.source.shape, room.strides).of(copy))
        return self.values.of(copy)

    def pass_scales(self, given: Sequence[Scale]) -> runtime.Strided | None:
        return None if self.scales is None else self.scales.of(given[0])

    def pass_factor(self, given: Sequence[Scale]) -> runtime.Strided | Scale | None:
        if not self.has_factor:
            return None
        return given[-1] if self.factor is None else self.factor.of(given[-1])


def list_scales(scales: Scales, name: str) -> tuple[Scale, ...]:
    """Each is a tensor or a `float`."""
    if scales is None:
        return ()
    each = scales if isinstance(scales, tuple | list) else (scales,)
    if len(each) not in (1, 2):
        raise ValueError(f"argument '{name}' has {len(each)} scales, but must be one or a pair")
    return tuple(x if hasattr(x, "__dlpack__") else get_number(x, name) for x in each)


def describe_scales(scales: Sequence[Scale], name: str) -> tuple[ScaleInfo, ...]:
    return tuple(None if isinstance(x, float) else _arrays.describe(x, name) for x in scales)


def transpose(info: TensorInfo) -> TensorInfo:
    """Swaps the last two modes."""
    rank = len(info.shape)
    order = (*range(rank - 2), rank - 1, rank - 2)
    return info._replace(
        shape=tuple(info.shape[mode] for mode in order),
        strides=tuple(info.strides[mode] for mode in order),
        unit_stride=None if info.unit_stride is None else order[info.unit_stride],
    )


def pack_along_k(info: TensorInfo, name: str, k_mode: int) -> TensorInfo:
    """The strides of e2m1 do not tell which mode is packed if it is empty, or K is one byte.

    `k_mode` counts from the end.
    """
    k_mode, guess = max(len(info.shape) + k_mode, 0), info.unit_stride
    if info.dtype != "e2m1" or guess is None or guess == k_mode:
        return info
    if 0 not in info.shape and info.shape[k_mode] > 1:
        raise ValueError(
            f"argument '{name}' has pairs of e2m1, so it must be contiguous along K, which is its "
            f"mode {k_mode}, but mode {guess} is the contiguous one"
        )
    shape, strides = list(info.shape), list(info.strides)
    shape[guess], strides[guess] = shape[guess] // 2, 2
    shape[k_mode], strides[k_mode] = shape[k_mode] * 2, 1
    return info._replace(
        shape=tuple(shape), strides=tuple(strides), unit_stride=k_mode, suits_tma=False
    )


def unpack_shape(b: TensorInfo) -> tuple[int, ...]:
    """The shape of `b[..., K, N]` or `b[K]`, where K counts each of the int4 that share a byte."""
    k_mode, packed = max(len(b.shape) - 2, 0), count_packed(dtypes.BY_NAME[b.dtype])
    return tuple(n * packed if mode == k_mode else n for mode, n in enumerate(b.shape))


def count_swizzled(rows: int, depth: int, block: Block) -> int:
    """The scales of a matrix in cuBLAS's blocked layout, with its padding."""
    row_tiles = cdiv(rows, block.rows * _SWIZZLED_TILE.rows)
    return row_tiles * cdiv(depth, block.depth * _SWIZZLED_TILE.depth) * math.prod(_SWIZZLED_TILE)


def _pad(shape: tuple[int, ...]) -> View:
    *batch, rows, depth = shape
    # Two rows at least, or the rows could be taken for the contiguous mode.
    return View.dense((*batch, max(rows, 2), depth + _PITCH - depth % _PITCH))


def _broadcasts(shape: Sequence[int], to: Sequence[int]) -> bool:
    return len(shape) == len(to) and all(n in (1, m) for n, m in zip(shape, to, strict=True))


def _fit_factor(plan: OperandPlan, scale: ScaleInfo) -> OperandPlan | None:
    if scale is None:
        return plan._replace(has_factor=True)
    *batch, rows, _ = plan.values.shape
    if scale.dtype != "f32":
        return None
    if math.prod(scale.shape) == 1:
        return plan._replace(has_factor=True, factor=View((), ()))
    if not _broadcasts(scale.shape, (*batch, rows, 1)):
        return None
    row_stride = scale.strides[-2] if scale.shape[-2] == rows else 0
    factor = View((*scale.shape[:-2], rows), (*scale.strides[:-2], row_stride))
    return plan._replace(has_factor=True, factor=factor)


def _fit_blocks(plan: OperandPlan, scale: ScaleInfo, side: Side) -> OperandPlan | None:
    *batch, rows, entries = plan.values.shape
    depth = entries * count_packed(plan.kind.dtype)
    if scale is None or not _broadcasts(scale.shape[: len(batch)], batch):
        return None
    own, view = scale.shape[len(batch) :], View(scale.shape, scale.strides)
    for kind in side.list_kinds(plan.kind.dtype):
        if kind.block is None or kind.scale_dtype != dtypes.BY_NAME[scale.dtype]:
            continue
        if own == (cdiv(rows, kind.block.rows), cdiv(depth, kind.block.depth)):
            return plan._replace(kind=kind, scales=view)
        if side.takes_swizzled and own == (count_swizzled(rows, depth, kind.block),):
            return plan._replace(kind=kind, scales=view, swizzled=True)
    return None


def _view_values(operand: TensorInfo) -> View:
    """A mode of one element gets the stride zero, or it could be taken for the contiguous one."""
    modes = enumerate(zip(operand.shape, operand.strides, strict=True))
    strides = (
        stride if n != 1 or mode == operand.unit_stride else 0 for mode, (n, stride) in modes
    )
    return View(operand.shape, tuple(strides))


def _fit(
    operand: TensorInfo, scales: Sequence[ScaleInfo], side: Side, takes_factor: bool
) -> Iterator[OperandPlan]:
    """The ways to read the scales as this side of a format takes them, cheapest first."""
    bare = OperandPlan(Kind(dtypes.BY_NAME[operand.dtype]), _view_values(operand))
    with_factor = _fit_factor(bare, scales[-1]) if scales and takes_factor else None
    for plan, rest in (with_factor, scales[:-1]), (bare, scales):
        if plan is not None and not rest and plan.kind in side.list_kinds(plan.kind.dtype):
            yield plan
        if plan is not None and len(rest) == 1 and (fitted := _fit_blocks(plan, rest[0], side)):
            yield fitted


def _is_addressable(info: TensorInfo, any_order: bool) -> bool:
    """Whether TMA can move its tiles, and the MMA read them."""
    k_mode = len(info.shape) - 1
    if not info.suits_tma or info.unit_stride == k_mode:
        return info.suits_tma
    # A single row may give way to a mode of the batch, and then none is contiguous.
    return any_order and info.unit_stride == k_mode - 1 and (k_mode == 1 or info.shape[-2] > 1)


def _plan_copy(plan: OperandPlan, info: TensorInfo, any_order: bool, has_gaps: bool) -> OperandPlan:
    plan = plan._replace(has_gaps=has_gaps and info.dtype == "e2m1")
    is_aligned = all(stride % _PITCH == 0 for stride in plan.values.strides[:-1])
    if _is_addressable(info, any_order) and (is_aligned or not plan.has_gaps):
        return plan
    return plan.with_copy()


def _check_dtypes(a: TensorInfo, b: TensorInfo, target: Target) -> None:
    pairs = [(x.name, y.name) for e in FORMATS for x in e.a.dtypes for y in e.b.dtypes]
    check_dtype(a.dtype, "a", tuple(dict.fromkeys(x for x, _ in pairs)))
    check_dtype(b.dtype, "b", tuple(dict.fromkeys(y for _, y in pairs)))
    if (a.dtype, b.dtype) not in pairs:
        raise TypeError(
            f"argument 'a' is {a.dtype} and 'b' is {b.dtype}, but {list_formats(target)}"
        )


def _show(operand: TensorInfo, scales: Sequence[ScaleInfo], turned: bool) -> str:
    def show(info: ScaleInfo) -> str:
        if info is None:
            return "a number"
        shape = (
            transpose(info).shape
            if turned and len(info.shape) >= len(operand.shape)
            else info.shape
        )
        return f"{info.dtype}{list(shape)}"

    return f"{show(operand)} with {' and '.join(map(show, scales)) or 'nothing'} as its scale"


def describe_operands(
    a: TensorInfo,
    b: TensorInfo,
    scales_a: Sequence[ScaleInfo],
    scales_b: Sequence[ScaleInfo],
    target: Target,
) -> tuple[Entry, OperandPlan, OperandPlan]:
    """The first format that fits `a[..., M, K]`, `b[..., N, K]` and scales in the same order."""
    _check_dtypes(a, b, target)
    for entry in FORMATS:
        left = next(_fit(a, scales_a, entry.a, entry.takes_factors), None)
        right = next(_fit(b, scales_b, entry.b, entry.takes_factors), None)
        if target.mma in entry.mmas and left is not None and right is not None:
            break
    else:
        raise ValueError(
            f"argument 'a' is {_show(a, scales_a, turned=False)}, and 'b' is "
            f"{_show(b, scales_b, turned=True)}, which is no format here; {list_formats(target)}\n"
            "A scale is a scalar, or has its operand's modes with an entry for each block."
        )

    # Only tcgen05 reads 8-bit tiles in either order. Elsewhere the threads turn each tile, which
    # is quicker than a copy only while they would be waiting for memory.
    is_free = entry.any_order and (left.kind.dtype.bits > 8 or target.mma == "tcgen05")
    rows = math.prod(a.shape[:-1]) if math.prod(b.shape[:-2]) == 1 else a.shape[-2]
    is_hidden = entry.any_order and rows <= _FEW_ROWS
    has_gaps = target.mma == "tcgen05" and {left.kind.bits, right.kind.bits} == {4, 8}
    left = _plan_copy(left, a, is_free, has_gaps)
    return entry, left, _plan_copy(right, b, is_free or is_hidden, has_gaps)
