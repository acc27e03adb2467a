"""The indexer's scores.

Keys are the rows of each product, and the heads of a few queries its columns. So a thread keeps
the weights of its columns in registers for a whole job, and sums over heads mostly by itself.
"""

import truchet as tr
from truchet.kernels._indexer import scores_blackwell, scores_hopper
from truchet.kernels._indexer.keys import Keys
from truchet.kernels._indexer.ranges import KeyRanges
from truchet.kernels._indexer.scores_parts import Problem
from truchet.kernels._indexer.sizes import check_heads
from truchet.kernels._targets import TARGETS

SCHEDULES = {"wgmma": scores_hopper.score, "tcgen05": scores_blackwell.score}
STATIC = {"q": [-2, -1], "k": [-1], "w": [-1], "q_scale": [-1]}
EXAMPLE = {
    "q": "bf16[1,24,64,128]",
    "k": "bf16[1,256,128]",
    "w": "f32[1,24,64]",
    "scores": "f32[1,24,256]",
    "scale": "f32:1",
    "offset": "i32:232",
}


@tr.kernel(static=STATIC, example=EXAMPLE, targets=TARGETS)
def indexer(
    q: tr.Tensor,
    k: tr.Tensor,
    w: tr.Tensor,
    scores: tr.Tensor,
    scale: float,
    starts: tr.Tensor | None = None,
    ends: tr.Tensor | None = None,
    ratio: int = 1,
    offset: int = 0,
    q_scale: tr.Tensor | None = None,
    k_scale: tr.Tensor | None = None,
    table: tr.Tensor | None = None,
    *,
    fill: bool = True,
    stages: int | None = None,
    page: int | None = None,
) -> None:
    """scores[B,Sq,Sk] = scale * sum over H of w[B,Sq,H] * relu(q[B,Sq,H,D] @ k[B,Sk,D].T)

    Query t has the keys from `starts[b,t]`, or 0, up to `ends[b,t]`, or `(offset + t + 1) //
    ratio`. Its other scores are -inf, or without `fill` are left as they were. `q_scale[B,Sq,H]`
    and `k_scale[B,Sk]` multiply q and k, and must not be negative. A CTA holds `stages` blocks of
    keys. With a `table[B,pages]`, k is [pages,page,D] and `k_scale` [pages,page], and a sequence's
    Sk keys are the slots of its pages.
    """
    check_heads(q)
    batches, queries, heads, head_dim = q.shape
    assert q.dtype == k.dtype and q.dtype in (tr.bf16, tr.e4m3), "q and k must be bf16 or e4m3"
    keys = Keys(k, k_scale, table, page)
    keys.check(batches, head_dim)
    tr.require_shape(scores, (batches, queries, keys.count))
    tr.require_shape(w, (batches, queries, heads))
    tr.require_shape(q_scale, (batches, queries, heads))
    ranges = KeyRanges(batches, queries, keys.count, starts, ends, ratio, offset)
    problem = Problem(q, keys, w, scores, scale, q_scale, ranges, fill)
    SCHEDULES[tr.target().mma](problem, stages)
