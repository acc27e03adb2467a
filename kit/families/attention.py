"""Attention's forward pass, beside PyTorch's cuDNN and flash back ends."""

import itertools
from functools import partial

import torch
from cases import Case, Problem
from torch.nn.attention import SDPBackend, sdpa_kernel
from truchet import ops

KERNELS = ("attention",)
PEERS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}
TOLERANCE = 2**-5
"""The weights and the result are each rounded to bf16, and the worst of millions counts."""


def attend(q, k, v, causal=False, window=None, softcap=0):
    """One sequence in float64, a head at a time."""
    i, j = (torch.arange(len(x), device=q.device) for x in (q, k))
    distance = j - i[:, None] - (len(k) - len(q))
    hidden = (distance > 0) & causal | (distance < -(len(k) if window is None else window))
    heads = []
    for head in range(q.shape[1]):
        own = head * k.shape[1] // q.shape[1]
        s = q[:, head].double() @ k[:, own].double().T / q.shape[2] ** 0.5
        s = softcap * torch.tanh(s / softcap) if softcap else s
        heads.append(
            s.masked_fill_(hidden, -torch.inf).softmax(1).nan_to_num_() @ v[:, own].double()
        )
    return torch.stack(heads, 1)


def make_padded(device, *, shape, causal, peer):
    q, k, v = torch.randn(3, *shape, device=device, dtype=torch.bfloat16)

    def run_peer():
        with sdpa_kernel(PEERS[peer] if device == "cuda" else SDPBackend.MATH):
            operands = (x.transpose(1, 2) for x in (q, k, v))
            return torch.nn.functional.scaled_dot_product_attention(
                *operands, is_causal=causal
            ).transpose(1, 2)

    batch, length, heads, head_dim = shape
    return Problem(
        ours=lambda: ops.flash_attn_func(q, k, v, causal=causal),
        reference=lambda: torch.stack([attend(*x, causal) for x in zip(q, k, v, strict=True)]),
        tolerance=TOLERANCE,
        peer=run_peer,
        peer_name=peer,
        flops=4 * batch * heads * length**2 * head_dim / (1 + causal),
        group=f"attention beside {peer}",
    )


def make_packed(device, *, lengths, head_dim):
    """A fused QKV with grouped heads, which tests the tensor maps that keep to a slice."""
    offsets = [0, *itertools.accumulate(lengths)]
    cu = torch.tensor(offsets, dtype=torch.int32, device=device)
    qkv = torch.randn(offsets[-1], 8, head_dim, device=device, dtype=torch.bfloat16)
    q, k, v = qkv.split([4, 2, 2], 1)
    sequences = [slice(a, b) for a, b in itertools.pairwise(offsets) if b > a]
    options = {"causal": True, "window_size": (300, 0), "softcap": 30}
    return Problem(
        ours=lambda: ops.flash_attn_varlen_func(q, k, v, cu, cu, **options),
        reference=lambda: torch.cat([attend(q[s], k[s], v[s], True, 300, 30) for s in sequences]),
        tolerance=TOLERANCE,
    )


def get_cases(small):
    lengths = (70, 0, 3) if small else (1000, 0, 1, 4097, 128, 333)
    for head_dim in (64,) if small else (64, 128, 256):
        yield Case(
            f"attention packed d={head_dim}",
            partial(make_packed, lengths=lengths, head_dim=head_dim),
        )
    if small:
        yield Case(
            "attention", partial(make_padded, shape=(1, 200, 1, 64), causal=True, peer="flash")
        )
        return
    for length, head_dim, causal, peer in itertools.product(
        (1024, 2048, 4096, 8192, 16384), (64, 128), (False, True), PEERS
    ):
        shape = 16384 // length, length, 2048 // head_dim, head_dim
        name = f"attention {length} d={head_dim}{' causal' * causal}, {peer}"
        yield Case(name, partial(make_padded, shape=shape, causal=causal, peer=peer))
