"""Attention's forward pass."""

from typing import Any

import truchet as tr
from truchet.kernels._attention import blackwell, hopper
from truchet.kernels._attention.softmax import Scoring
from truchet.library import Mask, Window

SCHEDULES = {"wgmma": hopper.attend, "tcgen05": blackwell.attend}
TARGETS = ("sm_90a", "sm_100a", "sm_103a", "sm_107", "sm_100f")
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
) -> None:
    """o[B,Lq,H,D] = softmax(scale * q @ k.T) @ v, where k and v are [B,Lk,Hk,D] and lse [B,H,Lq]

    With the offsets `cu_q` and `cu_k` the batch is packed, and no tensor has a mode B. Without
    `score`, the scale must be positive.
    """
    check_operands(q, k, v, o, lse, cu_q, cu_k)
    SCHEDULES[tr.target().mma](q, k, v, o, lse, cu_q, cu_k, Scoring(scale, mask, score))


def check_operands(q: Any, k: Any, v: Any, o: Any, lse: Any, cu_q: Any, cu_k: Any) -> None:
    rank = 4 if cu_q is None else 3
    assert (cu_q is None) == (cu_k is None), "a packed batch needs both cu_q and cu_k"
    assert all(len(x.shape) == rank for x in (q, k, v, o)), f"q, k, v and o must have rank {rank}"
    assert q.shape[-1] in (64, 128, 256), f"the head dim is {q.shape[-1]}, not 64, 128 or 256"
    pairs = [*zip(q.shape, o.shape, strict=True), *zip(k.shape, v.shape, strict=True)]
    pairs += [(q.shape[0], k.shape[0]) if cu_q is None else (cu_q.shape[0], cu_k.shape[0])]
    if lse is not None:
        pairs += zip(lse.shape, (*q.shape[:-3], q.shape[-2], q.shape[-3]), strict=True)
    for one, other in (*pairs, (q.shape[-1], k.shape[-1])):
        tr.require(one == other, "the operands' shapes must agree")
    tr.require(q.shape[-2] % tr.max(k.shape[-2], 1) == 0, "the heads of k must divide those of q")
