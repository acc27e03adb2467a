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

    def check(self, batch: Any) -> None:
        for name, x in ("lengths", self.lengths), ("rows", self.rows), ("table", self.table):
            assert x is None or x.dtype == tr.i32, f"{name} must be i32"
        tr.require_shape(self.lengths, (batch,))
        tr.require_shape(self.rows, (batch,))
        sequences = batch if self.rows is None else None
        tr.require_shape(self.table, (sequences, None))
        tr.require_shape(self.k, (sequences if self.table is None else None, None, None, None))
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
    cache = Cache(k, lengths, more, table, rows)
    tr.require_shape(new_k, (None, None, *k.shape[-2:]))
    tr.require_shape(new_v, new_k.shape)
    cache.check(new_k.shape[0])
    tr.require_shape(v, k.shape)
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
