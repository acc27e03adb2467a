"""Chunked prefill, in two launches, or in the one of `fused.py`.

Of two, the first prepares every chunk of 64 tokens at once: all that does not depend on the state.
The second carries each head's state through its chunks. So even one sequence of few heads fills the
GPU for most of the work.
"""

from collections.abc import Callable
from functools import partial

import truchet as tr
from truchet.kernels._delta_net.batch import Batch
from truchet.kernels._delta_net.fused import fuse
from truchet.kernels._delta_net.gates import Gates
from truchet.kernels._delta_net.pool import Pool
from truchet.kernels._delta_net.prepare import prepare
from truchet.kernels._delta_net.prepared import Prepared
from truchet.kernels._delta_net.problem import Problem
from truchet.kernels._delta_net.scan import count_stages, scan
from truchet.kernels._delta_net.split import Split
from truchet.kernels._targets import TARGETS

EXAMPLE = {
    **dict.fromkeys(("q", "v", "o", "w"), "bf16[1,100,2,128]"),
    **dict.fromkeys(("k", "b"), "bf16[1,100,2,128]=0.08"),
    "g": "f32[1,100,2,128]=-0.1",
    "final": "f32[1,2,128,128]",
    "scale": "f32:0.09",
}


@tr.kernel(
    static={name: [-1] for name in "qkvo"}, example=EXAMPLE, targets=TARGETS, dependent_launch=True
)
def delta_net(
    q: tr.Tensor,
    k: tr.Tensor,
    v: tr.Tensor,
    o: tr.Tensor,
    scale: float,
    g: tr.Tensor | None,
    b: tr.Tensor,
    w: tr.Tensor | None = None,
    initial: tr.Tensor | None = None,
    final: tr.Tensor | None = None,
    cu: tr.Tensor | None = None,
    a_log: tr.Tensor | None = None,
    dt_bias: tr.Tensor | None = None,
    indices: tr.Tensor | None = None,
    chunk_states: tr.Tensor | None = None,
    segment_chunks: int | None = None,
    *,
    normalize: bool = False,
    activate: bool = False,
    lower_bound: float | None = None,
    beta_range: int = 0,
    columns: int = 128,
    stages: int | None = None,
    fused: bool = False,
    inplace: bool = False,
) -> None:
    """For each token, S = exp(g) * S; S += k (w * v - S.T (b * k)).T; o = scale * S.T q

    q and k are [B,T,H,K], v and o [B,T,HV,V], and the states [N,HV,K,V]. The gates' shapes
    choose the model, as in `Gates`; H divides their heads, which divide HV. With the offsets `cu`
    the batch is packed, and B is 1. A CTA carries at most so many `columns` of a state, and
    holds `stages` chunks.

    With `indices`, `initial` is a pool, where sequence n has slot `indices[n]`. With `inplace` the
    final states go back there. `chunk_states`, of [B,chunks,HV,K,V], gets the state with which
    each chunk starts.

    With `segment_chunks`, each sequence is cut into segments of at most so many chunks, which are
    scanned side by side. With `fused`, one launch both prepares and scans, which moves less than
    half the bytes, but needs about as many states as the GPU has SMs.
    """
    # The columns of a state are the rows of the scan's MMAs, which have 64 or 128.
    assert columns in (64, 128), "columns must be 64 or 128"
    gates = Gates(g, b, w, activate, a_log, dt_bias, lower_bound, beta_range)
    pool = Pool(indices, inplace=inplace)
    assert not pool.has_drafts, "indices must be [N]"
    problem = Problem(
        q, k, v, o, initial, final, scale, normalize, gates, Batch(q, cu), pool, chunk_states
    )
    problem.check()
    if fused:
        assert segment_chunks is None, "fused takes no segment_chunks"
        fuse(problem, columns=min(columns, problem.dv), stages=stages)
        return
    prepared = Prepared(problem)
    if stages is None:
        stages = count_stages(problem)
    launches: list[Callable[[], None]] = [partial(prepare, problem, prepared)]
    if segment_chunks is not None:
        split = Split(problem, prepared, segment_chunks)
        problem = split.find_entries()
        launches += split.launches
    tr.launches(
        *launches, partial(scan, problem, prepared, columns=min(columns, problem.dv), stages=stages)
    )
