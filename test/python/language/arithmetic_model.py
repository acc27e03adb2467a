"""The results that docs/arithmetic.md states, in exact arithmetic, and the values that try them."""

import math
import operator
from fractions import Fraction
from typing import NamedTuple

import truchet as tr


class Format(NamedTuple):
    precision: int
    least_exponent: int
    largest: float


FORMATS = {
    tr.e4m3: Format(4, -6, 448.0),
    tr.e5m2: Format(3, -14, 57344.0),
    tr.f16: Format(11, -14, 65504.0),
    tr.bf16: Format(8, -126, (2 - 2**-7) * 2.0**127),
    tr.f32: Format(24, -126, (2 - 2**-23) * 2.0**127),
    tr.f64: Format(53, -1022, (2 - 2**-52) * 2.0**1023),
}
INTEGERS = (tr.i8, tr.i16, tr.i32, tr.i64)
TYPES = (tr.i1, *INTEGERS, *FORMATS)
COMPARISONS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}


def ends(dtype):
    return -(1 << dtype.bits - 1), (1 << dtype.bits - 1) - 1


def wrapped(number, dtype):
    low, _ = ends(dtype)
    return (number - low) % (1 << dtype.bits) + low


def rounded(number, dtype):
    precision, least_exponent, largest = FORMATS[dtype]
    if number != number or number == 0:
        return float(number)
    sign, size = (1 if number > 0 else -1), abs(number)
    if size != math.inf:
        size = Fraction(size)
        exponent = size.numerator.bit_length() - size.denominator.bit_length()
        exponent -= size < Fraction(2) ** exponent
        unit = Fraction(2) ** (max(exponent, least_exponent) - precision + 1)
        size = round(size / unit) * unit
    if size > largest:
        size = largest if dtype.bits == 8 else math.inf
    return sign * float(size)


def converted(number, dtype):
    if dtype is tr.i1:
        return int(number != 0)
    if dtype.is_float:
        return rounded(number, dtype)
    if isinstance(number, int):
        return wrapped(number, dtype)
    low, high = ends(dtype)
    if number != number:
        return low if dtype is tr.i64 else 0
    return int(min(max(number, low), high))


def integer_results(a, b, dtype):
    count = b if 0 <= b < dtype.bits else dtype.bits
    exact = {
        "add": a + b,
        "sub": a - b,
        "mul": a * b,
        "floordiv": b and a // b,
        "mod": b and a % b,
        "cdiv": b and -(-a // b),
        "lshift": a << count,
        "rshift": a >> count,
        "and_": a & b,
        "or_": a | b,
        "xor": a ^ b,
        "max": max(a, b),
        "min": min(a, b),
        "neg": -a,
        "abs": abs(a),
        "invert": ~a,
        "cube": a**3,
        **{name: int(holds(a, b)) for name, holds in COMPARISONS.items()},
    }
    return {name: wrapped(result, dtype) for name, result in exact.items()}


def float_results(a, b, dtype):
    def once(operation, x, y):
        if operation is operator.truediv and y == 0:
            return x * math.copysign(math.inf, y)
        if not (math.isfinite(x) and math.isfinite(y)):
            return operation(x, y)
        # A fraction has no -0.
        return rounded(operation(Fraction(x), Fraction(y)) or operation(x, y), dtype)

    ordered = sorted((a, b), key=lambda x: (x, math.copysign(1, x)))
    least, most = (math.nan, math.nan) if a != a or b != b else ordered
    return {
        **{name: once(getattr(operator, name), a, b) for name in ("add", "sub", "mul", "truediv")},
        "max": most,
        "min": least,
        "neg": -a,
        "abs": abs(a),
        "cube": once(operator.mul, once(operator.mul, a, a), a),
        "floor": math.copysign(math.floor(a), a) if math.isfinite(a) else a,
        **{name: int(holds(a, b)) for name, holds in COMPARISONS.items()},
    }


def operand_edges(dtype):
    if dtype.is_float:
        precision, least_exponent, largest = FORMATS[dtype]
        tiny = 2.0 ** (least_exponent - precision + 1)
        sizes = [0.0, tiny, 2.0**least_exponent, 1.0, 1 + 2.0 ** (1 - precision), 2.5, largest]
        return [math.nan, *(sign * size for size in (*sizes, math.inf) for sign in (1, -1))]
    low, high = ends(dtype)
    return [0, 1, -1, 2, 7, -7, dtype.bits - 1, dtype.bits, 64, low, low + 1, high]


def conversion_edges(dtype):
    """Values of a type at and beside the ends of every type, and the ties of every float."""
    if dtype is tr.i1:
        return [0, 1]
    marks = [Fraction(2) ** (each.bits - less) for each in INTEGERS for less in (0, 1)]
    for precision, least_exponent, largest in list(FORMATS.values())[:-1]:
        half = Fraction(1, 2**precision)
        marks += [scale * (1 + odd * half) for scale in (1, 2**30, 2**62) for odd in (1, 3)]
        marks += [half * Fraction(2) ** least_exponent, Fraction(largest) * (1 + half / 2)]
    if dtype.is_float:
        step = Fraction(2) ** (1 - FORMATS[dtype].precision)
        near = [rounded(mark * (1 + side * step), dtype) for mark in marks for side in (-1, 0, 1)]
    else:
        near = [int(mark) + side for mark in marks for side in (-1, 0, 1)]
        near = [number for number in near if number <= ends(dtype)[1]]
    special = [x for x in operand_edges(dtype) if dtype is not tr.e4m3 or abs(x) != math.inf]
    return special + sorted({sign * size for size in near for sign in (1, -1)})
