"""The indexer's scores beside a plain Triton kernel, and its loss beside PyTorch."""

import itertools
from functools import cache, partial

import torch
from cases import Case, Problem
from truchet import ops

KERNELS = ("indexer", "indexer_kl_loss")
BF16, E4M3 = torch.bfloat16, torch.float8_e4m3fn
TOLERANCES = {BF16: 2**-14, E4M3: 2**-8}
"""Hopper's tensor cores add fp8 products with fewer bits than f32 has."""
SAMPLES = 61
"""About so many queries of each sequence are compared, to keep the reference short."""
TUNING_SECONDS = 30


@cache
def make_triton_kernel():
    """A program takes a few queries. Triton is imported here, as the small cases do without it."""
    import triton
    import triton.language as tl

    tiles = (128, 64, 4), (128, 128, 4), (128, 128, 8), (256, 128, 8)
    configs = [triton.Config({"columns": n, "rows": m}, num_warps=warps) for n, m, warps in tiles]

    @triton.autotune(configs, key=["tokens", "keys", "heads"])
    @triton.jit
    def kernel(
        q,
        k,
        w,
        q_scale,
        k_scale,
        out,
        tokens,
        keys,
        ratio: tl.constexpr,
        heads: tl.constexpr,
        columns: tl.constexpr,
        rows: tl.constexpr,
    ):
        count: tl.constexpr = columns // heads
        first = tokens - (tl.program_id(0) + 1) * count
        t, column = first + tl.arange(0, count), first * heads + tl.arange(0, columns)
        d, row = tl.arange(0, 128), tl.arange(0, rows)
        queries, weights = tl.load(q + column[None, :] * 128 + d[:, None]), tl.load(w + column)
        if q_scale is not None:
            weights *= tl.load(q_scale + column)
        places = out + t[None, :].to(tl.int64) * keys + row[:, None]
        end = tl.cdiv((first + count) // ratio, rows) * rows
        for s in range(0, end, rows):
            z = tl.dot(tl.load(k + (s + row)[:, None] * 128 + d[None, :]), queries)
            x = tl.sum(tl.reshape(tl.maximum(z, 0.0) * weights[None, :], rows, count, heads), 2)
            if k_scale is not None:
                x *= tl.load(k_scale + s + row)[:, None]
            is_valid = (s + row)[:, None] < (t[None, :] + 1) // ratio
            tl.store(places + s, tl.where(is_valid, x, float("-inf")))
        for s in range(end, keys, rows):
            tl.store(places + s, tl.full((rows, count), float("-inf"), tl.float32))

    return kernel


def run_triton(q, k, w, ratio, q_scale=None, k_scale=None):
    """For one sequence, with a multiple of 128 keys."""
    (_, tokens, heads), keys = w.shape, k.shape[1]
    out = w.new_empty(1, tokens, keys)
    kernel = make_triton_kernel()[lambda chosen: (tokens * heads // chosen["columns"],)]
    kernel(q, k, w, q_scale, k_scale, out, tokens, keys, ratio, heads)
    return out


def sample(x):
    """An odd step visits every place in a tile of queries."""
    return x[:, (x.shape[1] - 1) % (step := x.shape[1] // SAMPLES | 1) :: step]


def score(q, k, w, starts, ends, q_scale=None, k_scale=None):
    q, k, w = sample(q).double(), k.double(), sample(w).double()
    if q_scale is not None:
        q, k = q * sample(q_scale)[..., None], k * k_scale[..., None]
    scores = torch.einsum("bths,bth->bts", torch.einsum("bthd,bsd->bths", q, k).relu_(), w)
    key = torch.arange(k.shape[1], device=k.device)
    is_outside = (key < sample(starts)[..., None]) | (key >= sample(ends)[..., None])
    return scores.masked_fill_(is_outside, -torch.inf)


def make_scores(device, *, tokens, heads, dtype, ratio=1, lengths=None):
    """With `lengths` the batch is packed, and is not timed."""
    normal, keys = partial(torch.randn, device=device), tokens // ratio
    q, k = normal(1, tokens, heads, 128).to(dtype), normal(1, keys, 128).to(dtype)
    w, scales = normal(1, tokens, heads) / (128 * heads) ** 0.5, {}
    if dtype == E4M3:
        scales = {"q_scale": 0.5 + torch.rand_like(w), "k_scale": normal(1, keys).abs()}
    ends = torch.arange(1, tokens + 1, device=device, dtype=torch.int32)[None] // ratio
    starts, ranges, peer = torch.zeros_like(ends), {"ratio": ratio}, None
    if lengths:
        for first in itertools.accumulate(lengths):
            starts[:, first:] = first
        ranges = {"starts": starts, "ends": ends}
    elif device == "cuda":

        def peer():
            return sample(run_triton(q, k, w, ratio, **scales))

    return Problem(
        ours=lambda: sample(ops.indexer_scores(q, k, w, **ranges, **scales)),
        reference=lambda: score(q, k, w, starts, ends, **scales),
        tolerance=TOLERANCES[dtype],
        peer=peer,
        peer_name="Triton",
        flops=2 * heads * 128 * (ends - starts).sum().item(),
        floor_bytes=q.nbytes + k.nbytes + w.nbytes + 4 * tokens * keys,
        floor_dtype=dtype,
        group="the indexer's scores",
    )


def judge(scores, target):
    """Every row has a slot."""
    is_empty, rows = scores == -torch.inf, scores.shape[0] * scores.shape[1]
    a = torch.nn.functional.normalize(target.masked_fill(is_empty, 0), p=1, dim=2)
    log_p = scores.log_softmax(2)
    loss = (torch.xlogy(a, a) - a * log_p.masked_fill(is_empty, 0)).sum()
    return loss / rows, (log_p.exp() - a) / rows


def make_loss(device, *, tokens, slots):
    target = torch.rand(1, tokens, slots, device=device)
    is_later = torch.ones_like(target, dtype=torch.bool).triu(1)
    scores = torch.randn_like(target).masked_fill(is_later, -torch.inf)
    return Problem(
        ours=lambda: ops.indexer_kl_loss(scores, target),
        reference=lambda: judge(scores.double(), target.double()),
        tolerance=2**-12,
        peer=lambda: judge(scores, target),
        peer_name="torch",
        floor_bytes=3 * scores.nbytes,
    )


def get_cases(small):
    def scores(tokens, heads, dtype, label="", **options):
        name = f"scores {tokens}, {heads} heads, {'e4m3' if dtype == E4M3 else 'bf16'}{label}"
        make = partial(make_scores, tokens=tokens, heads=heads, dtype=dtype, **options)
        return Case(
            name, make, tuning_seconds=0 if small or "lengths" in options else TUNING_SECONDS
        )

    def loss(tokens, slots):
        return Case(f"loss {tokens}x{slots}", partial(make_loss, tokens=tokens, slots=slots))

    lengths = (20, 1, 14) if small else (1000, 1, 2049, 333)
    yield scores(sum(lengths), 32, E4M3, ", packed", lengths=lengths)
    if small:
        yield loss(9, 16)
        return
    yield from itertools.starmap(scores, itertools.product((8192, 32768), (32, 64), (BF16, E4M3)))
    yield scores(32768, 64, BF16, ", ratio 4", ratio=4)
    yield from (loss(tokens, 2048) for tokens in (8192, 32768))
