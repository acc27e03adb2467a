"""The inverse of a unit lower-triangular matrix.

Substitution inverts the diagonal blocks in f32, and tensor cores then merge them in tf32. A
series in powers of the matrix would be shorter, but its terms explode when rows are alike.
"""

import truchet as tr
from truchet.layout import Layout, make_layout

_SIZE = 64
_BLOCK = 16
"""The rows of a warp's MMA, which merges these blocks."""

# Layouts of one row of a block, as a warp's lanes and then each lane's values.
_IN_EVERY_LANE = make_layout(Layout(32, 0), Layout(_BLOCK, 1))
_ONE_FOR_EACH_LANE = make_layout(Layout((_BLOCK, 32 // _BLOCK), (1, 0)), Layout(1, 0))


def _substitute(block: tr.Tensor) -> None:
    """Row i of the inverse is e_i - sum of L[i, j] * row j. Each lane works on one column."""
    rows: list[tr.Tile] = []
    for i in range(_BLOCK):
        row = (tr.arange(_BLOCK) == i).to(tr.f32).with_layout(_ONE_FOR_EACH_LANE)
        factors = tr.load(block[i], layout=_IN_EVERY_LANE)
        for j in range(i):
            row -= factors[j] * rows[j]
        rows.append(row)
    tr.copy(tr.concat([row[None] for row in rows]), block)


def _merge(square: tr.Tensor) -> None:
    """The inverse of [[A, 0], [F, H]] has -H^-1 F A^-1 in the place of F."""
    half = square.shape[0] // 2
    quarters = square.tiled(half, half)
    a_inverse = quarters[0, 0]
    f = quarters[1, 0]
    h_inverse = quarters[1, 1]
    tr.copy(tr.mma(f, a_inverse), f)
    tr.copy(-tr.mma(h_inverse, f), f)


def invert_unit_lower(lower: tr.Tensor) -> None:
    """Turns a strictly lower L into the inverse of I + L, in place, in a role of four warps.

    L is 64 by 64, of f32, in shared memory, with zeros on and above its diagonal.
    """
    assert lower.shape == (_SIZE, _SIZE) and lower.dtype is tr.f32, f"cannot invert {lower!r}"
    with tr.each_warp(4) as w:
        _substitute(lower.tiled(_BLOCK, _BLOCK)[w, w])
    with tr.each_warp(2) as w:
        _merge(lower.tiled(2 * _BLOCK, 2 * _BLOCK)[w, w])
    _merge(lower)
