"""Where the scan keeps its products, and their left operands, on each kind of tensor core."""

from typing import Literal, NamedTuple, Protocol

import truchet as tr
from truchet.kernels._delta_net.batch import CHUNK
from truchet.kernels._hardware import WARPGROUP_ROWS, WARPGROUP_WARPS
from truchet.layout import Layout, make_layout

Accumulators = tr.Accumulator | tr.Tensor
"""In registers, or in tensor memory."""
Product = Literal["es", "o", "u"]
Operand = Literal["s", "r", "u", "decayed_u"]

STRIP = 64
"""The key channels of a wide state that are rounded at once in registers."""


def is_wide(dk: int) -> bool:
    """Whether a state leaves no room to keep a rounded copy while a chunk's updates are made."""
    return dk > 128


class Registers(NamedTuple):
    """Those of each thread of a scan's two roles. None leaves them to the compiler."""

    load: int | None
    state: int | None


def divide_registers(dk: int, state_warps: int) -> Registers:
    """A CTA's warpgroups share 65,536 / 128 = 512 registers a thread."""
    if not is_wide(dk):
        return Registers(load=40, state=232)
    return Registers(load=24, state=240) if state_warps > 4 else Registers(load=None, state=None)


class Storage(Protocol):
    rows: int
    """The rows of one warpgroup's products, which are columns of the state."""
    warps: int
    """Those that share these rows."""
    is_tight: bool = False
    """Whether its role has so few registers that even a narrow state is handled in strips."""

    def __init__(self, dtype: tr.DType, columns: int, dk: int) -> None: ...

    def get_state(self) -> Accumulators:
        """Room for the warpgroup's part of the state, transposed."""

    def hold(self, name: Operand, x: tr.Tile) -> tr.Tile | tr.Tensor:
        """Rounds `x`, and puts it where an MMA can take it as its left operand."""

    def multiply(self, name: Product, a: tr.Tile | tr.Tensor, b: tr.Tensor) -> Accumulators:
        """Starts `a @ b`."""

    def read_state(self, state: Accumulators, **operands: tr.Tensor) -> list[Accumulators]:
        """Starts the products of the state, by their names, with each of these."""

    def read(self, sums: Accumulators) -> tr.Tile:
        """Waits for a product, and gives it in the layout that `hold` and `write` take."""
        return tr.load(sums)

    def write(self, sums: Accumulators, x: tr.Tile) -> None:
        sums[:] = x

    def decay_by_channel(self, state: Accumulators, factors: tr.Tensor) -> None:
        decay = tr.load(factors)
        self.write(state, self.read(state) * decay)


class InRegisters(Storage):
    """Each warpgroup has 64 columns of the state in its accumulators."""

    def __init__(self, dtype: tr.DType, columns: int, dk: int) -> None:
        self.rows = WARPGROUP_ROWS
        self.warps = WARPGROUP_WARPS
        self._dtype = dtype
        self._dk = dk

    def get_state(self) -> Accumulators:
        return tr.accumulator(tr.f32, (self.rows, self._dk))

    def hold(self, name: Operand, x: tr.Tile) -> tr.Tile:
        return x.to(self._dtype)

    def multiply(self, name: Product, a: tr.Tile | tr.Tensor, b: tr.Tensor) -> Accumulators:
        return tr.mma(a, b)

    def read_state(self, state: Accumulators, **operands: tr.Tensor) -> list[Accumulators]:
        if not (is_wide(self._dk) or self.is_tight):
            s = tr.load(state).to(self._dtype)
            return [tr.mma(s, b) for b in operands.values()]
        products: list[Accumulators] = [
            tr.accumulator(tr.f32, (self.rows, CHUNK)) for _ in operands
        ]
        for first in range(0, self._dk, STRIP):
            s = tr.load(state[:, first : first + STRIP]).to(self._dtype)
            for b, product in zip(operands.values(), products, strict=True):
                tr.mma(s, b[first : first + STRIP], product)
            # The next strip can then take the same registers.
            tr.raw.wait("mma")
        return products


