"""Attention for few queries against long keys.

The heads of a group, times some queries, are the rows of one tile, so that each key is read once.
One role streams keys and values through a deep ring. Copies of the math role take a slice of each
block, and another role merges what they find. A second launch merges the tiles whose keys several
CTAs have shared. So nobody waits for another CTA, and the order of every sum is fixed.
"""

import truchet as tr
from truchet.kernels._attention.batch import check_heads
from truchet.kernels._attention.cache import Cache
from truchet.kernels._attention.config import Knobs
from truchet.kernels._attention.decode_config import configure
from truchet.kernels._attention.decode_job import Job, Packing, Queries
from truchet.kernels._attention.decode_load import Loader, Located
from truchet.kernels._attention.decode_math import InTensorMemory, Math, attend_in_registers
from truchet.kernels._attention.decode_merge import Merger, Output
from truchet.kernels._attention.decode_operands import Operands
from truchet.kernels._attention.descales import Descales
from truchet.kernels._attention.mailbox import Mailbox
from truchet.kernels._attention.scoring import NO_MASK, ScoreMod, Scoring, check_sinks
from truchet.kernels._targets import ALL_TARGETS
from truchet.library import Mask

EXAMPLE = {
    **dict.fromkeys("qo", "bf16[2,1,16,128]"),
    **dict.fromkeys("kv", "bf16[2,1000,2,128]"),
    "lse": "f32[2,16,1]",
    "scale": "f32:0.09",
    "more": "i32:900",
}


@tr.kernel(
    static={name: [-1] for name in "qkvo"},
    example=EXAMPLE,
    targets=ALL_TARGETS,
    dependent_launch=True,
)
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
    cu_q: tr.Tensor | None = None,
    query_lengths: tr.Tensor | None = None,
    left_pads: tr.Tensor | None = None,
    q_descale: tr.Tensor | None = None,
    k_descale: tr.Tensor | None = None,
    v_descale: tr.Tensor | None = None,
    sinks: tr.Tensor | None = None,
    aux: tuple[tr.Tensor, ...] | None = None,
    alibi_slopes: tr.Tensor | None = None,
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

    With a `table`, those are in the pages `table[rows[b]]` of k[pages,page,Hk,D]. The first
    `left_pads[b]` of them are left out. With `cu_q`, q is packed as [total,H,D]. Only the first
    `query_lengths[b]` queries get a result. The descales, [B,Hk], multiply q, k and v.

    A tile has `bm` rows: `pack` heads of a group, for each of some queries. It is split among at
    most `splits` CTAs, unless that is 0. Unless they are given, it chooses a block's `bn` keys, as
    many `stages` as fit, and the `registers` of math, merge and load.
    """
    queries = Queries(q=q, offsets=cu_q, lengths=query_lengths)
    cache = Cache(
        k=k, v=v, lengths=lengths, more=more, table=table, rows=rows, page=page, left_pads=left_pads
    )
    descales = Descales(q=q_descale, k=k_descale, v=v_descale)
    check_heads(q, k, v, o, lse, rank=4 if cu_q is None else 3)
    assert v.dtype == k.dtype, f"v is {v.dtype}, but k is {k.dtype}"
    queries.check()
    cache.check_for_reading(queries.sequences)
    descales.check(queries.sequences, k.shape[2])
    check_sinks(sinks, q.shape[-2])
    config = configure(q, cache, Knobs(bm=bm, bn=bn, stages=stages, registers=registers))
    assert pack > 0 and bm % pack == 0, f"pack is {pack}, but must divide bm, which is {bm}"

    packing = Packing(rows=bm, heads=pack)
    scoring = Scoring(scale=scale, mask=mask, score_mod=score, sinks=sinks)
    scoring = scoring.with_tensors(aux, alibi_slopes)
    loader = Loader(
        queries=queries,
        cache=cache,
        mask=scoring.mask,
        packing=packing,
        config=config,
        splits=splits,
    )
    merger = Merger(Output(o=o, lse=lse, packing=packing), config, most_ctas=loader.most_ctas)
    tr.launches(
        lambda: attend(loader, scoring, descales, merger),
        lambda: merger.merge_ctas(is_needed=loader.may_split),
    )


def attend(loader: Loader, scoring: Scoring, descales: Descales, merger: Merger) -> None:
    """The first launch."""
    config, budgets = loader.config, loader.config.registers
    ctas = tr.min(tr.resident_clusters(), loader.most_ctas)
    cta = tr.grid(ctas)
    receivers = "math", "merge", "load_q", *(["mma"] if config.uses_tensor_memory else [])
    jobs = Mailbox(Job, sender="load", receivers=receivers)
    operands = Operands(loader.queries.q.dtype, loader.cache.k.dtype, config)
    partials = tr.ring(
        1,
        o=tr.tile(tr.f32, config.copies, config.bm, config.strip_columns),
        lse=tr.tile(tr.f32, config.copies, config.bm),
    )
    math = Math(
        config=config,
        packing=loader.packing,
        scoring=scoring,
        descales=descales,
        operands=operands,
        partials=partials,
        cta=cta,
    )
    tensor_memory = InTensorMemory(math) if config.uses_tensor_memory else None

    def load(located: Located) -> None:
        jobs.send(located.job)
        loader.load_blocks(located, operands.cached_keys, operands.cached_values)

    def merge(job: Job) -> None:
        # Until the job's results come, this role has time to spare.
        operands.widen_blocks(job)
        merger.merge_copies(job, partials, cta)

    with tr.role("math", warps=config.warps, copies=config.copies, registers=budgets.math) as me:
        if tensor_memory is None:
            jobs.serve(lambda job: attend_in_registers(math, job, me))
        else:
            jobs.serve(lambda job: tensor_memory.attend(job, me))
    with tr.role("merge", warps=4, registers=budgets.merge):
        merger.clear_notes(cta, ctas)
        jobs.serve(merge)
    with tr.role("load", warps=loader.warps, registers=budgets.load):
        loader.find_jobs(load, cta, ctas)
        jobs.close()
        tr.launch_dependents()
    # Q has a role of its own, so that the next job's keys need not wait for a free stage of Q.
    with tr.role("load_q", warps=1, registers=budgets.load):
        jobs.serve(lambda job: loader.load_queries(job, operands.queries))
    if tensor_memory is not None:
        with tr.role("mma", warps=1, registers=budgets.load):
            jobs.serve(tensor_memory.multiply)
