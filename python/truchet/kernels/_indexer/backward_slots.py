"""The keys whose scores have a gradient: those that a query selected, or all in its range."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import truchet as tr
from truchet.kernels._indexer.ranges import KeyRanges
from truchet.kernels._selection import NO_KEY, load_positions

BLOCK = 128
"""The slots of a step."""


class Blocks(NamedTuple):
    low: tr.Int
    high: tr.Int
    """Above `low`, even if every slot is empty."""


class Slots(Protocol):
    """Of query `t` of sequence `b`. Slot j goes with element j of the query's gradient."""

    def find_blocks(self, b: tr.Int, t: tr.Int) -> Blocks:
        """The others are empty."""

    def load_rows(self, b: tr.Int, t: tr.Int, n: tr.Int) -> tr.Tile:
        """The rows of k for block `n`, or NO_KEY."""


@dataclass(frozen=True)
class Selected:
    indices: tr.Tensor
    keys: tr.Int

    def find_blocks(self, b: tr.Int, t: tr.Int) -> Blocks:
        """A causal mask leaves empty blocks at the end."""
        count = tr.max(tr.cdiv(self.indices.shape[2], BLOCK), 1)
        while count > 1 and self.load_rows(b, t, count - 1).max() < 0:
            count -= 1
        return Blocks(0, count)

    def load_rows(self, b: tr.Int, t: tr.Int, n: tr.Int) -> tr.Tile:
        return load_positions(self.indices[b, t], n, BLOCK, self.keys)


@dataclass(frozen=True)
class InRange:
    ranges: KeyRanges

    def find_blocks(self, b: tr.Int, t: tr.Int) -> Blocks:
        start, end = self.ranges.read(b, t)
        low = start // BLOCK
        return Blocks(low, tr.max(tr.cdiv(end, BLOCK), low + 1))

    def load_rows(self, b: tr.Int, t: tr.Int, n: tr.Int) -> tr.Tile:
        start, end = self.ranges.read(b, t)
        rows = n * BLOCK + tr.arange(BLOCK)
        return tr.where((rows >= start) & (rows < end), rows, NO_KEY)
