"""Scalars and tiles, with their operators.

Axes of size one exist only here. The IR leaves them out, so `x[:, None]` costs nothing, and a tile
with one element is a scalar there.

A type checker cannot see ranks. So a result whose rank depends on its operand's is declared a
`Tile`, and `item` makes a `Scalar` of it.
"""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeAlias, cast, overload

from truchet._language import dtypes
from truchet._language.context import Value, compute, current, show, static_int, static_shape
from truchet._language.dtypes import DType, bf16, check_dtype, f32, i1, i32, i64
from truchet._language.facts import Facts, combine
from truchet._language.rounding import to_double, to_integer
from truchet._language.source import Refusal
from truchet._native.builder import Attribute, Handle, Type
from truchet.layout import Layout

Shape = tuple[int, ...]
Axes = int | tuple[int, ...] | None

_FLOAT_OPS = {
    "+": "addf",
    "-": "subf",
    "*": "mulf",
    "/": "divf",
    "max": "maximumf",
    "min": "minimumf",
}
_INTEGER_OPS = {
    "+": "addi",
    "-": "subi",
    "*": "muli",
    "max": "maxsi",
    "min": "minsi",
    "&": "andi",
    "|": "ori",
    "^": "xori",
    "<<": "shli",
    ">>": "shrsi",
}
_BITWISE = ("&", "|", "^")
_PREDICATES = {
    "==": ("eq", "oeq"),
    "!=": ("ne", "une"),
    "<": ("slt", "olt"),
    "<=": ("sle", "ole"),
    ">": ("sgt", "ogt"),
    ">=": ("sge", "oge"),
}


