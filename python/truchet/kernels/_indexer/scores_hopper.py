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
PARTIAL_SUMS = 8
"""Four lanes share a row of a product, and each has two of every eight columns."""

# With bf16, a tile of queries takes 96 KiB of the 227 of shared memory, and a block of keys 16.
QUERY_STAGES = {tr.bf16: 1, tr.e4m3: 2}
KEY_STAGES = 6


def score(problem: Problem, stages: int | None) -> None:
    config = Config(
        warpgroups=WARPGROUPS,
        block=BLOCK,
        query_stages=QUERY_STAGES[problem.q.dtype],
        key_stages=KEY_STAGES if stages is None else stages,
    )
    pipeline = Pipeline(problem, config)
    heads = pipeline.heads

    # A CTA's warpgroups share 65,536 / 128 = 512 registers a thread: 3 * 152, and the helpers' 56.
    with tr.role("math", copies=WARPGROUPS, registers=152) as me:
        for job in pipeline.jobs:
            share = pipeline.take_share(job, me)
            with pipeline.queries.consume() as held:
                q = held.q.tiled(COLUMNS, HEAD_DIM)[me, 0]
                for n in range(job.low, job.high):
                    k_scales = pipeline.load_key_scales(job, n)
                    with pipeline.keys.consume() as stage, tr.turn():
                        z = tr.mma(stage.k, q.T)
                    by_query = [z[:, first : first + heads] for first in range(0, COLUMNS, heads)]
                    sums = [
                        add_heads(start_sums(BLOCK, PARTIAL_SUMS), z_t, w_t).sum(1)
                        for z_t, w_t in zip(by_query, share.weights, strict=True)
                    ]
                    pipeline.store(share, n, sums, k_scales)

    pipeline.add_helper_roles()
