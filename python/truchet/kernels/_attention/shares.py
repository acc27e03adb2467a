"""Gives every CTA an equal share of a batch's live keys, which only the device knows.

Each sequence has some tiles of packed queries, and a weight: about the blocks of keys that each of
them reads. The weights of all tiles are laid end to end and cut evenly, so a CTA has at most two
tiles that it shares with others.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import truchet as tr

_SCANNED = 128
"""So many sequences are weighed at once."""


@dataclass
class Part:
    """The weight from `start` up to `end` of a tile. `count` CTAs from `first` share that tile."""

    batch: Any
    tile: Any
    start: Any
    end: Any
    weight: Any
    first: Any
    count: Any

    def select(self, low: Any, high: Any) -> tuple[Any, Any]:
        """This part of the tile's blocks from `low` up to `high`."""
        blocks, weight = tr.i64(tr.max(high - low, 0)), tr.i64(tr.max(self.weight, 1))
        start, end = (tr.i64(tr.max(x, 0)) * blocks // weight for x in (self.start, self.end))
        # The bounds change nothing, but spare the loop over blocks a test of each index.
        return tr.max(low + tr.i32(start), 0), tr.min(low + tr.i32(end), tr.max(low, high))


def share_out(
    cta: Any,
    sequences: Any,
    tiles: Any,
    weigh: Callable[[Any], Any],
    merge_cost: float,
    visit: Callable[[Part], None],
) -> None:
    """Visits this CTA's parts. `weigh` takes a sequence or a slice of them, and gives at least 1.

    `merge_cost` is what one more part adds to the merging of a tile, in units of weight.
    """

    def weigh_from(b: Any) -> Any:
        return tr.where(b + tr.arange(_SCANNED) < sequences, weigh(slice(b, b + _SCANNED)), 0)

    total, heaviest = 0, 0
    for b in range(0, sequences, _SCANNED):
        weights = weigh_from(b)
        total, heaviest = total + weights.sum() * tiles, tr.max(heaviest, weights.max())
    # Below this, merging a tile's parts would take longer than computing one.
    least = tr.i32(tr.sqrt(tr.f32(heaviest) * merge_cost))
    share = tr.max(tr.max(tr.cdiv(total, tr.resident_clusters()), least), 1)
    here = tr.min(cta, tr.cdiv(total, share)) * share
    stop = tr.min(here + share, total)

    batch, base, passed = 0, 0, 0
    for b in range(0, sequences, _SCANNED):
        ends = passed + weigh_from(b).cumsum(0) * tiles
        batch += (ends <= here).to(tr.i32).sum()
        base, passed = tr.max(base, tr.where(ends <= here, ends, 0).max()), ends.max()

    while here < stop:
        weight = weigh(batch)
        tile, start = divmod(tr.max(here - base, 0), tr.max(weight, 1))
        end = tr.min(start + stop - here, weight)
        first, last = (tr.max(here - start + x, 0) // share for x in (0, weight - 1))
        visit(Part(batch, tile, start, end, weight, first, last - first + 1))
        here += end - start
        if here == base + weight * tiles:
            batch, base = batch + 1, here


class Mailbox:
    """Passes dataclasses of `i32` from one role to others."""

    def __init__(self, kind: type, path: tuple[Any, ...]) -> None:
        self._kind, self._names = kind, [field.name for field in fields(kind)]
        self._jobs = tr.ring(4, path=path, words=tr.tile(tr.i32, 16))

    def send(self, job: Any) -> None:
        with self._jobs.produce() as stage:
            tr.copy(1, stage.words[0])
            for place, name in enumerate(self._names, 1):
                tr.copy(getattr(job, name), stage.words[place])

    def close(self) -> None:
        with self._jobs.produce() as stage:
            for place in range(len(self._names) + 1):
                tr.copy(0, stage.words[place])

    def _receive(self) -> list[Any]:
        with self._jobs.consume() as stage:
            return [tr.load(stage.words[place]) for place in range(len(self._names) + 1)]

    def serve(self, visit: Callable[[Any], None]) -> None:
        """Visits all that are sent, until the mailbox is closed."""
        words = self._receive()
        while words[0] != 0:
            visit(self._kind(*words[1:]))
            words = self._receive()
