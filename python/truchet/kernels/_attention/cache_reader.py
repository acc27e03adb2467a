"""Loads blocks of one sequence's keys or values into shared memory, wherever the cache has them.

TMA moves a block if it lies in one run of slots, or in pages of a multiple of 8. Any other is
gathered row by row, with `cp.async`. Either way a slot that is not live arrives as zeros, since
even a weight of zero would let its NaN through.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import truchet as tr
from truchet.kernels._attention.cache import NO_PAGE, Cache, KeySpan
from truchet.kernels._hardware import SWIZZLE_BYTES, VECTOR_BYTES, WARP_LANES
from truchet.kernels._sizes import count_bytes, round_up
from truchet.layout import Layout, make_layout

NO_SLOT = -1
"""A gather gives zeros for it."""
LANES_PER_KEY = SWIZZLE_BYTES // VECTOR_BYTES
"""A gather gives each row to so many neighbouring lanes, if the row is as wide as that."""


def spread_lookups(keys: int, warps: int) -> Layout:
    """Gives each warp the keys that it will gather, and each of its lanes another of them."""
    at_once = WARP_LANES // LANES_PER_KEY
    threads = Layout((at_once, LANES_PER_KEY, warps), (1, at_once * warps, at_once))
    round_of_keys = WARP_LANES * warps
    return make_layout(threads, Layout(keys // round_of_keys, round_of_keys))


class Block(Protocol):
    """`bn` keys whose places are known."""

    def load(self, x: tr.Tensor, target: tr.Tensor, column: tr.Int = 0) -> None:
        """From the cache's k or v, or a constant slice of their last mode, to a [bn, width] view.

        `column` counts in such widths. Columns that `x` lacks arrive as zeros.
        """


@dataclass(kw_only=True)
class CacheReader:
    """For one head of k and v, of one sequence."""

    cache: Cache
    batch: tr.Int
    head: tr.Int
    span: KeySpan
    bn: int
    first_key: tr.Int = 0
    """No query sees an earlier key, so the pages before its own may have been freed."""
    warps: int | None = None
    """Those of the role. Knowing them lets the lanes of a gather share their lookups."""

    def __post_init__(self) -> None:
        self.row = self.cache.find_row(self.batch)

    def find(self, n: tr.Int) -> Block:
        """Starts reading the table for block `n`. Call it before waiting for a free stage."""
        return self.place(n, self.look_up(n))

    def look_up(self, n: tr.Int) -> tr.Int | tr.Tile:
        """What `place` needs of the table. A loop can carry it, and so read a block ahead."""
        page = self.cache.page
        if page is None:
            return 0
        first = tr.max(n, 0) * self.bn
        if not self.cache.is_gathered:
            return _Pieces(self, first, page).look_up()
        if self.warps is None or not self._can_spread():
            return self.find_slots(first + tr.arange(self.bn))
        count = round_up(self.bn, WARP_LANES * self.warps)
        keys = (first + tr.arange(count)).with_layout(spread_lookups(count, self.warps))
        return self.find_slots(keys)

    def place(self, n: tr.Int, found: tr.Int | tr.Tile) -> Block:
        """Block `n`, given its `look_up`."""
        if self.cache.page is None:
            return _Run(self, n)
        if not self.cache.is_gathered:
            return _Pieces(self, tr.max(n, 0) * self.bn, self.cache.page, found)
        assert isinstance(found, tr.Tile)
        return _Rows(self, found, is_spread=self.warps is not None and self._can_spread())

    def _can_spread(self) -> bool:
        row_bytes = [count_bytes(x.dtype, int(x.shape[-1])) for x in (self.cache.k, self.cache.v)]
        return math.gcd(*row_bytes) % SWIZZLE_BYTES == 0

    def find_slots(self, keys: tr.Tile) -> tr.Tile:
        """The rows of `select_slots` that hold these keys. One that the sequence lacks has none."""
        cache = self.cache
        is_live = (keys >= self.first_key) & (keys < self.span.keys)
        position = self.span.start + keys
        if cache.page is None:
            return tr.where(is_live, position, NO_SLOT)
        index, slot = divmod(tr.max(position, 0), cache.page)
        pages = cache.find_page(self.row, index)
        # The slot of a wild page could wrap round into the pool.
        is_live &= (pages >= 0) & (pages < cache.k.shape[0])
        return tr.where(is_live, pages * cache.page + slot, NO_SLOT)

    def select_slots(self, x: tr.Tensor) -> tr.Tensor:
        """[slots, D] of the cache's k or v. Pages of several slots must follow one another."""
        page = self.cache.page
        if self.cache.offsets is not None:
            return x[:, self.head]
        if page is None:
            return x[self.row, :, self.head]
        pool = x[:, 0] if page == 1 else x.reshape(x.shape[0] * page, *x.shape[2:])
        return pool[:, self.head]

    def send(self, x: tr.Tensor, n: tr.Int, ring: tr.Ring, field: str, *, lag: int = 0) -> None:
        """Fills the ring's next stage. Releasing it waits for a gather, which `lag` puts off."""
        block = self.find(n)
        with ring.produce(lag=lag) as stage:
            block.load(x, stage[field])


