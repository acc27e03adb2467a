"""Scalars and tiles, with their operators.

Axes of size one exist only here. The IR leaves them out, so `x[:, None]` costs nothing, and a tile
with one element is a scalar there.

A type checker cannot see ranks. So a result whose rank depends on its operand's is declared a
`Tile`, and `item` makes a `Scalar` of it.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeAlias, cast, overload

from truchet._language import dtypes
from truchet._language.context import Value, compute, current, show, static_int, static_shape
from truchet._language.dtypes import DType, check_dtype, f32, i1, i32, i64
from truchet._language.facts import Facts
from truchet._language.rounding import to_double
from truchet._language.shapes import (
    Axes,
    Shape,
    TileLayout,
    broadcast_shapes,
    check_order,
    check_tile_layout,
    expand_key,
    ir_axis,
    spread,
    squeeze,
    static_part,
)
from truchet._language.source import Refusal
from truchet._native.builder import Attribute, Handle, Type

Rounding: TypeAlias = Literal["nearest", "up", "down"]


def _operator(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: operators.binary(name, self, other)


def _reflected(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: operators.binary(name, other, self)


def _comparison(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: (
        NotImplemented if other is None else operators.compare(name, self, other)
    )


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
        return operators.divide_with_remainder(self, other)

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return operators.divide_with_remainder(other, self)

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
        operators.check_arithmetic("-", x.dtype)
        return apply("arith.negf", x.dtype, x, fastmath=fastmath("contract"))

    def __abs__(self) -> Any:
        x = self._read()
        operators.check_arithmetic("abs", x.dtype)
        if x.dtype.is_float:
            return apply("math.absf", x.dtype, x)
        return x if x.dtype._is_unsigned else operators.binary("max", x, -x)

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
        return Scalar(x._use(), x.dtype, (), bounds_of(x))

    def to(self, dtype: DType, *, rounding: Rounding = "nearest") -> Tile | Scalar:
        """Converts. Floats round to nearest even, or to integers towards zero, saturating.

        Only `tr.e8m0` takes another `rounding`, of the magnitude "up" or "down".
        """
        if rounding == "nearest":
            return cast("Tile | Scalar", operators.convert(self, check_dtype(dtype)))
        if check_dtype(dtype) is not dtypes.e8m0:
            raise Refusal(f"only a conversion to e8m0 takes a rounding, unlike one to {dtype}")
        return cast("Tile | Scalar", operators.round_to_scale(self._read(), rounding))

    def bits(self, dtype: DType | None = None) -> Tile | Scalar:
        """The same bits as another type, by default the signed integer type of that width.

        Another width lengthens or shortens a tile's last axis, as NumPy's `view` does.
        """
        x = self._read()
        if dtype is None and x.dtype is dtypes.e2m1:
            raise Refusal("no integer is as narrow as e2m1; pack pairs with .bits(tr.u8)")
        dtype = dtypes.signed(x.dtype.bits) if dtype is None else check_dtype(dtype)
        return cast("Tile | Scalar", packing.reinterpret(x, dtype))


class Held(Numeric):
    """A scalar or a tile: a value in registers."""

    __slots__ = ("_facts", "_ramp")

    def __init__(self, handle: Handle, dtype: DType, shape: Shape, facts: Facts | None) -> None:
        super().__init__(handle)
        self.dtype, self.shape = dtype, shape
        self._facts = facts or Facts.between(*dtype._range)
        self._ramp: tuple[tuple[int, Int], ...] | None = None
        """If it is `arange` plus and minus some scalars, each one's sign and value."""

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
        def to(self, dtype: DType, *, rounding: Rounding = "nearest") -> Scalar: ...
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
                x = parts.take(x, axis, static_part(item, x.shape[axis]))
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
        kept = [ir_axis(x.shape, axis) for axis in axes if x.shape[axis] > 1]
        handle = x._use()
        if kept != sorted(kept):
            handle = compute("truchet.transpose", x, to=type_of(x.dtype, shape), order=kept)
        return cast(Tile, wrap(handle, x.dtype, shape, bounds_of(x)))

    def reshape(self, *shape: ShapeLike) -> Tile:
        """Last axis fastest. One extent may be -1."""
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
        result = wrap(handle, x.dtype, new, bounds_of(x))
        result._ramp = x._ramp if squeeze(new) == squeeze(x.shape) else None
        return cast(Tile, result)

    def with_layout(self, layout: TileLayout) -> Tile:
        """States the thread-value layout, which the ops before and after take too if they can."""
        x = self._read()
        if not squeeze(x.shape):
            raise Refusal(f"{x!r} has one element, which every thread holds; it takes no layout")
        return cast(
            Tile,
            apply("truchet.with_layout", x.dtype, x, layout=check_tile_layout(layout, x.shape)),
        )

    @overload
    def sum(self, axis: None = None, *, keepdims: Literal[False] = False) -> Scalar: ...
    @overload
    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Tile: ...
    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Tile | Scalar:
        """Along one axis, several or all. Conditions are counted in i32."""
        x = self._read()
        return reductions.reduce(
            "sum", operators.convert(x, i32) if x.dtype is i1 else x, axis, keepdims
        )

    @overload
    def max(self, axis: None = None, *, keepdims: Literal[False] = False) -> Scalar: ...
    @overload
    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Tile: ...
    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Tile | Scalar:
        """The largest element, along one axis, several or all. NaN is kept."""
        return reductions.reduce("max", self._read(), axis, keepdims)

    @overload
    def min(self, axis: None = None, *, keepdims: Literal[False] = False) -> Scalar: ...
    @overload
    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Tile: ...
    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Tile | Scalar:
        """The smallest element, along one axis, several or all. NaN is kept."""
        return reductions.reduce("min", self._read(), axis, keepdims)

    @overload
    def any(self, axis: None = None, *, keepdims: Literal[False] = False) -> Scalar: ...
    @overload
    def any(self, axis: Axes = None, *, keepdims: bool = False) -> Tile: ...
    def any(self, axis: Axes = None, *, keepdims: bool = False) -> Tile | Scalar:
        """Whether any element is true, along one axis, several or all."""
        return reductions.reduce("max", operators.convert(self, i1), axis, keepdims)

    @overload
    def all(self, axis: None = None, *, keepdims: Literal[False] = False) -> Scalar: ...
    @overload
    def all(self, axis: Axes = None, *, keepdims: bool = False) -> Tile: ...
    def all(self, axis: Axes = None, *, keepdims: bool = False) -> Tile | Scalar:
        """Whether every element is true, along one axis, several or all."""
        return reductions.reduce("min", operators.convert(self, i1), axis, keepdims)

    def cumsum(self, axis: int) -> Tile:
        """Each element plus those before it along the axis. Conditions are counted in i32."""
        return reductions.cumsum(self._read(), axis)

    @overload
    def argmax(self, axis: None = None, *, keepdims: Literal[False] = False) -> Scalar: ...
    @overload
    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Tile: ...
    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Tile | Scalar:
        """The i32 index of the first largest element or NaN. Without an axis, the flat index."""
        return reductions.find_extreme("max", self._read(), axis, keepdims)

    @overload
    def argmin(self, axis: None = None, *, keepdims: Literal[False] = False) -> Scalar: ...
    @overload
    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Tile: ...
    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Tile | Scalar:
        """The i32 index of the first smallest element or NaN. Without an axis, the flat index."""
        return reductions.find_extreme("min", self._read(), axis, keepdims)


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
        def to(self, dtype: DType, *, rounding: Rounding = "nearest") -> Tile: ...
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


