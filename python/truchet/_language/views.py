"""Memory: tensors, shared buffers and accumulators, and the copies and MMAs between them."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeAlias, cast, overload

from truchet import layout as algebra
from truchet._language.context import (
    AtomicOperation,
    Value,
    compute,
    current,
    emit,
    show,
    static_int,
    static_shape,
)
from truchet._language.counting import get_start
from truchet._language.dtypes import DType, check_dtype, f32, i1, i32
from truchet._language.functions import cdiv, require
from truchet._language.snapshot import same
from truchet._language.source import Refusal
from truchet._language.values import (
    Held,
    Int,
    Numeric,
    Scalar,
    Shape,
    ShapeLike,
    Tile,
    TileLike,
    TileMethods,
    broadcast_shapes,
    check_layout,
    check_order,
    constant,
    expand,
    expand_key,
    operand,
    spread,
    squeeze,
    type_of,
    wrap,
)
from truchet._native.builder import DYNAMIC, Handle, Type
from truchet.layout import Layout

ViewIndex: TypeAlias = Int | Tile | slice | EllipsisType


@dataclass(frozen=True)
class TileSpec:
    """The type and shape of a buffer."""

    dtype: DType
    shape: Shape
    space: str = "shared"
    base: Tensor | str | None = None
    offset: int = 0
    layout: Layout | None = None
    swizzle: int | None = None

    def with_layout(
        self, layout: Layout | str | None = None, *, swizzle: int | None = None
    ) -> TileSpec:
        """The same, with a layout in shared memory or a swizzle that the author has chosen."""
        width = None if swizzle is None else static_int(swizzle, "a swizzle's width in bytes")
        return replace(self, layout=None if layout is None else check_layout(layout), swizzle=width)

    def in_tensor_memory(self) -> TileSpec:
        """The same, for a ring's field in tensor memory."""
        return replace(self, space="tensor")

    def over(self, base: Tensor | str, *, offset: int = 0) -> TileSpec:
        """The same, in the storage of `base`: a buffer, or the name of a field of the same ring.

        `offset` counts bytes of shared memory, or 32-bit columns of tensor memory.
        """
        if not isinstance(base, Tensor | str):
            raise Refusal(f"an overlay lies over a buffer or a field's name, not {show(base)}")
        return replace(self, base=base, offset=static_int(offset, "an overlay's offset"))


def stack(spec: TileSpec, count: int) -> TileSpec:
    """So many buffers along a new first mode, each aligned for TMA and for its swizzle."""
    layout = spec.layout
    if layout is not None:
        period = 8 * max(8 * (spec.swizzle or 0), 128) // spec.dtype.bits
        modes = layout.modes if len(spec.shape) > 1 else (layout,)
        step = cdiv(algebra.cosize(layout), period) * period
        layout = Layout([count, *(m.shape for m in modes)], [step, *(m.stride for m in modes)])
    return replace(spec, shape=(count, *spec.shape), layout=layout)


def tile(dtype: DType, *shape: ShapeLike) -> TileSpec:
    """Describes a buffer, for `tr.shared` and `tr.ring`."""
    if check_dtype(dtype) is i1:
        raise Refusal("memory cannot hold i1; use tr.i8")
    return TileSpec(dtype, static_shape(spread(shape)))


def _describe(dtype: DType, shape: Sequence[Any]) -> str:
    return f"{dtype}[{', '.join('?' if isinstance(n, Value) else str(n) for n in shape)}]"


def view_type(dtype: DType, shape: Sequence[Any], space: str) -> Type:
    """An extent that is no Python integer is a run-time one. To the compiler, so is zero."""
    trace = current()
    extents = [extent if isinstance(extent, int) and extent else DYNAMIC for extent in shape]
    return trace.builder.view_type(extents, type_of(dtype), space, trace.location())


