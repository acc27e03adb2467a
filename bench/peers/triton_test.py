"""A small Triton test: `triton_test.py DEVICE ROUNDS`. Each round launches three kernels."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def add(x, y, out, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < size) + tl.load(y + at, at < size), at < size)


@triton.jit
def softmax(x, out, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at = tl.program_id(0) * width + columns
    row = tl.load(x + at, columns < width, float("-inf"))
    weights = tl.exp(row - tl.max(row))
    tl.store(out + at, weights / tl.sum(weights), columns < width)


@triton.jit
def matmul(a, b, c, SIZE: tl.constexpr, BLOCK: tl.constexpr):
    steps = tl.arange(0, BLOCK)
    rows = (tl.program_id(0) * BLOCK + steps)[:, None]
    columns = (tl.program_id(1) * BLOCK + steps)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for k in range(0, SIZE, BLOCK):
        left = tl.load(a + rows * SIZE + k + steps[None, :])
        right = tl.load(b + (k + steps[:, None]) * SIZE + columns)
        total = tl.dot(left, right, total)
    tl.store(c + rows * SIZE + columns, total)


def test(device):
    x, y = torch.randn(2, 64, 781, device=device)
    out = torch.empty_like(x)
    add[(triton.cdiv(x.numel(), 1024),)](x, y, out, x.numel(), 1024)
    torch.testing.assert_close(out, x + y)
    softmax[(64,)](x, out, 781, 1024)
    torch.testing.assert_close(out, x.softmax(1))
    a, b = torch.randn(2, 256, 256, device=device, dtype=torch.float16)
    c = torch.empty(256, 256, device=device)
    matmul[(4, 4)](a, b, c, 256, 64)
    torch.testing.assert_close(c, a.float() @ b.float(), rtol=1e-4, atol=1e-3)


for _ in range(int(sys.argv[2])):
    test(sys.argv[1])
