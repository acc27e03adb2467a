"""Attention for few queries against long keys.

The heads of a group, times some queries, are the rows of one tile, so that each key is read once.
A warp streams keys and values through a deep ring. Copies of the math role take a slice of each
block, and a last role merges what they find: first within the CTA, and then, in whichever CTA
finishes a tile last, across CTAs. So nobody waits for another CTA, and the order is fixed.
"""

import math
from dataclasses import dataclass
from typing import Any

import truchet as tr
from truchet.kernels._attention.cache import Cache
from truchet.kernels._attention.forward import EVERYTHING, check_heads
from truchet.kernels._attention.knobs import Knobs
from truchet.kernels._attention.shares import Mailbox, Part, share_out
from truchet.kernels._attention.softmax import Scoring, Softmax
from truchet.kernels._targets import TARGETS
from truchet.library import Mask, Sequence, Window

STRIP = 16
"""The rows of one warp, and of one step of merging."""
EXAMPLE = (
    dict.fromkeys("qo", "bf16[2,1,16,128]")
    | dict.fromkeys("kv", "bf16[2,1000,2,128]")
    | {"lse": "f32[2,16,1]", "scale": "f32:0.09", "more": "i32:900"}
)


def get_most_rows(head_dim: int) -> int:
    return 128 if head_dim <= 128 else 64


def choose_knobs(bm: int, d: int) -> Knobs:
    if bm == 128:
        return Knobs(bn=64, registers=(160, 120, 72))
    if d == 256:
        return Knobs(bn=64, registers=(232, 200, 72))
    return Knobs(bn=128, registers=(232, 160, 112))


@dataclass
class Job:
    """Some blocks of keys, for the tile of packed rows that starts at this query and head."""

    batch: Any
    query: Any
    head: Any
    end_head: Any
    keys: Any
    low: Any
    high: Any
    whole_start: Any
    whole_end: Any
    """All rows see the keys from `whole_start` up to here."""
    first: Any
    count: Any
    """So many CTAs from `first` share the tile."""


