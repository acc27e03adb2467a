"""Elementwise functions, ways to make tiles, and debugging aids.

Given only Python numbers, the arithmetic ones give a Python number.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from numbers import Integral
from typing import Any, Protocol, TypeVar, cast, overload

from truchet._language.context import (
    Value,
    compute,
    current,
    emit,
    show,
    static_int,
    static_shape,
    text,
)
from truchet._language.dtypes import DType, f32, f64, i1, i32, unsigned
from truchet._language.facts import Facts
from truchet._language.operators import binary, check_arithmetic, common_type, convert, select
from truchet._language.rounding import extreme
from truchet._language.shapes import Shape, squeeze
from truchet._language.source import Refusal
from truchet._language.values import (
    Float,
    Held,
    Int,
    Numeric,
    Scalar,
    ShapeLike,
    Tile,
    TileLike,
    apply,
    constant,
    expand,
    fastmath,
    full,
    is_number,
    natural_dtype,
    operand,
    type_of,
    wrap,
)

# The Taylor series of tanh(x) / x in x * x, which is exact to f32 below 0.5.
_TANH = (-929569 / 638512875, 21844 / 6081075, -1382 / 155925, 62 / 2835, -17 / 315, 2 / 15, -1 / 3)

# A function of one argument gives the first of these that the argument is.
Real = TypeVar("Real", float, Scalar, Tile, Float, TileLike)
Signed = TypeVar("Signed", int, float, Scalar, Tile, Int, Float, TileLike)


class Shaped(Protocol):
    """A tile, a view or a buffer's description."""

    @property
    def shape(self) -> tuple[Int, ...]: ...


def zeros(shape: ShapeLike, dtype: DType = f32) -> Tile:
    """A tile of zeros."""
    if isinstance(shape, DType):
        raise Refusal(f"tr.zeros takes the shape first, as in tr.zeros((64, 64), tr.{shape})")
    return full(shape, 0, dtype)


def arange(extent: Int) -> Tile:
    """The tile 0, 1, ..., extent - 1, in i32."""
    shape = static_shape((extent,))
    if shape == (1,):
        return cast(Tile, constant(0, i32, shape))
    current().role("a tile")
    handle = compute("truchet.iota", to=type_of(i32, shape))
    tile = Tile(handle, i32, shape, Facts.between(0, shape[0] - 1))
    tile._ramp = ()
    return tile


def coords(like: Shaped | ShapeLike) -> tuple[Tile, ...]:
    """For a shape, or anything that has one: a tile of indices for each axis.

    Each has size one along the other axes, and so broadcasts to the shape.
    """
    shape = static_shape(getattr(like, "shape", like))
    return tuple(
        arange(extent).reshape([extent if other == axis else 1 for other in range(len(shape))])
        for axis, extent in enumerate(shape)
    )


@overload
def where(condition: Tile, yes: TileLike, no: TileLike) -> Tile: ...
@overload
def where(condition: Tile | Int, yes: Tile, no: TileLike) -> Tile: ...
@overload
def where(condition: Tile | Int, yes: TileLike, no: Tile) -> Tile: ...
@overload
def where(condition: Scalar, yes: Float, no: Float) -> Scalar: ...
@overload
def where(condition: Int, yes: Scalar, no: Float) -> Scalar: ...
@overload
def where(condition: Int, yes: Float, no: Scalar) -> Scalar: ...
@overload
def where(condition: int, yes: int, no: int) -> int: ...
@overload
def where(condition: int, yes: float, no: float) -> float: ...
@overload
def where(condition: Int, yes: Int, no: Int) -> Int: ...
@overload
def where(condition: Int, yes: Float, no: Float) -> Float: ...
@overload
def where(condition: Tile | Int, yes: TileLike, no: TileLike) -> TileLike: ...
def where(condition: Tile | Int, yes: TileLike, no: TileLike) -> TileLike:
    """Selects: the value not chosen has no effect, even if it is NaN."""
    mask, yes, no = operand(condition), operand(yes), operand(no)
    if not any(isinstance(x, Held) for x in (mask, yes, no)):
        return yes if mask else no
    if isinstance(mask, Held) and mask.dtype is not i1:
        raise Refusal(f"the condition of tr.where is {mask!r}; compare it with something")
    return cast(TileLike, select(convert(mask, i1), yes, no))


