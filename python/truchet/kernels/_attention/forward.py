"""Attention's forward pass."""

from typing import Any

import truchet as tr
from truchet.kernels._attention import blackwell, hopper
from truchet.kernels._attention.knobs import Knobs
from truchet.kernels._attention.softmax import Scoring
from truchet.kernels._targets import TARGETS
from truchet.library import Mask, Window

SCHEDULES = {"wgmma": hopper.attend, "tcgen05": blackwell.attend}
EVERYTHING = Window()
_MATRIX = "bf16[1,300,2,128]"
EXAMPLE = dict.fromkeys("qkvo", _MATRIX) | {"lse": "f32[1,2,300]", "scale": "f32:0.09"}


@tr.kernel(static={name: [-1] for name in "qkvo"}, example=EXAMPLE, targets=TARGETS)
def attention(
    q: tr.Tensor,
    k: tr.Tensor,
    v: tr.Tensor,
    o: tr.Tensor,
    lse: tr.Tensor | None,
    scale: float,
    cu_q: tr.Tensor | None = None,
    cu_k: tr.Tensor | None = None,
    *,
    mask: Mask = EVERYTHING,
    score: Any = None,
    bm: int = 0,
    bn: int = 0,
    stages: int = 0,
    registers: tuple[int, ...] = (),
) -> None:
    """o[B,Lq,H,D] = softmax(scale * q @ k.T) @ v, where k and v are [B,Lk,Hk,D] and lse [B,H,Lq]

    With the offsets `cu_q` and `cu_k` the batch is packed, and no tensor has a mode B. Without
    `score`, the scale must be positive. Unless they are given, the target's schedule chooses a
    job's `bm` queries, a block's `bn` keys, their `stages` and its roles' `registers`.
    """
    check_operands(q, k, v, o, lse, cu_q, cu_k)
    scoring, knobs = Scoring(scale, mask, score), Knobs(bm, bn, stages, registers)
    SCHEDULES[tr.target().mma](q, k, v, o, lse, cu_q, cu_k, scoring, knobs)


def check_operands(q: Any, k: Any, v: Any, o: Any, lse: Any, cu_q: Any, cu_k: Any) -> None:
    assert (cu_q is None) == (cu_k is None), "a packed batch needs both cu_q and cu_k"
    check_heads(q, k, v, o, lse, 4 if cu_q is None else 3)
    if cu_q is None:
        tr.require_shape(k, (q.shape[0], None, None, None))
    else:
        tr.require_shape(cu_k, cu_q.shape[:1])


def check_heads(q: Any, k: Any, v: Any, o: Any, lse: Any, rank: int) -> None:
    tr.require_shape(q, (None,) * rank)
    *batch, length, heads, d = q.shape
    assert d in (64, 128, 256), f"the head dim is {d}, not 64, 128 or 256"
    tr.require_shape(k, (None,) * (rank - 1) + (d,))
    tr.require_shape(v, k.shape)
    tr.require_shape(o, q.shape)
    tr.require_shape(lse, (*batch, heads, length))
    tr.require(heads % tr.max(k.shape[-2], 1) == 0, "the heads of k must divide those of q")
