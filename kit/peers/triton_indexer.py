"""The indexer's scores and backward pass as plain Triton kernels, for a batch of one."""

import torch
import triton
import triton.language as tl
from torch import Tensor

CONFIGS = [
    triton.Config({"columns": columns, "rows": rows}, num_warps=warps)
    for columns, rows, warps in ((128, 64, 4), (128, 128, 4), (128, 128, 8), (256, 128, 8))
]


@triton.autotune(CONFIGS, key=["tokens", "keys", "heads", "fills"])
@triton.jit
def score_kernel(
    q,
    k,
    w,
    q_scale,
    k_scale,
    out,
    tokens,
    keys,
    offset,
    ratio: tl.constexpr,
    heads: tl.constexpr,
    fills: tl.constexpr,
    columns: tl.constexpr,
    rows: tl.constexpr,
):
    """A program takes a few queries."""
    count: tl.constexpr = columns // heads
    first = tokens - (tl.program_id(0) + 1) * count
    t, column = first + tl.arange(0, count), first * heads + tl.arange(0, columns)
    d, row = tl.arange(0, 128), tl.arange(0, rows)
    queries, weights = tl.load(q + column[None, :] * 128 + d[:, None]), tl.load(w + column)
    if q_scale is not None:
        weights *= tl.load(q_scale + column)
    places = out + t[None, :].to(tl.int64) * keys + row[:, None]
    end = tl.cdiv((offset + first + count) // ratio, rows) * rows
    for s in range(0, end, rows):
        z = tl.dot(tl.load(k + (s + row)[:, None] * 128 + d[None, :]), queries)
        x = tl.sum(tl.reshape(tl.maximum(z, 0.0) * weights[None, :], rows, count, heads), 2)
        if k_scale is not None:
            x *= tl.load(k_scale + s + row)[:, None]
        is_valid = (s + row)[:, None] < (offset + t[None, :] + 1) // ratio
        tl.store(places + s, tl.where(is_valid, x, float("-inf")))
    if fills:
        for s in range(end, keys, rows):
            tl.store(places + s, tl.full((rows, count), float("-inf"), tl.float32))


def score(
    q: Tensor,
    k: Tensor,
    w: Tensor,
    q_scale: Tensor | None,
    k_scale: Tensor | None,
    ratio: int,
    offset: int,
    fills: bool,
) -> Tensor:
    """There must be a multiple of 128 keys."""
    (_, tokens, heads), keys = w.shape, k.shape[1]
    out = w.new_empty(1, tokens, keys)
    kernel = score_kernel[lambda chosen: (tokens * heads // chosen["columns"],)]
    kernel(q, k, w, q_scale, k_scale, out, tokens, keys, offset, ratio, heads, fills)
    return out


@triton.jit
def backward_kernel(q, k, w, indices, grad, dq, dk, dw, keys, slots, heads: tl.constexpr):
    """A program takes one query."""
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


def differentiate(
    q: Tensor, k: Tensor, w: Tensor, indices: Tensor, grad: Tensor
) -> tuple[Tensor, ...]:
    dq, dk, dw = torch.empty_like(q), torch.zeros_like(k, dtype=torch.float32), torch.empty_like(w)
    sizes = k.shape[1], indices.shape[2], q.shape[2]
    backward_kernel[q.shape[1],](q, k, w, indices, grad, dq, dk, dw, *sizes)
    return dq, dk.to(k.dtype), dw
