"""The indexer's backward pass, over the keys that each query has selected."""

from functools import partial

import truchet as tr
from truchet.kernels._indexer import backward_blackwell, backward_hopper
from truchet.kernels._indexer.backward_parts import Pass
from truchet.kernels._indexer.backward_sums import D, Sums
from truchet.kernels._indexer.scores import HEADS, TARGETS

SCHEDULES = {"wgmma": backward_hopper, "tcgen05": backward_blackwell}
_STATIC = {"q": [2, 3], "dq": [2, 3], "k": [2], "dk": [2], "w": [2], "dw": [2]}
EXAMPLE = {
    **dict.fromkeys(("q", "dq"), "bf16[1,6,64,128]"),
    **dict.fromkeys(("k", "dk"), "bf16[1,300,128]"),
    **dict.fromkeys(("w", "dw"), "f32[1,6,64]"),
    "indices": "i32[1,6,256]",
    "grad": "f32[1,6,256]",
    "scale": "f32:1",
}


@tr.kernel(static=_STATIC, example=EXAMPLE, targets=TARGETS)
def indexer_backward(
    q: tr.Tensor,
    k: tr.Tensor,
    w: tr.Tensor,
    indices: tr.Tensor,
    grad: tr.Tensor,
    dq: tr.Tensor,
    dk: tr.Tensor,
    dw: tr.Tensor,
    scale: float,
    *,
    deterministic: bool = False,
) -> None:
    """dq, dk, dw = the gradients of the scores of k[indices], given theirs in `grad`

    `truchet.ops.indexer_backward` gives the shapes. A launch adds dK up in a workspace and the next
    converts it. With `deterministic`, one before them chooses the units of its fixed point.
    """
    assert len(q.shape) == 4, "q must have rank 4"
    assert len(k.shape) == len(indices.shape) == 3, "k and indices must have rank 3"
    assert q.shape[2] in HEADS, f"there are {q.shape[2]} heads, but there must be 32 or 64"
    assert q.shape[3] == D, f"the head dim is {q.shape[3]}, but must be {D}"
    assert q.dtype == k.dtype == tr.bf16, "q and k must be bf16"
    assert indices.dtype in (tr.i32, tr.i64), "indices must be i32 or i64"
    keys, slots = (q.shape[0], k.shape[1], D), (*q.shape[:2], indices.shape[2])
    shapes = q.shape, keys, keys, q.shape[:3], q.shape[:3], slots, slots
    for x, shape in zip((dq, k, dk, w, dw, indices, grad), shapes, strict=True):
        assert len(x.shape) == len(shape), "the operands' ranks must agree"
        for one, other in zip(x.shape, shape, strict=True):
            tr.require(one == other, "the operands' shapes must agree")
    sums = Sums(k, indices, deterministic)
    run = Pass(q, k, w, indices, grad, dq, dw, scale, sums)
    tr.launches(
        *[partial(sums.find_bounds, q, w, grad)] * deterministic,
        partial(SCHEDULES[tr.target().mma].differentiate, run),
        partial(sums.convert, dk, scale),
    )
