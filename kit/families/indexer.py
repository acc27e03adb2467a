"""The indexer's scores beside a plain Triton kernel, and its loss beside PyTorch."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from cases import Case, Problem, Results, Sweep, Variant
from families._published import read_published
from families._scoring import BF16, E4M3, TUNING_SECONDS, D, Scoring, sample
from truchet import kernels, ops

KERNELS = ("indexer", "indexer_kl_loss")

EXPONENTIAL_ERROR = 2**-16
"""The kernel's probability is an approximate exponential, of an f32 argument of up to 16 in base 2
that has an approximate logarithm in it. That errs by 2^-18 of a probability, which is at most 4
times the measure's divisor."""


def make_scores(scoring: Scoring, device: str) -> Problem:
    x = scoring.draw(device)
    k, keywords = scoring.place_keys(x)

    def ours() -> Results:
        if scoring.fills:
            scores: torch.Tensor = ops.indexer_scores(x.q, k, x.w, **keywords)
        else:
            scores = x.w.new_empty(1, scoring.tokens, scoring.keys)
            kernels.indexer(x.q, x.k, x.w, scores, 1.0, **keywords, fill=False)
        return scores

    def select(scores: Results) -> Results:
        assert isinstance(scores, torch.Tensor)
        return sample(scores) if scoring.fills else x.mask_sample(sample(scores))

    has_peer = device == "cuda" and not scoring.packed and scoring.head_dim == D
    stored = scoring.tokens * scoring.keys if scoring.fills else x.count_scores()
    return Problem(
        ours=ours,
        reference=partial(x.score_sample, torch.float64),
        model=partial(x.score_sample, torch.float32),
        tolerance=scoring.tolerance,
        select=select,
        peers={"Triton": partial(scoring.run_triton, x)} if has_peer else {},
        flops=x.count_flops(),
        floor_bytes=x.count_bytes() + 4 * stored,
        floor_dtype=scoring.dtype,
        group="the indexer's scores" if scoring.fills else "",
    )


def compute_loss(scores: torch.Tensor, target: torch.Tensor) -> Results:
    """Every row must have a slot."""
    is_empty, rows = scores == -torch.inf, scores.shape[0] * scores.shape[1]
    a = torch.nn.functional.normalize(target.masked_fill(is_empty, 0), p=1, dim=2)
    log_p = scores.log_softmax(2)
    loss = (torch.xlogy(a, a) - a * log_p.masked_fill(is_empty, 0)).sum()
    return loss / rows, (log_p.exp() - a) / rows


def make_loss(tokens: int, slots: int, device: str) -> Problem:
    target = torch.rand(1, tokens, slots, device=device)
    # No row is under half full, so that the gradients of all are of about one size.
    is_empty = torch.ones_like(target, dtype=torch.bool).triu(slots // 2)
    scores = torch.randn_like(target).masked_fill(is_empty, -torch.inf)
    return Problem(
        ours=lambda: ops.indexer_kl_loss(scores, target),
        reference=lambda: compute_loss(scores.double(), target.double()),
        model=partial(compute_loss, scores, target),
        tolerance=EXPONENTIAL_ERROR,
        peers={"torch": partial(compute_loss, scores, target)},
        floor_bytes=3 * scores.nbytes,
    )


def scores_case(scoring: Scoring) -> Case:
    name = f"scores {scoring.describe()}, {'e4m3' if scoring.dtype == E4M3 else 'bf16'}"
    name += f", ratio {scoring.ratio}" * (scoring.ratio > 1) + ", packed" * bool(scoring.packed)
    name += ", unfilled" * (not scoring.fills)
    return Case(name, partial(make_scores, scoring), TUNING_SECONDS)


def loss_case(tokens: int, slots: int) -> Case:
    return Case(f"loss {tokens}x{slots}", partial(make_loss, tokens, slots))


def get_smoke_cases(small: bool) -> Iterator[Case]:
    lengths = (20, 1, 14) if small else (2000, 1, 4097, 333)
    tokens = sum(lengths)
    yield scores_case(Scoring(tokens, 64, ratio=4, earlier=300 if small else 5000))
    yield scores_case(Scoring(tokens, 32, E4M3, packed=lengths))
    yield loss_case(9, 16) if small else loss_case(3001, 2000)
    if not small:
        yield scores_case(Scoring(tokens, 32))
        yield scores_case(Scoring(tokens, 64, E4M3))
        yield scores_case(Scoring(3, 64, E4M3, earlier=50000))
        yield scores_case(Scoring(2, 64, E4M3, earlier=4094, page=64))
        yield scores_case(Scoring(1001, 16, head_dim=256))


def get_cases(small: bool) -> Iterator[Case]:
    if small:
        yield scores_case(Scoring(35, 32, E4M3, earlier=100, fills=False))
        yield loss_case(9, 16)
        return
    # As in the published runs, the scores outside a query's range are left unwritten.
    published = [
        replace(
            scores_case(Scoring(tokens, heads, E4M3, earlier=earlier, fills=False)), published=times
        )
        for (tokens, earlier, heads), times in read_published("indexer").items()
    ]
    forms = (64, BF16), (64, E4M3), (32, BF16), (32, E4M3)
    plain = [scores_case(Scoring(tokens, *form)) for tokens in (8192, 32768) for form in forms]
    yield from (plain[0], published[1], loss_case(8192, 2048))
    yield from (*plain[1:], published[0], *published[2:])
    yield scores_case(Scoring(32768, 64, ratio=4))
    yield loss_case(32768, 2048)
    yield scores_case(Scoring(8192, 16, head_dim=256))
    yield scores_case(Scoring(2, 64, E4M3, earlier=2**20 - 2, page=64))


def get_sweeps(small: bool, arch: str) -> Iterator[Sweep]:
    def stages(*counts: int) -> list[Variant]:
        return [Variant(f"{count} stages", {"indexer": {"stages": count}}) for count in counts]

    if small:
        yield Sweep(scores_case(Scoring(9, 32, earlier=400)), stages(2))
        return
    yield Sweep(scores_case(Scoring(8192, 32, E4M3)), stages(2, 4, 8))
    # Blackwell's blocks have twice the keys.
    yield Sweep(scores_case(Scoring(8192, 64)), stages(2, 4, 7) if arch == "sm_90a" else stages(2))
