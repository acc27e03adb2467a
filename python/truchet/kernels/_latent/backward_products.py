"""The launch that makes the gradients from P and dS, for the latent or for the rotary part.

    dQ = dS' K        dK = dS Q + P dO

A job takes some columns of one query's heads. One warpgroup keeps their dQ. Two others take the
steps in turn, so that one multiplies while the other's atomics drain.
"""

from typing import NamedTuple

import truchet as tr
from truchet.kernels._latent.backward_sums import ROWS
from truchet.kernels._latent.backward_weights import Weights
from truchet.kernels._latent.recompute import CHUNK, round_up
from truchet.kernels._latent.slots import Group, as_batch

SCATTERERS = 2


class Part(NamedTuple):
    """The rotary part has no `dout`, and values that are no keys have no `q` or `dq`."""

    k: tr.Tensor
    q: tr.Tensor | None
    dq: tr.Tensor | None
    dout: tr.Tensor | None
    first_column: int
    """In the keys' sums."""


def differentiate(part: Part, weights: Weights, stages: int) -> None:
    slots = weights.slots
    dtype = part.k.dtype
    heads = weights.p.shape[3]
    all_columns = round_up(part.k.shape[-1], CHUNK)
    columns = CHUNK if all_columns % (2 * CHUNK) else 2 * CHUNK
    jobs = all_columns // columns
    work = tr.persistent(jobs * slots.groups).map(
        lambda number: (slots.locate(number // jobs), number % jobs)
    )
    # Each term of dK has a field in both rings. dS is the first.
    terms = [(x, y) for x, y in ((weights.ds, part.q), (weights.p, part.dout)) if y is not None]
    factors = tr.ring(1, x=tr.tile(dtype, len(terms), heads, columns))
    steps = tr.ring(
        stages,
        path=("load", "dk" if part.dq is None else ("dq", "dk")),
        x=tr.tile(dtype, len(terms), ROWS, heads),
    )

    with tr.role("load", warps=1):
        for group, n in work:
            start, end = slots.find_span(group, ROWS)
            with factors.produce() as stage:
                for i, (_, factor) in enumerate(terms):
                    tr.copy(group.select_heads(factor).tiled(heads, columns)[0, n], stage.x[i])
            for step in range(start, end):
                with steps.produce() as stage:
                    for i, (workspace, _) in enumerate(terms):
                        tiles = workspace[group.index, group.head].tiled(ROWS, heads)
                        tr.copy(tiles[step, 0], stage.x[i])
        tr.launch_dependents()

    with tr.role("dk", warps=4, copies=SCATTERERS) as me:
        for group, n in work:
            start, end = slots.find_span(group, ROWS)
            with factors.consume() as held:
                for first in range(start, end, SCATTERERS):
                    rows = slots.load_rows(group, first + me, ROWS)
                    dk = tr.accumulator(tr.f32, (ROWS, columns))
                    for turn in tr.range(SCATTERERS):
                        with steps.consume() as stage:
                            if turn == me:
                                for i in range(len(terms)):
                                    tr.mma(stage.x[i], held.x[i], dk)
                    weights.sums.add(group, rows, part.first_column + n * columns, dk[:])

    if part.dq is not None:
        differentiate_queries(part.k, part.dq, weights, work, steps, columns=columns, stages=stages)


def differentiate_queries(
    k: tr.Tensor,
    dq: tr.Tensor,
    weights: Weights,
    work: tr.Work[tuple[Group, tr.Int]],
    steps: tr.Ring,
    *,
    columns: int,
    stages: int,
) -> None:
    """The roles that gather the keys and multiply them."""
    slots = weights.slots
    heads = weights.ds.shape[3]
    keys = tr.ring(stages, x=tr.tile(k.dtype, ROWS, columns))
    buffer = tr.shared(tr.tile(dq.dtype, heads, CHUNK))

    with tr.role("gather", warps=4):
        for group, n in work:
            start, end = slots.find_span(group, ROWS)
            source = group.select_keys(as_batch(k, is_packed=slots.is_packed))
            for step in range(start, end):
                rows = slots.load_rows(group, step, ROWS)
                with keys.produce(lag=1) as stage:
                    tr.copy(source[rows, n * columns : n * columns + columns], stage.x)

    with tr.role("dq", warps=4):
        for group, n in work:
            start, end = slots.find_span(group, ROWS)
            acc = tr.accumulator(tr.f32, (heads, columns))
            for _ in range(start, end):
                with keys.consume() as gathered, steps.consume() as stage:
                    tr.mma(stage.x[0].T, gathered.x, acc)
            tiles = group.select_heads(dq).tiled(heads, CHUNK)
            for i in range(columns // CHUNK):
                tr.copy(acc[:, i * CHUNK : (i + 1) * CHUNK].to(dq.dtype), buffer)
                tr.copy(buffer, tiles[0, n * (columns // CHUNK) + i])
