"""Where the scan keeps its products, and their left operands, on each kind of tensor core."""

from typing import Literal, Protocol

import truchet as tr
from truchet.kernels._delta_net.batch import CHUNK

Accumulators = tr.Accumulator | tr.Tensor
"""In registers, or in tensor memory."""
Product = Literal["es", "o", "u"]
Operand = Literal["s", "r", "u", "decayed_u"]


class Storage(Protocol):
    rows: int
    """The rows of one warpgroup's products, which are columns of the state."""

    def __init__(self, dtype: tr.DType, columns: int, dk: int) -> None: ...

    def get_state(self) -> Accumulators:
        """Room for the warpgroup's part of the state, transposed."""

    def hold(self, name: Operand, x: tr.Tile) -> tr.Tile | tr.Tensor:
        """Rounds `x`, and puts it where an MMA can take it as its left operand."""

    def multiply(self, name: Product, a: tr.Tile | tr.Tensor, b: tr.Tensor) -> Accumulators:
        """Starts `a @ b`."""


class InRegisters:
    """Each warpgroup has 64 columns of the state in its accumulators."""

    def __init__(self, dtype: tr.DType, columns: int, dk: int) -> None:
        self.rows = 64  # Those of a wgmma.
        self._dtype = dtype
        self._dk = dk

    def get_state(self) -> Accumulators:
        return tr.accumulator(tr.f32, (self.rows, self._dk))

    def hold(self, name: Operand, x: tr.Tile) -> tr.Tile:
        return x.to(self._dtype)

    def multiply(self, name: Product, a: tr.Tile | tr.Tensor, b: tr.Tensor) -> Accumulators:
        return tr.mma(a, b)


class InTensorMemory:
    """One warpgroup has all the columns, and each product and left operand has a buffer."""

    def __init__(self, dtype: tr.DType, columns: int, dk: int) -> None:
        def allocate(dtype: tr.DType, width: int) -> tr.Tensor:
            return tr.tensor_memory(tr.tile(dtype, columns, width))

        self.rows = columns
        # With K = 128 these take 480 of tensor memory's 512 columns of 32 bits.
        self._state = allocate(tr.f32, dk)
        self._products: dict[Product, tr.Tensor] = {
            "es": allocate(tr.f32, CHUNK),
            "o": allocate(tr.f32, CHUNK),
            "u": allocate(tr.f32, CHUNK),
        }
        self._operands: dict[Operand, tr.Tensor] = {
            "r": allocate(dtype, CHUNK),
            "u": allocate(dtype, CHUNK),
            "decayed_u": allocate(dtype, CHUNK),
            "s": allocate(dtype, dk),
        }

    def get_state(self) -> Accumulators:
        return self._state

    def hold(self, name: Operand, x: tr.Tile) -> tr.Tensor:
        buffer = self._operands[name]
        tr.copy(x.to(buffer.dtype), buffer)
        return buffer

    def multiply(self, name: Product, a: tr.Tile | tr.Tensor, b: tr.Tensor) -> Accumulators:
        return tr.mma(a, b, self._products[name], accumulate=False)


STORAGES: dict[str, type[Storage]] = {"wgmma": InRegisters, "tcgen05": InTensorMemory}
"""By the target's kind of MMA."""
