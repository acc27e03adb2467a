"""What the schedules of the indexer's scores share: the work, the loads and the stores."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import truchet as tr
from truchet.kernels._hardware import VECTOR_OF_32_BITS
from truchet.kernels._indexer.keys import Keys
from truchet.kernels._indexer.ranges import KeyRanges
from truchet.kernels._indexer.sizes import HeadTile, pad_heads
from truchet.layout import Layout

COLUMNS = 128
"""Those of one warpgroup: the heads of a few queries."""
JOBS_PER_CTA = 4
"""With fewer tiles of queries than this, each is shared out by its keys."""
SHORTEST_PART = 1024
"""Fewer keys do not repay the loading of the queries."""
FILL_STEP = 256
"""The scores that one step sets to -inf: 16 bytes for each thread of two warps."""
BANKS = 32
"""Of shared memory, each of which holds one f32."""
HELPER_REGISTERS = 56
"""Of the warps that load, fill or only start MMAs, which together make one warpgroup."""


@dataclass(frozen=True)
class Problem:
    """`indexer` describes these."""

    q: tr.Tensor
    keys: Keys
    w: tr.Tensor
    scores: tr.Tensor
    scale: tr.Float
    q_scale: tr.Tensor | None
    ranges: KeyRanges
    fill: bool

    @property
    def head_tile(self) -> HeadTile:
        heads, head_dim = self.q.shape[2:]
        return pad_heads(int(heads), int(head_dim))


@dataclass(frozen=True, kw_only=True)
class Config:
    """A schedule's sizes."""

    warpgroups: int
    """Those that sum over heads."""
    block: int
    """The keys of one product."""
    strips: int = 1
    """A block of keys takes so many stages, each with a strip of its channels."""
    query_stages: int
    key_stages: int
    most_unrolled: int
    """If a warpgroup has more queries than this, their ranges are handled in a loop."""


@dataclass(frozen=True, kw_only=True)
class Job:
    """One part of the tile of queries from `query`: the blocks of keys from `low` up to `high`."""

    batch: tr.Int
    query: tr.Int
    part: tr.Int
    low: tr.Int
    high: tr.Int


@dataclass(frozen=True, kw_only=True)
class Share:
    """A warpgroup's queries. The blocks from `low` up to `high` are within all their ranges."""

    batch: tr.Int
    query: tr.Int
    weights: tr.Tile
    """For each of the columns."""
    low: tr.Int
    high: tr.Int


