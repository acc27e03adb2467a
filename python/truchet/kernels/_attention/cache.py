"""Where a batch's keys and values lie in a cache, whole or in pages."""

from dataclasses import dataclass
from typing import overload

import truchet as tr

MOST_KEYS = 2**30
"""Of a sequence. A position plus a window or a block must fit i32."""
NO_PAGE = -1
"""It lies beyond the edge, so it reads as zeros and takes no stores."""
HEADS_PER_COPY = 8


@dataclass(kw_only=True)
class Cache:
    """Whatever these tensors hold, every access stays within the cache."""

    k: tr.Tensor
    v: tr.Tensor
    """[rows, keys, heads, D], or with a table [pages, keys of a page, heads, D]."""
    lengths: tr.Tensor | None
    more: tr.Int
    """Sequence b has `lengths[b] + more` keys."""
    table: tr.Tensor | None
    """The pages of each row."""
    rows: tr.Tensor | None
    """The row of each sequence."""

    @property
    def pages_per_row(self) -> tr.Int:
        return 1 if self.table is None else self.table.shape[1]

    @property
    def capacity(self) -> tr.Int:
        """The most keys of a sequence."""
        return self.k.shape[1] * self.pages_per_row

    def check(self, batch: tr.Int) -> None:
        for name, x in ("lengths", self.lengths), ("rows", self.rows), ("table", self.table):
            assert x is None or x.dtype == tr.i32, f"{name} must be i32"
        tr.require_shape(self.lengths, (batch,))
        tr.require_shape(self.rows, (batch,))
        row_count = batch if self.rows is None else None
        tr.require_shape(self.table, (row_count, None))
        tr.require_shape(self.k, (row_count if self.table is None else None, None, None, None))
        most_pages = MOST_KEYS // tr.max(self.k.shape[1], 1)
        tr.require(self.pages_per_row <= most_pages, "a sequence is too long")

    @overload
    def count_keys(self, batch: tr.Int) -> tr.Int: ...
    @overload
    def count_keys(self, batch: slice) -> tr.Int | tr.Tile: ...
    def count_keys(self, batch: tr.Int | slice) -> tr.Int | tr.Tile:
        """Of one sequence, or of a slice of them."""
        given = 0 if self.lengths is None else tr.load(self.lengths[batch])
        held = tr.clamp(given, 0, self.capacity)
        return held + tr.clamp(self.more, 0, self.capacity - held)

    def find_row(self, batch: tr.Int) -> tr.Int:
        """Of the table, or without one of the cache."""
        return batch if self.rows is None else tr.load(self.rows[batch]).item()

    def find_page(self, row: tr.Int, index: tr.Int) -> tr.Int:
        """A row that the table lacks has no page, rather than another sequence's page 0."""
        assert self.table is not None
        exists = (row >= 0) & (row < self.table.shape[0])
        return tr.where(exists, tr.load(self.table[row, index]).item(), NO_PAGE)


EXAMPLE = {
    **dict.fromkeys(("new_k", "new_v"), "bf16[2,3,4,128]"),
    **dict.fromkeys(("k", "v"), "bf16[2,64,4,128]"),
}


@tr.kernel(static={name: [-1] for name in ("new_k", "new_v", "k", "v")}, example=EXAMPLE)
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
    cache = Cache(k=k, v=v, lengths=lengths, more=more, table=table, rows=rows)
    tr.require_shape(new_k, (None, None, *k.shape[-2:]))
    tr.require_shape(new_v, new_k.shape)
    cache.check(new_k.shape[0])
    tr.require_shape(v, k.shape)
    sequences, tokens = new_k.shape[:2]
    _, page_size, heads, d = k.shape
    work = tr.persistent((tr.cdiv(heads, HEADS_PER_COPY), tokens, sequences))

    with tr.role("copy", warps=2):
        for head_tile, token, batch in work:
            row = cache.find_row(batch)
            position = cache.count_keys(batch) + token
            fits = position < cache.capacity
            if table is not None:
                page, position = divmod(position, tr.max(page_size, 1))
                row = cache.find_page(row, page)
            if fits:
                for new, old in (new_k, k), (new_v, v):
                    source = new.tiled(HEADS_PER_COPY, d)
                    target = old.tiled(HEADS_PER_COPY, d)
                    tr.copy(source[batch, token, head_tile, 0], target[row, position, head_tile, 0])
