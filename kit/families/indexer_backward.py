"""The indexer's backward pass, beside a plain Triton kernel. Both are bound by the adds to dK."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import torch
from cases import Case, Problem, Results, Sweep, Variant
from families._rounding import bound_summing_error, round_to
from families._scoring import BF16, D, sample
from peers._installed import import_peer
from truchet import ops

KERNELS = ("indexer_backward",)
TIME_DEPENDS_ON_DATA = True
"""The indices decide which keys are gathered."""

SLOTS = 2048
HALF_BLOCK = 64
"""On Hopper, two warpgroups take so many slots in turn, and each rounds a sum of its own."""


class Inputs(NamedTuple):
    """For a batch of one, in which no query names a key twice."""

    q: torch.Tensor
    k: torch.Tensor
    w: torch.Tensor
    indices: torch.Tensor
    grad: torch.Tensor


def differentiate_queries(x: Inputs, dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
    """dq and dw of the sampled queries."""
    q, w, indices = sample(x.q).double(), sample(x.w).double(), sample(x.indices)
    grad = round_to(sample(x.grad).double(), dtype) * (indices >= 0)
    keys = x.k[0, indices.clamp(min=0)].double()
    slopes = (q @ keys.mT > 0) * grad[:, :, None]
    turn = torch.arange(indices.shape[2], device=indices.device) // HALF_BLOCK % 2
    first, second = (round_to((slopes * (turn == n)) @ keys, dtype) for n in range(2))
    return round_to(w[..., None] * (first + second), dtype), (q * (first + second)).sum(3)


def differentiate_keys(x: Inputs, dtype: torch.dtype) -> torch.Tensor:
    """dk of the sampled keys."""
    tokens, keys = x.q.shape[1], x.k.shape[1]
    # Empty slots go to a first column, which is dropped.
    dense = x.grad.new_zeros(1, tokens, 1 + keys).scatter_(2, x.indices.long() + 1, x.grad)
    grad = round_to(sample(dense[:, :, 1:].mT).double(), dtype)
    q = x.q.double()
    weighted = round_to(q * x.w[..., None], dtype).flatten(1, 2)
    is_positive = sample(x.k).double() @ q.flatten(1, 2).mT > 0
    slopes = is_positive.view(*grad.shape, -1) * grad[..., None]
    return round_to(slopes.flatten(2) @ weighted, dtype)


def differentiate(x: Inputs, dtype: torch.dtype) -> Results:
    """In float64, but with the products' operands, dq and dk rounded to `dtype`."""
    dq, dw = differentiate_queries(x, dtype)
    return dq, differentiate_keys(x, dtype), dw


def draw_indices(tokens: int, slots: int, device: str) -> torch.Tensor:
    """A query's keys so far are cut into a run for each slot, which names one of them at random."""
    seen = torch.arange(1, tokens + 1, device=device)[:, None]
    cuts = torch.arange(slots + 1, device=device) * seen.clamp(min=slots) // slots
    draws = torch.randint(2**30, (tokens, slots), device=device)
    indices = cuts[:, :-1] + draws % (cuts[:, 1:] - cuts[:, :-1])
    return indices.masked_fill(indices >= seen, -1).int()[None]


def draw(tokens: int, slots: int, heads: int, device: str) -> Inputs:
    """q and k are multiples of 1/8, so that f32 and f64 agree on the sign of each product."""
    normal = partial(torch.randn, device=device)
    q, k = (normal(1, tokens, *x, D).mul_(8).round_().div_(8).bfloat16() for x in ([heads], []))
    indices = draw_indices(tokens, slots, device)
    # An early key has more terms, so smaller ones keep all the rows of dk of about one size.
    chances = (slots / torch.arange(tokens, 0, -1, device=device)).clamp(max=1)
    terms = chances.cumsum(0).flip(0).clamp(min=1)
    grad = normal(1, tokens, slots) * terms.rsqrt()[indices]
    return Inputs(q, k, normal(1, tokens, heads), indices, grad)


def make(tokens: int, slots: int, heads: int, deterministic: bool, device: str) -> Problem:
    x = draw(tokens, slots, heads, device)
    peers = {"Triton": lambda: import_peer("peers.triton_indexer").differentiate(*x)}
    filled = int(torch.arange(1, tokens + 1).clamp(max=slots).sum())
    return Problem(
        ours=partial(ops.indexer_backward, *x, deterministic=deterministic),
        reference=partial(differentiate, x, torch.float64),
        model=partial(differentiate, x, BF16),
        tolerance=bound_summing_error(BF16, slots),
        select=lambda results: tuple(map(sample, results)),
        peers=peers if device == "cuda" else {},
        flops=6 * heads * D * filled,
        group="" if deterministic else "the indexer's backward pass beside Triton",
    )


def case(tokens: int, slots: int, heads: int, deterministic: bool = False) -> Case:
    name = f"indexer backward {tokens}, {heads} heads{' deterministic' * deterministic}"
    return Case(name, partial(make, tokens, slots, heads, deterministic))


def get_smoke_cases(small: bool) -> Iterator[Case]:
    tokens, slots = (9, 5) if small else (1501, 700)
    yield case(tokens, slots, 64)
    yield case(tokens, slots, 32, deterministic=True)
    if not small:
        yield case(tokens, slots, 32)
        yield case(tokens, slots, 64, deterministic=True)


def get_cases(small: bool) -> Iterator[Case]:
    if small:
        yield case(9, 5, 64)
        return
    for tokens, deterministic, heads in itertools.product((8192, 32768), (False, True), (64, 32)):
        yield case(tokens, SLOTS, heads, deterministic)


def get_sweeps(small: bool, arch: str) -> Iterator[Sweep]:
    variants = [Variant(f"{n} stages", {"indexer_backward": {"stages": n}}) for n in (4, 2)]
    if small:
        yield Sweep(case(9, 5, 32), variants[:1])
        return
    yield Sweep(case(8192, SLOTS, 32), variants)
    # With 64 heads, four stages do not fit shared memory.
    yield Sweep(case(8192, SLOTS, 64), variants[1:])
