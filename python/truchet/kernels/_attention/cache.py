"""Where a batch's keys and values lie in a cache, whole or in pages."""

from dataclasses import dataclass
from typing import Any

import truchet as tr

MOST_KEYS = 2**30


@dataclass
class Cache:
    """Whatever these tensors hold, every access stays within the cache."""

    k: tr.Tensor
    lengths: tr.Tensor | None
    more: Any
    table: tr.Tensor | None
    rows: tr.Tensor | None

    @property
    def capacity(self) -> Any:
        return self.k.shape[1] * (1 if self.table is None else self.table.shape[1])

    def check(self, v: tr.Tensor, batch: Any) -> None:
        pairs = [*zip(self.k.shape, v.shape, strict=True)]
        for name, x, rank in (
            ("lengths", self.lengths, 1),
            ("rows", self.rows, 1),
            ("table", self.table, 2),
        ):
            if x is not None:
                assert (x.dtype, len(x.shape)) == (tr.i32, rank), f"{name} must be i32, rank {rank}"
                pairs += [(x.shape[0], batch)] * (rank == 1)
        if self.rows is None:
            pairs += [((self.k if self.table is None else self.table).shape[0], batch)]
        for one, other in pairs:
            tr.require(one == other, "the operands' shapes must agree")
        pages = 1 if self.table is None else self.table.shape[1]
        tr.require(pages <= MOST_KEYS // tr.max(self.k.shape[1], 1), "a sequence is too long")

    def count_keys(self, batch: Any) -> Any:
        """Of one sequence, or of a slice of them."""
        held = 0 if self.lengths is None else tr.load(self.lengths[batch])
        held = tr.clamp(held, 0, self.capacity)
        return held + tr.clamp(self.more, 0, self.capacity - held)

    def find_row(self, batch: Any) -> Any:
        """Of the table, or without one of the cache."""
        return batch if self.rows is None else tr.load(self.rows[batch])

    def find_page(self, row: Any, index: Any) -> Any:
        """A row that the table lacks has no page, rather than another sequence's page 0."""
        assert self.table is not None
        exists = (row >= 0) & (row < self.table.shape[0])
        return tr.where(exists, tr.load(self.table[row, index]), -1)


@tr.kernel(
    static={name: [-1] for name in ("new_k", "new_v", "k", "v")},
    example=dict.fromkeys(("new_k", "new_v"), "bf16[2,3,4,128]")
    | dict.fromkeys("kv", "bf16[2,64,4,128]"),
)
def append_to_cache(
    new_k: tr.Tensor,
    new_v: tr.Tensor,
    k: tr.Tensor,
    v: tr.Tensor,
    lengths: tr.Tensor | None = None,
    more: int = 0,
    table: tr.Tensor | None = None,
    rows: tr.Tensor | None = None,
) -> None:
    """Writes new_k and new_v[B,L,Hk,D] after the keys that `attention_decode` would read.

    What does not fit is dropped.
    """
    assert all(len(x.shape) == 4 for x in (new_k, new_v, k, v)), "the operands must have rank 4"
    cache = Cache(k, lengths, more, table, rows)
    cache.check(v, new_k.shape[0])
    pairs = zip((*new_k.shape, *k.shape[2:]), (*new_v.shape, *new_k.shape[2:]), strict=True)
    for one, other in pairs:
        tr.require(one == other, "the operands' shapes must agree")
    work = tr.persistent((tr.cdiv(k.shape[2], 8), new_k.shape[1], new_k.shape[0]))

    with tr.role("copy", warps=2):
        for heads, token, batch in work:
            row, place = cache.find_row(batch), cache.count_keys(batch) + token
            fits = place < cache.capacity
            if table is not None:
                page, place = divmod(place, tr.max(k.shape[1], 1))
                row = cache.find_page(row, page)
            if fits:
                for new, old in (new_k, k), (new_v, v):
                    source, target = (x.tiled(8, k.shape[3]) for x in (new, old))
                    tr.copy(source[batch, token, heads, 0], target[row, place, heads, 0])