def integer(value: Any, what: str) -> Any:
    """A Python integer or a run-time i32."""
    if isinstance(value, Scalar) and value.dtype is i32:
        return value
    if isinstance(value, Value) or not hasattr(value, "__index__"):
        narrowable = isinstance(value, Scalar) and not value.dtype.is_float
        cure = "; convert it with .to(tr.i32)" if narrowable else ""
        raise Refusal(f"{what} must be an integer or a run-time i32, not {show(value)}{cure}")
    return static_int(value, what, -(2**31))


class Tensor(Value):
    """A view of memory. Indexing it gives a view; `tr.load` reads one."""

    __slots__ = (
        "_edged",
        "_in_peer",
        "_is_taken",
        "_name",
        "_space",
        "_whole",
        "dtype",
        "shape",
        "suits_tma",
    )

    def __init__(
        self,
        handle: Handle,
        dtype: DType,
        shape: Sequence[Int],
        space: str,
        edged: Sequence[bool] = (),
        suits_tma: bool = False,
    ) -> None:
        """A mode is `edged` if it ends at an edge, which slices may overhang."""
        super().__init__(handle)
        self.dtype = dtype
        self.shape: tuple[Int, ...] = tuple(shape)
        self.suits_tma = suits_tma
        """Whether the underlying tensor has the strides and the alignment that TMA needs."""
        self._space = space
        self._name: str | None = None
        self._in_peer = self._is_taken = False
        self._whole: str | None = None
        """What to call a view that has no parts. Like a tile, it has no unit modes in the IR."""
        self._edged = tuple(edged) or (False,) * len(self.shape)

    def __repr__(self) -> str:
        return f"a {self._space} view {_describe(self.dtype, self.shape)}"

    def __iter__(self) -> NoReturn:
        raise Refusal(f"cannot iterate over {self!r}; loop over range(x.shape[0])")

    def __getitem__(self, key: ViewIndex | tuple[ViewIndex, ...]) -> Tensor:
        items = expand_key(key, len(self.shape))
        if any(item is None for item in items):
            raise Refusal("a view cannot take a new axis; add it to the tile that tr.load gives")
        if any(isinstance(item, TileMethods) for item in items):
            return self._take(items)
        parts = [_part(item, extent) for item, extent in zip(items, self.shape, strict=True)]
        dropped = [mode for mode, item in enumerate(items) if not isinstance(item, slice)]
        return self._slice([start for start, _ in parts], [size for _, size in parts], dropped)

    def _take(self, items: list[Any]) -> Tensor:
        mode, *others = (i for i, item in enumerate(items) if isinstance(item, TileMethods))
        indices = items[mode]._read()
        if others or any(isinstance(item, slice) for item in items[:mode]):
            raise Refusal("one tile can index a view, before any mode that is sliced; permute it")
        if indices.dtype is not i32 or not squeeze(indices.shape):
            raise Refusal(f"a tile of indices must hold several i32, unlike {indices!r}")
        source = self[(*items[:mode], slice(None), *items[mode + 1 :])]
        # NumPy too puts the tile's axes first, wherever the integer indices stand.
        shape = (*indices.shape, *source.shape[1:])
        units = [i for i, extent in enumerate(source.shape) if i and same(extent, 1)]
        if units:
            source = source._slice([0] * len(source.shape), list(source.shape), units)
        view = self._view(compute("truchet.take", source, indices), shape)
        view._is_taken, view._whole = True, "a view that a tile indexes"
        return view

    def __setitem__(self, key: ViewIndex | tuple[ViewIndex, ...], value: Tensor | TileLike) -> None:
        copy(value, self[key])

    def _slice(self, starts: list[Any], sizes: list[Any], dropped: Sequence[int] = ()) -> Tensor:
        overhanging = [
            mode
            for mode, (start, size, extent) in enumerate(
                zip(starts, sizes, self.shape, strict=True)
            )
            if isinstance(size, int)
            and isinstance(extent, int)
            and size + (start if isinstance(start, int) else 0) > extent
        ]
        source = self._with_edges(overhanging)
        given = [constant(0, i32) if same(size, 0) else size for size in sizes]
        handle = compute(
            "truchet.slice",
            source._divisible(),
            [start for start in starts if isinstance(start, Value)],
            [size for size in given if isinstance(size, Value)],
            static_offsets=[DYNAMIC if isinstance(n, Value) else n for n in starts],
            static_sizes=[DYNAMIC if isinstance(n, Value) else n for n in given],
            dropped=list(dropped) or None,
        )
        kept = [mode for mode in range(len(sizes)) if mode not in dropped]
        edged = [
            isinstance(given[mode], Value)
            or (self._edged[mode] and same(starts[mode], 0) and same(sizes[mode], self.shape[mode]))
            for mode in kept
        ]
        return self._view(handle, [sizes[mode] for mode in kept], edged)

    def _view(self, handle: Handle, shape: Sequence[Any], edged: Sequence[bool] = ()) -> Tensor:
        view = Tensor(handle, self.dtype, shape, self._space, edged, self.suits_tma)
        view._in_peer = self._in_peer
        return view

    def _divisible(self) -> Tensor:
        """This view, as the source of another."""
        if self._whole:
            raise Refusal(f"{self._whole} has no parts; load or store it whole")
        return self

    def _with_edges(self, modes: list[int]) -> Tensor:
        """The same view, in which slices may overhang these static extents."""
        modes = [mode for mode in modes if not self._edged[mode]]
        if not modes or self._space != "global":
            return self
        sizes = [constant(n, i32) if mode in modes else n for mode, n in enumerate(self.shape)]
        return self._slice([0] * len(sizes), sizes)

    @property
    def T(self) -> Tensor:
        """The modes in reverse order."""
        return self.permute(*reversed(range(len(self.shape))))

    def permute(self, *order: int | Sequence[int]) -> Tensor:
        """Mode i of the result is mode `order[i]` of this view."""
        modes = check_order(order, len(self.shape))
        handle = compute("truchet.permute", self._divisible(), order=modes)
        shape, edged = [self.shape[m] for m in modes], [self._edged[m] for m in modes]
        return self._view(handle, shape, edged)

    def compose(self, layout: Layout | str) -> Tensor:
        """`result[c]` is `self[layout(c)]`, counting this view with its first mode fastest."""
        layout = check_layout(layout)
        handle = compute("truchet.compose", self._divisible(), layout=layout)
        shape = [algebra.size(mode) for mode in layout.modes]
        return self._view(handle, shape)

    def in_peer(self, position: Int, axis: int = 0) -> Tensor:
        """The same shared memory in the CTA at `position` along an axis of the cluster."""
        if self._space != "shared":
            raise Refusal(f"only shared memory differs between CTAs, unlike {self!r}")
        place = expand(integer(position, "a CTA's position"), i32, ())
        axis = static_int(axis, "a cluster's axis", 0, 2)
        view = self._view(compute("truchet.peer", self._divisible(), place, axis=axis), self.shape)
        view._in_peer = True
        return view

    def striped(self, *shape: ShapeLike) -> Tensor:
        """This run of elements as room for a tile, in the order of the threads that hold it."""
        extents = static_shape(spread(shape))
        to = view_type(self.dtype, [n for n in extents if n != 1], self._space)
        view = self._view(compute("truchet.stripe", self._divisible(), to=to), extents)
        view._whole = "a striped view"
        return view

    def tiled(self, *shape: ShapeLike) -> Tiled:
        """Cuts the last modes into tiles of this shape."""
        return Tiled(self, static_shape(spread(shape)))


