"""The indexer's scores on Hopper.

Three warpgroups take turns to multiply, so each has two products' time for its sums.
"""

import truchet as tr
from truchet.kernels._indexer.scores_parts import (
    COLUMNS,
    Config,
    Pipeline,
    Problem,
    add_heads,
    start_sums,
)
from truchet.kernels._indexer.sizes import HEAD_DIM

WARPGROUPS = 3
BLOCK = 64
"""The rows of a wgmma."""
QUAD, PAIR = 4, 2
"""Four lanes share a row of a product, and they take its columns in turn, a pair each."""

# With bf16, a tile of queries takes 96 KiB of the 227 of shared memory, and a block of keys 16.
QUERY_STAGES = {tr.bf16: 1, tr.e4m3: 2}
KEY_STAGES = 6


def deal_to_lanes(x: tr.Tile) -> tr.Tile:
    """Reorders the first axis, which becomes a product's columns, so that a lane gets one run.

    A lane then has 32 heads of one query. It sums them without a shuffle, and stores only its own
    query's scores.
    """
    by_lane = x.reshape(QUAD, COLUMNS // (QUAD * PAIR), -1)
    return by_lane.permute(1, 0, 2).reshape(*x.shape)


def score(problem: Problem, stages: int | None) -> None:
    config = Config(
        warpgroups=WARPGROUPS,
        block=BLOCK,
        query_stages=QUERY_STAGES[problem.q.dtype],
        key_stages=KEY_STAGES if stages is None else stages,
    )
    pipeline = Pipeline(problem, config)

    # A CTA's warpgroups share 65,536 / 128 = 512 registers a thread: 3 * 152, and the helpers' 56.
    with tr.role("math", copies=WARPGROUPS, registers=152) as me:
        for job in pipeline.jobs:
            with pipeline.queries.consume() as held:
                q = held.q.tiled(COLUMNS, HEAD_DIM)[me, 0]
                q[:] = deal_to_lanes(tr.load(q))
                share = pipeline.take_share(job, me)
                weights = deal_to_lanes(share.weights)
                for n in range(job.low, job.high):
                    k_scales = pipeline.load_key_scales(job, n)
                    with pipeline.keys.consume() as stage, tr.turn():
                        z = tr.mma(stage.k, q.T)
                    parts = add_heads(start_sums(BLOCK, QUAD * PAIR), z, weights)
                    sums = parts.reshape(BLOCK, pipeline.share_queries, -1).sum(2)
                    pipeline.store(share, n, sums.T, k_scales)

    pipeline.add_helper_roles()