class InTensorMemory(Storage):
    """One warpgroup has all the columns, and each product and left operand has a buffer."""

    def __init__(self, dtype: tr.DType, columns: int, dk: int) -> None:
        def allocate(dtype: tr.DType, width: int) -> tr.Tensor:
            return tr.tensor_memory(tr.tile(dtype, columns, width))

        def overlay(base: tr.Tensor, dtype: tr.DType, offset: int = 0) -> tr.Tensor:
            return tr.tensor_memory(tr.tile(dtype, columns, CHUNK).over(base, offset=offset))

        self.rows = columns
        # A thread cannot hold a whole row of a wide state, so two warpgroups share each.
        self.warps = 8 if is_wide(dk) else 4
        # Of tensor memory's 512 columns of 32 bits, these take 480 with K = 128, and all with 256.
        self._state = allocate(tr.f32, dk)
        es = allocate(tr.f32, CHUNK)
        o = allocate(tr.f32, CHUNK)
        if is_wide(dk):
            s = allocate(dtype, dk)
            u_product = overlay(es, tr.f32)
            r, u, decayed_u = (overlay(s, dtype, n * CHUNK // 2) for n in range(3))
        else:
            u_product = allocate(tr.f32, CHUNK)
            r, u, decayed_u = (allocate(dtype, CHUNK) for _ in range(3))
            s = allocate(dtype, dk)
        self._products: dict[str, tr.Tensor] = {"es": es, "o": o, "u": u_product}
        self._operands: dict[Operand, tr.Tensor] = {"r": r, "u": u, "decayed_u": decayed_u, "s": s}

    def get_state(self) -> Accumulators:
        return self._state

    def hold(self, name: Operand, x: tr.Tile) -> tr.Tensor:
        buffer = self._operands[name]
        tr.copy(x.to(buffer.dtype), buffer)
        return buffer

    def multiply(self, name: Product, a: tr.Tile | tr.Tensor, b: tr.Tensor) -> Accumulators:
        return tr.mma(a, b, self._products[name], accumulate=False)

    def read_state(self, state: Accumulators, **operands: tr.Tensor) -> list[Accumulators]:
        s = self.hold("s", self.read(state))
        return [tr.mma(s, b, self._products[x], accumulate=False) for x, b in operands.items()]


class InFragments(InTensorMemory):
    """Tensor memory, of which a thread takes a quarter of each of four rows, and not one whole row.

    It then needs a quarter of the tokens' factors, and ldmatrix can transpose V for it. U takes the
    room of E S, and its operand that of R, which leaves 128 columns to other roles.
    """

    def __init__(self, dtype: tr.DType, columns: int, dk: int) -> None:
        def allocate(dtype: tr.DType, width: int) -> tr.Tensor:
            return tr.tensor_memory(tr.tile(dtype, columns, width))

        self.rows = columns
        self.warps = 8
        self._state = allocate(tr.f32, dk)
        es, r = allocate(tr.f32, CHUNK), allocate(dtype, CHUNK)
        self._products = {"es": es, "u": es, "o": allocate(tr.f32, CHUNK)}
        self._operands = {
            "r": r,
            "u": r,
            "decayed_u": allocate(dtype, CHUNK),
            "s": allocate(dtype, dk),
        }

    def hold(self, name: Operand, x: tr.Tile) -> tr.Tensor:
        buffer = self._operands[name]
        self.write(buffer, x.to(buffer.dtype))
        return buffer

    def read(self, sums: Accumulators) -> tr.Tile:
        return self._spread(tr.load(sums))

    def write(self, sums: Accumulators, x: tr.Tile) -> None:
        sums[:] = self._spread(x)

    def read_state(self, state: Accumulators, **operands: tr.Tensor) -> list[Accumulators]:
        if not self.is_tight:
            return super().read_state(state, **operands)
        s = self._operands["s"]
        for strip in self._list_strips():
            self.write(s[:, strip], self.read(self._state[:, strip]).to(s.dtype))
        return [tr.mma(s, b, self._products[x], accumulate=False) for x, b in operands.items()]

    def decay_by_channel(self, state: Accumulators, factors: tr.Tensor) -> None:
        for strip in self._list_strips() if self.is_tight else [slice(None)]:
            super().decay_by_channel(self._state[:, strip], factors[strip])

    def _list_strips(self) -> list[slice]:
        return [slice(first, first + STRIP) for first in range(0, self._state.shape[1], STRIP)]

    def _spread(self, x: tr.Tile) -> tr.Tile:
        """Each warp has a quarter of the rows, and each warpgroup a range of the columns."""
        groups = self.warps // WARPGROUP_WARPS
        rows, width = x.shape[0], x.shape[1] // groups
        threads = Layout((4, 8, 4, groups), (2 * rows, 1, rows // 4, width * rows))
        values = Layout((2, rows // 32, width // 8), (rows, 8, 8 * rows))
        return x.with_layout(make_layout(threads, values))


STORAGES: dict[str, type[Storage]] = {"wgmma": InRegisters, "tcgen05": InTensorMemory}
"""By the target's kind of MMA."""


def choose_storage(dtype: tr.DType, columns: int, dk: int) -> Storage:
    """For a scan that goes through `read` and `write`. With 64 rows, threads share them anyway."""
    if tr.target().mma == "tcgen05" and columns == 128 and not is_wide(dk):
        return InFragments(dtype, columns, dk)
    return STORAGES[tr.target().mma](dtype, columns, dk)
