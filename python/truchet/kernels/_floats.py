"""The constants of f32, which has a sign, 8 bits of exponent and 23 of fraction."""

import math
from typing import TypeVar

import truchet as tr

Real = TypeVar("Real", tr.Tile, tr.Scalar)

FRACTION_BITS = 23
EXPONENT_BIAS = 127
INFINITY = 0x7F800000
"""The bits of infinity, which are also the mask of the exponent."""
MAGNITUDE = 0x7FFFFFFF
"""The mask of all but the sign. Magnitudes are ordered as these bits are, with NaN on top."""
SMALLEST_NORMAL = 2.0**-126
"""Its reciprocal is finite."""
ROUNDER: float = 1.5 * 2**FRACTION_BITS
"""Adding it leaves the nearest integer, in two's complement, in the low bits of an f32."""
LOG2E = math.log2(math.e)
"""Turns an exponent of e into one of 2, which is the base of the hardware's exponential."""


def invert_power(x: Real) -> Real:
    """1 / the greatest power of two that is at most `x`, which is a normal number below 2^127."""
    # A biased exponent is negated by taking it from twice the bias.
    return ((2 * EXPONENT_BIAS << FRACTION_BITS) - (x.bits() & INFINITY)).bits(tr.f32)
