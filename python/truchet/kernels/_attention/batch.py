"""The tensors that the attention kernels take, and what they require of their shapes and types."""

from collections.abc import Iterator
from dataclasses import dataclass

import truchet as tr
from truchet.kernels._attention.cache import Cache
from truchet.kernels._attention.descales import NO_DESCALES, Descales
from truchet.kernels._attention.hardware import VECTOR_BYTES
from truchet.kernels._attention.jobs import Offsets
from truchet.kernels._attention.sequences import Sequences

WIDEST_HEAD = 256
MMA_DEPTH_BYTES = 32
"""Of a row of each operand, along K, in one MMA instruction."""


def count_bytes(dtype: tr.DType, elements: int = 1) -> int:
    return elements * dtype.bits // 8


def pad_width(x: tr.Tensor, row_bytes: int = MMA_DEPTH_BYTES) -> int:
    """The columns of a tile for the heads of `x`, if its rows are multiples of so many bytes.

    TMA fills the columns that `x` lacks with zeros, and does not store them.
    """
    step = row_bytes // count_bytes(x.dtype)
    return tr.cdiv(int(x.shape[-1]), step) * step


def check_head_dim(x: tr.Tensor, name: str) -> None:
    d = x.shape[-1]
    step = VECTOR_BYTES // count_bytes(x.dtype)
    assert d % step == 0 and 0 < d <= WIDEST_HEAD, (
        f"the head dim of {name} is {d}, not a multiple of {step} up to {WIDEST_HEAD}"
    )


def check_types(q: tr.Tensor, k: tr.Tensor, v: tr.Tensor, o: tr.Tensor) -> None:
    assert q.dtype in (tr.f16, tr.bf16, tr.e4m3), f"q is {q.dtype}, not f16, bf16 or e4m3"
    assert k.dtype in (q.dtype, tr.e4m3), f"k is {k.dtype}, but must be e4m3 or of q's type"
    assert v.dtype == k.dtype, f"v is {v.dtype}, but k is {k.dtype}"
    assert o.dtype.is_float and o.dtype.bits >= 16, f"o is {o.dtype}, not f16, bf16 or f32"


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
    """Attention's tensors. The batch is padded, or with `offsets` packed."""

    q: tr.Tensor
    k: tr.Tensor
    v: tr.Tensor
    o: tr.Tensor
    lse: tr.Tensor | None
    offsets: Offsets | None
    descales: Descales = NO_DESCALES
    served: Sequences | None = None
    """In place of `offsets`, where sequences have lengths of their own or lie in a cache."""

    @property
    def sequences(self) -> Sequences:
        if self.served is not None:
            return self.served
        cu_q, cu_k = self.offsets or (None, None)
        return Sequences(q=self.q, cache=Cache(k=self.k, v=self.v, offsets=cu_k), cu_q=cu_q)

    def __iter__(self) -> Iterator[tr.Tensor | Offsets | None]:
        return iter((self.q, self.k, self.v, self.o, self.lse, self.offsets))

    def check(self) -> None:
        sequences = self.sequences
        assert sequences.cache.offsets is None or sequences.cu_q is not None, (
            "a packed batch needs both cu_q and cu_k"
        )
        rank = 4 if sequences.cu_q is None else 3
        check_heads(self.q, self.k, self.v, self.o, self.lse, rank=rank)
        sequences.check()
        self.descales.check(sequences.count, self.k.shape[-2])
