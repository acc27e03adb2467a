"""The indexer's backward pass, over the keys that each query has selected."""

import truchet as tr
from truchet.kernels._indexer import backward_blackwell, backward_hopper
from truchet.kernels._indexer.backward_parts import Problem
from truchet.kernels._indexer.backward_sums import DkSums
from truchet.kernels._indexer.sizes import HEAD_DIM, HEADS
from truchet.kernels._targets import TARGETS

SCHEDULES = {"wgmma": backward_hopper.differentiate, "tcgen05": backward_blackwell.differentiate}
STATIC = {"q": [2, 3], "dq": [2, 3], "k": [2], "dk": [2], "w": [2], "dw": [2]}
EXAMPLE = {
    **dict.fromkeys(("q", "dq"), "bf16[1,6,64,128]"),
    **dict.fromkeys(("k", "dk"), "bf16[1,300,128]"),
    **dict.fromkeys(("w", "dw"), "f32[1,6,64]"),
    "indices": "i32[1,6,256]",
    "grad": "f32[1,6,256]",
    "scale": "f32:1",
}


@tr.kernel(static=STATIC, example=EXAMPLE, targets=TARGETS, dependent_launch=True)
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
    tr.require_shape(q, (None, None, None, HEAD_DIM))
    batches, queries, heads, _ = q.shape
    assert heads in HEADS, f"there are {heads} heads, but there must be 32 or 64"
    assert q.dtype == k.dtype == tr.bf16, "q and k must be bf16"
    assert indices.dtype in (tr.i32, tr.i64), "indices must be i32 or i64"
    tr.require_shape(k, (batches, None, HEAD_DIM))
    tr.require_shape(w, (batches, queries, heads))
    tr.require_shape(indices, (batches, queries, None))
    tr.require_shape(dq, q.shape)
    tr.require_shape(dk, k.shape)
    tr.require_shape(dw, w.shape)
    tr.require_shape(grad, indices.shape)

    dk_sums = DkSums(k, indices, is_fixed_point=deterministic)
    problem = Problem(q, k, w, indices, grad, dq, dw, dk_sums, scale)
    differentiate = SCHEDULES[tr.target().mma]
    launches = [lambda: differentiate(problem, stages), lambda: dk_sums.convert(dk, scale)]
    if deterministic:
        launches.insert(0, lambda: dk_sums.find_bounds(q, w, grad))
    tr.launches(*launches)
