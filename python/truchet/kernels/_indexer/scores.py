"""The indexer's scores.

Keys are the rows of each product, and the heads of a few queries its columns. So a thread keeps
the weights of its columns in registers for a whole job, and sums over heads mostly by itself.
"""

import math
from dataclasses import dataclass
from typing import Any

import truchet as tr
from truchet.kernels._indexer.ranges import KeyRanges
from truchet.kernels._targets import TARGETS

HEADS = (32, 64)
HEAD_DIM = 128
COLUMNS = 128
"""Those of one warpgroup: the heads of two or four queries."""
JOBS_PER_CTA = 4
"""With fewer tiles of queries than this, each is shared out by its keys."""
SHORTEST_PART = 1024
"""Fewer keys do not repay the loading of the queries."""
FILLED = 256
"""The scores that one step sets to -inf."""


@dataclass
class Job:
    """The queries from `query`, with the blocks of keys from `low` up to `high`."""

    batch: Any
    query: Any
    part: Any
    low: Any
    high: Any


@dataclass
class Share:
    """A warpgroup's queries. The blocks from `low` up to `high` are within all their ranges."""

    batch: Any
    query: Any
    weights: list[Any]
    low: Any
    high: Any


@dataclass
class Problem:
    """The operands, and the steps that both schedules share."""

    q: Any
    k: Any
    w: Any
    scores: Any
    scale: Any
    q_scale: Any
    k_scale: Any
    ranges: KeyRanges
    fill: bool

    def list_jobs(self, groups: int, rows: int) -> tuple[Any, Any]:
        """The work for so many warpgroups and keys of a block, and the parts of each tile.

        Later queries usually have more keys, so they go first.
        """
        batches, queries, heads, _ = self.q.shape
        size = groups * COLUMNS // heads
        tiles = tr.cdiv(queries, size)
        wanted = tr.cdiv(JOBS_PER_CTA * tr.resident_clusters(), tr.max(batches * tiles, 1))
        parts = tr.max(tr.min(wanted, self.k.shape[1] // SHORTEST_PART), 1)

        def locate(number: Any) -> tuple[Any, Job]:
            number, part = divmod(number, parts)
            tile, batch = divmod(number, tr.max(batches, 1))
            query, first, last = tr.max(tiles - 1 - tile, 0) * size, self.k.shape[1], 0
            for t in range(size):
                start, end = self.ranges.read(batch, query + t)
                first = tr.where(start < end, tr.min(first, start), first)
                last = tr.where(start < end, tr.max(last, end), last)
            low, high = first // rows, tr.cdiv(last, rows)
            length = tr.cdiv(tr.max(high - low, 0), parts)
            low = tr.max(low + part * length, 0)
            return True, Job(batch, query, part, low, tr.min(low + length, high))

        work = tr.persistent(batches * tiles * parts, order="ticket", fetched_by="load")
        return work.select(locate), parts

    def load(self, work: Any, weights: Any, queries: Any, keys: Any, rows: int) -> None:
        heads = self.q.shape[2]
        for job in work:
            with weights.produce() as stage:
                own = job.batch, slice(job.query, job.query + stage.x.shape[0])
                x = tr.load(self.w[own]).to(tr.f32) * self.scale
                stage.x[:] = x if self.q_scale is None else x * tr.load(self.q_scale[own])
            blocks = self.k[job.batch].tiled(rows, HEAD_DIM)
            with queries.produce() as stage:
                places = stage.x.tiled(heads, HEAD_DIM)
                for t in range(places.grid[0]):
                    tr.copy(self.q[job.batch, job.query + t], places[t, 0])
            for n in range(job.low, job.high):
                keys.send(blocks[n, 0])

    def take_share(self, job: Job, weights: Any, group: Any, rows: int) -> Share:
        count = COLUMNS // self.q.shape[2]
        query, low, high = job.query + group * count, 0, job.high
        for t in range(count):
            start, end = self.ranges.read(job.batch, query + t)
            low, high = tr.max(low, tr.cdiv(start, rows)), tr.min(high, end // rows)
        with weights.consume() as stage:
            own = [tr.load(stage.x[group * count + t]) for t in range(count)]
        return Share(job.batch, query, own, low, high)

    def store(self, share: Share, block: Any, totals: list[Any], scales: Any) -> None:
        totals, rows = [x * scales for x in totals], totals[0].shape[0]
        if share.low <= block < share.high:
            place = self.scores[share.batch, share.query : share.query + len(totals)]
            place[:, block * rows : block * rows + rows] = tr.concat([x[None] for x in totals])
        else:
            for t, x in enumerate(totals):
                start, end = self.ranges.read(share.batch, share.query + t)
                first = block * rows - start
                self.scores[share.batch, share.query + t, start:end][first : first + rows] = x

    def load_key_scales(self, job: Job, block: Any, rows: int) -> Any:
        return 1.0 if self.k_scale is None else tr.load(self.k_scale[job.batch].tiled(rows)[block])

    def fill_outside(self, work: Any, parts: Any, groups: int) -> None:
        """The parts of a tile take its rows' steps in turn."""
        for job in work:
            for t in tr.range(groups * COLUMNS // self.q.shape[2]):
                start, end = self.ranges.read(job.batch, job.query + t)
                row = self.scores[job.batch, job.query + t]
                for low, high in [(0, start), (end, self.k.shape[1])][self.ranges.starts is None :]:
                    for n in range(job.part, tr.cdiv(high, FILLED) - low // FILLED, parts):
                        first = n * FILLED - low % FILLED
                        row[low:high][first : first + FILLED] = -math.inf


def weigh(z: Any, weights: Any, width: int, sums: Any = None) -> Any:
    """Adds the heads of z[keys, heads] to `width` partial sums, by a max and an FMA each."""
    for c in range(0, z.shape[1], width):
        term = tr.max(z[:, c : c + width], 0.0) * weights[None, c : c + width]
        sums = term if sums is None else term + sums
    return sums


def score_on_hopper(problem: Problem, stages: int | None) -> None:
    """Three warpgroups take turns to multiply, so each has two products' time for its sums."""
    dtype, heads, groups, size = problem.q.dtype, problem.q.shape[2], 3, 64
    work, parts = problem.list_jobs(groups, size)
    weights = tr.ring(2, x=tr.tile(tr.f32, groups * COLUMNS // heads, heads))
    queries = tr.ring(16 // dtype.bits, x=tr.tile(dtype, groups * COLUMNS, HEAD_DIM))
    keys = tr.ring(6 if stages is None else stages, x=tr.tile(dtype, size, HEAD_DIM))

    with tr.role("math", copies=groups, registers=152) as me:
        for job in work:
            share = problem.take_share(job, weights, me, size)
            with queries.consume() as held:
                mine = held.x.tiled(COLUMNS, HEAD_DIM)[me, 0]
                for n in range(job.low, job.high):
                    scales = problem.load_key_scales(job, n, size)
                    with keys.consume() as stage, tr.turn():
                        z = tr.mma(stage.x, mine.T)
                    own = [z[:, c : c + heads] for c in range(0, COLUMNS, heads)]
                    totals = [
                        weigh(x, w, 8).sum(1) for x, w in zip(own, share.weights, strict=True)
                    ]
                    problem.store(share, n, totals, scales)

    with tr.role("load", warps=1, registers=56):
        problem.load(work, weights, queries, keys, size)

    if problem.fill:
        with tr.role("fill", warps=2, registers=56):
            problem.fill_outside(work, parts, groups)


def score_on_blackwell(problem: Problem, stages: int | None) -> None:
    """One warp multiplies into two buffers of tensor memory, and two warpgroups sum half each."""
    dtype, heads, groups, size = problem.q.dtype, problem.q.shape[2], 2, 128
    step = 16  # Wider loads from tensor memory would crowd out the weights.
    work, parts = problem.list_jobs(groups, size)
    weights = tr.ring(2, x=tr.tile(tr.f32, groups * COLUMNS // heads, heads))
    queries = tr.ring(2, x=tr.tile(dtype, groups * COLUMNS, HEAD_DIM))
    keys = tr.ring(48 // dtype.bits if stages is None else stages, x=tr.tile(dtype, size, HEAD_DIM))
    products = tr.ring(2, z=tr.tile(tr.f32, size, groups * COLUMNS).in_tensor_memory())

    with tr.role("sum", copies=groups, registers=224) as me:
        for job in work:
            share = problem.take_share(job, weights, me, size)
            for n in range(job.low, job.high):
                scales, totals = problem.load_key_scales(job, n, size), []
                with products.consume() as stage:
                    mine = stage.z.tiled(size, COLUMNS)[0, me].tiled(size, step)
                    for t, w in enumerate(share.weights):
                        sums: Any = None
                        for h in range(0, heads, step):
                            z = tr.load(mine[0, (t * heads + h) // step])
                            sums = weigh(z, w[h : h + step], 4, sums)
                        totals.append(sums.sum(1))
                problem.store(share, n, totals, scales)

    with tr.role("mma", warps=1, registers=56):
        for job in work:
            with queries.consume() as held:
                for _ in range(job.low, job.high):
                    with keys.consume() as stage, products.produce() as out:
                        tr.mma(stage.x, held.x.T, out.z, accumulate=False)

    with tr.role("load", warps=1, registers=56):
        problem.load(work, weights, queries, keys, size)

    if problem.fill:
        with tr.role("fill", warps=2, registers=56):
            problem.fill_outside(work, parts, groups)


SCHEDULES = {"wgmma": score_on_hopper, "tcgen05": score_on_blackwell}
EXAMPLE = {
    "q": "bf16[1,24,64,128]",
    "k": "bf16[1,256,128]",
    "w": "f32[1,24,64]",
    "scores": "f32[1,24,256]",
    "scale": "f32:1",
    "offset": "i32:232",
}
STATIC = {"q": [-2, -1], "k": [-1], "w": [-1], "q_scale": [-1]}


@tr.kernel(static=STATIC, example=EXAMPLE, targets=TARGETS)
def indexer(
    q: tr.Tensor,
    k: tr.Tensor,
    w: tr.Tensor,
    scores: tr.Tensor,
    scale: float,
    starts: tr.Tensor | None = None,
    ends: tr.Tensor | None = None,
    ratio: int = 1,
    offset: int = 0,
    q_scale: tr.Tensor | None = None,
    k_scale: tr.Tensor | None = None,
    *,
    fill: bool = True,
    stages: int | None = None,
) -> None:
    """scores[B,Sq,Sk] = scale * sum over H of w[B,Sq,H] * relu(q[B,Sq,H,D] @ k[B,Sk,D].T)

    Query t has the keys from `starts[b,t]`, or 0, up to `ends[b,t]`, or `(offset + t + 1) //
    ratio`. Its other scores are -inf, or without `fill` are left as they were. `q_scale[B,Sq,H]`
    and `k_scale[B,Sk]` multiply q and k, and must not be negative. A CTA holds `stages` blocks of
    keys.
    """
    tr.require_shape(q, (None, None, None, HEAD_DIM))
    batches, queries, heads, d = q.shape
    assert heads in HEADS, f"there are {heads} heads, not 32 or 64"
    assert q.dtype == k.dtype and q.dtype in (tr.bf16, tr.e4m3), "q and k must be bf16 or e4m3"
    tr.require_shape(k, (batches, None, d))
    keys = k.shape[1]
    tr.require_shape(scores, (batches, queries, keys))
    tr.require_shape(k_scale, (batches, keys))
    for x in w, q_scale:
        tr.require_shape(x, (batches, queries, heads))
    ranges = KeyRanges(batches, queries, keys, starts, ends, ratio, offset)
    problem = Problem(q, k, w, scores, scale, q_scale, k_scale, ranges, fill)
    SCHEDULES[tr.target().mma](problem, stages)
