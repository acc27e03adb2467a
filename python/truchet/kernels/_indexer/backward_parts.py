"""What the schedules of the indexer's backward pass share. A CTA takes one query at a time.

The forward pass has Z = K Q.T for the query's selected keys and its heads. The gradient dZ is kept
without its factor w, which goes into the smaller operand or result:

    dZ[s, h] = grad[s] where Z[s, h] > 0, and 0 elsewhere
    dK += dZ (w * Q)
    U = dZ.T K        dQ = w * U        dw = (Q * U).sum(1)

So a block of slots costs three products, and one comparison for each element of Z.
"""

from dataclasses import dataclass

import truchet as tr
from truchet.kernels._indexer.backward_slots import BLOCK, Slots
from truchet.kernels._indexer.backward_sums import DkSums
from truchet.kernels._indexer.sizes import HeadTile

SLOT_STAGES = 6
"""Slots are held from before their keys are gathered until dK is added, so they need the most."""


@dataclass(frozen=True)
class Problem:
    """`indexer_backward` describes these."""

    q: tr.Tensor
    k: tr.Tensor
    w: tr.Tensor
    slots: Slots
    grad: tr.Tensor
    dq: tr.Tensor
    dw: tr.Tensor
    dk_sums: DkSums
    scale: tr.Float
    tile: HeadTile


class Pipeline:
    """The work, the rings of queries, slots and keys, and the two roles that fill them.

    `query_readers` and `slot_readers` name the schedule's roles that hold the first two rings.
    """

    def __init__(
        self,
        problem: Problem,
        *,
        query_readers: list[str],
        slot_readers: list[str],
        key_stages: int,
        registers: int,
    ) -> None:
        batches, queries, _, _ = problem.q.shape
        heads, depth = problem.tile
        self.problem = problem
        self.work = tr.persistent((queries, batches))
        self.queries = tr.ring(
            2,
            path=("load", ("gather", *query_readers)),
            q=tr.tile(tr.bf16, heads, depth),
            blocks=tr.tile(tr.i32, 1),
            w=tr.tile(tr.f32, heads),
            dw=tr.tile(tr.f32, heads),
        )
        self.slots = tr.ring(
            SLOT_STAGES,
            path=("load", ("gather", *slot_readers)),
            rows=tr.tile(tr.i32, BLOCK),
            grad=tr.tile(tr.f32, BLOCK),
            factors=tr.tile(tr.f32, BLOCK),
        )
        self.keys = tr.ring(key_stages, k=tr.tile(tr.bf16, BLOCK, depth))
        # A schedule may hold two stages, which leaves none to spare for a lag.
        lag = 1 if key_stages > 2 else 0

        with tr.role("load", warps=1, registers=registers):
            for t, b in self.work:
                self._load(b, t)
            tr.launch_dependents()

        with tr.role("gather", warps=4, registers=registers):
            for _, b in self.work:
                for _ in range(self.count_blocks()):
                    with self.slots.consume() as slot, self.keys.produce(lag=lag) as stage:
                        tr.copy(problem.k[b, tr.load(slot.rows), :depth], stage.k)

    def _load(self, b: tr.Int, t: tr.Int) -> None:
        problem = self.problem
        heads, depth = problem.tile
        low, high = problem.slots.find_blocks(b, t)
        with self.queries.produce() as stage:
            tr.copy(problem.q[b, t].tiled(heads, depth)[0, 0], stage.q)
            stage.w[:] = tr.load(problem.w[b, t].tiled(heads)[0]).to(tr.f32)
            stage.blocks[0] = high - low
        for n in range(low, high):
            rows = problem.slots.load_rows(b, t, n)
            grad = tr.load(problem.grad[b, t].tiled(BLOCK)[n]).to(tr.f32)
            with self.slots.produce() as stage:
                stage.rows[:] = rows
                stage.grad[:] = tr.where(rows < 0, 0, grad)
                if problem.dk_sums.is_fixed_point:
                    stage.factors[:] = problem.dk_sums.load_factors(b, rows)

    def count_blocks(self) -> tr.Scalar:
        """For a role that needs nothing else of the next query."""
        with self.queries.consume() as query:
            return get_blocks(query)

    def store_dq_dw(self, b: tr.Int, t: tr.Int, query: tr.Stage, part: tr.Int, u: tr.Tile) -> None:
        """From the rows of U for one part of the heads."""
        problem = self.problem
        heads = u.shape[0]
        depth = problem.tile.depth
        u *= problem.scale
        q = tr.load(query.q.tiled(heads, depth)[part, 0])
        w = tr.load(query.w.tiled(heads)[part])[:, None]
        q = q.to(tr.f32)
        # A query without a valid slot gets zeros, whatever it holds.
        dq = tr.where(u == 0, 0, u * w)
        dw_terms = tr.where(u == 0, 0, u * q)
        tr.copy(dq.to(problem.dq.dtype), problem.dq[b, t].tiled(heads, depth)[part, 0])
        # By way of shared memory, one warp stores whole sectors of dw.
        dw = query.dw.tiled(heads)[part]
        tr.copy(dw_terms.sum(1), dw)
        tr.copy(tr.load(dw).to(problem.dw.dtype), problem.dw[b, t].tiled(heads)[part])


def get_blocks(query: tr.Stage) -> tr.Scalar:
    """The number of a query's blocks of slots."""
    return tr.load(query.blocks[0]).item()


def find_wq(q: tr.Tensor, w: tr.Tensor) -> tr.Tile:
    return (tr.load(q).to(tr.f32) * tr.load(w)[:, None]).to(tr.bf16)


def find_dz(z: tr.Tile, grad: tr.Tensor) -> tr.Tile:
    return tr.where(z <= 0, 0, tr.load(grad)[:, None]).to(tr.bf16)