def _part(item: Any, extent: Any) -> tuple[Any, Any]:
    """The start and the size of one mode's subscript."""

    def bound(value: Any) -> Any:
        position = integer(value, "an index")
        if isinstance(position, int) and position < 0:
            position = extent + position
            if isinstance(position, int) and position < 0:
                raise Refusal(f"the index {value} is outside an extent of {extent}")
        return position

    if not isinstance(item, slice):
        position = bound(item)
        if isinstance(position, int) and isinstance(extent, int) and position >= extent:
            raise Refusal(f"the index {position} is outside an extent of {extent}")
        return position, 1
    if item.step is not None:
        raise Refusal("a view's slice cannot have a step; use .compose")
    start = 0 if item.start is None else bound(item.start)
    stop = extent if item.stop is None else bound(item.stop)
    size = None
    if isinstance(start, Scalar) and isinstance(stop, Scalar):
        size = stop._facts.minus(start._facts)
    size = stop - start if size is None else size
    if isinstance(size, int) and size <= 0 and not (size == 0 and same(extent, 0)):
        raise Refusal(f"a slice must not be empty, but this one has size {size}")
    return start, size


def require_shape(tensor: Tensor | Tiled | None, shape: Sequence[Int | None]) -> None:
    """`tr.require`s this rank and these extents, of which None is any. An absent tensor passes."""
    current()  # In a function that is no kernel, that is the mistake to name.
    if tensor is None:
        return
    if not isinstance(tensor, Tensor | Tiled):
        raise Refusal(f"tr.require_shape needs a tensor, not {show(tensor)}")
    if not isinstance(shape, tuple | list):
        raise Refusal(f"a shape must be a tuple of extents, not {show(shape)}")
    view = tensor._view if isinstance(tensor, Tiled) else tensor
    what = f"argument '{view._name}'" if view._name else repr(view)
    if len(view.shape) != len(shape):
        raise Refusal(f"{what} has rank {len(view.shape)}, but must have rank {len(shape)}")
    for mode, (extent, wanted) in enumerate(zip(view.shape, shape, strict=True)):
        if wanted is None or wanted is extent:
            continue
        holds = extent == integer(wanted, "an extent")
        message = f"{what} has the wrong extent in mode {mode}"
        # For run-time extents, the launch adds both values.
        require(
            holds, message if isinstance(holds, Value) else f"{message}: {extent}, not {wanted}"
        )


