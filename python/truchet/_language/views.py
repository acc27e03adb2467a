"""Views of memory, and their tiles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import EllipsisType
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, cast

from truchet import layout as algebra
from truchet._language import swizzles
from truchet._language.context import (
    Value,
    compute,
    current,
    show,
    static_int,
    static_shape,
)
from truchet._language.counting import get_start
from truchet._language.dtypes import DType, i1, i8, i16, i32
from truchet._language.functions import cdiv, require
from truchet._language.operators import binary
from truchet._language.shapes import (
    Shape,
    check_layout,
    check_order,
    expand_key,
    spread,
    squeeze,
)
from truchet._language.snapshot import same
from truchet._language.source import Refusal
from truchet._language.values import (
    Held,
    Int,
    Scalar,
    ShapeLike,
    Tile,
    TileLike,
    TileMethods,
    constant,
    expand,
    type_of,
)
from truchet._native.builder import DYNAMIC, Handle, Type
from truchet.layout import Layout, Swizzle

if TYPE_CHECKING:
    from truchet._language.accumulators import Accumulator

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
    swizzle: int | Swizzle | None = None
    """A width in bytes, unless the hardware has no such swizzle."""

    def with_layout(
        self, layout: Layout | str | None = None, *, swizzle: Swizzle | int | None = None
    ) -> TileSpec:
        """The same, with a layout in shared memory or a swizzle that the author has chosen.

        A `Swizzle` permutes offsets in elements. An integer is the width in bytes of one of the
        hardware's. One that the hardware lacks applies to a row-major layout, if none is given.
        """
        given = None if layout is None else check_layout(layout)
        if isinstance(swizzle, Swizzle):
            swizzle = swizzles.simplify(swizzle, self.dtype)
        elif swizzle is not None:
            swizzle = static_int(swizzle, "a swizzle's width in bytes")
        if isinstance(swizzle, Swizzle) and given is None:
            given = algebra.row_major(*self.shape)
        return replace(self, layout=given, swizzle=swizzle)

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


def describe(dtype: DType, shape: Sequence[Any]) -> str:
    return f"{dtype}[{', '.join('?' if isinstance(n, Value) else str(n) for n in shape)}]"


def view_type(dtype: DType, shape: Sequence[Any], space: str) -> Type:
    """An extent that is no Python integer is a run-time one. To the compiler, so is zero."""
    trace = current()
    extents = [extent if isinstance(extent, int) and extent else DYNAMIC for extent in shape]
    return trace.builder.view_type(extents, type_of(dtype._stored), space, trace.location())


def _fits_i32(x: Held) -> bool:
    least, most = i32._range
    is_integer = x.dtype._is_unsigned or x.dtype in (i8, i16)
    return x.dtype is i32 or (is_integer and least <= x._facts.low and x._facts.high <= most)


def _as_index(value: Any) -> Any:
    """An unsigned index that is too large for i32 stays beyond every edge."""
    if isinstance(value, Held) and value.dtype._is_unsigned and not _fits_i32(value):
        return binary("min", value, i32._range[1])
    return value


def check_indices(tile: TileMethods) -> Tile:
    """The same indices, in i32."""
    indices = _as_index(tile._read())
    if indices.dtype is i1:
        raise Refusal("a view takes no mask; use the index -1 for the entries to leave out")
    if not _fits_i32(indices):
        raise Refusal(f"indices must be i32, not {indices.dtype}; convert with .to(tr.i32)")
    return cast(Tile, indices.to(i32))


def integer(value: Any, what: str) -> Any:
    """A Python integer or a run-time i32."""
    if isinstance(value, Scalar) and _fits_i32(value):
        return value.to(i32)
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
        "_restrided",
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
        self._restrided: Callable[[], Tensor] | None = None
        """Makes the same elements anew, with an edge at the end of each mode."""
        self._edged = tuple(edged) or (False,) * len(self.shape)

    def __repr__(self) -> str:
        return f"a {self._space} view {describe(self.dtype, self.shape)}"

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
        if others or any(isinstance(item, slice) for item in items[:mode]):
            cure = "read with tr.gather" if others else "permute it"
            raise Refusal(f"one tile can index a view, before any mode that is sliced; {cure}")
        indices = check_indices(items[mode])
        if not squeeze(indices.shape):
            raise Refusal(f"{indices!r} holds only one index; take it out with .item()")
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
        from truchet._language import accesses  # It builds on this module.

        accesses.copy(value, self[key])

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
        if source._restrided and any(isinstance(size, Value) for size in sizes):
            source = source._restrided()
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
        if self._restrided:
            return self._restrided()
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
        view = self._view(handle, shape, edged)
        if restrided := self._restrided:
            view._restrided = lambda: restrided().permute(modes)
        return view

    def compose(self, layout: Layout | str, *, mode: int | None = None) -> Tensor:
        """`result[c]` is `self[layout(c)]`, counting this view with its first mode fastest.

        A global view and its layout may have run-time extents and strides. The launch then checks
        that the view's modes follow one another in memory, and that the layout stays within them.

        With `mode`, the layout's modes replace that one alone, and the others may have any strides.
        """
        if mode is not None:
            return compositions.compose_mode(self._divisible(), layout, mode)
        return compositions.compose(self._divisible(), layout)

    def reshape(self, *shape: ShapeLike) -> Tensor:
        """The same elements in another shape, last mode fastest. One extent may be -1.

        It never copies. The launch checks that a tensor's strides let its modes merge.
        """
        return compositions.reshape(self._divisible(), spread(shape))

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
        position = integer(_as_index(value), "an index")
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
        # A conversion forgets how the two are related. In a narrow type, the stop may wrap.
        given = (item.start, item.stop)
        is_wide = all(isinstance(it, Scalar) and it.dtype.bits >= i32.bits for it in given)
        first, last = given if is_wide else (start, stop)
        size = last._facts.minus(first._facts)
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
        return f"a grid of tiles {describe(self.dtype, self.tile.shape)}"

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
            place = _part(integer(_as_index(item), "a tile's index"), count)[0]
            starts.append(get_start(place, step) if self._view._space == "global" else place * step)
        return self._view._slice(starts, list(self._steps), range(self._outer))

    def __setitem__(self, key: Int | tuple[Int, ...], value: Tensor | TileLike) -> None:
        from truchet._language import accesses  # It builds on this module.

        accesses.copy(value, self[key])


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


# Last, because it builds on the classes above, whose methods call it.
from truchet._language import compositions  # noqa: E402
