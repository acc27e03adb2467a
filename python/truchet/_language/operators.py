"""Arithmetic, comparisons, choices and conversions of scalars and tiles."""

from __future__ import annotations

from typing import Any, NamedTuple

from truchet._language import dtypes
from truchet._language.context import current, show, static_int
from truchet._language.dtypes import DType, bf16, f32, i1, i32, i64
from truchet._language.facts import Facts, combine
from truchet._language.rounding import to_integer
from truchet._language.shapes import (
    Shape,
    broadcast_shapes,
)
from truchet._language.source import Refusal
from truchet._language.values import (
    Held,
    Scalar,
    apply,
    bounds_of,
    constant,
    expand,
    fastmath,
    is_number,
    natural_dtype,
    operand,
    wrap,
)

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
_UNSIGNED_OPS = _INTEGER_OPS | {"max": "maxui", "min": "minui", ">>": "shrui"}
_BITWISE = ("&", "|", "^")
_ROUNDINGS = {"nearest": "to_nearest_even", "up": "upward", "down": "toward_zero"}


class _Predicates(NamedTuple):
    signed: str
    unsigned: str
    real: str


_PREDICATES = {
    "==": _Predicates("eq", "eq", "oeq"),
    "!=": _Predicates("ne", "ne", "une"),
    "<": _Predicates("slt", "ult", "olt"),
    "<=": _Predicates("sle", "ule", "ole"),
    ">": _Predicates("sgt", "ugt", "ogt"),
    ">=": _Predicates("sge", "uge", "oge"),
}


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


def check_arithmetic(name: str, dtype: DType) -> None:
    if dtype is i1 or dtype._is_narrow_float:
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
    ops = _UNSIGNED_OPS if dtype._is_unsigned else _INTEGER_OPS
    result = apply("arith." + ops[name], dtype, a, b, facts=facts)
    if name in ("+", "-"):
        _shift_ramp(result, left, right, 1 if name == "+" else -1)
    if name == "+":
        _shift_ramp(result, right, left, 1)
    return result


def _shift_ramp(result: Held, tile: object, term: Held | int, sign: int) -> None:
    """A tile that counts up still does once a scalar is added."""
    if isinstance(tile, Held) and tile._ramp is not None and isinstance(term, Scalar | int):
        result._ramp = (*tile._ramp, (sign, term))


def _divide(name: str, a: Held, b: Held) -> Held:
    """`//`, `%` and `cdiv`, rounding as Python does, in as few instructions as the facts allow."""
    dtype, low, high = a.dtype, b._facts.low, b._facts.high
    power = low == high and low > 0 and low.bit_count() == 1
    if name == "cdiv" and dtype._is_unsigned and a._facts.high + high - 1 > dtype._range[1]:
        return apply("arith.ceildivui", dtype, a, b)
    if a._facts.low >= 0 and low >= 0:
        # As unsigned numbers, the sum cannot overflow.
        a = a + (max(low - 1, 0) if low == high else b - 1) if name == "cdiv" else a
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


def divide_with_remainder(a: Any, b: Any) -> tuple[Held, Held]:
    return binary("//", a, b), binary("%", a, b)


def compare(name: str, left: Any, right: Any) -> Held:
    left, right = operand(left), operand(right)
    dtype, shape = common_type(name, left, right)
    if not (dtype is i1 and name in ("==", "!=")):
        check_arithmetic(name, dtype)
    kind = "cmpf" if dtype.is_float else "cmpi"
    signed, unsigned, real = _PREDICATES[name]
    predicate = current().enum(
        kind, real if dtype.is_float else unsigned if dtype._is_unsigned else signed
    )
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
        return constant(number, to, as_bits=not to._is_unsigned)
    source = x.dtype
    if source is to:
        return x
    if to is dtypes.e8m0:
        return round_to_scale(x, "nearest")
    if _needs_f32(source, to):
        return convert(convert(x, f32), to)
    if to is i1:
        return compare("!=", x, 0)
    facts, has_sign = None, source._range[0] < 0
    if source.is_float and to.is_float:
        op = "extf" if to.bits > source.bits else "truncf"
    elif source.is_float:
        op = "fptoui" if to._is_unsigned else "fptosi"
    elif to.is_float:
        op = "sitofp" if has_sign else "uitofp"
    else:
        op = "trunci" if to.bits < source.bits else "extsi" if has_sign else "extui"
        if to._range[0] <= x._facts.low and x._facts.high <= to._range[1]:
            facts = bounds_of(x)
        if to.bits == source.bits:  # The IR's integers have no sign.
            return wrap(x._use(), to, x.shape, facts)
    return apply("arith." + op, to, x, facts=facts)


def _needs_f32(source: DType, to: DType) -> bool:
    """Whether a conversion goes through f32, which must not change its result."""
    if f32 in (source, to) or (source is dtypes.f64 and to.is_float):
        return False
    if source in (dtypes.e2m1, dtypes.e8m0) and to.is_float and to.bits > source.bits:
        return False
    return source._is_narrow_float or to._is_narrow_float or {source, to} == {dtypes.f16, bf16}


def round_to_scale(x: Held, rounding: object) -> Held:
    """`x` as an e8m0."""
    if not isinstance(rounding, str) or rounding not in _ROUNDINGS:
        listed = ", ".join(map(repr, _ROUNDINGS))
        raise Refusal(f"the rounding must be one of {listed}, not {show(rounding)}")
    if not x.dtype.is_float:
        raise Refusal(
            f"only a float converts to e8m0, unlike {x!r}; use .bits(tr.e8m0) if it is a biased "
            "exponent, or convert it with .to(tr.f32) first"
        )
    wide = x if x.dtype is dtypes.f64 else convert(x, f32)
    mode = current().enum("rounding", _ROUNDINGS[rounding])
    return apply("arith.truncf", dtypes.e8m0, wide, roundingmode=mode)
