"""Accumulators, and the MMAs that add to them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Literal, cast, overload

from truchet._language.context import (
    Value,
    compute,
    current,
    emit,
    show,
    static_shape,
)
from truchet._language.dtypes import DType, check_dtype, f32, i1, i32, u8
from truchet._language.shapes import (
    Shape,
    expand_key,
    static_part,
)
from truchet._language.source import Refusal
from truchet._language.values import (
    Held,
    Int,
    Numeric,
    Scalar,
    Tile,
    TileIndex,
    TileLike,
    TileMethods,
    expand,
    type_of,
    wrap,
)
from truchet._language.views import (
    Tensor,
    describe,
    view_type,
)
from truchet._native.builder import Handle

Key = TileIndex | tuple[TileIndex, ...]
Block = tuple[range, ...]

# An accumulator is no Tile, but goes wherever one does. Only a base class can tell a type checker.
if TYPE_CHECKING:
    _ReadsAsTile = Tile
else:
    _ReadsAsTile = TileMethods


def _check_sign(dtype: DType) -> None:
    if dtype._host_type:
        raise Refusal(f"an MMA takes floats, signed integers and operands of u8, not {dtype}")


class Accumulator(_ReadsAsTile):
    """The mutable storage that MMAs add to. In an expression it reads as a tile."""

    __slots__ = ("_loaded",)

    def __init__(self, dtype: DType, shape: Shape) -> None:
        current().role("an accumulator")
        _check_sign(dtype)
        to = view_type(dtype, shape, "accumulator")
        Value.__init__(self, compute("truchet.accumulator", to=to))
        self.dtype, self.shape = dtype, shape
        self._loaded: tuple[int, Held] | None = None

    def __repr__(self) -> str:
        return f"an accumulator {describe(self.dtype, self.shape)}"

    def _read(self) -> Held:
        epoch = current().epoch
        if self._loaded is None or self._loaded[0] != epoch:
            handle = compute("truchet.load", self, to=type_of(self.dtype, self.shape))
            self._loaded = epoch, wrap(handle, self.dtype, self.shape)
        return self._loaded[1]

    def _forget(self) -> None:
        """Notes that it has been written."""
        self._loaded = None

    def _find_block(self, key: Key) -> Block | None:
        """The rows and columns that a subscript takes, if it is made of plain slices."""
        items = expand_key(key, len(self.shape))
        if not all(isinstance(item, slice) for item in items):
            return None
        block = tuple(static_part(*pair) for pair in zip(items, self.shape, strict=True))
        return block if all(part.step == 1 and len(part) > 1 for part in block) else None

    def _slice(self, block: Block) -> Accumulator:
        is_whole = tuple(map(len, block)) == self.shape
        return self if is_whole else _AccumulatorSlice(self, block)

    def __getitem__(self, key: Key) -> Tile:
        tile, block = super().__getitem__(key), self._find_block(key)
        return tile if block is None else _HeldBlock(tile, self, block)

    def __setitem__(
        self, key: slice | EllipsisType | tuple[slice | EllipsisType, ...], value: Tensor | TileLike
    ) -> None:
        block = self._find_block(key)
        if block is None:
            raise Refusal(
                "an accumulator is written in blocks of neighbouring rows and columns, as in "
                "acc[:, :64] = x; for single or scattered ones, write acc[:] = tr.where(...)"
            )
        from truchet._language import accesses  # It builds on this module.

        accesses.copy(value, self._slice(block))

    def _update(self, operation: Callable[[Held, TileLike], Tile], other: TileLike) -> Accumulator:
        from truchet._language import accesses  # It builds on this module.

        accesses.copy(operation(self._read(), other), self)
        return self

    def __iadd__(self, other: TileLike) -> Accumulator:
        return self._update(operator.add, other)

    def __isub__(self, other: TileLike) -> Accumulator:
        return self._update(operator.sub, other)

    def __imul__(self, other: TileLike) -> Accumulator:
        return self._update(operator.mul, other)

    def __itruediv__(self, other: TileLike) -> Accumulator:
        return self._update(operator.truediv, other)

    def __ipow__(self, exponent: int) -> Accumulator:
        return self._update(operator.pow, exponent)


class _AccumulatorSlice(Accumulator):
    """A block of an accumulator, as storage."""

    __slots__ = ("_block", "_whole")

    def __init__(self, whole: Accumulator, block: Block) -> None:
        self._whole, self._block = whole, block
        self.dtype, self.shape = whole.dtype, tuple(map(len, block))
        starts, sizes = [part.start for part in block], list(self.shape)
        handle = compute("truchet.slice", whole, [], [], static_offsets=starts, static_sizes=sizes)
        Value.__init__(self, handle)

    def _read(self) -> Held:
        self._use()
        whole = cast(Tile, self._whole._read())
        return whole[tuple(slice(part.start, part.stop) for part in self._block)]

    def _forget(self) -> None:
        self._whole._forget()


class _HeldBlock(Tile):
    """`acc[rows, columns]`: the tile that the block holds, unless an MMA adds to it.

    A tile keeps its value while the accumulator changes, so one name cannot serve as both.
    """

    __slots__ = ("_accumulator", "_block", "_is_added_to", "_is_read")

    def __init__(self, tile: Tile, accumulator: Accumulator, block: Block) -> None:
        super().__init__(tile._use(), tile.dtype, tile.shape, tile._facts)
        self._accumulator, self._block = accumulator, block
        self._is_read = self._is_added_to = False

    def _refuse_both(self) -> None:
        if self._is_read and self._is_added_to:
            raise Refusal(
                "this slice of an accumulator is both added to and used as a tile, which keeps "
                "the value that it had; slice the accumulator again for each use"
            )

    def _use(self) -> Handle:
        self._is_read = True
        self._refuse_both()
        return super()._use()

    def _as_storage(self) -> Accumulator:
        self._is_added_to = True
        self._refuse_both()
        return self._accumulator._slice(self._block)


def accumulator(dtype: DType, shape: Sequence[Int]) -> Accumulator:
    """Storage for MMAs, which starts as zero."""
    if isinstance(shape, DType):
        raise Refusal(
            f"tr.accumulator takes the type first, as in tr.accumulator(tr.{shape}, (64, 64))"
        )
    return Accumulator(check_dtype(dtype), static_shape(shape))


def _mma_operand(x: Any, name: str) -> Any:
    x = x._read() if isinstance(x, Numeric) else x
    if not (isinstance(x, Held) or (isinstance(x, Tensor) and x._space != "global")):
        cure = "; copy it to a tr.shared buffer or a ring's stage" * isinstance(x, Tensor)
        raise Refusal(f"{name} of tr.mma must be in shared memory or a tile, not {show(x)}{cure}")
    if x.dtype is not u8:
        _check_sign(x.dtype)
    return x


def _mma_scales(scale_a: Tensor | Tile | None, scale_b: Tensor | Tile | None) -> list[Value]:
    from truchet._language import accesses  # It builds on this module.

    if (scale_a is None) != (scale_b is None):
        raise Refusal("tr.mma takes both scale_a and scale_b, or neither")
    scales: list[Value] = []
    for name, given in ("scale_a", scale_a), ("scale_b", scale_b):
        if given is None:
            continue
        if isinstance(given, Tensor) and given._space == "global":
            given = accesses.load(given)
        x = given._read() if isinstance(given, Numeric) else given
        is_shared = isinstance(x, Tensor) and x._space == "shared"
        if not (is_shared or isinstance(x, Tile)) or len(x.shape) != 2:
            raise Refusal(
                f"{name} of tr.mma must be a matrix in registers, shared or global memory, "
                f"not {show(x)}"
            )
        # A tile has no axes of one element in the IR, but the op needs both.
        if isinstance(x, Tile) and 1 in x.shape:
            matrix = current().type(x.dtype._mlir, x.shape)
            scales.append(Value(compute("truchet.reshape", x, to=matrix)))
        else:
            scales.append(x)
    return scales


@overload
def mma(
    a: Tensor | Tile,
    b: Tensor | Tile,
    acc: Tile | None = None,
    *,
    accumulate: Literal[True] = True,
    scale_a: Tensor | Tile | None = None,
    scale_b: Tensor | Tile | None = None,
) -> Accumulator: ...
@overload
def mma(
    a: Tensor | Tile,
    b: Tensor | Tile,
    acc: Tensor,
    *,
    accumulate: bool | Scalar = True,
    scale_a: Tensor | Tile | None = None,
    scale_b: Tensor | Tile | None = None,
) -> Tensor: ...
def mma(
    a: Tensor | Tile,
    b: Tensor | Tile,
    acc: Tile | Tensor | None = None,
    *,
    accumulate: bool | Scalar = True,
    scale_a: Tensor | Tile | None = None,
    scale_b: Tensor | Tile | None = None,
) -> Accumulator | Tensor:
    """Starts `acc[M, N] += a[M, K] @ b[K, N]`, on a new accumulator if none is given.

    Each operand is in shared memory or a tile. Those of f32 are multiplied as tf32. `acc` may be
    a block of an accumulator, such as `acc[:, :64]`.

    `acc` may be a view of tensor memory, and then `a` too. That does not start as zero: the MMA
    ignores what it holds if `accumulate`, which may be a run-time condition, is false.

    `scale_a[M, K / block]` and `scale_b[K / block, N]` multiply each `block` elements along K. They
    are e8m0 for blocks of 32, or e4m3 for blocks of 16 elements of e2m1.
    """
    current().role("tr.mma")
    a, b = _mma_operand(a, "a"), _mma_operand(b, "b")
    if len(a.shape) != 2 or len(b.shape) != 2 or a.shape[1] != b.shape[0]:
        turned = len(b.shape) == 2 and a.shape[1:] == b.shape[1:]
        raise Refusal(
            f"tr.mma needs a[M, K] and b[K, N], not {list(a.shape)} and {list(b.shape)}"
            + ("; pass b.T" if turned else "")
        )
    scales = _mma_scales(scale_a, scale_b)
    signs = {"unsigned_a": a.dtype is u8, "unsigned_b": b.dtype is u8}
    if isinstance(acc, Tensor) and acc._space == "tensor":
        _check_sign(acc.dtype)
        condition = () if accumulate is True else expand(accumulate, i1, ())
        emit("truchet.mma", a, b, acc, condition, scales, (), **signs)
        return acc
    if accumulate is not True:
        raise Refusal("an accumulator starts as zero, so only tensor memory takes accumulate=")
    if acc is None:
        acc = Accumulator(f32 if a.dtype.is_float else i32, cast(Shape, (a.shape[0], b.shape[1])))
    if isinstance(acc, _HeldBlock):
        acc = acc._as_storage()
    if not isinstance(acc, Accumulator):
        cure = (
            f"; start with acc = tr.accumulator(tr.{acc.dtype}, {acc.shape})"
            if isinstance(acc, Tile)
            else ""
        )
        raise Refusal(
            f"tr.mma adds to a tr.accumulator or to tensor memory, not to {show(acc)}{cure}"
        )
    emit("truchet.mma", a, b, acc, (), scales, (), **signs)
    acc._forget()
    return acc
