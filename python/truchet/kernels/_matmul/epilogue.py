"""What every schedule of the GEMM does with its sums."""

import math
from typing import Any

import truchet as tr
from truchet.kernels._matmul.activations import find_activation
from truchet.library import GemmJob

ROW_BITS = 128 * 8
"""The widest swizzle: a step along K, and a strip of the result, are this wide."""


class Epilogue:
    """Adds the bias, applies the activation and stores, one strip of columns after another."""

    def __init__(self, c: Any, bias: Any, activation: Any, tma: bool, bn: int, copies: int) -> None:
        if type(bn) is not int or bn < 8 or bn % 8:
            raise ValueError(f"bn is {bn!r}, but must be a positive multiple of 8")
        self.c, self.bias, self.activation, self.tma = c, bias, activation, tma
        self.bn, self.copies, self.width = bn, copies, math.gcd(ROW_BITS // c.dtype.bits, bn)
        self.out = tr.shared(tr.tile(c.dtype, copies, 2, 128 // copies, self.width))

    def store(self, acc: Any, me: Any, job: GemmJob) -> None:
        """Finishes one copy's rows of a tile, from registers or tensor memory."""
        for j in range(self.bn // self.width):
            x = tr.load(acc[:, j * self.width : (j + 1) * self.width])
            row, column = job.m * self.copies + me, job.n * (self.bn // self.width) + j
            self.finish(x, row, column, self.out[me, j % 2])

    def finish(self, x: Any, row: Any, column: Any, buffer: tr.Tensor) -> None:
        """`row` and `column` count tiles of the shape of `x`."""
        if self.bias is not None:
            x += tr.load(self.bias.tiled(x.shape[1])[column]).to(tr.f32)
        if self.activation is not None:
            x = find_activation(self.activation)(x)
        if self.tma:
            tr.copy(x.to(self.c.dtype), buffer)
        tr.copy(buffer if self.tma else x.to(self.c.dtype), self.c.tiled(x.shape)[row, column])
