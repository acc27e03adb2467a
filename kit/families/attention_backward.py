"""Attention's backward pass, beside PyTorch's cuDNN and flash back ends."""

import itertools
from functools import partial

import torch
from cases import Case, Problem
from families.attention import PEERS
from torch.nn.attention import SDPBackend, sdpa_kernel
from truchet import ops

KERNELS = ("attention_backward",)
TOLERANCE = 2**-3
"""P, dS, the output and the results are each rounded to bf16, and dS is a difference."""
ROWS = 2048
"""The reference takes this many queries at a time."""


def differentiate(dout, q, k, v, causal=False, window=None, softcap=0):
    """One sequence in float64, by autograd, in pieces that take little memory."""
    q, k, v = (x.detach().double().requires_grad_() for x in (q, k, v))
    for head, first in itertools.product(range(q.shape[1]), range(0, len(q), ROWS)):
        own, rows = head * k.shape[1] // q.shape[1], slice(first, first + ROWS)
        i, j = (torch.arange(len(x), device=q.device) for x in (q, k))
        distance = j - i[rows, None] - (len(k) - len(q))
        hidden = (distance > 0) & causal | (distance < -(len(k) if window is None else window))
        s = q[rows, head] @ k[:, own].T / q.shape[2] ** 0.5
        s = softcap * torch.tanh(s / softcap) if softcap else s
        out = s.masked_fill(hidden, -torch.inf).softmax(1) @ v[:, own]
        out.backward(dout[rows, head].double())
    return q.grad, k.grad, v.grad


def make_padded(device, *, shape, causal, peer, deterministic=False):
    """Only the last sequence's first and last heads are compared, to keep the reference short."""
    q, k, v, dout = torch.randn(4, *shape, device=device, dtype=torch.bfloat16)
    out, lse = ops.flash_attn_func(q, k, v, causal=causal, return_lse=True)
    leaves = [x.detach().requires_grad_() for x in (q, k, v)]
    with sdpa_kernel(PEERS[peer] if device == "cuda" else SDPBackend.MATH):
        theirs = torch.nn.functional.scaled_dot_product_attention(
            *(x.transpose(1, 2) for x in leaves), is_causal=causal
        ).transpose(1, 2)
    batch, length, heads, head_dim = shape
    options = {"causal": causal, "deterministic": deterministic}

    def sample(tensors):
        return tuple(x[-1, :, :: max(heads - 1, 1)] for x in tensors)

    return Problem(
        ours=lambda: sample(ops.flash_attn_backward(dout, q, k, v, out, lse, **options)),
        reference=lambda: differentiate(*sample((dout, q, k, v)), causal),
        tolerance=TOLERANCE,
        peer=lambda: sample(torch.autograd.grad(theirs, leaves, dout, retain_graph=True)),
        peer_name=peer,
        flops=10 * batch * heads * length**2 * head_dim / (1 + causal),
        group="" if deterministic else f"attention's backward pass beside {peer}",
    )


def make_packed(device, *, lengths, head_dim, deterministic):
    offsets = [0, *itertools.accumulate(lengths)]
    cu = torch.tensor(offsets, dtype=torch.int32, device=device)
    fused = torch.randn(offsets[-1], 12, head_dim, device=device, dtype=torch.bfloat16)
    dout, q, k, v = tensors = fused.split([4, 4, 2, 2], 1)
    options = {"causal": True, "window_size": (300, 0), "softcap": 30}
    out, lse = ops.flash_attn_varlen_func(q, k, v, cu, cu, return_lse=True, **options)
    options |= {"cu_seqlens_q": cu, "cu_seqlens_k": cu, "deterministic": deterministic}

    def run_reference():
        spans = [slice(a, b) for a, b in itertools.pairwise(offsets) if b > a]
        parts = [differentiate(*(x[span] for x in tensors), True, 300, 30) for span in spans]
        return tuple(map(torch.cat, zip(*parts, strict=True)))

    return Problem(
        ours=lambda: ops.flash_attn_backward(dout, q, k, v, out, lse, **options),
        reference=run_reference,
        tolerance=TOLERANCE,
    )


def get_cases(small):
    def padded(length, head_dim, causal, peer, deterministic=False):
        shape = (
            (1, length, 1, 64) if small else (16384 // length, length, 2048 // head_dim, head_dim)
        )
        words = " causal" * causal + " deterministic" * deterministic
        options = {"shape": shape, "causal": causal, "peer": peer, "deterministic": deterministic}
        return Case(
            f"backward {length} d={head_dim}{words}, {peer}", partial(make_padded, **options)
        )

    lengths = (70, 0, 3) if small else (1000, 0, 1, 4097, 128, 333)
    for head_dim, ordered in [(64, True)] if small else itertools.product((64, 128), (False, True)):
        make = partial(make_packed, lengths=lengths, head_dim=head_dim, deterministic=ordered)
        yield Case(f"backward packed d={head_dim}{' deterministic' * ordered}", make)
    if small:
        yield padded(200, 64, True, "flash")
        return
    lengths = 1024, 2048, 4096, 8192, 16384
    yield from itertools.starmap(
        padded, itertools.product(lengths, (64, 128), (False, True), PEERS)
    )
    for causal in False, True:
        yield padded(8192, 128, causal, "cuDNN", deterministic=True)
