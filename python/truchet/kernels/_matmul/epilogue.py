"""What every schedule of the GEMM does with its accumulators."""

import math

import truchet as tr
from truchet.kernels._matmul.activations import Activation, find_activation
from truchet.library import GemmJob

BM = 128
"""The rows of a CTA's tile: the most that a tcgen05 MMA has, and twice what a wgmma has."""
SWIZZLE_BITS = 128 * 8
"""The width of the hardware's widest swizzle, and so of one row of a TMA copy."""
BUFFERS = 2
"""A warpgroup fills one buffer while TMA stores the other."""

Accumulators = tr.Accumulator | tr.Tensor
"""In registers, or in tensor memory."""


class Epilogue:
    """Adds the bias, applies the activation and stores, one strip of columns after another.

    The `warpgroups` divide a tile's rows among them, and `me` says which one is calling.
    """

    def __init__(
        self,
        c: tr.Tensor,
        bias: tr.Tensor | None,
        activation: str | Activation | None,
        bn: int,
        warpgroups: int,
        *,
        tma_store: bool,
    ) -> None:
        # Every kind of MMA has a multiple of 8 columns.
        if type(bn) is not int or bn < 8 or bn % 8:
            raise ValueError(f"bn is {bn!r}, but must be a positive multiple of 8")
        self.c = c
        self.bias = bias
        self.activation = activation
        self.warpgroups = warpgroups
        self.tma_store = tma_store and c.suits_tma
        self.strip_rows = BM // warpgroups
        self.strip_columns = math.gcd(SWIZZLE_BITS // c.dtype.bits, bn)
        self.strips = bn // self.strip_columns
        strip = self.strip_rows, self.strip_columns
        self.out = tr.shared(tr.tile(c.dtype, warpgroups, BUFFERS, *strip))

    def store(self, acc: Accumulators, me: tr.Int, job: GemmJob) -> None:
        """Finishes one warpgroup's rows of a tile."""
        for j in range(self.strips):
            x = self.load_strip(acc, j)
            row, column = self.locate_strip(job, me, j)
            self.finish(x, row, column, self.get_buffer(me, j))

    def load_strip(self, acc: Accumulators, j: int) -> tr.Tile:
        return tr.load(acc[:, j * self.strip_columns : (j + 1) * self.strip_columns])

    def locate_strip(self, job: GemmJob, me: tr.Int, j: int) -> tuple[tr.Int, tr.Int]:
        """Its row and column in the product, counted in strips."""
        return job.m * self.warpgroups + me, job.n * self.strips + j

    def get_buffer(self, me: tr.Int, j: int) -> tr.Tensor:
        return self.out[me, j % BUFFERS]

    def finish(self, x: tr.Tile, row: tr.Int, column: tr.Int, buffer: tr.Tensor) -> None:
        """Stores complete sums. `row` and `column` count tiles of the shape of `x`."""
        if self.bias is not None:
            x += tr.load(self.bias.tiled(x.shape[1])[column]).to(tr.f32)
        if self.activation is not None:
            x = find_activation(self.activation)(x)
        x = x.to(self.c.dtype)
        if self.tma_store:
            tr.copy(x, buffer)
            tr.copy(buffer, self.c.tiled(x.shape)[row, column])
        else:
            tr.copy(x, self.c.tiled(x.shape)[row, column])
