"""The indexer's backward pass, beside a plain Triton kernel. Both are bound by the adds to dK."""

import functools
import itertools

import torch
from cases import Case, Problem
from truchet import ops

KERNELS = ("indexer_backward",)
ROWS = 128
"""The reference takes this many queries at a time."""


@functools.cache
def make_triton_kernel():
    """A program takes one query. Triton is imported here, since the small cases do without it."""
    import triton
    import triton.language as tl

    @triton.jit
    def kernel(q, k, w, indices, grad, dq, dk, dw, keys, slots, heads: tl.constexpr):
        t = tl.program_id(0).to(tl.int64)
        h, d = t * heads + tl.arange(0, heads), tl.arange(0, 128)[None, :]
        query, weights = tl.load(q + h[:, None] * 128 + d), tl.load(w + h)
        dq_sum, dw_sum = tl.zeros((heads, 128), tl.float32), tl.zeros((heads,), tl.float32)
        for first in range(0, slots, 64):
            j = first + tl.arange(0, 64)
            rows = tl.load(indices + t * slots + j, j < slots, -1)
            is_valid = (rows >= 0) & (rows < keys)
            g = tl.load(grad + t * slots + j, is_valid, 0)[None, :]
            key = tl.load(k + rows[:, None] * 128 + d, is_valid[:, None], 0)
            z = tl.dot(query, key.T)
            dw_sum += tl.sum(g * tl.maximum(z, 0), 1)
            dz = tl.where(z > 0, g * weights[:, None], 0).to(key.dtype)
            dq_sum = tl.dot(dz, key, dq_sum)
            part = tl.dot(dz.T, query)
            tl.atomic_add(dk + rows[:, None] * 128 + d, part, is_valid[:, None], sem="relaxed")
        tl.store(dq + h[:, None] * 128 + d, dq_sum)
        tl.store(dw + h, dw_sum)

    return kernel


def run_triton(q, k, w, indices, grad):
    """For a batch of one."""
    dq, dk, dw = torch.empty_like(q), torch.zeros_like(k, dtype=torch.float32), torch.empty_like(w)
    sizes = k.shape[1], indices.shape[2], q.shape[2]
    make_triton_kernel()[q.shape[1],](q, k, w, indices, grad, dq, dk, dw, *sizes)
    return dq, dk.to(k.dtype), dw


def differentiate(q, k, w, indices, grad):
    """In float64, by autograd. It returns every 64th query's dq, to take little memory."""
    keys, dq, dw = k[0].double().requires_grad_(), [], []
    for own, weights, rows, g in zip(
        *(x[0].split(ROWS) for x in (q, w, indices, grad)), strict=True
    ):
        own, weights = own.double().requires_grad_(), weights.double().requires_grad_()
        z = own @ keys[rows.clamp(min=0)].mT
        (weights[:, None] @ z.relu())[:, 0].backward(g.double() * (rows >= 0))
        dq.append(own.grad[::64].clone())
        dw.append(weights.grad)
    return torch.cat(dq)[None], keys.grad[None], torch.cat(dw)[None]


def select(tokens, slots, device):
    """Each query's keys are a random choice of those up to its own, and then -1."""
    for own in torch.arange(tokens, device=device).split(1024):
        draws = torch.rand(len(own), tokens, device=device)
        draws[torch.arange(tokens, device=device) > own[:, None]] = -1
        top = draws.topk(slots)
        yield torch.where(top.values < 0, -1, top.indices).int()


def make(device, *, tokens, slots, heads, deterministic):
    """q and k are multiples of 1/8, so that f32 and f64 agree on the sign of each product."""
    normal = functools.partial(torch.randn, device=device)
    q, k = (normal(1, tokens, *x, 128).mul_(8).round_().div_(8).bfloat16() for x in ([heads], []))
    w, indices = normal(1, tokens, heads), torch.cat(list(select(tokens, slots, device)))[None]
    # An early key has more terms, so smaller ones keep all the rows of dk of about one size.
    terms = torch.bincount(indices.flatten() + 1)[indices + 1]
    grad = normal(1, tokens, slots) * terms.rsqrt()
    inputs = q, k, w, indices, grad

    def sample(dq, dk, dw):
        return dq[:, ::64], dk, dw

    return Problem(
        ours=lambda: sample(*ops.indexer_backward(*inputs, deterministic=deterministic)),
        reference=lambda: differentiate(*inputs),
        tolerance=2**-4,
        peer=(lambda: sample(*run_triton(*inputs))) if device == "cuda" else None,
        peer_name="Triton",
        flops=6 * heads * 128 * (indices >= 0).sum().item(),
        group="" if deterministic else "the indexer's backward pass beside Triton",
    )


def get_cases(small):
    lengths, heads, slots = ([9], [32], 5) if small else ([8192, 32768], [32, 64], 2048)
    for tokens, count, deterministic in itertools.product(lengths, heads, (False, True)):
        options = {"tokens": tokens, "slots": slots, "heads": count, "deterministic": deterministic}
        name = f"indexer backward {tokens}, {count} heads{' deterministic' * deterministic}"
        yield Case(name, functools.partial(make, **options))