@tr.kernel(static={name: [-1] for name in "qkvo"}, example=EXAMPLE, targets=TARGETS)
def attention_decode(
    q: tr.Tensor,
    k: tr.Tensor,
    v: tr.Tensor,
    o: tr.Tensor,
    lse: tr.Tensor | None,
    scale: float,
    lengths: tr.Tensor | None = None,
    more: int = 0,
    table: tr.Tensor | None = None,
    rows: tr.Tensor | None = None,
    splits: int = 0,
    *,
    bm: int = 16,
    pack: int = 8,
    page: int | None = None,
    mask: Mask = EVERYTHING,
    score: Any = None,
    bn: int = 0,
    stages: int = 0,
    registers: tuple[int, ...] = (),
) -> None:
    """`attention`, where sequence b has the first `lengths[b] + more` keys of k[rows[b]].

    With a `table`, those are in the pages `table[rows[b]]` of k[pages,page,Hk,D]. A tile has `bm`
    rows: `pack` heads of a group, for each of some queries. It is split among at most `splits`
    CTAs, unless that is 0. Unless they are given, it chooses a block's `bn` keys, as many `stages`
    as fit, and the `registers` of math, merge and load.
    """
    cache = Cache(k, lengths, more, table, rows)
    check_operands(q, v, o, lse, cache, bm, pack, page)
    d, warps = q.shape[3], bm // STRIP
    knobs = Knobs(bn=bn, registers=registers).complete(choose_knobs(bm, d))
    bn, registers, copies = knobs.bn, knobs.registers, max(4 // warps, 1)
    cta = tr.grid(tr.resident_clusters())
    jobs = Mailbox(Job, ("load", ("math", "merge")))
    depth = 2 if bm * d <= 8192 else 1
    room = tr.target().shared_bytes - 3072 - bm * d * (2 * depth + 4 * copies)
    queries = tr.ring(depth, x=tr.tile(q.dtype, bm, d))
    blocks = tr.ring(stages or room // (2 * bn * d), x=tr.tile(k.dtype, bn, d))
    found = tr.ring(1, o=tr.tile(tr.f32, copies, bm, d), lse=tr.tile(tr.f32, copies, bm))
    loader = Loader(q, v, cache, mask, bm, pack, bn, page, splits)
    merger = Merger(o, lse, bm, pack)
    scoring = Scoring(scale, mask, score)

    def attend(job: Job, me: Any) -> None:
        row, width = tr.arange(bm)[:, None], bn // copies
        head = tr.min(job.head + row % pack, job.end_head - 1)
        sequence = Sequence(job.batch, head, q.shape[1], job.keys)
        origin = job.query + row // pack - row
        state, acc = Softmax.start(scoring.factor, bm, 4), tr.accumulator(tr.f32, (bm, d))
        with queries.consume() as held:
            for n in range(job.low, job.high):
                with blocks.consume() as stage:
                    s = tr.mma(held.x, stage.x.tiled(width, d)[me, 0].T)
                column = n * bn + me * width
                if column >= job.whole_start and column + width <= job.whole_end:
                    scores = scoring.adjust(s, sequence, origin, column, False)
                else:
                    scores = scoring.adjust(s, sequence, origin, column, True)
                state, rescale = state.grow(scores)
                weights = tr.exp2(state.get_exponents(scores))
                state = state.add(weights)
                acc *= rescale[:, None]
                with blocks.consume() as stage:
                    tr.mma(weights.to(v.dtype), stage.x.tiled(width, d)[me, 0], acc)
        inverse, sums = state.finish()
        with found.produce() as stage:
            tr.copy(acc * inverse[:, None], stage.o[me])
            tr.copy(sums, stage.lse[me])

    with tr.role("math", warps=warps, copies=copies, registers=registers[0]) as me:
        jobs.serve(lambda job: attend(job, me))
    with tr.role("merge", warps=4, registers=registers[1]):
        jobs.serve(lambda job: merger.merge(job, found, cta))
    with tr.role("load", warps=1, registers=registers[2]):
        loader.run(cta, jobs, queries, blocks)


def check_operands(
    q: Any, v: Any, o: Any, lse: Any, cache: Cache, bm: int, pack: int, page: int | None
) -> None:
    check_heads(q, cache.k, v, o, lse, 4)
    heights = [x for x in (16, 32, 64, 128) if x <= get_most_rows(q.shape[3])]
    assert bm in heights, f"bm is {bm}, but must be one of {heights}"
    assert pack > 0 and bm % pack == 0, f"pack is {pack}, but must divide bm, which is {bm}"
    assert (page is None) == (cache.table is None), "a paged cache needs both table and page"
    cache.check(q.shape[0])
    if page is not None:
        assert page > 0 and page % 8 == 0, f"page is {page}, but must be a multiple of 8"
        tr.require_shape(cache.k, (None, page, None, None))


class Loader:
    """Finds this CTA's jobs, announces them and loads their operands."""

    def __init__(
        self,
        q: Any,
        v: Any,
        cache: Cache,
        mask: Mask,
        bm: int,
        pack: int,
        bn: int,
        page: int | None,
        splits: Any,
    ) -> None:
        self.q, self.v, self.cache, self.mask = q, v, cache, mask
        self.bm, self.pack, self.bn, self.page = bm, pack, bn, page
        self.group = q.shape[2] // tr.max(v.shape[2], 1)
        self.grid = tr.cdiv(q.shape[1], bm // pack), tr.cdiv(self.group, pack)
        self.tiles = self.grid[0] * self.grid[1] * v.shape[2]
        self.heaviest = tr.max(tr.cdiv(cache.capacity, bn), 1)
        if isinstance(mask, Window) and mask.left is not None:
            reach = tr.cdiv(q.shape[1], bn) + tr.cdiv(mask.left, bn)
            self.heaviest = tr.min(self.heaviest, reach)
        self.heaviest = tr.where(splits > 0, tr.min(self.heaviest, splits), self.heaviest)
        most = 2**30 // tr.max(self.heaviest, 1) // tr.max(q.shape[0], 1)
        tr.require(self.tiles <= most, "there are too many queries and keys for one launch")

    def weigh(self, batch: Any) -> Any:
        return tr.clamp(tr.cdiv(self.cache.count_keys(batch), self.bn), 1, self.heaviest)

    def locate(self, part: Part) -> tuple[Job, Any, Any]:
        """Also returns the head of k, and the first key that any row may see."""
        rest, query = divmod(part.tile, tr.max(self.grid[0], 1))
        key_head, head = divmod(rest, tr.max(self.grid[1], 1))
        head, end_head = key_head * self.group + head * self.pack, (key_head + 1) * self.group
        queries, keys = self.q.shape[1], self.cache.count_keys(part.batch)
        query *= self.bm // self.pack
        last = tr.min(query + self.bm // self.pack, queries) - 1
        heads = tr.min(head + tr.arange(32 * tr.cdiv(self.pack, 32)) % self.pack, end_head - 1)
        some, whole = self.mask.keys(Sequence(part.batch, heads, queries, keys), query, last)

        def bound(x: Any, default: Any, reduce: Any) -> Any:
            x = reduce(x) if isinstance(x, tr.Tile) else x
            return default if x is None else tr.clamp(x, 0, keys)

        start, end = bound(some[0], 0, tr.Tile.min), bound(some[1], keys, tr.Tile.max)
        whole = bound(whole[0], 0, tr.Tile.max), bound(whole[1], keys, tr.Tile.min)
        blocks = part.select(start // self.bn, tr.cdiv(end, self.bn))
        job = Job(part.batch, query, head, end_head, keys, *blocks, *whole, part.first, part.count)
        return job, key_head, start

    def run(self, cta: Any, jobs: Mailbox, queries: Any, blocks: Any) -> None:
        bm, pack, d = self.bm, self.pack, self.q.shape[3]

        def load(part: Part) -> None:
            job, head, start = self.locate(part)
            row = self.cache.find_row(job.batch)
            jobs.send(job)
            with queries.produce() as stage:
                own = self.q[job.batch, job.query : job.query + bm // pack]
                packed = stage.x.compose(f"({bm // pack},{pack},{d}):({pack},1,{bm})")
                tr.copy(own[:, job.head : job.head + pack], packed)
            if self.page is None:
                for n in range(job.low, job.high):
                    for x in self.cache.k, self.v:
                        blocks.send(x[row, : job.keys, head].tiled(self.bn, d)[n, 0])
            else:
                self.load_pages(job, row, head, start, blocks, self.page)

        share_out(cta, self.q.shape[0], self.tiles, self.weigh, bm / 96, load)
        jobs.close()

    def load_pages(self, job: Job, row: Any, head: Any, start: Any, blocks: Any, page: int) -> None:
        """TMA clips each page to its live keys, so that what lies beyond arrives as zeros."""
        piece, d = math.gcd(page, self.bn), self.q.shape[3]
        pieces = self.bn // piece

        def find_page(n: Any, j: Any) -> Any:
            return self.cache.find_page(row, (tr.max(n, 0) * self.bn + j * piece) // page)

        def load(x: tr.Tensor, n: Any, j: Any, stage: Any) -> None:
            index = (tr.max(n, 0) * pieces + j) % (page // piece)
            tr.copy(x.tiled(piece, d)[index, 0], stage.x.tiled(piece, d)[j, 0])

        pages = [find_page(job.low, j) for j in range(pieces)]
        for n in range(job.low, job.high):
            following = [find_page(n + 1, j) for j in range(pieces)]
            for x in self.cache.k, self.v:
                with blocks.produce() as stage:
                    # Clipping takes many instructions, which small pages cannot afford everywhere.
                    if n * self.bn >= start and (n + 1) * self.bn <= job.keys:
                        for j in range(pieces):
                            load(x[pages[j], :, head], n, j, stage)
                    else:
                        for j in tr.range(pieces):
                            key = n * self.bn + j * piece
                            live = tr.clamp(job.keys - key // page * page, 0, page)
                            live = tr.where(key + piece > start, live, 0)
                            load(x[find_page(n, j), :live, head], n, j, stage)
            pages = following


def combine(parts: list[tuple[Any, Any]]) -> tuple[Any, Any]:
    """From the outputs and LSEs for some sets of keys, those for their union."""
    top = parts[0][1]
    for _, lse in parts[1:]:
        top = tr.max(top, lse)
    top = tr.where(top == -math.inf, 0, top)
    weights = [tr.exp(lse - top) for _, lse in parts]
    total = sum(weights[1:], weights[0])
    inverse = tr.where(total == 0, 0, tr.rcp(total))
    out = parts[0][0] * (weights[0] * inverse)[:, None]
    for (x, _), weight in zip(parts[1:], weights[1:], strict=True):
        out += x * (weight * inverse)[:, None]
    return out, top + tr.log(total)


class Merger:
    """Merges a tile's parts, and stores the result."""

    def __init__(self, o: tr.Tensor, lse: tr.Tensor | None, bm: int, pack: int) -> None:
        self.o, self.lse, self.bm, self.pack = o, lse, bm, pack
        ctas = tr.resident_clusters()
        self.arrivals = tr.workspace(tr.i32, ctas, zeroed=True)
        self.outputs = tr.workspace(tr.f32, 2 * ctas, bm // STRIP, STRIP, o.shape[3])
        self.sums = tr.workspace(tr.f32, 2 * ctas, bm // STRIP, STRIP)

    def merge(self, job: Job, found: Any, cta: Any) -> None:
        d, strips = self.o.shape[3], tr.range(self.bm // STRIP)
        # The next tile that is shared starts in this one's last CTA or later, so these are its own.
        slots = slice(2 * job.first, 2 * job.first + job.count)
        outputs, sums = self.outputs[slots], self.sums[slots]
        with found.consume() as stage:
            for j in strips:
                views = stage.o.tiled(STRIP, d), stage.lse.tiled(STRIP)
                copies = range(stage.o.shape[0])
                parts = [(tr.load(views[0][c, j, 0]), tr.load(views[1][c, j])) for c in copies]
                out, lse = combine(parts) if len(parts) > 1 else parts[0]
                if job.count == 1:
                    self.store(job, j, out, lse)
                else:
                    tr.copy(out, outputs[cta - job.first, j])
                    tr.copy(lse, sums[cta - job.first, j])
        if job.count > 1:  # noqa: SIM102
            if tr.atomic("add", self.arrivals[job.first], 1, order="acq_rel") == job.count - 1:
                for j in tr.range(self.bm // STRIP):
                    self.store(job, j, *self.gather(outputs[:, j], sums[:, j], job.count))

    def gather(self, outputs: tr.Tensor, sums: tr.Tensor, count: Any) -> tuple[Any, Any]:
        d = self.o.shape[3]
        in_flight = {64: 8, 128: 4 if self.bm == 128 else 6, 256: 2}[d]  # As registers allow.
        merged = tr.zeros((STRIP, d)), tr.full((STRIP,), -math.inf)
        for i in range(0, count, in_flight):
            parts = [
                (tr.load(outputs[i + c]), tr.where(i + c < count, tr.load(sums[i + c]), -math.inf))
                for c in range(in_flight)
            ]
            merged = combine([merged, *parts])
        return merged

    def store(self, job: Job, strip: Any, out: Any, lse: Any) -> None:
        heads = min(self.pack, STRIP)
        query, head = divmod(strip * STRIP, self.pack)
        i = slice(job.query + query, job.query + query + STRIP // heads)
        own, h = slice(job.head, job.end_head), slice(head, head + heads)
        out = out.to(self.o.dtype).reshape(STRIP // heads, heads, -1)
        tr.copy(out, self.o[job.batch, :, own][i, h])
        if self.lse is not None:
            tr.copy(lse.reshape(-1, heads), self.lse[job.batch, own].T[i, h])
