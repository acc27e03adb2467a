"""Gives every CTA an equal share of a batch's live keys, which only the device knows.

Each sequence has some tiles of packed queries, and a cost: about the blocks of keys that each of
them reads. The costs of all tiles are laid end to end and cut evenly, so a CTA has at most two
tiles that it shares with others.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, overload

import truchet as tr

MOST_COST = 2**30
"""Of a launch, whose caller must see to that."""
MOST_CTAS = 256
"""The workspaces have room for the parts of so many, since the host sizes them for any GPU."""
SLOTS_PER_CTA = 2
"""In those workspaces: one for each tile that a CTA shares with others."""
SCAN_WIDTH = 128
"""So many sequences are looked at in one step."""


class Counts(Protocol):
    """A number for a sequence, or for each of a slice of sequences."""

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
        blocks = tr.max(high - low, 0)
        start, end = self.start, self.end
        # The first load waits for this, and the cost is mostly right.
        if blocks != self.cost:
            cost = tr.i64(tr.max(self.cost, 1))
            start = tr.i32(tr.i64(tr.max(start, 0)) * tr.i64(blocks) // cost)
            end = tr.i32(tr.i64(tr.max(end, 0)) * tr.i64(blocks) // cost)
        # The bounds change nothing, but spare the loop over blocks a test of each index.
        return tr.max(low + start, 0), tr.min(low + end, tr.max(low, high))


def align_share(share: tr.Int, cost: tr.Int) -> tr.Int:
    """The least that is no less, and is some whole tiles of this cost or an even part of one."""
    if share >= cost:
        share = tr.cdiv(share, cost) * cost
    else:
        parts = tr.max(cost // share, 1)
        share = tr.where(cost % parts == 0, cost // parts, share)
    return share


def share_out(
    visit: Callable[[Part], None],
    *,
    cta: tr.Int,
    ctas: tr.Int,
    sequences: tr.Int,
    tiles: tr.Int | Counts,
    find_cost: Counts,
    merge_cost: float,
    keeps_tiles_whole: bool | tr.Scalar = False,
    slack: float = 1,
) -> None:
    """Visits the parts of this one of the `ctas`.

    A sequence may have no `tiles`, but each tile costs at least 1. `merge_cost` is what one more
    part adds to the merging of a tile. A whole tile goes to the share in which it starts.
    If all tiles cost the same, shares may grow by the factor `slack` so that fewer tiles are cut.
    """

    def weigh(first: tr.Int) -> tuple[tr.Tile, tr.Tile]:
        """For some sequences, the number of their tiles and the cost of each."""
        some = slice(first, first + SCAN_WIDTH)
        exists = first + tr.arange(SCAN_WIDTH) < sequences
        counts = tr.where(exists, tiles(some) if callable(tiles) else tiles, 0)
        return counts, tr.where(counts > 0, find_cost(some), 0)

    # Cut the total into shares.
    total: tr.Int = 0
    all_tiles: tr.Int = 0
    highest_cost: tr.Int = 0
    for first in range(0, sequences, SCAN_WIDTH):
        counts, costs = weigh(first)
        total += (counts * costs).sum()
        all_tiles += counts.sum()
        highest_cost = tr.max(highest_cost, costs.max())
    # Offsets that go back and forth can count the same queries so often that the sum wraps.
    total = tr.clamp(total, 0, MOST_COST)
    # Below this, merging a tile's parts would take longer than computing one.
    least_share = tr.i32(tr.sqrt(tr.f32(highest_cost) * merge_cost))
    share = tr.max(tr.cdiv(total, tr.max(ctas, 1)), least_share, 1)
    if slack > 1 and total == all_tiles * highest_cost:
        aligned = align_share(share, tr.max(highest_cost, 1))
        share = tr.where(tr.f32(aligned) <= tr.f32(share) * slack, tr.max(aligned, 1), share)
    here = tr.i32(tr.min(tr.i64(cta) * tr.i64(share), tr.i64(total)))
    stop = here + tr.min(share, total - here)

    # Find the sequence in which this CTA's share starts.
    batch: tr.Int = 0
    batch_start: tr.Int = 0
    scanned: tr.Int = 0
    for first in range(0, sequences, SCAN_WIDTH):
        counts, costs = weigh(first)
        ends = scanned + (counts * costs).cumsum(0)
        is_before = ends <= here
        batch += is_before.to(tr.i32).sum()
        batch_start = tr.max(batch_start, tr.where(is_before, ends, 0).max())
        scanned = ends.max()

    while (here < stop) & (batch < sequences):
        cost = find_cost(batch)
        batch_end = batch_start + cost * (tiles(batch) if callable(tiles) else tiles)
        if here < batch_end:
            tile, start = divmod(tr.max(here - batch_start, 0), tr.max(cost, 1))
            end = tr.where(keeps_tiles_whole, cost, tr.min(start + stop - here, cost))
            tile_start = here - start
            first_cta = tr.max(tile_start, 0) // share
            last_cta = tr.max(tile_start + cost - 1, 0) // share
            part = Part(
                batch=batch,
                tile=tile,
                start=start,
                end=end,
                cost=cost,
                first_cta=first_cta,
                ctas=tr.where(keeps_tiles_whole, 1, last_cta - first_cta + 1),
            )
            if tr.where(keeps_tiles_whole, start, 0) == 0:
                visit(part)
            here += end - start
        if here >= batch_end:
            batch += 1
            batch_start = batch_end
