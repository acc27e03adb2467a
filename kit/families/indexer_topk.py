"""The indexer's scores and selection, beside a plain Triton kernel followed by `torch.topk`."""

from functools import partial

import torch
from cases import Case, Problem
from families.indexer import BF16, TOLERANCES, TUNING_SECONDS, run_triton, sample, score
from truchet import ops

KERNELS = ("indexer_topk",)
HEADS = 32


def rank(scores):
    """Rounding may swap keys at the cut, so only their scores are compared, in order."""
    return sample(scores).sort(descending=True).values


def make(device, *, tokens, top_k, **options):
    normal = partial(torch.randn, device=device)
    q, k = normal(1, tokens, HEADS, 128).to(BF16), normal(1, tokens, 128).to(BF16)
    w = normal(1, tokens, HEADS) / (128 * HEADS) ** 0.5
    ends = torch.arange(1, tokens + 1, device=device)[None]

    def peer():
        return rank(run_triton(q, k, w, 1).topk(top_k, sorted=False).values)

    return Problem(
        ours=lambda: rank(ops.indexer_topk(q, k, w, top_k, **options)[1]),
        reference=lambda: score(q, k, w, torch.zeros_like(ends), ends).topk(top_k).values,
        tolerance=TOLERANCES[BF16],
        peer=peer if device == "cuda" else None,
        peer_name="Triton, torch.topk",
        flops=2 * HEADS * 128 * ends.sum().item(),
        floor_bytes=q.nbytes + k.nbytes + w.nbytes + 8 * tokens * top_k,
        group="the indexer's scores and top-k",
    )


def get_cases(small):
    def case(tokens, top_k, **options):
        problem = partial(make, tokens=tokens, top_k=top_k, **options)
        name = f"top {top_k} of {tokens}, {HEADS} heads"
        return Case(name, problem, tuning_seconds=0 if small else TUNING_SECONDS)

    if small:
        yield case(12, 4, scratch_bytes=1024)
        return
    yield from (case(tokens, 2048) for tokens in (8192, 32768))
