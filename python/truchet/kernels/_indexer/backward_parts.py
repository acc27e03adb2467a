"""What the schedules of the indexer's backward pass share. A CTA takes one query at a time.

With A[s, h] = grad[s] where k[s] . q[h] is positive and 0 elsewhere, and U = A.T @ k,

    dk += A @ (w * q)        dq = w * U        dw = (q * U).sum(1)

So a block of slots costs three products, and one comparison for each element of A.
"""

from dataclasses import dataclass
from typing import Any

import truchet as tr
from truchet.kernels._indexer.backward_sums import BLOCK, D, Sums, load_rows


@dataclass
class Pass:
    q: tr.Tensor
    k: tr.Tensor
    w: tr.Tensor
    indices: tr.Tensor
    grad: tr.Tensor
    dq: tr.Tensor
    dw: tr.Tensor
    scale: Any
    sums: Sums
    stages: int

    def feed(self, per_query: Any, per_slot: Any, registers: int) -> tuple[Any, Any, Any, Any]:
        """Declares the work, the rings of queries, slots and keys, and the roles that fill them.

        `per_query` and `per_slot` name the other roles that hold the first two rings.
        """
        batch, length, heads, _ = self.q.shape
        work, floats = tr.persistent((length, batch)), tr.tile(tr.f32, BLOCK)
        q, w = tr.tile(tr.bf16, heads, D), tr.tile(tr.f32, heads)
        path = "load", ("gather", *per_query)
        queries = tr.ring(2, path=path, q=q, blocks=tr.tile(tr.i32, 1), w=w, dw=w)
        path = "load", ("gather", *per_slot)
        slots = tr.ring(6, path=path, rows=tr.tile(tr.i32, BLOCK), grad=floats, factors=floats)
        keys = tr.ring(self.stages, k=tr.tile(tr.bf16, BLOCK, D))

        with tr.role("load", warps=1, registers=registers):
            for t, b in work:
                # The empty blocks at the end, which a causal mask leaves, are skipped.
                indices = self.indices[b, t]
                blocks = tr.max(tr.cdiv(indices.shape[0], BLOCK), 1)
                while blocks > 1 and load_rows(indices, blocks - 1, self.k).max() < 0:
                    blocks -= 1
                with queries.produce() as stage:
                    tr.copy(self.q[b, t], stage.q)
                    stage.w[:] = tr.load(self.w[b, t, :heads]).to(tr.f32)
                    stage.blocks[0] = blocks
                for n in range(blocks):
                    rows = load_rows(indices, n, self.k)
                    grad = tr.load(self.grad[b, t].tiled(BLOCK)[n]).to(tr.f32)
                    with slots.produce() as stage:
                        stage.rows[:] = rows
                        stage.grad[:] = tr.where(rows < 0, 0, grad)
                        if self.sums.is_fixed:
                            bounds = tr.load(self.sums.bounds[b, rows])
                            stage.factors[:] = self.sums.get_factor(bounds)

        with tr.role("gather", warps=4, registers=registers):
            for _, b in work:
                for _ in range(count_blocks(queries)):
                    with slots.consume() as slot, keys.produce(lag=1) as stage:
                        tr.copy(self.k[b, tr.load(slot.rows)], stage.k)

        return work, queries, slots, keys

    def finish(self, b: Any, t: Any, query: Any, part: Any, u: Any) -> None:
        """Stores dq and dw from the rows of U for one part of the heads."""
        heads, u = u.shape[0], u * self.scale
        q, w = tr.load(query.q.tiled(heads, D)[part, 0]), tr.load(query.w.tiled(heads)[part])
        # A query without a valid slot gets zeros, whatever it holds.
        dq, dw = (tr.where(u == 0, 0, u * x) for x in (w[:, None], q.to(tr.f32)))
        tr.copy(dq.to(self.dq.dtype), self.dq[b, t].tiled(heads, D)[part, 0])
        together = query.dw.tiled(heads)[part]  # One warp then stores whole sectors.
        tr.copy(dw.sum(1), together)
        tr.copy(tr.load(together).to(self.dw.dtype), self.dw[b, t].tiled(heads)[part])


def count_blocks(queries: Any) -> Any:
    """For a role that needs nothing else of the next query."""
    with queries.consume() as query:
        return tr.load(query.blocks[0])


def weigh(q: tr.Tensor, w: tr.Tensor) -> Any:
    return (tr.load(q).to(tr.f32) * tr.load(w)[:, None]).to(tr.bf16)


def find_slopes(z: Any, grad: tr.Tensor) -> Any:
    """A, from the products of keys and heads."""
    return tr.where(z <= 0, 0, tr.load(grad)[:, None]).to(tr.bf16)
