"""The bits of an f32: a sign, 8 of exponent and 23 of fraction."""

from typing import TypeVar

import truchet as tr

Real = TypeVar("Real", tr.Tile, tr.Scalar)

FRACTION_BITS = 23
INFINITY = 0x7F800000
"""The bits of infinity, which are also the mask of the exponent."""
MAGNITUDE = 0x7FFFFFFF
"""The mask of all but the sign. Magnitudes are ordered as these bits are, with NaN on top."""


def invert_power(x: Real) -> Real:
    """1 / the greatest power of two that is at most `x`, which is a normal number below 2^127."""
    # With its bias of 127, an exponent is negated by taking it from 254.
    return ((254 << FRACTION_BITS) - (x.bits() & INFINITY)).bits(tr.f32)
