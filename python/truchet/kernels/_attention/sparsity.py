"""Finds the blocks that a sparse mask leaves, without visiting the empty ones between them."""

from collections.abc import Callable
from dataclasses import dataclass

import truchet as tr
from truchet.kernels._hardware import WARP_LANES

WIDTH = WARP_LANES
"""The mask is asked about so many blocks at once, so that their loads share one latency."""


@dataclass(frozen=True)
class Search:
    """Among the blocks from `low` upwards. Every role that searches gets the same answers."""

    is_needed: Callable[[tr.Tile], tr.Tile | tr.Int]
    low: tr.Int

    def count_below(self, end: tr.Int) -> tr.Int:
        count: tr.Int = 0
        for top in tr.range(end, self.low, -WIDTH):
            count += (self._list_below(top) >= self.low).sum()
        return count

    def find_below(self, end: tr.Int) -> tr.Int:
        """The highest needed block below `end`, or `low` if there is none."""
        found: tr.Int = -1
        while found < self.low and end > self.low:
            found = self._list_below(end).max()
            end -= WIDTH
        return tr.max(found, self.low, 0)

    def _list_below(self, end: tr.Int) -> tr.Tile:
        """The numbers of the blocks just below `end`, with -1 for those that are not needed."""
        blocks = end - WIDTH + tr.arange(WIDTH)
        is_needed = (blocks >= self.low) & self.is_needed(tr.max(blocks, self.low, 0))
        return tr.where(is_needed, blocks, -1)
