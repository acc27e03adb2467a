"""The launches that make P and dS, for each head and slot of a slab's queries."""

import math

import truchet as tr
from truchet.kernels._attention.backward_sweeps import DifferentiableScoreMod
from truchet.kernels._floats import LOG2E
from truchet.kernels._latent.backward_sums import KeySums
from truchet.kernels._latent.recompute import (
    CHUNK,
    STRIP,
    VECTORS,
    Operands,
    Products,
    Recomputation,
    Term,
    to_exponent,
)
from truchet.kernels._latent.slots import BLOCK, Slots
from truchet.kernels._sizes import round_up

HEADS = VECTORS // 2
"""Those of one job, which multiplies the keys by as many of dO."""

# The numbers that are kept for each head. Only fixed point needs the last two.
EXPONENT, DELTA, QUERY_MAX, DOUT_MAX = range(4)

SUMMED_HEADS = 16
"""Those whose delta is found at once."""
SUMMED_QUERIES = 64
"""Those whose terms of the sinks' gradient are loaded at once."""


class Weights(Recomputation):
    """Workspaces of [queries, heads of the keys, slots, heads], and what fills them.

    dS includes the scale, so that its products and P's can share an accumulator.
    """

    def __init__(
        self,
        operands: Operands,
        dout: tr.Tensor,
        slots: Slots,
        sums: KeySums,
        scale: tr.Float,
        score: DifferentiableScoreMod | None,
    ) -> None:
        q, qv, k, v = operands
        groups = slots.queries, slots.key_heads
        heads = round_up(slots.heads, HEADS)
        stats = tr.workspace(tr.f32, *groups, 4 if sums.is_fixed_point else 2, heads)
        # The product has S and then dP. With qv, one MMA makes both.
        terms = [Term(v, (dout,), first=HEADS) if qv is None else Term(v, (qv, dout))]
        if k is not None:
            terms.append(Term(k, (q,) if qv is None else (q, None)))
        super().__init__(slots, terms, stats, heads=HEADS, scale=scale, score=score)
        self.operands = operands
        self.dout = dout
        self.sums = sums
        self.p = tr.workspace(v.dtype, *groups, slots.blocks * BLOCK, heads)
        self.ds = tr.workspace(v.dtype, *groups, slots.blocks * BLOCK, heads)

    def prepare(self, out: tr.Tensor, lse: tr.Tensor, dlse: tr.Tensor | None) -> None:
        """The launch that lists each group's slots, and finds its heads' numbers."""
        slots = self.slots
        group = slots.locate(tr.grid(slots.groups))
        stats = self.stats[group.index, group.head]
        heads = int(stats.shape[1])
        # A warp sums only a few heads at a time, which would not fill a sector.
        buffer = tr.shared(tr.tile(tr.f32, *stats.shape))

        def load_heads(x: tr.Tensor, n: tr.Int) -> tr.Tile:
            width = round_up(x.shape[-1], CHUNK)
            return tr.load(group.select_heads(x).tiled(SUMMED_HEADS, width)[n, 0]).to(tr.f32)

        def load_stats(x: tr.Tensor) -> tr.Tile:
            return tr.load(group.select_stats(x, slots.heads).tiled(heads)[0])

        with tr.role("prepare", warps=4):
            tr.launch_dependents()
            place = slots.find_place(group)
            slots.fill(group, place)
            for n in tr.range(heads // SUMMED_HEADS):
                dout = load_heads(self.dout, n)
                buffer[DELTA].tiled(SUMMED_HEADS)[n] = (load_heads(out, n) * dout).sum(1)
                if self.sums.is_fixed_point:
                    query_max = tr.zeros((SUMMED_HEADS,))
                    for x in self.operands.q, self.operands.qv:
                        if x is not None:
                            query_max = tr.max(query_max, tr.abs(load_heads(x, n)).max(1))
                    buffer[QUERY_MAX].tiled(SUMMED_HEADS)[n] = query_max
                    buffer[DOUT_MAX].tiled(SUMMED_HEADS)[n] = tr.abs(dout).max(1)

            is_used = (tr.arange(heads) < slots.heads) & place.is_used()
            exponents = to_exponent(load_stats(lse), is_used)
            delta = tr.load(buffer[DELTA])
            if dlse is not None:
                delta -= load_stats(dlse)
            stats[EXPONENT] = exponents
            stats[DELTA] = tr.where(exponents == math.inf, 0, delta)
            if self.sums.is_fixed_point:
                stats[QUERY_MAX:] = tr.load(buffer[QUERY_MAX:])

    def recompute(self, stages: int) -> None:
        """The launch that writes P and dS."""
        dtype = self.p.dtype
        self.buffers = tr.shared(tr.tile(dtype, 2, BLOCK // self.rows, self.rows, HEADS))
        self.launch(stages)

    def finish(self, products: Products, stats: tr.Tensor, me: tr.Int) -> None:
        def load_stats(kind: int, first: int) -> tr.Tile:
            return tr.load(stats[kind, first : first + STRIP])[None, :]

        group = products.group
        p_strips, ds_strips = [], []
        bounds = tr.zeros((self.rows,))
        for first in range(0, HEADS, STRIP):
            p, ds_factor = self.find_p(products, stats, first)
            ds = ds_factor * (products.read(HEADS + first) - load_stats(DELTA, first))
            p_strips.append(p.to(self.p.dtype))
            ds_strips.append(ds.to(self.ds.dtype))
            if self.sums.is_fixed_point:
                terms = tr.abs(ds) * load_stats(QUERY_MAX, first) + p * load_stats(DOUT_MAX, first)
                bounds += terms.sum(1)

        if self.sums.is_fixed_point:
            self.sums.raise_bounds(group, products.rows, bounds)
        for n, (strips, workspace) in enumerate([(p_strips, self.p), (ds_strips, self.ds)]):
            tiles = workspace[group.index, group.head].tiled(self.rows, HEADS)
            tr.copy(tr.concat(strips, 1), self.buffers[n, me])
            tr.copy(self.buffers[n, me], tiles[products.tile, products.part])

    def differentiate_sinks(self, sinks: tr.Tensor, dsinks: tr.Tensor) -> None:
        """The launch that adds the slab's share of `-sum(exp(sink - lse) * delta)`."""
        slots = self.slots
        heads = self.stats.shape[3]
        head = tr.grid(slots.key_heads)

        def select(x: tr.Tensor) -> tr.Tensor:
            return x[head * slots.heads : head * slots.heads + slots.heads].tiled(heads)[0]

        def load_stats(kind: int, n: tr.Int) -> tr.Tile:
            return tr.load(self.stats[:, head, kind].tiled(SUMMED_QUERIES, heads)[n, 0])

        with tr.role("sinks", warps=8):
            tr.launch_dependents()
            logits = tr.load(select(sinks)).to(tr.f32)[None, :] * LOG2E
            terms = tr.zeros((SUMMED_QUERIES, heads))
            for n in range(tr.cdiv(slots.queries, SUMMED_QUERIES)):
                delta = load_stats(DELTA, n)
                terms -= tr.where(delta == 0, 0, tr.exp2(logits - load_stats(EXPONENT, n)) * delta)
            earlier = tr.where(slots.first == 0, 0, tr.load(select(dsinks)))
            tr.copy(earlier + terms.sum(0), select(dsinks))
