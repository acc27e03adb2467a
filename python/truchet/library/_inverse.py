"""The inverse of a unit lower-triangular matrix.

Substitution inverts the diagonal blocks in f32, and tensor cores then merge them in tf32. A
series in powers of the matrix would be shorter, but its terms explode when rows are alike.
"""

import truchet as tr

_BLOCK = 16
_IN_EVERY_LANE = "(32,16):(0,1)"
_ONE_FOR_EACH_LANE = "((16,2),1):((1,0),0)"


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
    quad = square.tiled(square.shape[0] // 2, square.shape[0] // 2)
    tr.copy(tr.mma(quad[1, 0], quad[0, 0]), quad[1, 0])
    tr.copy(-tr.mma(quad[1, 1], quad[1, 0]), quad[1, 0])


def invert_unit_lower(lower: tr.Tensor) -> None:
    """Turns a strictly lower L into the inverse of I + L, in place, in a role of four warps.

    L is 64 by 64, of f32, in shared memory, with zeros on and above its diagonal.
    """
    assert lower.shape == (64, 64) and lower.dtype is tr.f32, f"cannot invert {lower!r}"
    with tr.each_warp(4) as w:
        _substitute(lower.tiled(_BLOCK, _BLOCK)[w, w])
    with tr.each_warp(2) as w:
        _merge(lower.tiled(32, 32)[w, w])
    _merge(lower)