def type_of(dtype: DType, shape: Shape = ()) -> Type:
    return current().type(dtype._mlir, squeeze(shape))


def check_axis(axis: Any, x: Held) -> int:
    rank = len(x.shape)
    return static_int(axis, f"an axis of {x!r}", -rank, rank - 1) % rank


def wrap(
    handle: Handle, dtype: DType, shape: Shape = (), facts: Facts | None = None
) -> Tile | Scalar:
    return (Tile if shape else Scalar)(handle, dtype, shape, facts)


def index(op: str, low: int, high: int, *operands: Value, **attributes: object) -> Scalar:
    """The i32 that an op gives, with its bounds."""
    handle = compute(op, *operands, to=type_of(i32), **attributes)
    return Scalar(handle, i32, (), Facts.between(low, high))


def bounds_of(x: Held) -> Facts:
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


def constant(number: Any, dtype: DType, shape: Shape = (), as_bits: bool = False) -> Held:
    """With `as_bits`, a pattern of bits fits either sign, as 0xFFFF does an i16 and ~3 a u16."""
    trace, to, facts = current(), type_of(dtype, shape), None
    if shape:
        trace.role("a tile")
    if dtype.is_float:
        value = trace.builder.real(to, to_double(number, dtype))
    else:
        if not isinstance(number, numbers.Integral):
            raise Refusal(f"{number} is no {dtype}; convert the other operand with .to(tr.f32)")
        whole, (low, high) = int(number), dtype._range
        count = 1 << dtype.bits
        if as_bits and dtype is not i1 and -count // 2 <= whole < count:
            whole = (whole - low) % count + low
        if not low <= whole <= high:
            kind = "signed" if whole < 0 and dtype._is_unsigned else "wider"
            raise Refusal(f"{whole} does not fit {dtype}; convert to a {kind} type with .to")
        # The builder takes the bits as an i64.
        value = trace.builder.integer(to, whole - count if whole >= 2**63 else whole)
        facts = Facts.exactly(whole)
    return wrap(compute("arith.constant", to=to, value=value), dtype, shape, facts)


def operand(thing: Any) -> Any:
    """A scalar, a tile or a Python number."""
    if isinstance(thing, Numeric):
        return thing._read()
    if is_number(thing):
        return thing
    cure = "; read it with tr.load" if hasattr(thing, "tiled") else ""
    raise Refusal(f"expected a tile, a scalar or a number, not {show(thing)}{cure}")


def expand(x: Any, dtype: DType, shape: Shape, as_bits: bool = False) -> Held:
    """Broadcasts an operand, which if it is no Python number has that type already."""
    if not isinstance(x, Held):
        return constant(x, dtype, shape, as_bits)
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
                handle = compute("truchet.broadcast", handle, to=to, axis=ir_axis(shape, axis))
    return wrap(handle, dtype, shape, x._facts)


def apply(op: str, dtype: DType, *operands: Held, facts: Facts | None = None, **rest: Any) -> Held:
    """An elementwise op on operands of one shape."""
    shape = operands[0].shape
    return wrap(compute(op, *operands, to=type_of(dtype, shape), **rest), dtype, shape, facts)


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


# Last, because these build on the classes above, whose methods call them.
from truchet._language import operators, packing, parts, reductions  # noqa: E402