def _tell_rank(view: Tensor) -> str:
    return f"; argument '{view._name}' has rank {len(view.shape)}" if view._name else ""


class Tiled:
    """A view cut into tiles. `x[i, j]` is one of them."""

    def __init__(self, view: Tensor, shape: Shape) -> None:
        if not 1 <= len(shape) <= len(view.shape):
            raise Refusal(
                f"cannot cut {view!r} into tiles of shape {list(shape)}{_tell_rank(view)}"
            )
        self._source = view
        self._outer = len(view.shape) - len(shape)
        self._steps = (1,) * self._outer + shape
        pairs = list(zip(view.shape, self._steps, strict=True))
        ragged = [mode for mode, (n, step) in enumerate(pairs) if isinstance(n, int) and n % step]
        if ragged and view._space != "global":
            raise Refusal(f"tiles of shape {list(shape)} do not divide {view!r}")
        self._view = view._with_edges(ragged)
        self.dtype = view.dtype
        self.shape = view.shape
        """Of the whole view."""
        self.tile = TileSpec(view.dtype, shape)
        self.grid: tuple[Int, ...] = tuple(cdiv(n, step) for n, step in pairs)
        """The number of tiles along each mode, ragged ones included."""

    def __repr__(self) -> str:
        return f"a grid of tiles {_describe(self.dtype, self.tile.shape)}"

    def __iter__(self) -> NoReturn:
        raise Refusal("cannot iterate over tiles; loop over range(x.grid[0])")

    def __getitem__(self, key: Int | tuple[Int, ...]) -> Tensor:
        items = key if isinstance(key, tuple) else (key,)
        if len(items) != len(self.grid):
            raise Refusal(
                f"a tile of this view takes {len(self.grid)} indices, not {len(items)}"
                + _tell_rank(self._source)
            )
        starts = []
        for item, count, step in zip(items, self.grid, self._steps, strict=True):
            place = _part(integer(item, "a tile's index"), count)[0]
            starts.append(get_start(place, step) if self._view._space == "global" else place * step)
        return self._view._slice(starts, list(self._steps), range(self._outer))

    def __setitem__(self, key: Int | tuple[Int, ...], value: Tensor | TileLike) -> None:
        copy(value, self[key])


