"""Gives every CTA an equal share of a batch's live keys, which only the device knows.

Each sequence has some tiles of packed queries, and a cost: about the blocks of keys that each of
them reads. The costs of all tiles are laid end to end and cut evenly, so a CTA has at most two
tiles that it shares with others.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, overload

import truchet as tr

SCAN_WIDTH = 128
"""So many sequences are looked at in one step."""


class Costs(Protocol):
    """The cost of each tile of a sequence, or of a slice of sequences. It is at least 1."""

    @overload
    def __call__(self, batch: tr.Int, /) -> tr.Int: ...
    @overload
    def __call__(self, batch: slice, /) -> tr.Int | tr.Tile: ...


@dataclass(kw_only=True)
class Part:
    """What one CTA does of a tile: of all its `cost`, that from `start` up to `end`."""

    batch: tr.Int
    tile: tr.Int
    start: tr.Int
    end: tr.Int
    cost: tr.Int
    first_cta: tr.Int
    ctas: tr.Int
    """So many from `first_cta` share the tile."""

    def select(self, low: tr.Int, high: tr.Int) -> tuple[tr.Int, tr.Int]:
        """This part of the tile's blocks from `low` up to `high`."""
        blocks = tr.i64(tr.max(high - low, 0))
        cost = tr.i64(tr.max(self.cost, 1))
        start = tr.i64(tr.max(self.start, 0)) * blocks // cost
        end = tr.i64(tr.max(self.end, 0)) * blocks // cost
        # The bounds change nothing, but spare the loop over blocks a test of each index.
        return tr.max(low + tr.i32(start), 0), tr.min(low + tr.i32(end), tr.max(low, high))


def share_out(
    visit: Callable[[Part], None],
    *,
    cta: tr.Int,
    sequences: tr.Int,
    tiles: tr.Int,
    find_cost: Costs,
    merge_cost: float,
) -> None:
    """Visits this CTA's parts. `merge_cost` is what one more part adds to the merging of a tile."""

    def load_costs(first: tr.Int) -> tr.Tile:
        exists = first + tr.arange(SCAN_WIDTH) < sequences
        return tr.where(exists, find_cost(slice(first, first + SCAN_WIDTH)), 0)

    # Cut the total into shares.
    total: tr.Int = 0
    highest_cost: tr.Int = 0
    for first in range(0, sequences, SCAN_WIDTH):
        costs = load_costs(first)
        total += costs.sum() * tiles
        highest_cost = tr.max(highest_cost, costs.max())
    # Below this, merging a tile's parts would take longer than computing one.
    least_share = tr.i32(tr.sqrt(tr.f32(highest_cost) * merge_cost))
    share = tr.max(tr.cdiv(total, tr.resident_clusters()), least_share, 1)
    here = tr.min(cta, tr.cdiv(total, share)) * share
    stop = tr.min(here + share, total)

    # Find the sequence in which this CTA's share starts.
    batch: tr.Int = 0
    batch_start: tr.Int = 0
    scanned: tr.Int = 0
    for first in range(0, sequences, SCAN_WIDTH):
        ends = scanned + load_costs(first).cumsum(0) * tiles
        is_before = ends <= here
        batch += is_before.to(tr.i32).sum()
        batch_start = tr.max(batch_start, tr.where(is_before, ends, 0).max())
        scanned = ends.max()

    while here < stop:
        cost = find_cost(batch)
        tile, start = divmod(tr.max(here - batch_start, 0), tr.max(cost, 1))
        end = tr.min(start + stop - here, cost)
        last_unit = cost - 1
        tile_start = here - start
        first_cta = tr.max(tile_start, 0) // share
        last_cta = tr.max(tile_start + last_unit, 0) // share
        part = Part(
            batch=batch,
            tile=tile,
            start=start,
            end=end,
            cost=cost,
            first_cta=first_cta,
            ctas=last_cta - first_cta + 1,
        )
        visit(part)
        here += end - start
        if here == batch_start + cost * tiles:
            batch += 1
            batch_start = here
