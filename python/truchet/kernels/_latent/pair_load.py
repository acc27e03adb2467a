"""The rings of a pair's operands, and the roles that fill them.

A block has two halves of BN keys. For the scores a CTA needs all the channels of one half, and for
PV every second strip of both halves. So the latent is loaded once as keys and once as values.
Shared memory holds one block of each, in pieces that are loaded again as soon as they are free.
"""

from functools import partial
from typing import NamedTuple

import truchet as tr
from truchet.kernels._hardware import WARP_LANES
from truchet.kernels._latent.jobs import Job, Splits, deal_out
from truchet.kernels._latent.load import (
    declare_queries,
    find_positions,
    gather,
    load_queries,
    make_reader,
)
from truchet.kernels._latent.problem import BN, STRIP, Problem
from truchet.layout import Layout

HALVES = 2
"""Of a block's keys, and of an MMA's columns. Each CTA of the pair supplies one."""
GATHERING_WARPS = 2
"""For each ring of the latent."""
GATHER_LAG = 2
"""So many later gathers start before a piece is waited for and passed on."""


class Stream(NamedTuple):
    """The pieces of each block that pass through one ring, which has a stage for each."""

    ring: tr.Ring
    source: tr.Tensor
    is_values: bool = False


class PairOperands:
    """Launches the CTAs, and runs every role that loads. The schedule's `roles` follow the jobs."""

    def __init__(self, problem: Problem, splits: Splits | None, *, roles: tuple[str, ...]) -> None:
        self._problem = problem
        cache, dtype, strips = problem.cache, problem.o.dtype, len(problem.value_strips)
        self.queries = declare_queries(problem, "mma")
        self.keys = keys = tr.ring(strips, x=tr.tile(dtype, BN, STRIP))
        self.values = values = tr.ring(strips, x=tr.tile(dtype, BN, STRIP))
        """It has the CTA's strips of the first half of a block, and then those of the second."""
        streams = {
            "load_k": Stream(keys, cache.v),
            "load_v": Stream(values, cache.v, is_values=True),
        }
        if problem.q is not None:
            self.rotary = rotary = tr.ring(1, x=tr.tile(dtype, BN, problem.key_strips.width))
            streams["load_rotary"] = Stream(rotary, cache.k)

        self.jobs = deal_out(problem, splits, (*roles, *streams))
        for name, stream in streams.items():
            warps = min(GATHERING_WARPS, stream.ring.stages) if problem.is_gathered else 1
            fill = partial(self._gather, warps=warps) if problem.is_gathered else self._load
            with tr.role(name, warps=warps):
                self.jobs.follow(partial(fill, stream))
        with tr.role("load", warps=1):
            self.jobs.lead(lambda job: load_queries(problem, job, self.queries))
            tr.launch_dependents()

    def _list_halves(self, stream: Stream, n: tr.Int) -> list[tr.Int]:
        """Those of block `n` that the stream takes, counted from the sequence's start."""
        halves = range(HALVES) if stream.is_values else [self._problem.find_rank()]
        return [HALVES * n + half for half in halves]

    def _place(self, stream: Stream, piece: tr.Int) -> tuple[tr.Int, tr.Int]:
        """Which of those halves a piece belongs to, and its strip."""
        if not stream.is_values:
            return 0, piece
        half, strip_pair = divmod(piece, stream.ring.stages // HALVES)
        return half, HALVES * strip_pair + self._problem.find_rank()

    def _load(self, stream: Stream, job: Job) -> None:
        reader = make_reader(self._problem, job)
        for n in range(job.low, job.high):
            halves = [reader.find(half) for half in self._list_halves(stream, n)]
            for piece in range(stream.ring.stages):
                half, strip = self._place(stream, piece)
                with stream.ring.produce() as stage:
                    halves[half].load(stream.source, stage.x, strip)

    def _gather(self, stream: Stream, job: Job, *, warps: int) -> None:
        reader, pieces = make_reader(self._problem, job), stream.ring.stages
        pool = reader.select_slots(stream.source)
        # Each warp finds the slots of all the keys, so that it reads whole sectors of indices.
        spread = Layout(((WARP_LANES, warps), BN // WARP_LANES), ((1, 0), WARP_LANES))

        def look_up(half: tr.Int) -> tr.Tile:
            positions = find_positions(self._problem, job, half).with_layout(spread)
            return tr.convert(reader.find_slots(positions))

        for n in range(job.low, job.high):
            halves = [look_up(half) for half in self._list_halves(stream, n)]
            # If this loop were unrolled, ptxas would find all the addresses at once, and spill.
            for piece in tr.range(pieces):
                half, strip = self._place(stream, piece)
                slots = tr.where(half == 0, halves[0], halves[-1])
                with stream.ring.produce(lag=min(GATHER_LAG, pieces - 1)) as stage:
                    gather(pool, slots, strip * STRIP, stage.x)
