"""Attention for few queries against long keys.

The heads of a group, times some queries, are the rows of one tile, so that each key is read once.
A warp streams keys and values through a deep ring. Copies of the math role take a slice of each
block, and a last role merges what they find: first within the CTA, and then, in whichever CTA
finishes a tile last, across CTAs. So nobody waits for another CTA, and the order is fixed.
"""

from dataclasses import dataclass
from typing import NamedTuple

import truchet as tr
from truchet.kernels._attention.batch import check_heads
from truchet.kernels._attention.cache import Cache
from truchet.kernels._attention.config import BaseConfig, Knobs
from truchet.kernels._attention.decode_job import Job, Packing
from truchet.kernels._attention.decode_load import Loader
from truchet.kernels._attention.decode_merge import Merger
from truchet.kernels._attention.hardware import (
    F32_BYTES,
    LANES_PER_ROW,
    OPERAND_BYTES,
    SWIZZLE_ROWS,
    WARP_ROWS,
    WARPGROUP_WARPS,
)
from truchet.kernels._attention.mailbox import Mailbox
from truchet.kernels._attention.scoring import NO_MASK, ScoreMod, Scoring
from truchet.kernels._attention.softmax import Softmax
from truchet.kernels._targets import TARGETS
from truchet.library import Mask, Sequence


class Registers(NamedTuple):
    math: int
    merge: int
    load: int


@dataclass(frozen=True, kw_only=True)
class Config(BaseConfig[Registers]):
    """For tiles of up to `bm` rows."""

    stages: int = 0
    """As many as fit."""
    parts_in_flight: int
    """The merge role loads the results of so many CTAs at once, as its registers allow."""


ONE_WARPGROUP = Registers(math=232, merge=160, load=112)
TWO_WARPGROUPS = Registers(math=160, merge=120, load=72)
WIDE_HEADS = Registers(math=232, merge=200, load=72)
CONFIGS = {
    64: (
        Config(bm=64, bn=128, registers=ONE_WARPGROUP, parts_in_flight=8),
        Config(bm=128, bn=64, registers=TWO_WARPGROUPS, parts_in_flight=8),
    ),
    128: (
        Config(bm=64, bn=128, registers=ONE_WARPGROUP, parts_in_flight=6),
        Config(bm=128, bn=64, registers=TWO_WARPGROUPS, parts_in_flight=4),
    ),
    256: (Config(bm=64, bn=64, registers=WIDE_HEADS, parts_in_flight=2),),
}
"""For each head dim, from the shortest tiles to the tallest."""

STRIP = WARP_ROWS
"""A tile has a power of two of these."""
SMALL_Q_BYTES = 16 << 10
"""A tile of Q up to this size gets a second stage."""
RESERVED_BYTES = 3072
"""The shared memory that is left for barriers, jobs and LSEs."""

EXAMPLE = {
    **dict.fromkeys("qo", "bf16[2,1,16,128]"),
    **dict.fromkeys("kv", "bf16[2,1000,2,128]"),
    "lse": "f32[2,16,1]",
    "scale": "f32:0.09",
    "more": "i32:900",
}


def get_most_rows(head_dim: int) -> int:
    return CONFIGS[head_dim][-1].bm


