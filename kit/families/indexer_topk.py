"""The indexer's scores and selection beside Triton and `torch.topk`, and the selection alone."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import torch
from cases import Case, Problem, Results, Sweep, Variant
from families._published import read_published
from families._scoring import E4M3, TUNING_SECONDS, Scoring, sample
from truchet import kernels, ops

KERNELS = ("indexer_topk",)
TIME_DEPENDS_ON_DATA = True
"""The scores decide how many passes the selection takes."""

TOP_K = 2048
ROW_PADDING = 31
"""The most by which a row of scratch memory is longer than the keys."""


def rank(exact: Callable[[], torch.Tensor], results: Results) -> Results:
    """Rounding may swap keys at the cut, so the indices are judged by their `exact` scores."""
    indices, scores = (sample(x) for x in results)
    named = exact().gather(2, indices.long().clamp(0, exact().shape[2] - 1))
    named = named.masked_fill(indices == -1, -torch.inf)
    return tuple(x.sort(descending=True).values for x in (named, scores))


def rank_best(scores: torch.Tensor, top_k: int) -> Results:
    """What `rank` should give."""
    return (scores.topk(top_k).values,) * 2


def run_torch(scores: torch.Tensor, top_k: int) -> Results:
    best = scores.topk(top_k, sorted=False)
    return best.indices, best.values


def make_whole(scoring: Scoring, top_k: int, slab: int | None, device: str) -> Problem:
    """`slab` is how many queries' scores the scratch memory holds."""
    x = scoring.draw(device)
    ours = partial(ops.indexer_topk, x.q, x.k, x.w, top_k, **scoring.get_keywords(x))
    if slab:
        ours = partial(ours, scratch_bytes=4 * slab * (scoring.keys + ROW_PADDING))
    exact = cache(partial(x.score_sample, torch.float64))
    peers = {"Triton, torch.topk": lambda: run_torch(scoring.run_triton(x), top_k)}
    return Problem(
        ours=ours,
        reference=lambda: rank_best(exact(), top_k),
        model=lambda: rank_best(x.score_sample(torch.float32), top_k),
        tolerance=scoring.tolerance,
        select=partial(rank, exact),
        peers=peers if device == "cuda" and not scoring.packed else {},
        flops=x.count_flops(),
        floor_bytes=x.count_bytes() + 8 * scoring.tokens * top_k,
        group="the indexer's scores and top-k",
    )


def make_selection(tokens: int, earlier: int, top_k: int, has_ties: bool, device: str) -> Problem:
    """Nothing is rounded, so the limit is 0."""
    scores = torch.randn(1, tokens, earlier + tokens, device=device)
    if has_ties:
        scores.sign_()
    scores.masked_fill_(torch.ones_like(scores, dtype=torch.bool).triu_(earlier + 1), -torch.inf)

    def ours() -> Results:
        selected = scores.new_empty(1, tokens, top_k)
        indices = torch.empty_like(selected, dtype=torch.int32)
        kernels.indexer_topk(scores, indices, selected, None, None, 1, earlier)
        return indices, selected

    return Problem(
        ours=ours,
        reference=lambda: rank_best(sample(scores).double(), top_k),
        select=partial(rank, lambda: sample(scores)),
        peers={"torch.topk": partial(run_torch, scores, top_k)},
        floor_bytes=4 * tokens * (earlier + (tokens + 1) / 2) + 8 * tokens * top_k,
    )


def whole_case(scoring: Scoring, top_k: int = TOP_K, slab: int | None = None) -> Case:
    name = f"top {top_k} of {scoring.describe()}"
    name += ", e4m3" * (scoring.dtype == E4M3) + ", packed" * bool(scoring.packed)
    return Case(name, partial(make_whole, scoring, top_k, slab), TUNING_SECONDS)


def selection_case(tokens: int, earlier: int, top_k: int = TOP_K, has_ties: bool = False) -> Case:
    name = f"selection of {top_k}, {tokens} after {earlier}{', ties' * has_ties}"
    return Case(name, partial(make_selection, tokens, earlier, top_k, has_ties))


def get_smoke_cases(small: bool) -> Iterator[Case]:
    if small:
        yield whole_case(Scoring(12, 32), top_k=4, slab=8)
        yield selection_case(2, 5000, top_k=100)
        return
    lengths = 2000, 1, 4097, 333
    yield whole_case(Scoring(6001, 32), slab=2048)
    yield whole_case(Scoring(sum(lengths), 64, E4M3, packed=lengths), top_k=500)
    yield selection_case(1000, 40000)
    yield selection_case(1000, 20000, has_ties=True)


def get_cases(small: bool) -> Iterator[Case]:
    if small:
        yield whole_case(Scoring(12, 32), top_k=4, slab=8)
        return
    yield from (whole_case(Scoring(tokens, 32)) for tokens in (8192, 32768))
    # The times published for these shapes are of scores with clear winners, so they do not apply.
    for tokens, earlier, _ in read_published("indexer"):
        yield selection_case(tokens, earlier)


def get_sweeps(small: bool, arch: str) -> Iterator[Sweep]:
    # These let 3, 4 and 1 CTAs share an SM.
    budgets = [Variant(f"{n} registers", {"indexer_topk": {"registers": n}}) for n in (80, 64, 232)]
    if small:
        yield Sweep(selection_case(2, 5000, top_k=100), budgets[:1])
        return
    yield Sweep(selection_case(4096, 32768), budgets)
    yield Sweep(selection_case(8192, 0), budgets)
    slabs = [Variant(f"{n} MiB of scores", options={"scratch_bytes": n << 20}) for n in (32, 1024)]
    yield Sweep(whole_case(Scoring(32768, 32)), slabs)
