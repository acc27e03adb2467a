"""The indexer's scores on Blackwell.

One warp multiplies into two buffers of tensor memory, and two warpgroups sum half of each.
"""

import truchet as tr
from truchet.kernels._hardware import TMEM_ROWS
from truchet.kernels._indexer.scores_parts import (
    COLUMNS,
    HELPER_REGISTERS,
    Config,
    Pipeline,
    Problem,
    add_heads,
    start_sums,
)
from truchet.kernels._sizes import count_bytes

WARPGROUPS = 2
BLOCK = TMEM_ROWS
"""The keys of a product. Each is in one thread, so the sums over heads shuffle nothing."""
LOADED_HEADS = 16
"""Wider loads from tensor memory would crowd out the weights."""
PARTIAL_SUMS = 4
"""So many independent FMAs cover the latency of one."""

QUERY_BYTES = 128 << 10
KEY_BYTES = 96 << 10
"""Of the 227 KiB of shared memory."""
MOST_QUERY_STAGES = 2
MOST_KEY_STAGES = 6


def score(problem: Problem, stages: int | None) -> None:
    tile = problem.head_tile
    element_bytes = count_bytes(problem.q.dtype)
    query_stages = QUERY_BYTES // (WARPGROUPS * COLUMNS * tile.depth * element_bytes)
    key_stages = KEY_BYTES // (BLOCK * tile.strip * element_bytes)
    config = Config(
        warpgroups=WARPGROUPS,
        block=BLOCK,
        strips=tile.strips,
        query_stages=min(query_stages, MOST_QUERY_STAGES),
        key_stages=min(key_stages, MOST_KEY_STAGES) if stages is None else stages,
        most_unrolled=2,
    )
    pipeline = Pipeline(problem, config)
    heads = pipeline.heads
    # Ranges that are read from tensors take a few more registers.
    loaded = LOADED_HEADS // 2 if heads == 32 and problem.ranges.ends is not None else LOADED_HEADS
    # Two products of 256 columns fill tensor memory.
    products = tr.ring(2, z=tr.tile(tr.f32, BLOCK, WARPGROUPS * COLUMNS).in_tensor_memory())

    def sum_query(strips: tr.Tiled, first: int, w: tr.Tile) -> tr.Tile:
        """The sums over the heads of the query whose columns start at `first`, as one row."""
        sums = start_sums(BLOCK, PARTIAL_SUMS)
        for h in range(first, first + heads, loaded):
            z = tr.load(strips[0, h // loaded])
            sums = add_heads(sums, z, w[h : h + loaded])
        return sums.sum(1)[None]

    # A CTA's warpgroups share 65,536 / 128 = 512 registers a thread: 2 * 224, and the helpers' 56.
    with tr.role("sum", copies=WARPGROUPS, registers=224) as me:
        for job in pipeline.jobs:
            share = pipeline.take_share(job, me)
            for n in range(job.low, job.high):
                k_scales = pipeline.load_key_scales(job, n)
                with products.consume() as stage:
                    strips = stage.z.tiled(BLOCK, COLUMNS)[0, me].tiled(BLOCK, loaded)
                    sums = [sum_query(strips, h, share.weights) for h in range(0, COLUMNS, heads)]
                pipeline.store(share, n, tr.concat(sums), k_scales)

    with tr.role("mma", warps=1, registers=HELPER_REGISTERS):
        for job in pipeline.jobs:
            with pipeline.queries.consume() as held:
                for _ in range(job.low, job.high):
                    with products.produce() as out:
                        for strip in range(tile.strips):
                            q = held.q.tiled(WARPGROUPS * COLUMNS, tile.strip)[0, strip]
                            with pipeline.keys.consume() as stage:
                                tr.mma(stage.k, q.T, out.z, accumulate=strip > 0)

    pipeline.add_helper_roles()
