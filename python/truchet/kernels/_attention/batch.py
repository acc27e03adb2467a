"""The tensors that the attention kernels take, and what they require of their shapes."""

from typing import NamedTuple

import truchet as tr
from truchet.kernels._attention.jobs import Offsets


def check_heads(
    q: tr.Tensor, k: tr.Tensor, v: tr.Tensor, o: tr.Tensor, lse: tr.Tensor | None, *, rank: int
) -> None:
    tr.require_shape(q, (None,) * rank)
    *batch, length, heads, d = q.shape
    assert d in (64, 128, 256), f"the head dim is {d}, not 64, 128 or 256"
    tr.require_shape(k, (None,) * (rank - 1) + (d,))
    tr.require_shape(v, k.shape)
    tr.require_shape(o, q.shape)
    tr.require_shape(lse, (*batch, heads, length))
    tr.require(heads % tr.max(k.shape[-2], 1) == 0, "the heads of k must divide those of q")


class Batch(NamedTuple):
    """Attention's tensors. The batch is padded, or with `offsets` packed."""

    q: tr.Tensor
    k: tr.Tensor
    v: tr.Tensor
    o: tr.Tensor
    lse: tr.Tensor | None
    offsets: Offsets | None

    def check(self) -> None:
        q, k, v, o, lse, offsets = self
        if offsets is None:
            check_heads(q, k, v, o, lse, rank=4)
            tr.require_shape(k, (q.shape[0], None, None, None))
        else:
            check_heads(q, k, v, o, lse, rank=3)
            tr.require_shape(offsets.keys, offsets.queries.shape[:1])