def check_spec(spec: object, what: str) -> TileSpec:
    if not isinstance(spec, TileSpec):
        raise Refusal(f"{what} must be tr.tile(dtype, *shape) or x.tile, not {show(spec)}")
    return spec


def buffer(name: str, spec: TileSpec, staged: bool = False) -> Tensor:
    """If `staged`, an overlay's first mode counts stages, each over that of its base."""
    base = spec.base
    if isinstance(base, str):
        raise Refusal(
            f"only a ring's field can lie over another by its name; write ring.field({base!r})"
        )
    if base is None:
        return _allocate(name, spec)
    if spec.space == "shared" and base._space == "tensor":
        spec = replace(spec, space="tensor")
    result = _allocate(name, spec)
    emit("truchet.overlay", result, base, offset=spec.offset, staged=staged)
    return result


def _allocate(name: str, spec: TileSpec) -> Tensor:
    if spec.space == "tensor":
        to = view_type(spec.dtype, spec.shape, spec.space)
        handle = compute("truchet.tensor_memory", to=to, name=name)
        return Tensor(handle, spec.dtype, spec.shape, spec.space)
    handle = compute(
        "truchet.shared",
        to=view_type(spec.dtype, spec.shape, "shared"),
        name=name,
        layout=spec.layout,
        swizzle=spec.swizzle,
    )
    return Tensor(handle, spec.dtype, spec.shape, "shared")


def shared(tile: TileSpec) -> Tensor:
    """A buffer in shared memory. The compiler chooses its layout and swizzle unless given."""
    trace = current()
    trace.declare("tr.shared")
    base = check_spec(tile, "a buffer").base
    if tile.space != "shared" or (isinstance(base, Tensor) and base._space == "tensor"):
        raise Refusal("this tile is for tensor memory; declare it with tr.tensor_memory")
    return buffer(trace.take_name("shared"), tile)


def tensor_memory(tile: TileSpec) -> Tensor:
    """A buffer in Blackwell's tensor memory, whose last two modes are rows and columns."""
    trace = current()
    trace.declare("tr.tensor_memory")
    return buffer(trace.take_name("tensor_memory"), check_spec(tile, "a buffer").in_tensor_memory())


# An accumulator is no Tile, but goes wherever one does. Only a base class can tell a type checker.
if TYPE_CHECKING:
    _ReadsAsTile = Tile
else:
    _ReadsAsTile = TileMethods


class Accumulator(_ReadsAsTile):
    """The mutable storage that MMAs add to. In an expression it reads as a tile."""

    __slots__ = ("_loaded",)

    def __init__(self, dtype: DType, shape: Shape) -> None:
        current().role("an accumulator")
        to = view_type(dtype, shape, "accumulator")
        Value.__init__(self, compute("truchet.accumulator", to=to))
        self.dtype, self.shape = dtype, shape
        self._loaded: tuple[int, Held] | None = None

    def __repr__(self) -> str:
        return f"an accumulator {_describe(self.dtype, self.shape)}"

    def _read(self) -> Held:
        epoch = current().epoch
        if self._loaded is None or self._loaded[0] != epoch:
            handle = compute("truchet.load", self, to=type_of(self.dtype, self.shape))
            self._loaded = epoch, wrap(handle, self.dtype, self.shape)
        return self._loaded[1]

    def __setitem__(
        self, key: slice | EllipsisType | tuple[slice | EllipsisType, ...], value: Tensor | TileLike
    ) -> None:
        for item in expand_key(key, len(self.shape)):
            if not isinstance(item, slice) or any(
                x is not None for x in (item.start, item.stop, item.step)
            ):
                raise Refusal("an accumulator can be written only as a whole, as in acc[:] = x")
        copy(value, self)

    def _update(self, operation: Callable[[Held, TileLike], Tile], other: TileLike) -> Accumulator:
        copy(operation(self._read(), other), self)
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
    return x


