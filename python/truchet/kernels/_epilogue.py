"""What every schedule of the GEMM does with its sums."""

import math
from dataclasses import dataclass
from typing import Any

import truchet as tr
from truchet.kernels._activations import Activation, find_activation

ROW_BITS = 128 * 8
"""The widest swizzle: a step along K, and a strip of the result, are this wide."""


@dataclass
class Epilogue:
    """Adds the bias, applies the activation and stores, one strip of columns after another."""

    c: tr.Tensor
    bias: tr.Tensor | None
    activation: str | Activation | None
    use_tma: bool
    bn: int

    @property
    def width(self) -> int:
        return math.gcd(ROW_BITS // self.c.dtype.bits, self.bn)

    def strips(self, *shape: int) -> Any:
        """Describes shared memory for strips, the last of `shape` being their rows."""
        return tr.tile(self.c.dtype, *shape, self.width)

    def store(self, acc: Any, out: tr.Tensor, m: Any, n: Any) -> None:
        """Finishes tile (m, n) from registers or tensor memory, through the two strips of `out`."""
        c, width = self.c.tiled(*out.shape[1:]), self.width
        for j in range(self.bn // width):
            column = n * (self.bn // width) + j
            x = tr.load(acc[:, j * width : (j + 1) * width])
            if self.bias is not None:
                x += tr.load(self.bias.tiled(width)[column]).to(tr.f32)
            if self.activation is not None:
                x = find_activation(self.activation)(x)
            if self.use_tma:
                tr.copy(x.to(c.dtype), out[j % 2])
                tr.copy(out[j % 2], c[m, column])
            else:
                tr.copy(x.to(c.dtype), c[m, column])