def warp_any(condition: Tile | Int) -> Scalar:
    """Whether any element that this warp holds is true. Each warp may branch on its own answer."""
    x = convert(condition, i1)
    if not squeeze(x.shape):
        return Scalar(x._use(), i1, (), None)
    return Scalar(compute("truchet.vote", x, to=type_of(i1)), i1, (), None)


def _extreme(name: str, values: tuple[Any, ...]) -> TileLike:
    if len(values) < 2:
        raise Refusal(f"tr.{name} needs two or more values; x.{name}(axis) reduces a tile")
    result: TileLike = functools.reduce(
        lambda a, b: (extreme if is_number(a) and is_number(b) else binary)(name, a, b), values
    )
    return result


@overload
def maximum(a: Tile, b: TileLike, /, *more: TileLike) -> Tile: ...
@overload
def maximum(a: TileLike, b: Tile, /, *more: TileLike) -> Tile: ...
@overload
def maximum(a: Scalar, b: Float, /, *more: Float) -> Scalar: ...
@overload
def maximum(a: Float, b: Scalar, /, *more: Float) -> Scalar: ...
@overload
def maximum(a: int, b: int, /, *more: int) -> int: ...
@overload
def maximum(a: float, b: float, /, *more: float) -> float: ...
@overload
def maximum(a: Int, b: Int, /, *more: Int) -> Int: ...
@overload
def maximum(a: Float, b: Float, /, *more: Float) -> Float: ...
@overload
def maximum(a: TileLike, b: TileLike, /, *more: TileLike) -> TileLike: ...
def maximum(*values: TileLike) -> TileLike:
    """The elementwise maximum, which keeps NaN."""
    return _extreme("max", values)


@overload
def minimum(a: Tile, b: TileLike, /, *more: TileLike) -> Tile: ...
@overload
def minimum(a: TileLike, b: Tile, /, *more: TileLike) -> Tile: ...
@overload
def minimum(a: Scalar, b: Float, /, *more: Float) -> Scalar: ...
@overload
def minimum(a: Float, b: Scalar, /, *more: Float) -> Scalar: ...
@overload
def minimum(a: int, b: int, /, *more: int) -> int: ...
@overload
def minimum(a: float, b: float, /, *more: float) -> float: ...
@overload
def minimum(a: Int, b: Int, /, *more: Int) -> Int: ...
@overload
def minimum(a: Float, b: Float, /, *more: Float) -> Float: ...
@overload
def minimum(a: TileLike, b: TileLike, /, *more: TileLike) -> TileLike: ...
def minimum(*values: TileLike) -> TileLike:
    """The elementwise minimum, which keeps NaN."""
    return _extreme("min", values)


def absolute(x: Signed) -> Signed:
    """The elementwise magnitude."""
    magnitude: Signed = abs(operand(x))
    return magnitude


@overload
def clamp(x: Tile, low: TileLike, high: TileLike) -> Tile: ...
@overload
def clamp(x: Float, low: Tile, high: TileLike) -> Tile: ...
@overload
def clamp(x: Float, low: Float, high: Tile) -> Tile: ...
@overload
def clamp(x: Scalar, low: Float, high: Float) -> Scalar: ...
@overload
def clamp(x: int, low: int, high: int) -> int: ...
@overload
def clamp(x: float, low: float, high: float) -> float: ...
@overload
def clamp(x: Int, low: Int, high: Int) -> Int: ...
@overload
def clamp(x: Float, low: Float, high: Float) -> Float: ...
def clamp(x: TileLike, low: TileLike, high: TileLike) -> TileLike:
    """`min(max(x, low), high)`."""
    return minimum(maximum(x, low), high)