@overload
def mma(
    a: Tensor | Tile,
    b: Tensor | Tile,
    acc: Accumulator | None = None,
    *,
    accumulate: Literal[True] = True,
) -> Accumulator: ...
@overload
def mma(
    a: Tensor | Tile, b: Tensor | Tile, acc: Tensor, *, accumulate: bool | Scalar = True
) -> Tensor: ...
def mma(
    a: Tensor | Tile,
    b: Tensor | Tile,
    acc: Accumulator | Tensor | None = None,
    *,
    accumulate: bool | Scalar = True,
) -> Accumulator | Tensor:
    """Starts `acc[M, N] += a[M, K] @ b[K, N]`, on a new accumulator if none is given.

    Each operand is in shared memory or a tile. Those of f32 are rounded to tf32.

    `acc` may be a view of tensor memory, and then `a` too. That does not start as zero: the MMA
    ignores what it holds if `accumulate`, which may be a run-time condition, is false.
    """
    current().role("tr.mma")
    a, b = _mma_operand(a, "a"), _mma_operand(b, "b")
    if len(a.shape) != 2 or len(b.shape) != 2 or a.shape[1] != b.shape[0]:
        turned = len(b.shape) == 2 and a.shape[1:] == b.shape[1:]
        raise Refusal(
            f"tr.mma needs a[M, K] and b[K, N], not {list(a.shape)} and {list(b.shape)}"
            + ("; pass b.T" if turned else "")
        )
    if isinstance(acc, Tensor) and acc._space == "tensor":
        emit("truchet.mma", a, b, acc, () if accumulate is True else expand(accumulate, i1, ()))
        return acc
    if accumulate is not True:
        raise Refusal("an accumulator starts as zero, so only tensor memory takes accumulate=")
    if acc is None:
        acc = Accumulator(f32 if a.dtype.is_float else i32, cast(Shape, (a.shape[0], b.shape[1])))
    if not isinstance(acc, Accumulator):
        cure = (
            f"; start with acc = tr.accumulator(tr.{acc.dtype}, {acc.shape})"
            if isinstance(acc, Tile)
            else ""
        )
        raise Refusal(
            f"tr.mma adds to a tr.accumulator or to tensor memory, not to {show(acc)}{cure}"
        )
    emit("truchet.mma", a, b, acc)
    acc._loaded = None
    return acc


def get_static_shape(view: Tensor | Accumulator) -> Shape:
    """The shape of an accumulator, or of a view that has passed `check_view`."""
    return cast(Shape, view.shape)


def check_view(view: object, what: str) -> Tensor:
    if isinstance(view, Tiled):
        raise Refusal(f"{what} is a whole grid of tiles; pick one, as in x[i, j]")
    if not isinstance(view, Tensor):
        raise Refusal(f"{what} must be a view of memory, not {show(view)}")
    for extent in view.shape:
        if not isinstance(extent, int):
            raise Refusal(
                f"{what} is {view!r}, with a run-time extent; take a tile of it with .tiled"
                + view._trace.find_cure(extent, ", or ")
            )
    return view


def squeezed(view: Tensor) -> Tensor:
    if view._whole:
        result = view._view(view._use(), squeeze(get_static_shape(view)))
        result._is_taken, result._whole = view._is_taken, view._whole
        return result
    units = [mode for mode, extent in enumerate(view.shape) if extent == 1]
    return view._slice([0] * len(view.shape), list(view.shape), units) if units else view


def load(view: Tensor | Tile, *, layout: Layout | str | None = None) -> Tile:
    """Reads a view into a tile, or a single element into a scalar.

    To a type checker both are tiles, so write `tr.load(x[i]).item()` for a scalar.

    An accumulator or a part of one is read likewise, so that one epilogue serves every target.
    """
    current().role("tr.load")
    if isinstance(view, Accumulator | Tile):
        held = view._read()
    else:
        shape = get_static_shape(check_view(view, "the source"))
        handle = compute("truchet.load", squeezed(view), to=type_of(view.dtype, shape))
        held = wrap(handle, view.dtype, shape)
    result = cast(Tile, held)
    return result if layout is None else TileMethods.with_layout(result, layout)


