"""The tensors that the attention kernels take, and what they require of their shapes and types."""

from dataclasses import dataclass

import truchet as tr
from truchet.kernels._attention.descales import NO_DESCALES, Descales
from truchet.kernels._attention.sequences import Sequences
from truchet.kernels._hardware import VECTOR_BYTES
from truchet.kernels._sizes import count_bytes, round_up

WIDEST_HEAD = 256
MMA_DEPTH_BYTES = 32
"""Of a row of each operand, along K, in one MMA instruction."""


def pad_width(x: tr.Tensor, row_bytes: int = MMA_DEPTH_BYTES) -> int:
    """The columns of a tile for the heads of `x`, if its rows are multiples of so many bytes.

    TMA fills the columns that `x` lacks with zeros, and does not store them.
    """
    return round_up(x.shape[-1], row_bytes // count_bytes(x.dtype))


def check_head_dim(x: tr.Tensor, name: str) -> None:
    d = x.shape[-1]
    step = VECTOR_BYTES // count_bytes(x.dtype)
    assert d % step == 0 and 0 < d <= WIDEST_HEAD, (
        f"the head dim of {name} is {d}, not a multiple of {step} up to {WIDEST_HEAD}"
    )


def check_types(q: tr.Tensor, k: tr.Tensor, v: tr.Tensor, o: tr.Tensor) -> None:
    assert q.dtype in (tr.f16, tr.bf16, tr.e4m3), f"q is {q.dtype}, not f16, bf16 or e4m3"
    assert k.dtype in (q.dtype, tr.e4m3), f"k is {k.dtype}, but must be e4m3 or of q's type"
    like_k = (tr.e4m3,) if k.dtype == tr.e4m3 else (tr.f16, tr.bf16)
    assert v.dtype in like_k, f"v is {v.dtype}, but k is {k.dtype}"
    assert o.dtype.is_float, f"o is {o.dtype}, which is no floating-point type"


def check_heads(
    q: tr.Tensor, k: tr.Tensor, v: tr.Tensor, o: tr.Tensor, lse: tr.Tensor | None, *, rank: int
) -> None:
    """`rank` is that of q. Packed queries may go with keys that are not packed."""
    tr.require_shape(q, (None,) * rank)
    *batch, length, heads, d = q.shape
    check_types(q, k, v, o)
    check_head_dim(q, "q")
    key_rank = 4 if rank == 4 or len(k.shape) == 4 else 3
    tr.require_shape(k, (None,) * (key_rank - 1) + (d,))
    tr.require_shape(v, (*k.shape[:-1], None))
    check_head_dim(k, "k")
    check_head_dim(v, "v")
    tr.require_shape(o, (*q.shape[:-1], v.shape[-1]))
    tr.require_shape(lse, (*batch, heads, length))
    tr.require(heads % tr.max(k.shape[-2], 1) == 0, "the heads of k must divide those of q")


@dataclass(frozen=True)
class Batch:
    """Attention's tensors, and where each sequence lies in them."""

    q: tr.Tensor
    k: tr.Tensor
    v: tr.Tensor
    o: tr.Tensor
    lse: tr.Tensor | None
    sequences: Sequences
    descales: Descales = NO_DESCALES

    def check(self) -> None:
        sequences = self.sequences
        rank = 4 if sequences.cu_q is None else 3
        if sequences.cache.offsets is not None or len(self.k.shape) == rank == 3:
            is_paired = sequences.cu_q is not None and sequences.cache.offsets is not None
            assert is_paired, "a packed batch needs both cu_q and cu_k"
        check_heads(self.q, self.k, self.v, self.o, self.lse, rank=rank)
        sequences.check()
        self.descales.check(sequences.count, self.k.shape[-2])
