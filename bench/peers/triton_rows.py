"""The kernels of examples/rope.py and examples/dropout.py, in Triton."""

import math

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

TURN = tl.constexpr(math.tau)


@triton.jit
def _rope(x, weight, positions, frequencies, y, eps, HEADS: tl.constexpr, WIDTH: tl.constexpr):
    """Half of each head turns, so it is loaded in two quarters and a half."""
    token = tl.program_id(0)
    heads = (token * HEADS + tl.arange(0, HEADS)[:, None]) * WIDTH
    lower = tl.arange(0, WIDTH // 4)[None, :]
    upper = lower + WIDTH // 4
    others = WIDTH // 2 + tl.arange(0, WIDTH // 2)[None, :]
    first = tl.load(x + heads + lower).to(tl.float32)
    second = tl.load(x + heads + upper).to(tl.float32)
    rest = tl.load(x + heads + others).to(tl.float32)
    angle = tl.load(positions + token).to(tl.float32) * tl.load(frequencies + lower)
    # tl.cos and tl.sin are exact for any angle, which costs far more than the example's do.
    angle -= tl.floor(angle * (1 / TURN) + 0.5) * TURN
    cos, sin = libdevice.fast_cosf(angle), libdevice.fast_sinf(angle)

    squares = tl.sum(first * first + second * second, 1) + tl.sum(rest * rest, 1)
    scale = tl.rsqrt(squares / WIDTH + eps)[:, None]
    first *= scale * tl.load(weight + lower).to(tl.float32)
    second *= scale * tl.load(weight + upper).to(tl.float32)
    rest *= scale * tl.load(weight + others).to(tl.float32)
    tl.store(y + heads + lower, first * cos - second * sin)
    tl.store(y + heads + upper, second * cos + first * sin)
    tl.store(y + heads + others, rest)


def rope(
    x: torch.Tensor,
    weight: torch.Tensor,
    positions: torch.Tensor,
    frequencies: torch.Tensor,
    y: torch.Tensor,
) -> None:
    tokens, heads, width = x.shape
    _rope[(tokens,)](x, weight, positions, frequencies, y, 1e-6, heads, width)


@triton.jit
def _dropout(x, y, size, p, seed, BLOCK: tl.constexpr):
    """It uses all four numbers of each counter."""
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + places, mask=places < size).to(tl.float32)
    a, b, c, d = tl.rand4x(seed, tl.program_id(0) * (BLOCK // 4) + tl.arange(0, BLOCK // 4))
    is_kept = tl.interleave(tl.interleave(a, c), tl.interleave(b, d)) >= p
    tl.store(y + places, tl.where(is_kept, values * (1 / (1 - p)), 0), mask=places < size)


def dropout(x: torch.Tensor, y: torch.Tensor, p: float, seed: int) -> None:
    block = 2048
    _dropout[(triton.cdiv(x.numel(), block),)](x, y, x.numel(), p, seed, block)