def fit(value: Any, destination: Tensor | Accumulator) -> Held:
    """`value` with the type and the shape of `destination`."""
    x, dtype, shape = operand(value), destination.dtype, get_static_shape(destination)
    if isinstance(x, Held):
        if x.dtype is not dtype:
            raise Refusal(f"cannot store {x!r} in {destination!r}; convert with .to(tr.{dtype})")
        if squeeze(x.shape) == squeeze(shape) and len(x.shape) != len(shape):
            x = wrap(x._use(), dtype, shape)
        pairs = itertools.zip_longest(reversed(x.shape), reversed(shape), fillvalue=1)
        if any(have not in (1, wanted) for have, wanted in pairs):
            raise Refusal(f"cannot store {x!r} in {destination!r}; the shapes differ")
        shape = broadcast_shapes(x.shape, shape)
    return expand(x, dtype, shape)


def store(value: Any, destination: Tensor | Accumulator, per_thread: bool = False) -> None:
    x = fit(value, destination)
    if isinstance(destination, Accumulator):
        emit("truchet.store", x, destination)
        destination._loaded = None
    else:
        emit("truchet.store", x, squeezed(destination), per_thread=per_thread)


def transfer(
    source: Tensor, destination: Tensor, multicast: Any, *signal: Value, reduce: str | None = None
) -> None:
    """A TMA copy, which may signal an element of an array of mbarriers."""
    axis = None if multicast is None else static_int(multicast, "the axis to multicast along", 0, 2)
    kind = None if reduce is None else current().choice("atomic", reduce)
    emit("truchet.copy", source, destination, signal[:1], signal[1:], multicast=axis, reduce=kind)


def copy(
    source: Tensor | TileLike,
    destination: Tensor | Accumulator,
    *,
    multicast: int | None = None,
    reduce: AtomicOperation | None = None,
) -> None:
    """Copies a view, a tile, a scalar or a number to a view or an accumulator.

    Between global and shared memory it starts a TMA transfer. With `multicast`, the CTAs along that
    axis of the cluster must all make the same copy, and share the fetching. With `reduce`, such as
    "add", a transfer to global memory combines its elements with those there, each atomically.
    """
    current().role("tr.copy")
    if not isinstance(destination, Accumulator):
        check_view(destination, "the destination")
    if isinstance(source, Tensor | Tiled):
        source = check_view(source, "the source")
        if source.dtype is not destination.dtype:
            raise Refusal(
                f"cannot copy {source!r} to {destination!r}; "
                f"convert on the way with tr.load(x).to(tr.{destination.dtype})"
            )
        extents = squeeze(get_static_shape(source))
        if extents != squeeze(get_static_shape(destination)):
            raise Refusal(f"cannot copy {source!r} to {destination!r}; the shapes differ")
        spaces = {source._space, destination._space if isinstance(destination, Tensor) else None}
        if isinstance(destination, Tensor) and spaces == {"global", "shared"}:
            is_plain = multicast is None and reduce is None
            if source._space == "global" and source._is_taken and is_plain:
                emit("truchet.gather", source, squeezed(destination))
                return
            if extents and not (destination._is_taken or source._is_taken):
                if source.shape != destination.shape:
                    source, destination = squeezed(source), squeezed(destination)
                transfer(source, destination, multicast, reduce=reduce)
                return
        source = load(squeezed(source))
        destination = squeezed(destination) if isinstance(destination, Tensor) else destination
    if reduce is not None:
        raise Refusal("only a copy from shared to global memory can reduce; use tr.atomic")
    if multicast is not None:
        raise Refusal("only a copy from global to shared memory can multicast")
    store(source, destination)
