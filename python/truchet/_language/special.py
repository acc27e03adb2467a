"""Sine, cosine and the error function, which the hardware gives only in part."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

from truchet._language.dtypes import f32, i32, i64, u32, u64
from truchet._language.functions import Real, apply_math, apply_real, exp2, minimum, mulhi, where
from truchet._language.values import Tile, full

_TURNS_PER_RADIAN = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E4107F
"""The first 200 bits after the point of 1 / (2 pi)."""
_WORD_BITS = 32
_FRACTION_BITS = 23
_EXPONENT_MASK = 0xFF
_LARGEST_EXPONENT = 254
_REDUCED_EXPONENTS = 128
"""How many exponents the finite numbers from 1.0 up have."""
_SIGN_BIT = 1 << 31

# Each series starts with its highest power. These two are Taylor's, in x * x, for |x| < 1.
_SINE_BY_X = tuple((-1) ** n / math.factorial(2 * n + 1) for n in reversed(range(6)))
_COSINE = tuple((-1) ** n / math.factorial(2 * n) for n in reversed(range(6)))
_ERF_BY_X = (
    7.85443626e-5,
    -8.01038113e-4,
    0.0051883515,
    -0.0268538259,
    0.112835854,
    -0.37612626,
    1.12837916,
)
"""A fit of erf(x) / x in x * x, for |x| < 1."""
_LOG2_ERFC = (
    2.67566938e-4,
    -0.0042394693,
    0.0314527638,
    -0.14864023,
    -0.92077738,
    -1.62596798,
    -5.11995575e-4,
)
"""A fit of log2(1 - erf(x)), from 1 to `_ERF_IS_ONE`."""
_ERF_IS_ONE = 4.0


def _evaluate(series: Sequence[float], x: Tile) -> Tile:
    total = x * series[0] + series[1]
    for coefficient in series[2:]:
        total = total * x + coefficient
    return total


def _get_window(shift: Tile) -> list[Tile]:
    """The lowest three words of `_TURNS_PER_RADIAN >> shift`."""
    starts = range(0, _TURNS_PER_RADIAN.bit_length(), _WORD_BITS)
    words = [full(shift.shape, _TURNS_PER_RADIAN >> at & 2**_WORD_BITS - 1, u32) for at in starts]
    for step in (2, 1):
        is_clear = shift & step * _WORD_BITS == 0
        words = [where(is_clear, *pair) for pair in zip(words, words[step:], strict=False)]
    rest = (shift % _WORD_BITS).to(u64)
    pairs = pairwise(word.to(u64) for word in words)
    return [((high << _WORD_BITS | low) >> rest).to(u32) for low, high in pairs]


def _get_turns(x: Tile) -> tuple[Tile, Tile]:
    """Whether `x` is finite and at least 1.0 in size, and if so, its fraction of a turn in 2^-64.

    It is the reduction that Angles.cpp explains, with enough bits even next to a zero of the sine.
    """
    bits = x.bits(u32)
    significand = bits & (1 << _FRACTION_BITS) - 1 | 1 << _FRACTION_BITS
    shift = _LARGEST_EXPONENT - (bits >> _FRACTION_BITS & _EXPONENT_MASK)
    low, middle, high = _get_window(shift)
    window = high.to(u64) << _WORD_BITS | middle.to(u64)
    turns = (significand.to(u64) * window + mulhi(significand, low).to(u64)).to(i64)
    return shift < _REDUCED_EXPONENTS, where(x < 0, -turns, turns)


def _precise_wave(x: Tile, quarters_ahead: int) -> Tile:
    """The sine of `x` plus so many quarters of a turn."""
    is_reduced, turns = _get_turns(x)
    nearest = where(is_reduced, ((turns + 2**61) >> 62).to(i32), 0) + quarters_ahead
    # What is left of the nearest quarter. The product with zero makes NaN of an infinity.
    rest = where(is_reduced, (turns << 2).to(f32) * (math.tau / 2**66), x * 0.0 + x)
    square = rest * rest
    sine, cosine = rest * _evaluate(_SINE_BY_X, square), _evaluate(_COSINE, square)
    value = where(nearest & 1 != 0, cosine, sine)
    return where(nearest & 2 != 0, -value, value)


def sin(x: Real, *, precise: bool = False) -> Real:
    """The sine of any angle in radians, to within 1e-6, or if `precise`, 3e-7 of its size."""
    return apply_real(
        "sin",
        x,
        math.sin,
        lambda x: _precise_wave(x, 0) if precise else apply_math("math.sin", False, x),
    )


def cos(x: Real, *, precise: bool = False) -> Real:
    """The cosine of any angle in radians, to within 1e-6, or if `precise`, 3e-7 of its size."""
    return apply_real(
        "cos",
        x,
        math.cos,
        lambda x: _precise_wave(x, 1) if precise else apply_math("math.cos", False, x),
    )


def _erf(x: Tile) -> Tile:
    size = abs(x)
    large = 1 - exp2(_evaluate(_LOG2_ERFC, minimum(size, _ERF_IS_ONE)))
    signed = (large.bits(u32) | x.bits(u32) & _SIGN_BIT).bits(f32)
    return where(size < 1, x * _evaluate(_ERF_BY_X, x * x), signed)


def erf(x: Real) -> Real:
    """The error function, to within 2e-7 of its size."""
    return apply_real("erf", x, math.erf, _erf)
