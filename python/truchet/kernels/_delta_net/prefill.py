"""Chunked prefill, in two launches.

The first prepares every chunk of 64 tokens at once: all that does not depend on the state. The
second carries each head's state through its chunks. So even one sequence of few heads fills the GPU
for most of the work.
"""

from typing import Any

import truchet as tr
from truchet.kernels._delta_net.chunks import Batch, Prepared
from truchet.kernels._delta_net.gates import Gates
from truchet.kernels._delta_net.prepare import prepare
from truchet.kernels._delta_net.scan import scan
from truchet.kernels._targets import TARGETS

EXAMPLE = dict.fromkeys("qvow", "bf16[1,100,2,128]") | dict.fromkeys("kb", "bf16[1,100,2,128]=0.08")
EXAMPLE |= {"g": "f32[1,100,2,128]=-0.1", "final": "f32[1,2,128,128]", "scale": "f32:0.09"}


@tr.kernel(static={name: [-1] for name in "qkvo"}, example=EXAMPLE, targets=TARGETS)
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
    *,
    normalize: bool = False,
    activate: bool = False,
    lower_bound: float | None = None,
    beta_range: int = 0,
    columns: int = 128,
    stages: int | None = None,
) -> None:
    """For each token, S = exp(g) * S; S += k (w * v - S.T (b * k)).T; o = scale * S.T q

    q and k are [B,T,H,K], v and o [B,T,HV,V], and the states [N,HV,K,V] in f32. The gates' shapes
    choose the model, as in `Gates`; H divides their heads, which divide HV. With the offsets `cu`
    the batch is packed, and B is 1. A CTA carries at most so many `columns` of a state, and
    holds `stages` chunks.
    """
    assert columns in (64, 128), "columns must be 64 or 128"
    gates, batch = Gates(g, b, w, a_log, dt_bias, activate, lower_bound, beta_range), Batch(q, cu)
    check_operands(q, k, v, o, gates, batch, (initial, final))
    prepared = Prepared(batch, b.shape[2], q, gates.is_per_channel, normalize)
    columns = min(columns, v.shape[3])
    if stages is None:
        stages = 2 if gates.is_per_channel else 3
    tr.launches(
        lambda: prepare(q, k, scale, gates, normalize, batch, prepared),
        lambda: scan(q, k, v, w, o, initial, final, batch, prepared, columns, stages),
    )


def check_operands(q: Any, k: Any, v: Any, o: Any, gates: Gates, batch: Batch, states: Any) -> None:
    g, b, w = gates.g, gates.b, gates.w
    gated = v if b is None else b
    tr.require_shape(q, (None,) * 4)
    tr.require_shape(v, (*q.shape[:2], None, None))
    assert {q.shape[3], v.shape[3]} <= {64, 128}, "the head dims must be 64 or 128"
    assert w is None or gates.is_per_channel, "gates b and w need a decay for each channel"
    is_plain = all(x is None for x in (gates.a_log, gates.dt_bias, gates.lower_bound))
    assert gates.activate or is_plain, "a_log, dt_bias and lower_bound need activate"
    tr.require(batch.cu is None or q.shape[0] == 1, "a packed batch must have B = 1")
    tr.require_shape(k, q.shape)
    for x in o, w:
        tr.require_shape(x, v.shape)
    heads, d = gated.shape[2], q.shape[3]
    by_head, by_channel = (*q.shape[:2], heads), (*q.shape[:2], heads, d)
    tr.require_shape(g, by_channel if gates.is_per_channel else by_head)
    tr.require_shape(b, by_head if w is None else by_channel)
    tr.require_shape(gates.a_log, (heads,))
    tr.require_shape(gates.dt_bias, (heads * d if gates.is_per_channel else heads,))
    for state in states:
        tr.require_shape(state, (batch.count, v.shape[2], d, v.shape[3]))
    for few, many in (q, gated), (gated, v):
        tr.require(many.shape[2] % tr.max(few.shape[2], 1) == 0, "the heads must divide")
