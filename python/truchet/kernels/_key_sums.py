"""How the backward passes over selected keys add up a key's gradient with atomics.

Four lanes share a row of an MMA's result, and take its columns in turn, a pair each. The sums keep
the columns in another order, in which those lanes add to neighbouring places and so fill sectors.

The sums are f32, or 64-bit fixed point for a result that does not depend on the order. A key then
has a unit of its own: a power of two, which comes from the bits of a bound on its terms.
"""

import math

import truchet as tr
from truchet.kernels._floats import EXPONENT_BIAS, FRACTION_BITS, INFINITY, invert_power
from truchet.kernels._hardware import COLUMNS_PER_LANE, LANES_PER_ROW, VECTOR_OF_32_BITS
from truchet.kernels._layouts import transpose_columns

PAIRS_PER_VECTOR = VECTOR_OF_32_BITS // COLUMNS_PER_LANE

# The bits of the least and the greatest power of two whose inverses are normal numbers too.
LEAST_POWER = 1 << FRACTION_BITS
GREATEST_POWER = (2 * EXPONENT_BIAS - 1) << FRACTION_BITS


def to_float_order(x: tr.Tile) -> tr.Tile:
    """Two of a lane's pairs come together, so that it adds 16 bytes at once."""
    return transpose_columns(x, PAIRS_PER_VECTOR, LANES_PER_ROW, run=COLUMNS_PER_LANE)


def from_float_order(x: tr.Tile) -> tr.Tile:
    return transpose_columns(x, LANES_PER_ROW, PAIRS_PER_VECTOR, run=COLUMNS_PER_LANE)


def to_integer_order(x: tr.Tile) -> tr.Tile:
    """An atomic adds one integer, so the first columns of the lanes' pairs come together."""
    return transpose_columns(x, LANES_PER_ROW, COLUMNS_PER_LANE)


def from_integer_order(x: tr.Tile) -> tr.Tile:
    return transpose_columns(x, COLUMNS_PER_LANE, LANES_PER_ROW)


def find_factors(bounds: tr.Tile) -> tr.Tile:
    """What makes each key's terms less than 2, but for rounding."""
    return invert_power(tr.clamp(bounds, LEAST_POWER, GREATEST_POWER).bits(tr.f32))


def find_units(bounds: tr.Tile) -> tr.Tile:
    """Undoes `find_factors`. Integers cannot carry a term that was not finite, but a bound does."""
    return tr.where(bounds < INFINITY, invert_power(find_factors(bounds)), math.nan)
