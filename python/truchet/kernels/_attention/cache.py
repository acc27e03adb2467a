"""Where a batch's keys and values lie: padded, packed, or in a cache that may be in pages."""

from dataclasses import dataclass
from typing import NamedTuple, overload

import truchet as tr
from truchet.kernels._hardware import SWIZZLE_ROWS
from truchet.library import read_span

MOST_KEYS = 2**30
"""Of a sequence. A position plus a window or a block must fit i32."""
NO_PAGE = -1
"""It lies beyond the edge, so it reads as zeros and takes no stores."""


def needs_gathers(page: int | None, *, has_left_pads: bool) -> bool:
    """Whether a page may start within a block where no TMA transfer can."""
    return page is not None and (page % SWIZZLE_ROWS != 0 or has_left_pads)


class KeySpan(NamedTuple):
    """A sequence's keys, among the slots of its row or the rows of a packed batch."""

    start: tr.Int
    keys: tr.Int


@dataclass(kw_only=True)
class Cache:
    """Whatever these tensors hold, every access stays within the cache."""

    k: tr.Tensor
    v: tr.Tensor
    """[rows, slots, heads, D]; with a table [pages, page, heads, D]; packed [total, heads, D]."""
    lengths: tr.Tensor | None = None
    more: tr.Int | None = None
    """Sequence b fills `lengths[b] + more` slots. Without either, it fills them all."""
    table: tr.Tensor | None = None
    """The pages of each row."""
    rows: tr.Tensor | None = None
    """The row of each sequence."""
    page: int | None = None
    """The slots of a page. Only reading needs it at compile time."""
    prefers_gathers: bool = False
    """Whether pages are gathered even where TMA could load them."""
    left_pads: tr.Tensor | None = None
    """So many of a sequence's slots come before its key 0."""
    offsets: tr.Tensor | None = None
    """Where the sequences of a packed batch start, and where the last one ends."""

    @property
    def is_full(self) -> bool:
        """Whether every slot holds a key."""
        return self.lengths is None and self.more is None and self.left_pads is None

    @property
    def is_gathered(self) -> bool:
        if self.prefers_gathers and self.page is not None:
            return True
        return needs_gathers(self.page, has_left_pads=self.left_pads is not None)

    @property
    def pages_per_row(self) -> tr.Int:
        return 1 if self.table is None else self.table.shape[1]

    @property
    def capacity(self) -> tr.Int:
        """The most slots of a sequence."""
        return self.k.shape[-3] * self.pages_per_row

    def check(self, batch: tr.Int) -> None:
        vectors = {"lengths": self.lengths, "rows": self.rows, "left_pads": self.left_pads}
        for name, x in (vectors | {"table": self.table}).items():
            assert x is None or x.dtype == tr.i32, f"{name} must be i32"
        for x in vectors.values():
            tr.require_shape(x, (batch,))
        if self.offsets is not None:
            assert self.table is None and self.rows is None, "packed keys have no table or rows"
            tr.require_shape(self.offsets, (batch + 1,))
            tr.require_shape(self.k, (None, None, None))
            return
        row_count = batch if self.rows is None else None
        tr.require_shape(self.table, (row_count, None))
        tr.require_shape(self.k, (row_count if self.table is None else None, self.page, None, None))
        if self.table is not None or not self.is_full:
            most_pages = MOST_KEYS // tr.max(self.k.shape[1], 1)
            tr.require(self.pages_per_row <= most_pages, "a sequence is too long")

    def check_for_reading(self, batch: tr.Int) -> None:
        page = self.page
        assert (page is None) == (self.table is None), "a paged cache needs both table and page"
        assert page is None or page > 0, f"page is {page}, but must be positive"
        self.check(batch)

    def count_filled(self, batch: tr.Int) -> tr.Int:
        """A sequence's slots that are in use, which includes its left padding."""
        return self._count_filled(batch, self.capacity)

    @overload
    def count_keys(self, batch: tr.Int) -> tr.Int: ...
    @overload
    def count_keys(self, batch: slice) -> tr.Int | tr.Tile: ...
    def count_keys(self, batch: tr.Int | slice) -> tr.Int | tr.Tile:
        """Of one sequence, or unless the batch is packed of a slice of them."""
        if not isinstance(batch, slice):
            return self.find_span(batch).keys
        filled = self._count_filled(batch, self.capacity)
        if self.left_pads is None:
            return filled
        return filled - tr.clamp(tr.load(self.left_pads[batch]), 0, filled)

    def find_span(self, batch: tr.Int) -> KeySpan:
        start: tr.Int = 0
        slots = self.capacity
        if self.offsets is not None:
            start, slots = read_span(self.offsets, batch, self.k.shape[0])
        filled = self._count_filled(batch, slots)
        if self.left_pads is None:
            return KeySpan(start, filled)
        pad = tr.clamp(tr.load(self.left_pads[batch]).item(), 0, filled)
        return KeySpan(start + pad, filled - pad)

    def find_row(self, batch: tr.Int) -> tr.Int:
        """Of the table, or without one of the cache."""
        return batch if self.rows is None else tr.load(self.rows[batch]).item()

    @overload
    def find_page(self, row: tr.Int, index: tr.Int) -> tr.Int: ...
    @overload
    def find_page(self, row: tr.Int, index: tr.Tile) -> tr.Tile: ...
    def find_page(self, row: tr.Int, index: tr.Int | tr.Tile) -> tr.Int | tr.Tile:
        """A row that the table lacks has no page, rather than another sequence's page 0."""
        assert self.table is not None
        exists = (row >= 0) & (row < self.table.shape[0])
        return tr.where(exists, tr.load(self.table[row, index]), NO_PAGE)

    @overload
    def _count_filled(self, batch: tr.Int, slots: tr.Int) -> tr.Int: ...
    @overload
    def _count_filled(self, batch: slice, slots: tr.Int) -> tr.Int | tr.Tile: ...
    def _count_filled(self, batch: tr.Int | slice, slots: tr.Int) -> tr.Int | tr.Tile:
        if self.lengths is None and self.more is None:
            return slots
        given = 0 if self.lengths is None else tr.load(self.lengths[batch])
        held = tr.clamp(given, 0, slots)
        return held if self.more is None else held + tr.clamp(self.more, 0, slots - held)
