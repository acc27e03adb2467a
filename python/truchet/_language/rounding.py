"""Python's numbers, converted as the device converts its own."""

from __future__ import annotations

import math
import numbers
from typing import SupportsFloat

from truchet._language.dtypes import DType, e2m1, e8m0, f64
from truchet._native import compiler

_SATURATES_AT = {row["name"]: row["saturates_at"] for row in compiler.get_data_types()}


def to_double(number: SupportsFloat, dtype: DType) -> float:
    """A double that rounds to the value of `dtype` that is nearest to `number`."""
    # NumPy would compare its integers with a double by rounding them.
    exact = int(number) if isinstance(number, numbers.Integral) else number
    try:
        double = float(exact)
    except OverflowError:
        double = math.inf if exact > 0 else -math.inf  # type: ignore[operator]
    if dtype is not f64 and math.isfinite(double) and double != exact:
        # Of the two neighbours, the odd one is no tie, so the next rounding is as the only one.
        is_even = double / math.ulp(double) % 2 == 0
        direction = math.inf if exact > double else -math.inf  # type: ignore[operator]
        double = math.nextafter(double, direction) if is_even else double
    largest = _SATURATES_AT.get(dtype.name) or math.inf
    if math.isnan(double):
        return largest if dtype is e2m1 else double
    double = math.copysign(min(abs(double), largest), double)
    return _to_power_of_two(max(abs(double), 1 / largest)) if dtype is e8m0 else double


def _to_power_of_two(magnitude: float) -> float:
    """The nearest, with ties going up."""
    fraction, exponent = math.frexp(magnitude)
    return math.ldexp(1.0 if fraction >= 0.75 else 0.5, exponent)


def to_integer(number: float, dtype: DType) -> int:
    """A float goes towards zero and saturates. An integer is left as it is."""
    if isinstance(number, numbers.Integral):
        return int(number)
    low, high = dtype._range
    if number != number:
        # As the device converts it.
        return low if dtype.bits == 64 else 0
    if abs(number) == math.inf:
        return high if number > 0 else low
    return min(max(int(number), low), high)


def extreme(name: str, a: float, b: float) -> float:
    """The "max" or the "min", which keeps NaN and takes -0.0 to be less than 0.0."""
    if a != a or b != b:
        return math.nan
    choose = max if name == "max" else min
    if a == b == 0:
        return choose(a, b, key=lambda zero: math.copysign(1, zero))
    return choose(a, b)
