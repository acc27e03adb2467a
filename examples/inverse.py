"""Inverts unit lower-triangular matrices, as the chunks of a delta-rule attention need."""

import truchet as tr

BLOCK = 16
IN_EVERY_LANE = "(32,16):(0,1)"
ONE_FOR_EACH_LANE = "((16,2),1):((1,0),0)"


def substitute(block):
    """Row i of the inverse is e_i - sum of L[i, j] * row j. Each lane works on one column."""
    rows = []
    for i in range(BLOCK):
        row = (tr.arange(BLOCK) == i).to(tr.f32).with_layout(ONE_FOR_EACH_LANE)
        factors = tr.load(block[i], layout=IN_EVERY_LANE)
        for j in range(i):
            row -= factors[j] * rows[j]
        rows.append(row)
    tr.copy(tr.concat([row[None] for row in rows]), block)


def merge(quad):
    """The inverse of [[A, 0], [F, H]] has -H^-1 F A^-1 in the place of F."""
    tr.copy(tr.mma(quad[1, 0], quad[0, 0]), quad[1, 0])
    tr.copy(-tr.mma(quad[1, 1], quad[1, 0]), quad[1, 0])


def invert(t):
    """Turns a strictly lower L of 64 rows, in shared memory, into the inverse of I + L."""
    with tr.each_warp(4) as w:
        substitute(t.tiled(BLOCK, BLOCK)[w, w])
    with tr.each_warp(2) as w:
        merge(t.tiled(32, 32)[w, w].tiled(BLOCK, BLOCK))
    merge(t.tiled(32, 32))


@tr.kernel(example={"lower": "f32[4,64,64]", "out": "f32[4,64,64]"}, static={"lower": [1, 2]})
def inverse(lower: tr.Tensor, out: tr.Tensor):
    """out[b] is the inverse of the identity plus what lies below the diagonal of lower[b]."""
    b = tr.grid(lower.shape[0])
    t = tr.shared(tr.tile(tr.f32, 64, 64))
    with tr.role("all", warps=4):
        i, j = tr.coords(t)
        tr.copy(tr.where(j < i, tr.load(lower[b]), 0), t)
        invert(t)
        tr.copy(tr.load(t), out[b, :64, :64])
