"""Attention's forward pass."""

import truchet as tr
from truchet.kernels._attention import blackwell, hopper
from truchet.kernels._attention.batch import Batch
from truchet.kernels._attention.cache import Cache
from truchet.kernels._attention.config import Knobs
from truchet.kernels._attention.descales import Descales
from truchet.kernels._attention.dropout import Dropout
from truchet.kernels._attention.scoring import NO_MASK, ScoreMod, Scoring, check_sinks
from truchet.kernels._attention.sequences import Sequences
from truchet.kernels._targets import ALL_TARGETS
from truchet.library import Mask

SCHEDULES = {"wgmma": hopper.attend, "tcgen05": blackwell.attend, "mma.sync": hopper.attend}
EXAMPLE = {**dict.fromkeys("qkvo", "bf16[1,300,2,128]"), "lse": "f32[1,2,300]", "scale": "f32:0.09"}


@tr.kernel(static={name: [-1] for name in "qkvo"}, example=EXAMPLE, targets=ALL_TARGETS)
def attention(
    q: tr.Tensor,
    k: tr.Tensor,
    v: tr.Tensor,
    o: tr.Tensor,
    lse: tr.Tensor | None,
    scale: float,
    cu_q: tr.Tensor | None = None,
    cu_k: tr.Tensor | None = None,
    sinks: tr.Tensor | None = None,
    aux: tuple[tr.Tensor, ...] | None = None,
    alibi_slopes: tr.Tensor | None = None,
    dropout: float | None = None,
    seed: tr.Tensor | None = None,
    q_descale: tr.Tensor | None = None,
    k_descale: tr.Tensor | None = None,
    v_descale: tr.Tensor | None = None,
    query_lengths: tr.Tensor | None = None,
    lengths: tr.Tensor | None = None,
    more: int | None = None,
    table: tr.Tensor | None = None,
    rows: tr.Tensor | None = None,
    left_pads: tr.Tensor | None = None,
    *,
    page: int | None = None,
    gather: bool = False,
    pack: int = 1,
    mask: Mask = NO_MASK,
    score: ScoreMod | None = None,
    bm: int = 0,
    bn: int = 0,
    stages: int = 0,
    registers: tuple[int, ...] = (),
    ctas: int = 0,
) -> None:
    """o[B,Lq,H,D] = softmax(scale * q @ k.T) @ v, where k and v are [B,Lk,Hk,D] and lse [B,H,Lq]

    With the offsets `cu_q` and `cu_k` the batch is packed, and no tensor has a mode B. Without
    `score`, the scale must be positive. Unless they are given, the target's schedule chooses a
    job's `bm` queries, a block's `bn` keys, their `stages` and its roles' `registers`. On Blackwell
    it also chooses whether one or two `ctas` share each MMA.

    Sequence b uses its first `query_lengths[b]` queries, and the keys of k[rows[b]] from
    `left_pads[b]` up to `lengths[b] + more`. With a `table`, those are in the pages
    `table[rows[b]]` of k[pages,page,Hk,D]. With `gather`, TMA is not used for them. Without
    `cu_k`, `cu_q` packs only the queries. Where a sequence has too few queries left for a job,
    `pack` heads of a group share its rows.

    `sinks[H]` are logits that join each row's sum. `mask` and `score` can read the tensors `aux`.
    With a `seed[2]`, which holds a seed and an offset, weights are dropped at the rate `dropout`.

    v and o may have another head dim than q and k. Either all of q, k and v, or only k and v, may
    be e4m3. Each is multiplied by its descale [B,Hk], if it has one.
    """
    descales = Descales(q_descale, k_descale, v_descale)
    cache = Cache(
        k=k,
        v=v,
        lengths=lengths,
        more=more,
        table=table,
        rows=rows,
        page=page,
        prefers_gathers=gather,
        left_pads=left_pads,
        offsets=cu_k,
    )
    sequences = Sequences(q=q, cache=cache, cu_q=cu_q, query_lengths=query_lengths, pack=pack)
    batch = Batch(q, k, v, o, lse, sequences, descales)
    batch.check()
    check_sinks(sinks, q.shape[-2])
    scoring = Scoring(
        scale=scale,
        mask=mask,
        score_mod=score,
        sinks=sinks,
        dropout=Dropout.describe(dropout, seed),
    ).with_tensors(aux, alibi_slopes)
    sequences.check_packing(scoring)
    knobs = Knobs(bm=bm, bn=bn, stages=stages, registers=registers, ctas=ctas)
    SCHEDULES[tr.target().mma](batch, scoring, knobs)
