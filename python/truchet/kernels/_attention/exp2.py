"""Exponentials by a polynomial, for GPUs whose special function unit cannot keep up."""

import truchet as tr
from truchet.kernels._floats import FRACTION_BITS, ROUNDER

LOWEST_EXPONENT = -127.0
"""With the bias of f32 this is an exponent field of zero."""

GROUP = 4
POLYNOMIAL_GROUPS = (44, 60, 76, 92)
"""The first columns of the groups that get the polynomial: an eighth of a block's 128."""
MORE_POLYNOMIAL_GROUPS = tuple(range(12, 128, 16))
"""A quarter. That takes more instructions, and pays where the products are short."""


def polynomial_exp2(x: tr.Tile) -> tr.Tile:
    """Good to 1.1e-4 below 128. It gives 0 for -inf, but no NaN for NaN."""
    x = tr.max(x, LOWEST_EXPONENT)
    rounded = x + ROUNDER
    f = x - (rounded - ROUNDER)
    # A fit of 2 ** f from -0.5 to 0.5. The integer part then goes into its exponent field.
    y = ((0.05500893 * f + 0.24221096) * f + 0.69328293) * f + 1.0
    return (y.bits() + (rounded.bits() << FRACTION_BITS)).bits(tr.f32)


def mixed_exp2(x: tr.Tile, polynomial_groups: tuple[int, ...] = POLYNOMIAL_GROUPS) -> tr.Tile:
    """Shares a block between the special function unit and the polynomial.

    No NaN is lost: it makes its row's maximum NaN, and so reaches the columns that keep it.
    """
    groups = []
    for first in range(0, x.shape[1], GROUP):
        group = x[:, first : first + GROUP]
        groups.append(polynomial_exp2(group) if first in polynomial_groups else tr.exp2(group))
    return tr.concat(groups, 1)