@dataclass
class _Run:
    """A block of a sequence that is not in pages. TMA clips it to the live keys."""

    reader: CacheReader
    n: tr.Int

    def load(self, x: tr.Tensor, target: tr.Tensor, column: tr.Int = 0) -> None:
        reader = self.reader
        start, keys = reader.span
        if reader.cache.offsets is not None:
            live = x[start : start + keys, reader.head]
        elif reader.cache.is_full:
            live = x[reader.row, :, reader.head]
        else:
            live = x[reader.row, start : start + keys, reader.head]
        tr.copy(live.tiled(*target.shape)[self.n, column], target)


@dataclass
class _Pieces:
    """A block as pieces that each lie in one page, and are one TMA copy.

    Clipping a copy takes many instructions, and only the piece in which the keys end needs it. So
    the copies go round the block in the order that makes that one the last.
    """

    reader: CacheReader
    first: tr.Int
    """The block's first key."""
    page: int
    pages: tr.Int | tr.Tile = NO_PAGE
    """Of the one piece, or of each in the order of their copies."""

    def __post_init__(self) -> None:
        reader = self.reader
        self._size = math.gcd(self.page, reader.bn)
        self._count = reader.bn // self._size
        left = tr.max(reader.span.keys - self.first, 0)
        self._last = tr.min(left // self._size, self._count - 1)

    def look_up(self) -> tr.Int | tr.Tile:
        cache, row = self.reader.cache, self.reader.row
        if self._count == 1:
            return cache.find_page(row, self.first // self.page)
        return cache.find_page(row, self._list_starts() // self.page)

    def load(self, x: tr.Tensor, target: tr.Tensor, column: tr.Int = 0) -> None:
        reader, size = self.reader, self._size
        shape = size, target.shape[1]

        def copy(page: tr.Tensor, piece: tr.Int) -> None:
            index = (self.first // size + piece) % (self.page // size)
            tr.copy(page.tiled(*shape)[index, column], target.tiled(*shape)[piece, 0])

        last_page = self.pages
        if isinstance(last_page, tr.Tile):
            ends = self._list_starts() + size
            is_live = (ends > reader.first_key) & (ends <= reader.span.keys)
            pages = tr.where(is_live, last_page, NO_PAGE)
            for turn in range(self._count - 1):
                piece = (self._last + 1 + turn) % self._count
                copy(x[pages[turn].item(), :, reader.head], piece)
            last_page = last_page[self._count - 1].item()
        key = self.first + self._last * size
        live = tr.clamp(reader.span.keys - key // self.page * self.page, 0, self.page)
        live = tr.where(key + size > reader.first_key, live, 0)
        copy(x[last_page, :live, reader.head], self._last)

    def _list_starts(self) -> tr.Tile:
        """A lane has the first key of each copy, so that all their pages take one register."""
        turns = tr.arange(round_up(self._count, WARP_LANES))
        return self.first + (self._last + 1 + turns) % self._count * self._size


@dataclass
class _Rows:
    """A block whose keys have each been looked up."""

    reader: CacheReader
    slots: tr.Tile
    is_spread: bool
    """Whether they have the layout of `spread_lookups`, which may go on past the block."""

    def load(self, x: tr.Tensor, target: tr.Tensor, column: tr.Int = 0) -> None:
        width = target.shape[1]
        source = self.reader.select_slots(x)
        slots = tr.convert(self.slots)[: self.reader.bn] if self.is_spread else self.slots
        tr.copy(source[slots, column * width : (column + 1) * width], target)