def _operator(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: binary(name, self, other)


def _reflected(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: binary(name, other, self)


def _comparison(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: NotImplemented if other is None else compare(name, self, other)


class Numeric(Value):
    """The operators of scalars, tiles and accumulators."""

    __slots__ = ("dtype", "shape")
    __array_ufunc__ = None
    """Has NumPy's scalars leave their operators to ours."""

    dtype: DType
    shape: Shape

    def _read(self) -> Held:
        raise NotImplementedError

    __add__, __radd__ = _operator("+"), _reflected("+")
    __sub__, __rsub__ = _operator("-"), _reflected("-")
    __mul__, __rmul__ = _operator("*"), _reflected("*")
    __truediv__, __rtruediv__ = _operator("/"), _reflected("/")
    __floordiv__, __rfloordiv__ = _operator("//"), _reflected("//")
    __mod__, __rmod__ = _operator("%"), _reflected("%")
    __and__, __rand__ = _operator("&"), _reflected("&")
    __or__, __ror__ = _operator("|"), _reflected("|")
    __xor__, __rxor__ = _operator("^"), _reflected("^")
    __lshift__, __rlshift__ = _operator("<<"), _reflected("<<")
    __rshift__, __rrshift__ = _operator(">>"), _reflected(">>")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")

    def __hash__(self) -> NoReturn:
        raise Refusal(
            f"{self!r} cannot be a key, since Python cannot compare it; use if or tr.where"
        )

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return _divmod(self, other)

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return _divmod(other, self)

    def __pow__(self, exponent: Any) -> Any:
        count = static_int(exponent, "an exponent", 0, 64)
        if count < 2:
            return self._read() if count else constant(1, self.dtype, self.shape)
        half = self ** (count // 2)
        return half * half * self if count % 2 else half * half

    def __pos__(self) -> Any:
        return self._read()

    def __neg__(self) -> Any:
        if not self.dtype.is_float:
            return 0 - self
        x = self._read()
        check_arithmetic("-", x.dtype)
        return apply("arith.negf", x.dtype, x, fastmath=fastmath("contract"))

    def __abs__(self) -> Any:
        x = self._read()
        check_arithmetic("abs", x.dtype)
        return apply("math.absf", x.dtype, x) if x.dtype.is_float else binary("max", x, -x)

    def __invert__(self) -> Any:
        return self ^ (True if self.dtype is i1 else -1)

    def __bool__(self) -> bool:
        if self.shape:
            raise Refusal(f"{self!r} is not one condition; use tr.where, &, | and ~, or reduce it")
        raise Refusal(
            f"Python cannot decide on {self!r} here; only if, while, and, or, not, assert and "
            "conditional expressions can, in a function that is called by name and has a source"
        )

    def _refuse_number(self) -> NoReturn:
        raise Refusal(
            f"Python needs a compile-time number here, not {self!r}; convert with .to, and use "
            "range only in a function that is called by name and has a source"
            + self._trace.find_cure(self, ", or ")
        )

    if not TYPE_CHECKING:  # To which these would say that a tile can stand for a number.
        __index__ = __int__ = __float__ = _refuse_number

    def item(self) -> Scalar:
        """The only element, as a scalar. It costs nothing, and tells a type checker the rank."""
        x = self._read()
        if isinstance(x, Scalar):
            return x
        if squeeze(x.shape):
            raise Refusal(f"{x!r} has more than one element; index it or reduce it")
        return Scalar(x._use(), x.dtype, (), _bounds_of(x))

    def to(self, dtype: DType) -> Tile | Scalar:
        """Converts. Floats round to nearest even, or to integers towards zero, saturating."""
        return cast("Tile | Scalar", convert(self, check_dtype(dtype)))

    def bits(self, dtype: DType | None = None) -> Tile | Scalar:
        """The same bits as another type, by default the integer type of that width."""
        x = self._read()
        dtype = dtypes.BY_NAME[f"i{x.dtype.bits}"] if dtype is None else check_dtype(dtype)
        if dtype.bits != x.dtype.bits:
            raise Refusal(
                f"{x.dtype} has {x.dtype.bits} bits and {dtype} has {dtype.bits}; convert with .to"
            )
        return cast("Tile | Scalar", x if dtype is x.dtype else apply("arith.bitcast", dtype, x))


class Held(Numeric):
    """A scalar or a tile: a value in registers."""

    __slots__ = ("_facts",)

    def __init__(self, handle: Handle, dtype: DType, shape: Shape, facts: Facts | None) -> None:
        super().__init__(handle)
        self.dtype, self.shape = dtype, shape
        self._facts = facts or Facts.between(*dtype._range)

    def _read(self) -> Held:
        return self


class Scalar(Held):
    """A number known only at run time."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"a run-time {self.dtype}"

    # Numeric implements these. Here, and in Tile, they get their types.
    if TYPE_CHECKING:

        def _arithmetic(self, other: Float, /) -> Scalar: ...
        def _integral(self, other: Int, /) -> Scalar: ...

        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _arithmetic
        __truediv__ = __rtruediv__ = __lt__ = __le__ = __gt__ = __ge__ = _arithmetic
        __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _integral
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = _integral
        __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = _integral

        def __eq__(self, other: Float) -> Scalar: ...  # type: ignore[override]
        def __ne__(self, other: Float) -> Scalar: ...  # type: ignore[override]
        def __divmod__(self, other: Int) -> tuple[Scalar, Scalar]: ...
        def __rdivmod__(self, other: Int) -> tuple[Scalar, Scalar]: ...
        def __pow__(self, exponent: int) -> Scalar: ...
        def __pos__(self) -> Scalar: ...
        def __neg__(self) -> Scalar: ...
        def __abs__(self) -> Scalar: ...
        def __invert__(self) -> Scalar: ...
        def to(self, dtype: DType) -> Scalar: ...
        def bits(self, dtype: DType | None = None) -> Scalar: ...

        # It can bound a range or a slice.
        def __index__(self) -> int: ...


class TileMethods(Numeric):
    """What tiles and accumulators have and scalars lack."""

    __slots__ = ()

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Tile]:
        return (self[i] for i in range(self.shape[0]))

    def __getitem__(self, key: TileIndex | tuple[TileIndex, ...]) -> Tile:
        x = cast(Tile, self._read())
        dropped = []
        for axis, item in enumerate(expand_key(key, len(x.shape))):
            if item is None:
                x = x.reshape(*x.shape[:axis], 1, *x.shape[axis:])
            else:
                x = _take(x, axis, _static_part(item, x.shape[axis]))
                dropped += [] if isinstance(item, slice) else [axis]
        return x.reshape([n for axis, n in enumerate(x.shape) if axis not in dropped])

    @property
    def T(self) -> Tile:
        """The axes in reverse order. Each element stays in its thread."""
        return self.permute(*reversed(range(len(self.shape))))

    def permute(self, *order: int | Sequence[int]) -> Tile:
        """The same elements, with the axes in this order."""
        x = self._read()
        axes = check_order(order, len(x.shape))
        shape = tuple(x.shape[axis] for axis in axes)
        kept = [_ir_axis(x.shape, axis) for axis in axes if x.shape[axis] > 1]
        handle = x._use()
        if kept != sorted(kept):
            handle = compute("truchet.transpose", x, to=type_of(x.dtype, shape), order=kept)
        return cast(Tile, wrap(handle, x.dtype, shape, _bounds_of(x)))

    def reshape(self, *shape: ShapeLike) -> Tile:
        """Last axis fastest. One extent may be -1. Each element stays in its thread."""
        x = self._read()
        asked = [static_int(extent, "an extent", -1) for extent in spread(shape)]
        size, extents = math.prod(x.shape), list(asked)
        if asked.count(-1) == 1 and all(asked):
            extents[asked.index(-1)] = size // -math.prod(asked)
        if math.prod(extents) != size or min(extents, default=1) < 1:
            raise Refusal(f"cannot reshape {x!r} to {asked}")
        new, handle = tuple(extents), x._use()
        if squeeze(new) != squeeze(x.shape):
            handle = compute("truchet.reshape", x, to=type_of(x.dtype, new))
        return cast(Tile, wrap(handle, x.dtype, new, _bounds_of(x)))

    def with_layout(self, layout: Layout | str) -> Tile:
        """States the thread-value layout. It moves no data."""
        x = self._read()
        if not squeeze(x.shape):
            raise Refusal(f"{x!r} has one element, which every thread holds; it takes no layout")
        return cast(Tile, apply("truchet.with_layout", x.dtype, x, layout=check_layout(layout)))

    @overload
    def sum(self, axis: None = None, *, keepdims: Literal[False] = False) -> Scalar: ...
    @overload
    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Tile: ...
    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Tile | Scalar:
        """Along one axis, several or all. Conditions are counted in i32."""
        x = self._read()
        return _reduce("sum", convert(x, i32) if x.dtype is i1 else x, axis, keepdims)

    @overload
    def max(self, axis: None = None, *, keepdims: Literal[False] = False) -> Scalar: ...
    @overload
    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Tile: ...
    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Tile | Scalar:
        """The largest element, along one axis, several or all. NaN is kept."""
        return _reduce("max", self._read(), axis, keepdims)

    @overload
    def min(self, axis: None = None, *, keepdims: Literal[False] = False) -> Scalar: ...
    @overload
    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Tile: ...
    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Tile | Scalar:
        """The smallest element, along one axis, several or all. NaN is kept."""
        return _reduce("min", self._read(), axis, keepdims)

    @overload
    def any(self, axis: None = None, *, keepdims: Literal[False] = False) -> Scalar: ...
    @overload
    def any(self, axis: Axes = None, *, keepdims: bool = False) -> Tile: ...
    def any(self, axis: Axes = None, *, keepdims: bool = False) -> Tile | Scalar:
        """Whether any element is true, along one axis, several or all."""
        return _reduce("max", convert(self, i1), axis, keepdims)

    @overload
    def all(self, axis: None = None, *, keepdims: Literal[False] = False) -> Scalar: ...
    @overload
    def all(self, axis: Axes = None, *, keepdims: bool = False) -> Tile: ...
    def all(self, axis: Axes = None, *, keepdims: bool = False) -> Tile | Scalar:
        """Whether every element is true, along one axis, several or all."""
        return _reduce("min", convert(self, i1), axis, keepdims)

    def cumsum(self, axis: int) -> Tile:
        """Each element plus those before it along the axis. Conditions are counted in i32."""
        x = self._read()
        x, axis = convert(x, i32) if x.dtype is i1 else x, check_axis(axis, x)
        check_arithmetic("cumsum", x.dtype)
        if x.shape[axis] == 1:
            return cast(Tile, x)
        return cast(Tile, apply("truchet.cumsum", x.dtype, x, axis=_ir_axis(x.shape, axis)))


class Tile(Held, TileMethods):
    """An array spread over the registers of a role's threads, or of one warp's."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"a tile {self.dtype}{list(self.shape)}"

    if TYPE_CHECKING:

        def _arithmetic(self, other: TileLike, /) -> Tile: ...
        def _integral(self, other: Tile | Int, /) -> Tile: ...

        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _arithmetic
        __truediv__ = __rtruediv__ = __lt__ = __le__ = __gt__ = __ge__ = _arithmetic
        __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _integral
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = _integral
        __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = _integral

        def __eq__(self, other: TileLike) -> Tile: ...  # type: ignore[override]
        def __ne__(self, other: TileLike) -> Tile: ...  # type: ignore[override]
        def __divmod__(self, other: Tile | Int) -> tuple[Tile, Tile]: ...
        def __rdivmod__(self, other: Tile | Int) -> tuple[Tile, Tile]: ...
        def __pow__(self, exponent: int) -> Tile: ...
        def __pos__(self) -> Tile: ...
        def __neg__(self) -> Tile: ...
        def __abs__(self) -> Tile: ...
        def __invert__(self) -> Tile: ...
        def to(self, dtype: DType) -> Tile: ...
        def bits(self, dtype: DType | None = None) -> Tile: ...

    else:

        def __setitem__(self, key, value):
            raise Refusal("a tile cannot be changed; make a new one, with tr.where for instance")


Int: TypeAlias = int | Scalar
"""An index, an extent or a count, known at compile time or only at run time."""
Float: TypeAlias = int | float | Scalar
"""Any number, known at compile time or only at run time."""
TileLike: TypeAlias = Tile | Float
"""What broadcasts to a tile."""
ShapeLike: TypeAlias = Int | Sequence[Int]
"""Extents, or just one. A compile-time one may be an `Int` too, as those of a view are."""
TileIndex: TypeAlias = int | slice | EllipsisType | None


# Shapes and keys


def squeeze(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)


def _ir_axis(shape: Shape, axis: int) -> int:
    return len(squeeze(shape[:axis]))


def type_of(dtype: DType, shape: Shape = ()) -> Type:
    return current().type(dtype._mlir, squeeze(shape))


def spread(items: tuple[Any, ...]) -> tuple[Any, ...]:
    """Lets a function take `f(1, 2)` and `f((1, 2))` alike."""
    return tuple(items[0]) if len(items) == 1 and isinstance(items[0], tuple | list) else items


def check_axis(axis: Any, x: Held) -> int:
    rank = len(x.shape)
    return static_int(axis, f"an axis of {x!r}", -rank, rank - 1) % rank


def check_order(order: tuple[Any, ...], rank: int) -> list[int]:
    axes = [static_int(axis, "an axis") for axis in spread(order)]
    if sorted(axes) != list(range(rank)):
        raise Refusal(f"{axes} is not an order of {rank} axes")
    return axes


def check_layout(layout: object) -> Layout:
    if not isinstance(layout, Layout | str):
        raise Refusal(f"expected a truchet.layout.Layout or its text, not {show(layout)}")
    return Layout.parse(layout) if isinstance(layout, str) else layout


def expand_key(key: Any, rank: int) -> list[Any]:
    """The items of a subscript, with a slice for each axis that it leaves out."""
    items = list(key) if isinstance(key, tuple) else [key]
    for item in items:
        # These would pass for integers, but NumPy gives them an axis.
        if isinstance(item, bool):
            raise Refusal(f"{item} is a mask to NumPy, not an index; convert it with int()")
        if not isinstance(item, Value) and getattr(item, "ndim", None):
            raise Refusal("an array of the host cannot be an index; use an integer or a tile")
    given = sum(item is not None and item is not ... for item in items)
    dots = [i for i, item in enumerate(items) if item is ...]
    if given > rank:
        raise Refusal(f"{given} indices are too many for {rank} {'axis' if rank == 1 else 'axes'}")
    if len(dots) > 1:
        raise Refusal("a subscript may hold only one ellipsis")
    at = dots[0] if dots else len(items)
    items[at : at + 1] = [slice(None)] * (rank - given)
    return items


def _static_part(item: Any, extent: int) -> range:
    def bound(value: Any, default: int, most: int) -> int:
        if value is None:
            return default
        number = static_int(value, f"an index into a tile's axis of {extent}", -extent, most)
        return number + extent if number < 0 else number

    if not isinstance(item, slice):
        position = bound(item, 0, extent - 1)
        return range(position, position + 1)
    start, stop = bound(item.start, 0, extent), bound(item.stop, extent, extent)
    if stop <= start:
        raise Refusal(f"the slice {start}:{stop} is empty")
    return range(start, stop, 1 if item.step is None else static_int(item.step, "a step", 1))


def _resized(shape: Shape, axis: int, *extents: int) -> Shape:
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def _take(x: Tile, axis: int, part: range) -> Tile:
    """These indices of one axis."""
    extent, shape = x.shape[axis], _resized(x.shape, axis, len(part))
    if len(part) == extent:
        return x
    at, to = _ir_axis(x.shape, axis), type_of(x.dtype, shape)
    if len(part) == 1:
        handle = compute("truchet.pick", x, to=to, index=part.start, axis=at)
    elif part.step == 1:
        offsets = [part.start if other == at else 0 for other in range(len(squeeze(shape)))]
        handle = compute("truchet.extract", x, to=to, offsets=offsets)
    else:
        if extent % part.step:
            raise Refusal(f"a step must divide its axis, but {part.step} does not divide {extent}")
        first, phase = divmod(part.start, part.step)
        groups = x.reshape(_resized(x.shape, axis, extent // part.step, part.step))
        return groups[(*[slice(None)] * axis, slice(first, first + len(part)), phase)]
    return Tile(handle, x.dtype, shape, _bounds_of(x))


def concat(tiles: Sequence[Tile], axis: int = 0) -> Tile:
    """Tiles of one type, side by side along an axis. Each element stays in its thread."""
    if not isinstance(tiles, tuple | list) or not tiles:
        raise Refusal(f"tr.concat needs a list of one or more tiles, not {show(tiles)}")
    for tile in tiles:
        if not isinstance(tile, TileMethods):
            raise Refusal(f"tr.concat joins tiles, not {show(tile)}")
    first, *_ = parts = [x._read() for x in tiles]
    axis = check_axis(axis, first)
    for x in parts:
        others_agree = _resized(x.shape, axis, 1) == _resized(first.shape, axis, 1)
        if x.dtype is not first.dtype or len(x.shape) != len(first.shape) or not others_agree:
            raise Refusal(f"cannot join {first!r} and {x!r} along axis {axis}")
    if len(parts) == 1:
        return cast(Tile, first)
    shape = _resized(first.shape, axis, sum(x.shape[axis] for x in parts))
    at = _ir_axis(shape, axis)

    def with_axis(x: Held) -> Handle:
        if x.shape[axis] > 1:
            return x._use()
        to = current().type(x.dtype._mlir, _resized(squeeze(shape), at, 1))
        if squeeze(x.shape):
            return compute("truchet.broadcast", x, to=to, axis=at)
        return compute("truchet.splat", x, to=to)

    handles, to = [with_axis(x) for x in parts], type_of(first.dtype, shape)
    facts = Facts.between(min(x._facts.low for x in parts), max(x._facts.high for x in parts))
    return Tile(compute("truchet.concat", handles, to=to, axis=at), first.dtype, shape, facts)


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = []
    for extents in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        if len(set(extents) - {1}) > 1:
            listed = " and ".join(str(list(shape)) for shape in shapes if shape)
            raise Refusal(f"the shapes {listed} do not broadcast; add an axis with [:, None]")
        result.append(max(extents))
    return tuple(reversed(result))


# Making values


def wrap(
    handle: Handle, dtype: DType, shape: Shape = (), facts: Facts | None = None
) -> Tile | Scalar:
    return (Tile if shape else Scalar)(handle, dtype, shape, facts)


def index(op: str, low: int, high: int, *operands: Value, **attributes: object) -> Scalar:
    """The i32 that an op gives, with its bounds."""
    handle = compute(op, *operands, to=type_of(i32), **attributes)
    return Scalar(handle, i32, (), Facts.between(low, high))


def _bounds_of(x: Held) -> Facts:
    return Facts.between(x._facts.low, x._facts.high)


def fastmath(flags: str) -> Attribute:
    return current().enum("fastmath", flags)


def is_number(thing: object) -> bool:
    return isinstance(thing, int | float | numbers.Real)


def natural_dtype(*constants: Any) -> DType:
    """The type that Python numbers take when nothing else gives one."""
    if all(isinstance(number, bool) for number in constants):
        return i1
    if all(isinstance(number, numbers.Integral) for number in constants):
        return i32 if all(-(2**31) <= number < 2**31 for number in constants) else i64
    return f32


def constant(number: Any, dtype: DType, shape: Shape = (), unsigned: bool = False) -> Held:
    """With `unsigned`, a pattern of bits such as 0xFFFF fits an i16."""
    trace, to, facts = current(), type_of(dtype, shape), None
    if shape:
        trace.role("a tile")
    if dtype.is_float:
        value = trace.builder.real(to, to_double(number, dtype))
    else:
        if not isinstance(number, numbers.Integral):
            raise Refusal(f"{number} is no {dtype}; convert the other operand with .to(tr.f32)")
        whole, (low, high) = int(number), dtype._range
        if unsigned and high < whole <= high - low:
            whole -= 1 << dtype.bits
        if not low <= whole <= high:
            raise Refusal(f"{whole} does not fit {dtype}; convert to a wider type with .to")
        value, facts = trace.builder.integer(to, whole), Facts.exactly(whole)
    return wrap(compute("arith.constant", to=to, value=value), dtype, shape, facts)


def operand(thing: Any) -> Any:
    """A scalar, a tile or a Python number."""
    if isinstance(thing, Numeric):
        return thing._read()
    if is_number(thing):
        return thing
    cure = "; read it with tr.load" if hasattr(thing, "tiled") else ""
    raise Refusal(f"expected a tile, a scalar or a number, not {show(thing)}{cure}")


def expand(x: Any, dtype: DType, shape: Shape, unsigned: bool = False) -> Held:
    """Broadcasts an operand, which if it is no Python number has that type already."""
    if not isinstance(x, Held):
        return constant(x, dtype, shape, unsigned)
    if x.shape == shape:
        return x
    trace, handle = current(), x._use()
    trace.role("a tile")
    if squeeze(shape) and not squeeze(x.shape):
        handle = compute("truchet.splat", handle, to=type_of(dtype, shape))
    else:
        have = [1] * (len(shape) - len(x.shape)) + list(x.shape)
        for axis, extent in enumerate(shape):
            if have[axis] != extent:
                have[axis] = extent
                to = type_of(dtype, tuple(have))
                handle = compute("truchet.broadcast", handle, to=to, axis=_ir_axis(shape, axis))
    return wrap(handle, dtype, shape, x._facts)


def common_type(what: str, *operands: Any) -> tuple[DType, Shape]:
    held = [x for x in operands if isinstance(x, Held)]
    if not held:
        return natural_dtype(*operands), ()
    for other in held[1:]:
        if other.dtype is not held[0].dtype:
            raise Refusal(
                f"the operands of {what} are {held[0].dtype} and {other.dtype}; "
                "convert one with .to"
            )
    return held[0].dtype, broadcast_shapes(*(x.shape for x in held))


def apply(op: str, dtype: DType, *operands: Held, facts: Facts | None = None, **rest: Any) -> Held:
    """An elementwise op on operands of one shape."""
    shape = operands[0].shape
    return wrap(compute(op, *operands, to=type_of(dtype, shape), **rest), dtype, shape, facts)


# Operators


def check_arithmetic(name: str, dtype: DType) -> None:
    if dtype is i1 or (dtype.is_float and dtype.bits == 8):
        wider = f32 if dtype.is_float else i32
        raise Refusal(f"{dtype} has no {name}; convert with .to(tr.{wider})")


def binary(name: str, left: Any, right: Any) -> Held:
    if name == "+" and hasattr(left, "tiled") and getattr(right, "dtype", None) in (i32, i64):
        raise Refusal(
            f"{left!r} is no pointer; index it, as in x[offsets] or x[i : i + 64], and read that "
            "with tr.load"
        )
    left, right = operand(left), operand(right)
    dtype, shape = common_type(name, left, right)
    if not (dtype is i1 and name in _BITWISE):
        check_arithmetic(name, dtype)
    if dtype.is_float:
        if name not in _FLOAT_OPS:
            raise Refusal(f"{name} needs integers, not {dtype}")
        a, b = expand(left, dtype, shape), expand(right, dtype, shape)
        flags = fastmath("contract") if name in "+-*" else None
        return apply("arith." + _FLOAT_OPS[name], dtype, a, b, fastmath=flags)
    if name == "/":
        raise Refusal(f"/ needs floats, not {dtype}; use // or convert with .to(tr.f32)")
    if isinstance(right, int):
        if right == {"+": 0, "-": 0, "*": 1, "//": 1, "cdiv": 1}.get(name):
            return expand(left, dtype, shape)
        if name in ("<<", ">>"):
            static_int(right, f"a shift of {dtype}", 0, dtype.bits - 1)
    if name not in _INTEGER_OPS and is_number(right) and right == 0:
        raise Refusal("division by zero")
    a, b = (expand(x, dtype, shape, name in _BITWISE) for x in (left, right))
    facts = combine(name, a._facts, b._facts, dtype)
    if name not in _INTEGER_OPS:
        return wrap(_divide(name, a, b)._use(), dtype, shape, facts)
    return apply("arith." + _INTEGER_OPS[name], dtype, a, b, facts=facts)


def _divide(name: str, a: Held, b: Held) -> Held:
    """`//`, `%` and `cdiv`, rounding as Python does, in as few instructions as the facts allow."""
    dtype, low, high = a.dtype, b._facts.low, b._facts.high
    power = low == high and low > 0 and low.bit_count() == 1
    if a._facts.low >= 0 and low >= 0:
        # As unsigned numbers, the sum cannot overflow.
        a = a + (low - 1 if low == high else b - 1) if name == "cdiv" else a
        return apply("arith.remui" if name == "%" else "arith.divui", dtype, a, b)
    if name == "cdiv":
        return apply("arith.ceildivsi", dtype, a, b)
    if power and name == "%":
        return binary("&", a, low - 1)
    if power:
        return binary(">>", a, low.bit_length() - 1)
    quotient = apply("arith.floordivsi", dtype, a, b)
    if name == "//":
        return quotient
    remainder = binary("-", a, quotient * b)
    return select(compare("==", b, 0), 0, remainder) if low <= 0 <= high else remainder


def _divmod(a: Any, b: Any) -> tuple[Held, Held]:
    return binary("//", a, b), binary("%", a, b)


def compare(name: str, left: Any, right: Any) -> Held:
    left, right = operand(left), operand(right)
    dtype, shape = common_type(name, left, right)
    if not (dtype is i1 and name in ("==", "!=")):
        check_arithmetic(name, dtype)
    kind = "cmpf" if dtype.is_float else "cmpi"
    predicate = current().enum(kind, _PREDICATES[name][dtype.is_float])
    a, b = expand(left, dtype, shape), expand(right, dtype, shape)
    return apply("arith." + kind, i1, a, b, predicate=predicate)


def select(condition: Held, yes: Any, no: Any) -> Held:
    dtype, shape = common_type("a choice", yes, no)
    shape = broadcast_shapes(condition.shape, shape)
    mask, a, b = expand(condition, i1, shape), expand(yes, dtype, shape), expand(no, dtype, shape)
    facts = Facts.between(min(a._facts.low, b._facts.low), max(a._facts.high, b._facts.high))
    return apply("arith.select", dtype, mask, a, b, facts=facts)


def convert(value: Any, to: DType) -> Held:
    x = operand(value)
    if not isinstance(x, Held):
        number = bool(x) if to is i1 else x if to.is_float else to_integer(x, to)
        return constant(number, to, unsigned=True)
    source = x.dtype
    if source is to:
        return x
    if _needs_f32(source, to):
        return convert(convert(x, f32), to)
    if to is i1:
        return compare("!=", x, 0)
    facts = None
    if source.is_float and to.is_float:
        op = "extf" if to.bits > source.bits else "truncf"
    elif source.is_float:
        op = "fptosi"
    elif to.is_float:
        op = "uitofp" if source is i1 else "sitofp"
    else:
        op = "extui" if source is i1 else "extsi" if to.bits > source.bits else "trunci"
        if to._range[0] <= x._facts.low and x._facts.high <= to._range[1]:
            facts = _bounds_of(x)
    return apply("arith." + op, to, x, facts=facts)


def _needs_f32(source: DType, to: DType) -> bool:
    """Whether a conversion goes through f32, which must not change its result."""
    if f32 in (source, to) or (source is dtypes.f64 and to.is_float):
        return False
    has_fp8 = any(dtype.is_float and dtype.bits == 8 for dtype in (source, to))
    return has_fp8 or {source, to} == {dtypes.f16, bf16}


def _reduce(kind: str, x: Held, axis: Axes, keepdims: bool) -> Tile | Scalar:
    if x.dtype is not i1:
        check_arithmetic(kind, x.dtype)
    asked = range(len(x.shape)) if axis is None else spread((axis,))
    axes = sorted({check_axis(each, x) for each in asked})
    handle, shape = x._use(), x.shape
    for each in reversed(axes):
        if shape[each] > 1:
            shape = _resized(shape, each, 1)
            to, how = type_of(x.dtype, shape), current().enum("reduction", kind)
            handle = compute("truchet.reduce", handle, to=to, kind=how, axis=_ir_axis(shape, each))
    kept = tuple(extent for i, extent in enumerate(shape) if keepdims or i not in axes)
    return wrap(handle, x.dtype, kept, None if kind == "sum" else _bounds_of(x))


def full(shape: ShapeLike, value: TileLike, dtype: DType | None = None) -> Tile:
    """A tile filled with a number or a scalar, or a smaller tile broadcast."""
    x, extents = operand(value), static_shape(shape)
    if not isinstance(x, Held):
        dtype = natural_dtype(x) if dtype is None else check_dtype(dtype)
        return cast(Tile, constant(x, dtype, extents))
    if broadcast_shapes(x.shape, extents) != extents:
        raise Refusal(f"cannot broadcast {x!r} to {list(extents)}")
    x = x if dtype is None else x.to(dtype)
    return cast(Tile, expand(x, x.dtype, extents))
