"""A gated linear unit as the GEMM's epilogue: b has a gate's and an up row for each column of c."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import truchet as tr
from truchet.kernels._matmul.activations import find_activation
from truchet.kernels._matmul.epilogue import Epilogue
from truchet.kernels._matmul.product import Batch, Block, Job, Operand, Product
from truchet.kernels._matmul.schedules import BM, Accumulators, Config
from truchet.layout import Layout

GATES = ("halves", "interleaved")
"""The gates are the first half of b's rows, or the even ones."""
SCALED_MULTIPLE = 128
"""With scales for blocks, each half must have a multiple of so many rows."""
SWAPPED_STRIP = 16
"""The rows of c that are finished at a time where the operands have changed places."""

Gate = Callable[[tr.Tile, tr.Tile], tr.Tile]
"""Takes the sums of the gate and of the up projection."""


def count_run(config: Config) -> int:
    """Half of the columns of c, before gating, that one warpgroup holds."""
    return (BM // config.warpgroups if config.swap else config.bn) // 2


@dataclass(frozen=True, kw_only=True)
class Halves(Operand):
    """Reads as runs of the first half's rows and of the second's in turn, so that they meet."""

    run: int
    scale_rows: int = 1
    """Those that share a scale in memory."""
    reader: type[Operand] = Operand
    """What copies a run."""

    @classmethod
    def pair_up(cls, b: Operand, run: int) -> Self:
        if b.scales is None or b.block is None:
            return cls(b.values, run=run)
        if b.swizzled:
            raise ValueError("halves need plain scales, and not the blocked layout")
        tr.require(
            b.values.shape[-2] % (2 * SCALED_MULTIPLE) == 0,
            f"with scales for blocks, each half of b needs a multiple of {SCALED_MULTIPLE} rows",
        )
        # A run that is shorter than a block repeats its scale for each row.
        block = Block(1, b.block.depth) if run % b.block.rows else b.block
        return cls(b.values, b.scales, block, run=run, scale_rows=b.block.rows)

    def select(self, batch: Batch) -> Self:
        one = super().select(batch)
        if one.scales is None or self.block is None:
            return one
        # In the layout the first mode is the fastest: a run's rows, the half, and the runs.
        half = one.scales.shape[0] // 2
        shape: tuple[tr.Int, ...]
        strides: tuple[tr.Int, ...]
        if self.block.rows == self.scale_rows:
            run = self.run // self.scale_rows
            shape, strides = (run, 2, half // run), (1, half, run)
        else:
            shape, strides = (self.run, 2, self.scale_rows // self.run, half), (0, half, 0, 1)
        return replace(one, scales=one.scales.compose(Layout((shape,), (strides,)), mode=0))

    def read_as(self, reader: type[Operand]) -> Self:
        return replace(self, reader=reader)

    def copy_tile(
        self, i: tr.Int, k: tr.Int, buffer: tr.Tensor, multicast: int | None = None
    ) -> None:
        rows, depth = self.values.shape
        halves = self.values.reshape(2, rows // 2, depth)
        runs = buffer.tiled(self.run, buffer.shape[1])
        for r in range(runs.grid[0]):
            place, half = divmod(i * runs.grid[0] + r, 2)
            self.reader(halves[half]).copy_tile(place, k, runs[r, 0], multicast)


def _take_second_half(product: Product) -> Product:
    """With the bias and the factors of the up projection."""
    columns, factor = product.c.shape[-1], product.column_factor
    if isinstance(factor, tr.Tensor) and factor.shape:
        factor = factor[columns:]
    bias = None if product.bias is None else product.bias[columns:]
    return replace(product, bias=bias, column_factor=factor)


class GatedEpilogue(Epilogue):
    """A strip of c comes from twice as many sums."""

    def __init__(
        self, c: tr.Tensor, activation: str | Gate, gate: str, config: Config, *, tma_store: bool
    ) -> None:
        if gate not in GATES:
            raise ValueError(f"gate is {gate!r}, but must be one of {', '.join(GATES)}")
        if config.swap:
            # Gates and ups lie in different threads, and a wide strip would spill as they meet.
            strip_bits = SWAPPED_STRIP * c.dtype.bits
            super().__init__(
                c, None, config, tma_store=tma_store, rows=BM // 2, strip_bits=strip_bits
            )
        else:
            super().__init__(c, None, replace(config, bn=config.bn // 2), tma_store=tma_store)
        self._activation, self._is_interleaved = activation, gate == "interleaved"

    def store(self, acc: Accumulators, me: tr.Int, job: Job) -> None:
        product = job.product
        for j in range(self.strips):
            row, column, buffer = self.locate_strip(me, job, j)
            if self._is_interleaved:
                both = self.scale_and_shift(self._load_interleaved(acc, j), product, row, column)
                gate, up = both[:, 0::2], both[:, 1::2]
            else:
                gate, up = self._load_halves(acc, j)
                gate = self.scale_and_shift(gate, product, row, column)
                up = self.scale_and_shift(up, _take_second_half(product), row, column)
            if callable(self._activation):
                x = self._activation(gate, up)
            else:
                x = find_activation(self._activation)(gate) * up
            self.write(x.to(product.c.dtype), product, row, column, buffer)

    def _load_interleaved(self, acc: Accumulators, j: int) -> tr.Tile:
        if self.swap:
            return self.load_strip(acc, j)
        return tr.concat([self.load_strip(acc, 2 * j), self.load_strip(acc, 2 * j + 1)], axis=1)

    def _load_halves(self, acc: Accumulators, j: int) -> tuple[tr.Tile, tr.Tile]:
        if self.swap:
            both = self.load_strip(acc, j)
            return both[:, : self.strip_rows], both[:, self.strip_rows :]
        return self.load_strip(acc, j), self.load_strip(acc, self.strips + j)