def describe_weights(queries: int, heads: int) -> tr.TileSpec:
    """Lanes may read different runs of heads at once, so each run starts in other banks."""
    stride = BANKS + VECTOR_OF_32_BITS
    if heads >= BANKS:
        runs = heads // BANKS
        layout = Layout(shape=(queries, (BANKS, runs)), stride=(runs * stride, (1, stride)))
    else:
        per_run = BANKS // heads
        layout = Layout(shape=((per_run, queries // per_run), heads), stride=((heads, stride), 1))
    return tr.tile(tr.f32, queries, heads).with_layout(layout)


class Pipeline:
    """The work, the rings that bring a job's operands, and all steps but the products and sums."""

    def __init__(self, problem: Problem, config: Config) -> None:
        self.problem = problem
        self.block = config.block
        self.strips = config.strips
        self.most_unrolled = config.most_unrolled
        self.heads, self.depth = problem.head_tile
        self.share_queries = COLUMNS // self.heads
        self.tile_queries = config.warpgroups * self.share_queries

        batches = problem.ranges.batches
        self.tiles = tr.cdiv(problem.ranges.queries, self.tile_queries)
        wanted = tr.cdiv(JOBS_PER_CTA * tr.resident_clusters(), tr.max(batches * self.tiles, 1))
        self.parts = tr.max(tr.min(wanted, problem.ranges.keys // SHORTEST_PART), 1)
        work = tr.persistent(batches * self.tiles * self.parts, order="ticket", fetched_by="load")
        self.jobs = work.select(lambda number: (True, self._locate(number)))

        dtype = problem.q.dtype
        q_tile = tr.tile(dtype, config.warpgroups * COLUMNS, self.depth)
        self.weights = tr.ring(2, w=describe_weights(self.tile_queries, self.heads))
        self.queries = tr.ring(config.query_stages, q=q_tile)
        k_tile = tr.tile(dtype, self.block, self.depth // self.strips)
        self.keys = tr.ring(config.key_stages, k=k_tile)

    def _locate(self, number: tr.Int) -> Job:
        """Later queries usually have more keys, so they go first."""
        ranges = self.problem.ranges
        number, part = divmod(number, self.parts)
        tile, batch = divmod(number, tr.max(ranges.batches, 1))
        query = tr.max(self.tiles - 1 - tile, 0) * self.tile_queries

        first, last = ranges.find_hull(batch, query, self.tile_queries)
        low = first // self.block
        high = tr.cdiv(last, self.block)
        part_blocks = tr.cdiv(tr.max(high - low, 0), self.parts)
        low = tr.max(low + part * part_blocks, 0)
        high = tr.min(low + part_blocks, high)
        return Job(batch=batch, query=query, part=part, low=low, high=high)

    def add_helper_roles(self) -> None:
        """One role fills the rings, and another writes the -inf outside the ranges."""
        with tr.role("load", warps=1, registers=HELPER_REGISTERS):
            for job in self.jobs:
                self._load(job)
            tr.launch_dependents()

        if self.problem.fill:
            with tr.role("fill", warps=2, registers=HELPER_REGISTERS):
                for job in self.jobs:
                    self._fill(job)

    def _load(self, job: Job) -> None:
        problem = self.problem
        with self.weights.produce() as stage:
            tile = slice(job.query, job.query + self.tile_queries)

            def load(x: tr.Tensor) -> tr.Tile:
                return tr.load(x[job.batch, tile].tiled(self.tile_queries, self.heads)[0, 0])

            w = load(problem.w).to(tr.f32) * problem.scale
            # A scale that is not negative commutes with the ReLU.
            if problem.q_scale is not None:
                w *= load(problem.q_scale)
            stage.w[:] = w
        with self.queries.produce() as stage:
            places = stage.q.tiled(self.heads, self.depth)
            for t in tr.range(self.tile_queries):
                heads = problem.q[job.batch, job.query + t].tiled(self.heads, self.depth)
                tr.copy(heads[0, 0], places[t, 0])
        for n in range(job.low, job.high):
            problem.keys.send(job.batch, n, self.keys, block=self.block, strips=self.strips)

    def _fill(self, job: Job) -> None:
        ranges = self.problem.ranges

        def fill(row: tr.Tensor, low: tr.Int, high: tr.Int) -> None:
            """The parts of a tile take the steps in turn. Steps are aligned within the row."""
            steps = tr.cdiv(high, FILL_STEP) - low // FILL_STEP
            for n in range(job.part, steps, self.parts):
                first = n * FILL_STEP - low % FILL_STEP
                row[low:high][first : first + FILL_STEP] = -math.inf

        for t in tr.range(self.tile_queries):
            start, end = ranges.read(job.batch, job.query + t)
            row = self.problem.scores[job.batch, job.query + t]
            if ranges.starts is not None:
                fill(row, 0, start)
            fill(row, end, ranges.keys)

    def take_share(self, job: Job, warpgroup: tr.Int) -> Share:
        query = job.query + warpgroup * self.share_queries
        low: tr.Int = 0
        high = job.high
        for t in self._list_queries(query):
            start, end = self.problem.ranges.read(job.batch, query + t)
            low = tr.max(low, tr.cdiv(start, self.block))
            high = tr.min(high, end // self.block)
        with self.weights.consume() as stage:
            weights = tr.load(stage.w.tiled(self.share_queries, self.heads)[warpgroup, 0])
        return Share(
            batch=job.batch, query=query, weights=weights.reshape(COLUMNS), low=low, high=high
        )

    def load_key_scales(self, job: Job, n: tr.Int) -> tr.Tile | float:
        """Those of block `n`."""
        return self.problem.keys.load_scales(job.batch, n, block=self.block)

    def store(self, share: Share, n: tr.Int, sums: tr.Tile, k_scales: tr.Tile | float) -> None:
        """Stores block `n` of the scores, from the sums over heads, with a row for each query."""
        scores = self.problem.scores
        block = self.block
        rows = sums * k_scales
        if share.low <= n < share.high:
            place = scores[share.batch, share.query : share.query + self.share_queries]
            place[:, n * block : n * block + block] = rows
        else:
            for t in self._list_queries(share.query):
                row = rows[t] if isinstance(t, int) else select_row(rows, t)
                # The edges of a query's slice drop the scores outside its range.
                start, end = self.problem.ranges.read(share.batch, share.query + t)
                first = n * block - start
                scores[share.batch, share.query + t, start:end][first : first + block] = row

    def _list_queries(self, first: tr.Int) -> Iterable[tr.Int]:
        """Of a share. Unrolled, many would keep their ranges in registers that the weights need."""
        if self.share_queries <= self.most_unrolled:
            return range(self.share_queries)
        return tr.range(tr.min(self.problem.ranges.queries - first, self.share_queries))


def select_row(rows: tr.Tile, t: tr.Int) -> tr.Tile:
    return tr.where(tr.arange(rows.shape[0])[:, None] == t, rows, -0.0).sum(0)


def start_sums(keys: int, width: int) -> tr.Tile:
    """Partial sums over heads. Unlike 0.0, adding -0.0 changes nothing, and so costs nothing."""
    return tr.full((keys, width), -0.0)


def add_heads(sums: tr.Tile, z: tr.Tile, w: tr.Tile) -> tr.Tile:
    """Adds w[heads] * relu(z[keys, heads]) to the partial sums, by a max and an FMA each."""
    width = sums.shape[1]
    for h in range(0, z.shape[1], width):
        sums = tr.max(z[:, h : h + width], 0.0) * w[None, h : h + width] + sums
    return sums
