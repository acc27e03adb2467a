"""Inverts unit lower-triangular matrices, as the chunks of a delta-rule attention need."""

import truchet as tr
from truchet.library import invert_unit_lower


@tr.kernel(example={"lower": "f32[4,64,64]", "out": "f32[4,64,64]"}, static={"lower": [1, 2]})
def inverse(lower: tr.Tensor, out: tr.Tensor) -> None:
    """out[b] is the inverse of the identity plus what lies below the diagonal of lower[b]."""
    b = tr.grid(lower.shape[0])
    t = tr.shared(tr.tile(tr.f32, 64, 64))
    with tr.role("all", warps=4):
        i, j = tr.coords(t)
        tr.copy(tr.where(j < i, tr.load(lower[b]), 0), t)
        invert_unit_lower(t)
        tr.copy(tr.load(t), out[b, :64, :64])
