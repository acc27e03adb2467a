"""The indexer's backward pass, over the keys that each query has selected."""

from functools import partial

import truchet as tr
from truchet.kernels._indexer import backward_blackwell, backward_hopper
from truchet.kernels._indexer.backward_parts import Pass
from truchet.kernels._indexer.backward_sums import D, Sums
from truchet.kernels._indexer.scores import HEADS
from truchet.kernels._targets import TARGETS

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
    stages: int = 3,
) -> None:
    """dq, dk, dw = the gradients of the scores of k[indices], given theirs in `grad`

    `truchet.ops.indexer_backward` gives the shapes. A launch adds dK up in a workspace and the next
    converts it. With `deterministic`, one before them chooses the units of its fixed point. A CTA
    holds `stages` blocks of keys.
    """
    tr.require_shape(q, (None, None, None, D))
    assert q.shape[2] in HEADS, f"there are {q.shape[2]} heads, but there must be 32 or 64"
    assert q.dtype == k.dtype == tr.bf16, "q and k must be bf16"
    assert indices.dtype in (tr.i32, tr.i64), "indices must be i32 or i64"
    tr.require_shape(k, (q.shape[0], None, D))
    tr.require_shape(w, q.shape[:3])
    tr.require_shape(indices, (*q.shape[:2], None))
    for gradient, x in (dq, q), (dk, k), (dw, w), (grad, indices):
        tr.require_shape(gradient, x.shape)
    sums = Sums(k, indices, deterministic)
    run = Pass(q, k, w, indices, grad, dq, dw, scale, sums, stages)
    tr.launches(
        *[partial(sums.find_bounds, q, w, grad)] * deterministic,
        partial(SCHEDULES[tr.target().mma].differentiate, run),
        partial(sums.convert, dk, scale),
    )
