"""The products of a query's keys with 128 vectors, which stay in shared memory.

The vectors are heads of the query, or heads of it and of dO. The keys are gathered 64 columns at
a time, since the vectors leave no room for whole ones. Keys are the rows of the product.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple

import truchet as tr
from truchet.kernels._attention.backward_sweeps import DifferentiableScoreMod
from truchet.kernels._floats import LOG2E
from truchet.kernels._hardware import SWIZZLE_COLUMNS, WARPGROUP_ROWS
from truchet.kernels._latent.slots import BLOCK, Group, Slots, as_batch
from truchet.kernels._selection import NO_KEY
from truchet.kernels._sizes import round_up

VECTORS = 128
CHUNK = SWIZZLE_COLUMNS
"""The columns of the keys that are gathered together."""
MOST_WIDTH = 576
"""Shared memory holds vectors of so many elements."""
BLOCK_STAGES = 3
"""Those of the ring that holds each block's rows."""
MOST_PAIRED_STATS = 2
"""A CTA of a pair has room for so many numbers for each of its 128 heads."""
STRIP = 32
"""The heads whose products are in registers at once."""

Result = tr.Tile | tr.Tensor
"""Of an MMA, in registers or in tensor memory."""


class Operands(NamedTuple):
    """The scores are q k' + qv v'. Either term may be missing, but v is always there."""

    q: tr.Tensor | None
    qv: tr.Tensor | None
    k: tr.Tensor | None
    v: tr.Tensor

    def get_queries(self) -> tr.Tensor:
        """One of q and qv, for the shape that they share."""
        queries = self.q if self.qv is None else self.qv
        assert queries is not None, "either q or qv must be given"
        return queries

    def check(self, lse: tr.Tensor, *, is_packed: bool) -> None:
        q, qv, k, v = self
        queries = self.get_queries()
        tr.require_shape(queries, (None,) * (3 if is_packed else 4))
        *batch, length, heads, _ = queries.shape
        assert (q is None) == (k is None), "q and k must be given together"
        assert v.dtype in (tr.f16, tr.bf16), "v must be f16 or bf16"
        assert all(x is None or x.dtype == v.dtype for x in self), "q, qv and k need the type of v"
        tr.require_shape(v, (*batch, None, None, None))
        tr.require_shape(qv, (*batch, length, heads, v.shape[-1]))
        tr.require_shape(lse, (*batch, heads, length))
        if k is not None:
            tr.require_shape(k, (*v.shape[:-1], None))
            tr.require_shape(q, (*batch, length, heads, k.shape[-1]))
        assert heads % v.shape[-2] == 0, "the heads of v must divide those of the queries"
        assert 0 < heads // v.shape[-2] <= VECTORS, f"a head of v serves 1 to {VECTORS} heads"
        # Without qv, each column of the keys has half as many vectors.
        most = MOST_WIDTH * (2 if qv is None else 1)
        width = sum(round_up(x.shape[-1], CHUNK) for x in (k, v) if x is not None)
        assert width <= most, f"k and v are {width} wide together, but the most is {most}"


class Term(NamedTuple):
    """A tensor of keys, and the tensors of heads that multiply it, where None stands for zeros."""

    keys: tr.Tensor
    factors: tuple[tr.Tensor | None, ...]
    first: int = 0
    """The first column of the product that it adds to."""

    @property
    def chunks(self) -> int:
        return round_up(self.keys.shape[-1], CHUNK) // CHUNK


class Chunk(NamedTuple):
    """So many columns of a term."""

    term: Term
    number: int


def to_exponent(lse: tr.Tile, is_used: tr.Tile) -> tr.Tile:
    """The LSE in base 2. A head that is not used, or saw nothing, gets one that makes P zero."""
    return tr.where(is_used & (lse != -math.inf), lse * LOG2E, math.inf)


def read_columns(x: Result, first: int, count: int) -> tr.Tile:
    columns = slice(first, first + count)
    return tr.load(x[:, columns]) if isinstance(x, tr.Tensor) else x[:, columns]


class Products(NamedTuple):
    """Those of one tile of slots. The scores come first."""

    values: Result
    group: Group
    part: tr.Int
    """Of the group's heads."""
    tile: tr.Int
    rows: tr.Tile
    """Of the keys."""

    def read(self, first: int) -> tr.Tile:
        """A strip of the columns."""
        return read_columns(self.values, first, STRIP)


