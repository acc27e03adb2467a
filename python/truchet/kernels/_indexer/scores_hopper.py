"""The indexer's scores on Hopper.

Three warpgroups take turns to multiply, so each has two products' time for its sums.
"""

from typing import NamedTuple

import truchet as tr
from truchet.kernels._hardware import COLUMNS_PER_LANE, LANES_PER_ROW, WARPGROUP_ROWS
from truchet.kernels._indexer.scores_parts import (
    COLUMNS,
    Config,
    Pipeline,
    Problem,
    add_heads,
    start_sums,
)
from truchet.kernels._sizes import count_bytes

BLOCK = WARPGROUP_ROWS
"""The keys of a product."""


class Sizes(NamedTuple):
    warpgroups: int
    registers: int
    """A CTA's warpgroups share 65,536 / 128 = 512 registers a thread, 56 of them the helpers'."""
    query_stages: int
    key_stages: int


# Of the 227 KiB of shared memory, the queries take 96 or 128, and the keys 96.
NARROW = Sizes(warpgroups=3, registers=152, query_stages=2, key_stages=6)
SIZES = {
    64: NARROW,
    128: NARROW,
    256: Sizes(warpgroups=3, registers=152, query_stages=1, key_stages=6),
    512: Sizes(warpgroups=2, registers=224, query_stages=1, key_stages=3),
}
"""By the bytes of a head."""


def deal_to_lanes(x: tr.Tile) -> tr.Tile:
    """Reorders the first axis, which becomes a product's columns, so that a lane gets one run.

    A lane then has 32 heads, of as few queries as can be. It sums them without a shuffle, and
    stores only its own queries' scores.
    """
    by_lane = x.reshape(LANES_PER_ROW, COLUMNS // (LANES_PER_ROW * COLUMNS_PER_LANE), -1)
    return by_lane.permute(1, 0, 2).reshape(*x.shape)


def sum_heads(z: tr.Tile, weights: tr.Tile, queries: int) -> tr.Tile:
    """[keys, queries], from a product whose columns were dealt to the lanes."""
    if queries <= LANES_PER_ROW:
        parts = add_heads(start_sums(BLOCK, LANES_PER_ROW * COLUMNS_PER_LANE), z, weights)
        return parts.reshape(BLOCK, queries, -1).sum(2)
    # Each lane has several queries, one in each stretch of the columns.
    stretch = COLUMNS * LANES_PER_ROW // queries
    stretches = [slice(first, first + stretch) for first in range(0, COLUMNS, stretch)]
    sums = [sum_heads(z[:, s], weights[s], LANES_PER_ROW)[:, :, None] for s in stretches]
    return tr.concat(sums, 2).reshape(BLOCK, queries)


def score(problem: Problem, stages: int | None) -> None:
    depth = problem.head_tile.depth
    sizes = SIZES[count_bytes(problem.q.dtype, depth)]
    config = Config(
        warpgroups=sizes.warpgroups,
        block=BLOCK,
        query_stages=sizes.query_stages,
        key_stages=sizes.key_stages if stages is None else stages,
        most_unrolled=LANES_PER_ROW,
    )
    pipeline = Pipeline(problem, config)

    with tr.role("math", copies=sizes.warpgroups, registers=sizes.registers) as me:
        for job in pipeline.jobs:
            with pipeline.queries.consume() as held:
                q = held.q.tiled(COLUMNS, depth)[me, 0]
                q[:] = deal_to_lanes(tr.load(q))
                share = pipeline.take_share(job, me)
                weights = deal_to_lanes(share.weights)
                for n in range(job.low, job.high):
                    k_scales = pipeline.load_key_scales(job, n)
                    with pipeline.keys.consume() as stage, tr.turn():
                        z = tr.mma(stage.k, q.T)
                    sums = sum_heads(z, weights, pipeline.share_queries)
                    pipeline.store(share, n, sums.T, k_scales)

    pipeline.add_helper_roles()