@overload
def cdiv(a: Tile, b: Tile | Int) -> Tile: ...
@overload
def cdiv(a: Int, b: Tile) -> Tile: ...
@overload
def cdiv(a: Scalar, b: Int) -> Scalar: ...
@overload
def cdiv(a: int, b: Scalar) -> Scalar: ...
@overload
def cdiv(a: int, b: int) -> int: ...
@overload
def cdiv(a: Int, b: Int) -> Int: ...
def cdiv(a: Tile | Int, b: Tile | Int) -> Tile | Int:
    """Integer division, rounding up."""
    if is_number(a) and is_number(b):
        return -(-a // b)
    return cast("Tile | Scalar", binary("cdiv", a, b))


def _check_integers(name: str, a: Tile | Int, b: Tile | Int) -> tuple[DType, Shape]:
    dtype, shape = common_type(f"tr.{name}", operand(a), operand(b))
    if dtype.is_float:
        raise Refusal(f"tr.{name} needs integers, not {dtype}")
    check_arithmetic(name, dtype)
    if is_number(a) and is_number(b):
        raise Refusal(
            f"tr.{name} depends on a width, which Python's integers lack; write tr.u32(x)"
        )
    return dtype, shape


@overload
def mulhi(a: Tile, b: Tile | Int) -> Tile: ...
@overload
def mulhi(a: Int, b: Tile) -> Tile: ...
@overload
def mulhi(a: Int, b: Int) -> Scalar: ...
def mulhi(a: Tile | Int, b: Tile | Int) -> Tile | Scalar:
    """The high half of the exact product of two integers, whose low half is `a * b`."""
    dtype, shape = _check_integers("mulhi", a, b)
    factors = [expand(operand(x), dtype, shape) for x in (a, b)]
    op = "arith.mului_extended" if dtype._is_unsigned else "arith.mulsi_extended"
    _, (_, high) = current().create(op, factors, [type_of(dtype, shape)] * 2)
    return wrap(high, dtype, shape)


@overload
def shift_right_logical(x: Tile, count: Tile | Int) -> Tile: ...
@overload
def shift_right_logical(x: Int, count: Tile) -> Tile: ...
@overload
def shift_right_logical(x: Int, count: Int) -> Scalar: ...
def shift_right_logical(x: Tile | Int, count: Tile | Int) -> Tile | Scalar:
    """`x >> count`, shifting in zeros even if `x` has a sign."""
    dtype, shape = _check_integers("shift_right_logical", x, count)
    if isinstance(count, int):
        static_int(count, f"a shift of {dtype}", 0, dtype.bits - 1)
    bits, by = (expand(operand(it), dtype, shape).to(unsigned(dtype.bits)) for it in (x, count))
    return binary(">>", bits, by).to(dtype)


def apply_real(
    name: str, value: Real, exact: Callable[[float], float], rule: Callable[[Any], Any]
) -> Real:
    """Applies `exact` to a Python number, and `rule` to anything else."""
    x = operand(value)
    result: Any = _on_device(name, x, rule) if isinstance(x, Held) else exact(x)
    return cast(Real, result)


def _on_device(name: str, x: Held, rule: Callable[[Any], Any]) -> Any:
    """Applies `rule`, in f32 if the argument is narrower."""
    if not x.dtype.is_float:
        raise Refusal(f"tr.{name} needs floats, not {x.dtype}; convert with .to(tr.f32)")
    check_arithmetic(name, x.dtype)
    if x.dtype is not f64:
        return rule(x.to(f32)).to(x.dtype)
    if name not in ("rcp", "sqrt", "rsqrt", "floor", "round"):
        raise Refusal(f"tr.{name} has no f64 form; convert with .to(tr.f32)")
    return rule(x)


def apply_math(op: str, precise: bool, *operands: Held) -> Held:
    dtype = operands[0].dtype
    flags = None if precise or dtype is f64 else fastmath("afn")
    return apply(op, dtype, *operands, fastmath=flags)


def exp2(x: Real, *, precise: bool = False) -> Real:
    """2 to the power x."""
    return apply_real("exp2", x, math.exp2, lambda x: apply_math("math.exp2", precise, x))


def log2(x: Real, *, precise: bool = False) -> Real:
    """The logarithm to base 2."""
    return apply_real("log2", x, math.log2, lambda x: apply_math("math.log2", precise, x))


def exp(x: Real, *, precise: bool = False) -> Real:
    """e to the power x, through exp2."""
    return apply_real("exp", x, math.exp, lambda x: exp2(x * math.log2(math.e), precise=precise))


def log(x: Real, *, precise: bool = False) -> Real:
    """The natural logarithm, through log2."""
    return apply_real("log", x, math.log, lambda x: log2(x, precise=precise) * math.log(2))


def rcp(x: Real, *, precise: bool = False) -> Real:
    """1 / x."""

    def rule(x: Held) -> Held:
        return apply_math("arith.divf", precise, constant(1, x.dtype, x.shape), x)

    return apply_real("rcp", x, lambda x: 1 / x, rule)


def sqrt(x: Real, *, precise: bool = False) -> Real:
    """The square root."""
    return apply_real("sqrt", x, math.sqrt, lambda x: apply_math("math.sqrt", precise, x))


def rsqrt(x: Real, *, precise: bool = False) -> Real:
    """1 / sqrt(x)."""

    def rule(x: Held) -> Any:
        if precise or x.dtype is f64:
            return 1 / apply_math("math.sqrt", True, x)
        return apply_math("math.rsqrt", False, x)

    return apply_real("rsqrt", x, lambda x: 1 / math.sqrt(x), rule)


def tanh(x: Real, *, precise: bool = False) -> Real:
    """The hyperbolic tangent. The hardware's is good to about 11 bits."""
    return apply_real("tanh", x, math.tanh, _precise_tanh if precise else _fast_tanh)


def floor(x: Real) -> Real:
    """Rounds down to a whole number, of the same type."""

    def exact(x: float) -> float:
        return x // 1.0 if math.isfinite(x) else x

    return apply_real("floor", x, exact, lambda x: apply_math("math.floor", True, x))


def nearest(x: Signed) -> Signed:
    """Rounds to the nearest whole number, of the same type. Ties go to the even one."""
    value = operand(x)
    if isinstance(value, Integral) or (isinstance(value, Held) and not value.dtype.is_float):
        return cast(Signed, value)

    def exact(x: float) -> float:
        return math.copysign(round(x), x) if math.isfinite(x) else x

    whole: Signed = apply_real(
        "round", value, exact, lambda x: apply_math("math.roundeven", True, x)
    )
    return whole


def _fast_tanh(x: Held) -> Held:
    return apply_math("math.tanh", False, x)


def _precise_tanh(x: Tile) -> Tile:
    size, square = abs(x), x * x
    series: TileLike = _TANH[0]
    for coefficient in (*_TANH[1:], 1):
        series = series * square + coefficient
    large = 1 - 2 * rcp(exp2(size * (2 * math.log2(math.e))) + 1)
    return where(size < 0.5, x * series, where(x < 0, -large, large))


def device_print(*items: object) -> None:
    """Prints from the device, in a debug build: the strings, then the scalars or one tile."""
    current().role("tr.print")
    for item in items:
        if isinstance(item, Value) and not isinstance(item, Numeric):
            raise Refusal(f"cannot print {item!r}; read a view with tr.load")
    values = [operand(item) for item in items if isinstance(item, Numeric) or is_number(item)]
    words = [str(item) for item in items if not (isinstance(item, Numeric) or is_number(item))]
    if any(isinstance(x, Held) and x.shape for x in values):
        words = [str(item) for item in items if not isinstance(item, Numeric)]
        values = [x for x in values if isinstance(x, Held)]
    held = [x if isinstance(x, Held) else constant(x, natural_dtype(x)) for x in values]
    signless = [position for position, x in enumerate(held) if x.dtype._is_unsigned]
    label = text(" ".join(words), "a label")
    emit("truchet.print", held, label=label, unsigned_values=signless or None)


def require(condition: Int, message: str) -> None:
    """Refuses a launch, or if it is known already the compilation, unless the condition holds."""
    message = text(message, "the message of tr.require")
    if not isinstance(condition, Value):
        if not condition:
            raise Refusal(message)
        return
    current().declare("tr.require")
    if not isinstance(condition, Held) or condition.shape or condition.dtype is not i1:
        raise Refusal(f"tr.require needs a comparison, not {show(condition)}")
    emit("truchet.require", condition, message=message)