class Recomputation(ABC):
    """A launch. A job takes `heads` of a group, from each factor of one or two terms.

    `stats` has [queries, heads of the keys, any, heads] in f32, and starts with `to_exponent` of
    the LSE.
    """

    def __init__(
        self,
        slots: Slots,
        terms: list[Term],
        stats: tr.Tensor,
        *,
        heads: int,
        scale: tr.Float,
        score: DifferentiableScoreMod | None,
    ) -> None:
        self.slots = slots
        self.terms = terms
        self.stats = stats
        self.heads = heads
        self.scale = scale
        self.score = score
        self.columns = max(term.first + heads * len(term.factors) for term in terms)
        """Of the product."""
        self.rows = BLOCK if tr.target().mma == "tcgen05" else WARPGROUP_ROWS
        """The slots of a warpgroup's products."""

    @abstractmethod
    def finish(self, products: Products, stats: tr.Tensor, me: tr.Int) -> None:
        """What copy `me` of the last role does with its products and its job's `stats`."""

    def find_p(self, products: Products, stats: tr.Tensor, first: int) -> tuple[tr.Tile, tr.Tile]:
        """P of a strip of the job's heads, and that times the derivative of a score by its product.

        Both are zero where a head does not see a slot.
        """
        slots = self.slots
        exponents = tr.load(stats[0, first : first + STRIP])[None, :]
        rows = products.rows[:, None]
        is_seen = rows != NO_KEY
        if self.score is None and slots.is_masked:
            p = tr.exp2(products.read(first) * (self.scale * LOG2E) - exponents)
            p = tr.where(is_seen, p, 0)
            return p, p * self.scale

        place = slots.find_place(products.group)
        first_head = products.group.head * slots.heads + products.part * self.heads + first
        sequence = replace(place.sequence, head=first_head + tr.arange(STRIP)[None, :])
        i, j = tr.full(rows.shape, place.position), tr.max(rows - place.first_key, 0)
        is_seen &= exponents != math.inf
        if not slots.is_masked:
            is_seen &= slots.selection.mask.keep(sequence, i, j)
        s = products.read(first) * self.scale
        slope: tr.Tile | float = 1.0
        if self.score is not None:
            s, slope = self.score(s, sequence, i, j), self.score.slope(s, sequence, i, j)
        p = tr.exp2(s * LOG2E - exponents)
        return tr.where(is_seen, p, 0), tr.where(is_seen, p * slope * self.scale, 0)

    def launch(self, stages: int) -> None:
        slots = self.slots
        dtype = self.terms[0].keys.dtype
        parts = tr.cdiv(slots.heads, self.heads)
        # All the terms have equally many factors.
        vectors = self.heads * len(self.terms[0].factors)
        # A pair of CTAs has both parts' vectors, so each gathers only every other block.
        is_paired = tr.target().mma == "tcgen05" and parts == 2 and vectors == self.columns
        self.ctas = 2 if is_paired and self.stats.shape[2] <= MOST_PAIRED_STATS else 1
        self.work = tr.persistent((parts, slots.groups), cluster=(self.ctas, 1)).map(
            lambda part, number: (slots.locate(number), part)
        )
        self.chunks = [Chunk(term, n) for term in self.terms for n in range(term.chunks)]
        self.stages = stages = min(stages, len(self.chunks))
        self.vectors = tr.ring(1, x=tr.tile(dtype, len(self.chunks), vectors, CHUNK))
        self.job_stats = tr.ring(1, x=tr.tile(tr.f32, self.stats.shape[2], self.ctas * self.heads))
        gatherers = [f"gather{stage}" for stage in range(stages)]
        path = "rows", ("math", *gatherers)
        self.blocks = tr.ring(BLOCK_STAGES, path=path, rows=tr.tile(tr.i32, BLOCK))
        keys = tr.ring(1, copies=stages, x=tr.tile(dtype, BLOCK, CHUNK))
        self.rings = [keys[n % stages] for n in range(len(self.chunks))]
        """That of each chunk."""

        with tr.role("load", warps=1):
            for group, part in self.work:
                self._load(group, part)
            tr.launch_dependents()

        with tr.role("rows", warps=1):
            for group, part in self.work:
                for block in range(*self._find_blocks(group, part)):
                    self.blocks.send(slots.select_rows(group)[block])

        # A warp waits for its own gathers, so each stage has warps that no other holds up.
        for stage, name in enumerate(gatherers):
            with tr.role(name, warps=2):
                for group, part in self.work:
                    for _ in range(*self._find_blocks(group, part)):
                        self._gather(group, self.chunks[stage::stages], keys[stage])

        if tr.target().mma == "tcgen05":
            self._multiply_in_tensor_memory()
        else:
            self._multiply_in_registers()

    def _find_blocks(self, group: Group, part: tr.Int) -> tuple[tr.Int, tr.Int, int]:
        """The start, the end and the step of a CTA's. Those of a pair take equally many."""
        start, end = self.slots.find_span(group)
        rank = part % self.ctas
        return start + rank, end + rank, self.ctas

    def _load(self, group: Group, part: tr.Int) -> None:
        with self.vectors.produce() as stage:
            for number, (term, n) in enumerate(self.chunks):
                places = stage.x[number].tiled(self.heads, CHUNK)
                for place, factor in enumerate(term.factors):
                    if factor is None:
                        tr.copy(0, places[place, 0])
                    else:
                        tiles = group.select_heads(factor).tiled(self.heads, CHUNK)
                        tr.copy(tiles[part, n], places[place, 0])
        stats = self.stats[group.index, group.head]
        self.job_stats.send(
            stats.tiled(stats.shape[0], self.ctas * self.heads)[0, part // self.ctas]
        )

    def _gather(self, group: Group, chunks: list[Chunk], ring: tr.Ring) -> None:
        """These chunks of the next block."""
        with self.blocks.consume() as block:
            for term, first in chunks:
                # A term's chunks are one loop, so that its addresses alone are in registers.
                if first < self.stages:
                    keys = group.select_keys(as_batch(term.keys, is_packed=self.slots.is_packed))
                    rows = tr.load(block.rows)
                    for n in tr.range(first, term.chunks, self.stages):
                        with ring.produce() as stage:
                            tr.copy(keys[rows, n * CHUNK : n * CHUNK + CHUNK], stage.x)

    def _get_columns(self, term: Term) -> slice:
        return slice(term.first, term.first + self.ctas * self.heads * len(term.factors))

    def _multiply_in_registers(self) -> None:
        warpgroups = BLOCK // self.rows

        def multiply(vectors: tr.Tensor, me: tr.Int) -> tr.Accumulator:
            acc = tr.accumulator(tr.f32, (self.rows, self.columns))
            held: list[tr.Stage] = []
            for number, (term, _) in enumerate(self.chunks):
                keys = self.rings[number].consume()
                own = keys.x.tiled(self.rows, CHUNK)[me, 0]
                tr.mma(own, vectors[number].T, acc[:, self._get_columns(term)])
                # The stage before is released now, so that one MMA stays in flight.
                held.append(keys)
                if number:
                    held[number - 1].release()
            held[-1].release()
            return acc

        with tr.role("math", warps=4, copies=warpgroups) as me:
            for group, part in self.work:
                start, end = self.slots.find_span(group)
                with self.job_stats.consume() as stats, self.vectors.consume() as vectors:
                    for block in range(start, end):
                        tile = block * warpgroups + me
                        with self.blocks.consume() as stage:
                            rows = tr.load(stage.rows.tiled(self.rows)[me])
                        acc = multiply(vectors.x, me)
                        self.finish(Products(acc, group, part, tile, rows), stats.x, me)

    def _multiply_in_tensor_memory(self) -> None:
        results = tr.ring(2, x=tr.tile(tr.f32, BLOCK, self.ctas * self.columns).in_tensor_memory())

        def multiply(vectors: tr.Tensor, result: tr.Tensor) -> None:
            for number, (term, _) in enumerate(self.chunks):
                is_begun = any(x.term.first == term.first for x in self.chunks[:number])
                with self.rings[number].consume() as keys:
                    acc = result[:, self._get_columns(term)]
                    tr.mma(keys.x, vectors[number].T, acc, accumulate=is_begun)

        with tr.role("mma", warps=1, pair=self.ctas == 2):
            for group, part in self.work:
                with self.vectors.consume() as vectors:
                    for _ in range(*self._find_blocks(group, part)):
                        with results.produce() as result:
                            multiply(vectors.x, result.x)

        with tr.role("math", warps=4) as me:
            for group, part in self.work:
                first_part = part - part % self.ctas
                with self.job_stats.consume() as stats:
                    part_stats = stats.x.tiled(stats.x.shape[0], self.heads)
                    for block in range(*self._find_blocks(group, part)):
                        rows = self.blocks.receive()
                        with results.consume() as result:
                            for n in tr.range(self.ctas):
                                values = result.x.tiled(BLOCK, self.columns)[0, n]
                                products = Products(values, group, first_part + n, block, rows)
                                self.finish(products, part_stats[0, n], me)
