"""The forward pass of multi-head latent attention."""

import truchet as tr
from truchet.kernels._attention.cache import Cache
from truchet.kernels._attention.scoring import NO_MASK, ScoreMod, Scoring
from truchet.kernels._latent import blackwell, hopper, pair
from truchet.kernels._latent.jobs import Splits
from truchet.kernels._latent.problem import ROWS, Problem
from truchet.kernels._latent.results import Results
from truchet.kernels._targets import TARGETS
from truchet.library import Mask

SCHEDULES = {"wgmma": hopper.attend, "tcgen05": blackwell.attend}
EXAMPLE = {
    "q": "bf16[2,1,64,64]",
    "qv": "bf16[2,1,64,512]",
    "k": "bf16[2,300,1,64]",
    "v": "bf16[2,300,1,512]",
    "o": "bf16[2,1,64,512]",
    "lse": "f32[2,64,1]",
    "scale": "f32:0.04",
}


@tr.kernel(
    static={name: [-1] for name in ("q", "qv", "k", "v", "o")},
    example=EXAMPLE,
    targets=TARGETS,
    dependent_launch=True,
)
def latent_attention(
    q: tr.Tensor | None,
    qv: tr.Tensor | None,
    k: tr.Tensor | None,
    v: tr.Tensor,
    o: tr.Tensor,
    lse: tr.Tensor | None,
    scale: float,
    lengths: tr.Tensor | None = None,
    more: int | None = None,
    table: tr.Tensor | None = None,
    rows: tr.Tensor | None = None,
    splits: int | None = None,
    indices: tr.Tensor | None = None,
    sinks: tr.Tensor | None = None,
    v_descale: tr.Tensor | None = None,
    cu_q: tr.Tensor | None = None,
    cu_k: tr.Tensor | None = None,
    usual_queries: int = 1,
    query_lengths: tr.Tensor | None = None,
    left_pads: tr.Tensor | None = None,
    aux: tuple[tr.Tensor, ...] | None = None,
    alibi_slopes: tr.Tensor | None = None,
    *,
    pack: int = ROWS,
    page: int | None = None,
    mask: Mask = NO_MASK,
    score: ScoreMod | None = None,
    ctas: int = 1,
) -> None:
    """o[B,Lq,H,Dv] = softmax(scale * (q @ k.T + qv @ v.T)) @ v, where v is [B,Lk,Hk,Dv]

    Either q and k, or qv, may be None. The cache, the offsets and the other options are those of
    `attention`. With `indices[B,Lq,topk]` a query sees only the keys that they name. If v is in
    e4m3, each 128 channels are multiplied by their `v_descale[B,Lk,Hk,Dv/128]`.

    A tile has 64 rows: `pack` heads of a group, for each of some queries. Unless `splits` is None,
    its keys are split among at most so many CTAs, where 0 is no limit. In a packed batch that is so
    only for the tiles of each sequence's first `usual_queries` queries.

    With `ctas=2`, two tiles of one query's heads run on a pair of CTAs, if the target has pairs.
    That needs a qv of 512 channels, a v in 16 bits, and an even number of tiles in each group.
    """
    assert ctas in (1, 2), f"ctas is {ctas}, but must be 1 or 2"
    assert (q is None) == (k is None), "q and k must be given together"
    cache = Cache(
        k=v if k is None else k,
        v=v,
        lengths=lengths,
        more=more,
        table=table,
        rows=rows,
        page=page,
        left_pads=left_pads,
        offsets=cu_k,
    )
    problem = Problem(
        q=q,
        qv=qv,
        cache=cache,
        o=o,
        lse=lse,
        scoring=Scoring(scale=scale, mask=mask, score_mod=score, sinks=sinks).with_tensors(
            aux, alibi_slopes
        ),
        indices=indices,
        v_descale=v_descale,
        cu_q=cu_q,
        query_lengths=query_lengths,
        pack=pack,
        ctas=ctas if tr.target().mma == "tcgen05" else 1,
    )
    attend = pair.attend if problem.ctas > 1 else SCHEDULES[tr.target().mma]
    if splits is None:
        attend(problem, None, Results(problem, None))
    else:
        split_tiles = Splits(problem, splits, usual_queries)
        results = Results(problem, split_tiles)
        tr.launches(lambda: attend(problem, split_tiles, results), results.merge)
