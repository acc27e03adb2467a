"""The launch that makes the gradients from P and dS, for the latent or for the rotary part.

    dQ = dS' K        dK = dS Q + P dO

A job takes some columns of one query's heads. One warpgroup has their dQ. Two others take half of
each block of slots, and add its dK to the sums. A product for dK has only 64 rows because four
lanes then share each row, so that their atomics fill sectors.
"""

from typing import NamedTuple

import truchet as tr
from truchet.kernels._latent.backward_sums import ROWS
from truchet.kernels._latent.backward_weights import Weights
from truchet.kernels._latent.recompute import CHUNK, Result, read_columns
from truchet.kernels._latent.slots import BLOCK, Group, as_batch
from truchet.kernels._sizes import round_up

HALVES = BLOCK // ROWS
BLOCK_STAGES = 4
"""A block's rows are held from before its keys are gathered until its dK is added."""


class Part(NamedTuple):
    """The rotary part has no `dout`, and values that are no keys have no `q` or `dq`."""

    k: tr.Tensor
    q: tr.Tensor | None
    dq: tr.Tensor | None
    dout: tr.Tensor | None
    first_column: int
    """In the keys' sums."""


class Pipeline:
    """The work, the rings of the operands, and the roles that fill them.

    The `multipliers` are the schedule's roles that read dS and P.
    """

    def __init__(self, part: Part, weights: Weights, stages: int, multipliers: list[str]) -> None:
        self.part = part
        self.weights = weights
        self.slots = slots = weights.slots
        self.heads = heads = weights.p.shape[3]
        all_columns = round_up(part.k.shape[-1], CHUNK)
        self.columns = columns = CHUNK if all_columns % (2 * CHUNK) else 2 * CHUNK
        jobs = all_columns // columns
        self.work = tr.persistent(jobs * slots.groups).map(
            lambda number: (slots.locate(number // jobs), number % jobs)
        )

        dtype = part.k.dtype
        terms = (weights.ds, part.q), (weights.p, part.dout)
        self.terms = [(x, y) for x, y in terms if y is not None]
        """Those of dK. Each has a matrix in the stages of the next two rings."""
        self.factors = tr.ring(1, x=tr.tile(dtype, len(self.terms), heads, columns))
        step = tr.tile(dtype, len(self.terms), ROWS, heads)
        self.steps = tr.ring(stages, path=("load", tuple(multipliers)), x=step)
        readers = ("dk",) if part.dq is None else ("gather", "dk")
        self.blocks = tr.ring(BLOCK_STAGES, path=("rows", readers), rows=tr.tile(tr.i32, BLOCK))

        with tr.role("rows", warps=1):
            for group, _ in self.work:
                for block in range(*slots.find_span(group)):
                    self.blocks.send(slots.select_rows(group)[block])

        with tr.role("load", warps=1):
            for group, n in self.work:
                self._load(group, n)
            tr.launch_dependents()

        if part.dq is not None:
            self.keys = tr.ring(stages, x=tr.tile(dtype, ROWS, columns))
            self.buffer = tr.shared(tr.tile(part.dq.dtype, heads, CHUNK))
            with tr.role("gather", warps=4):
                for group, n in self.work:
                    self._gather(group, n)

    def _load(self, group: Group, n: tr.Int) -> None:
        start, end = self.slots.find_span(group)
        with self.factors.produce() as stage:
            for i, (_, factor) in enumerate(self.terms):
                tr.copy(
                    group.select_heads(factor).tiled(self.heads, self.columns)[0, n], stage.x[i]
                )
        for step in range(start * HALVES, end * HALVES):
            with self.steps.produce() as stage:
                for i, (workspace, _) in enumerate(self.terms):
                    tiles = workspace[group.index, group.head].tiled(ROWS, self.heads)
                    tr.copy(tiles[step, 0], stage.x[i])

    def _gather(self, group: Group, n: tr.Int) -> None:
        keys = group.select_keys(as_batch(self.part.k, is_packed=self.slots.is_packed))
        first = n * self.columns
        for _ in range(*self.slots.find_span(group)):
            with self.blocks.consume() as block:
                for half in range(HALVES):
                    rows = tr.load(block.rows.tiled(ROWS)[half])
                    with self.keys.produce() as stage:
                        tr.copy(keys[rows, first : first + self.columns], stage.x)

    def add_dk(self, group: Group, n: tr.Int, half: tr.Int, dk: Result) -> None:
        """For one half of the next block."""
        with self.blocks.consume() as stage:
            rows = tr.load(stage.rows.tiled(ROWS)[half])
        self.weights.sums.add(group, rows, self.part.first_column + n * self.columns, dk)

    def store_dq(self, group: Group, n: tr.Int, dq: Result | None) -> None:
        """None stands for zeros."""
        assert self.part.dq is not None
        tiles = group.select_heads(self.part.dq).tiled(self.heads, CHUNK)
        chunks = self.columns // CHUNK
        for i in range(chunks):
            chunk = 0 if dq is None else read_columns(dq, i * CHUNK, CHUNK).to(self.buffer.dtype)
            tr.copy(chunk, self.buffer)
            tr.copy(self.buffer, tiles[0, n * chunks + i])


def differentiate_in_registers(part: Part, weights: Weights, stages: int) -> None:
    """Each role multiplies for itself, so one for dK does that while the other's atomics drain."""
    pipeline = Pipeline(part, weights, stages, ["dk"] if part.dq is None else ["dq", "dk"])
    slots = weights.slots

    with tr.role("dk", warps=4, copies=HALVES) as me:
        for group, n in pipeline.work:
            with pipeline.factors.consume() as factors:
                for _ in range(*slots.find_span(group)):
                    dk = tr.accumulator(tr.f32, (ROWS, pipeline.columns))
                    for half in tr.range(HALVES):
                        with pipeline.steps.consume() as step:
                            if half == me:
                                for i in range(len(pipeline.terms)):
                                    tr.mma(step.x[i], factors.x[i], dk)
                    pipeline.add_dk(group, n, me, dk)

    if part.dq is None:
        return
    with tr.role("dq", warps=4):
        for group, n in pipeline.work:
            start, end = slots.find_span(group)
            dq = tr.accumulator(tr.f32, (pipeline.heads, pipeline.columns))
            for _ in range(start * HALVES, end * HALVES):
                with pipeline.keys.consume() as keys, pipeline.steps.consume() as step:
                    tr.mma(step.x[0].T, keys.x, dq)
            pipeline.store_dq(group, n, dq)


def differentiate_in_tensor_memory(part: Part, weights: Weights, stages: int) -> None:
    """One warp multiplies for the other roles."""
    pipeline = Pipeline(part, weights, stages, ["mma"])
    slots = weights.slots
    dk_tile = tr.tile(tr.f32, ROWS, pipeline.columns).in_tensor_memory()
    dks = tr.ring(1, copies=HALVES, x=dk_tile)
    if part.dq is not None:
        dqs = tr.ring(2, x=tr.tile(tr.f32, pipeline.heads, pipeline.columns).in_tensor_memory())

    def multiply(group: Group, factors: tr.Tensor, dq: tr.Tensor | None) -> None:
        start, end = slots.find_span(group)
        for block in range(start, end):
            for half in range(HALVES):
                with pipeline.steps.consume() as step:
                    if dq is not None:
                        with pipeline.keys.consume() as keys:
                            tr.mma(step.x[0].T, keys.x, dq, accumulate=half > 0 or block > start)
                    with dks[half].produce() as dk:
                        for i in range(len(pipeline.terms)):
                            tr.mma(step.x[i], factors[i], dk.x, accumulate=i > 0)

    with tr.role("mma", warps=1):
        for group, _ in pipeline.work:
            with pipeline.factors.consume() as factors:
                if part.dq is None:
                    multiply(group, factors.x, None)
                else:
                    with dqs.produce() as dq:
                        multiply(group, factors.x, dq.x)

    with tr.role("dk", warps=4, copies=HALVES) as me:
        for group, n in pipeline.work:
            for _ in range(*slots.find_span(group)):
                # Tensor memory is free again before the atomics start.
                pipeline.add_dk(group, n, me, dks[me].receive())

    if part.dq is None:
        return
    with tr.role("dq", warps=4):
        for group, n in pipeline.work:
            start, end = slots.find_span(group)
            with dqs.consume() as dq:
                if end > start:
                    pipeline.store_dq(group, n, dq.x)
                else:
                    pipeline.store_dq(group, n, None)
