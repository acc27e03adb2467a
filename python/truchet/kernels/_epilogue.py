"""What every schedule of the GEMM does with its sums."""

from typing import Any

import truchet as tr
from truchet.kernels._activations import Activation, find_activation

ROW_BITS = 128 * 8
"""The widest swizzle: a step along K, and a strip of the result, are this wide."""


class Epilogue:
    """Adds the bias, applies the activation and stores, one strip of columns after another."""

    def __init__(
        self, c: tr.Tensor, bias: tr.Tensor | None, activation: str | Activation | None
    ) -> None:
        self.c, self.bias = c, bias
        self.activation = None if activation is None else find_activation(activation)
        self.width = ROW_BITS // c.dtype.bits

    def strips(self, *shape: int) -> Any:
        """Describes shared memory for strips, the last of `shape` being their rows."""
        return tr.tile(self.c.dtype, *shape, self.width)

    def store(self, acc: Any, out: tr.Tensor, m: Any, n: Any, bn: int) -> None:
        """Finishes tile (m, n) from registers or tensor memory, through the two strips of `out`."""
        c, width = self.c.tiled(*out.shape[1:]), self.width
        for j in range(bn // width):
            column = n * (bn // width) + j
            x = tr.load(acc[:, j * width : (j + 1) * width])
            if self.bias is not None:
                x += tr.load(self.bias.tiled(width)[column]).to(tr.f32)
            if self.activation is not None:
                x = self.activation(x)
            if self.c.suits_tma:
                tr.copy(x.to(c.dtype), out[j % 2])
                tr.copy(out[j % 2], c[m, column])
            else:
                tr.copy(x.to(c.dtype), c[m, column])