@tr.kernel(static={name: [-1] for name in "qkvo"}, example=EXAMPLE, targets=TARGETS)
def attention_decode(
    q: tr.Tensor,
    k: tr.Tensor,
    v: tr.Tensor,
    o: tr.Tensor,
    lse: tr.Tensor | None,
    scale: float,
    lengths: tr.Tensor | None = None,
    more: int = 0,
    table: tr.Tensor | None = None,
    rows: tr.Tensor | None = None,
    splits: int = 0,
    *,
    bm: int = 16,
    pack: int = 8,
    page: int | None = None,
    mask: Mask = NO_MASK,
    score: ScoreMod | None = None,
    bn: int = 0,
    stages: int = 0,
    registers: tuple[int, ...] = (),
) -> None:
    """`attention`, where sequence b has the first `lengths[b] + more` keys of k[rows[b]].

    With a `table`, those are in the pages `table[rows[b]]` of k[pages,page,Hk,D]. A tile has `bm`
    rows: `pack` heads of a group, for each of some queries. It is split among at most `splits`
    CTAs, unless that is 0. Unless they are given, it chooses a block's `bn` keys, as many `stages`
    as fit, and the `registers` of math, merge and load.
    """
    cache = Cache(k=k, v=v, lengths=lengths, more=more, table=table, rows=rows)
    check_heads(q, k, v, o, lse, rank=4)
    d = int(q.shape[3])
    check_tile(d, bm=bm, pack=pack)
    check_cache(cache, q.shape[0], page)
    default = next(config for config in CONFIGS[d] if bm <= config.bm)
    config = default.override(Knobs(bm=bm, bn=bn, stages=stages, registers=registers))
    bn = config.bn
    packing = Packing(rows=bm, heads=pack)
    scoring = Scoring(scale=scale, mask=mask, score_mod=score)

    # A short tile needs few warps, so several copies of them share each block's keys.
    warps = bm // WARP_ROWS
    copies = max(WARPGROUP_WARPS // warps, 1)
    own_keys = bn // copies

    q_bytes = bm * d * OPERAND_BYTES
    q_stages = 2 if q_bytes <= SMALL_Q_BYTES else 1
    partial_bytes = copies * bm * d * F32_BYTES
    free_bytes = tr.target().shared_bytes - RESERVED_BYTES - q_stages * q_bytes - partial_bytes
    stages = config.stages or free_bytes // (bn * d * OPERAND_BYTES)

    cta = tr.grid(tr.resident_clusters())
    jobs = Mailbox(Job, sender="load", receivers=("math", "merge"))
    queries = tr.ring(q_stages, q=tr.tile(q.dtype, bm, d))
    keys_values = tr.ring(stages, x=tr.tile(k.dtype, bn, d))
    partials = tr.ring(1, o=tr.tile(tr.f32, copies, bm, d), lse=tr.tile(tr.f32, copies, bm))
    loader = Loader(q, cache, mask, packing, bn=bn, page=page, splits=splits)
    merger = Merger(o, lse, packing, parts_in_flight=config.parts_in_flight)

    def attend(job: Job, me: tr.Int) -> None:
        row = tr.arange(bm)[:, None]
        head = tr.min(job.first_head + row % pack, job.end_head - 1)
        sequence = Sequence(job.batch, head, q.shape[1], job.keys)
        # Each row's query, less the number of the row, which `scoring.apply` adds.
        origin = job.first_query + row // pack - row
        softmax = Softmax.start(scoring.scale_log2, rows=bm, lanes_per_row=LANES_PER_ROW)
        acc = tr.accumulator(tr.f32, (bm, d))

        with queries.consume() as query:
            for n in range(job.low, job.high):
                with keys_values.consume() as key:
                    qk = tr.mma(query.q, key.x.tiled(own_keys, d)[me, 0].T)
                first_key = n * bn + me * own_keys
                if first_key >= job.full_start and first_key + own_keys <= job.full_end:
                    s = scoring.apply(qk, sequence, origin, first_key, masked=False)
                else:
                    s = scoring.apply(qk, sequence, origin, first_key, masked=True)
                softmax, p, rescale = softmax.step(s)
                acc *= rescale[:, None]
                with keys_values.consume() as value:
                    tr.mma(p.to(v.dtype), value.x.tiled(own_keys, d)[me, 0], acc)

        inverse_sum, row_lse = softmax.finish()
        with partials.produce() as stage:
            tr.copy(acc * inverse_sum[:, None], stage.o[me])
            tr.copy(row_lse, stage.lse[me])

    with tr.role("math", warps=warps, copies=copies, registers=config.registers.math) as me:
        jobs.serve(lambda job: attend(job, me))
    with tr.role("merge", warps=4, registers=config.registers.merge):
        jobs.serve(lambda job: merger.merge(job, partials, cta))
    with tr.role("load", warps=1, registers=config.registers.load):
        loader.run(cta, jobs, queries, keys_values)
        tr.launch_dependents()


def check_tile(d: int, *, bm: int, pack: int) -> None:
    heights = [x for x in (16, 32, 64, 128) if x <= get_most_rows(d)]
    assert bm in heights, f"bm is {bm}, but must be one of {heights}"
    assert pack > 0 and bm % pack == 0, f"pack is {pack}, but must divide bm, which is {bm}"


def check_cache(cache: Cache, sequences: tr.Int, page: int | None) -> None:
    assert (page is None) == (cache.table is None), "a paged cache needs both table and page"
    cache.check(sequences)
    if page is not None:
        is_whole = page > 0 and page % SWIZZLE_ROWS == 0
        assert is_whole, f"page is {page}, but must be a multiple of {SWIZZLE_ROWS}"
        tr.require_shape(cache.k, (None, page, None, None))
