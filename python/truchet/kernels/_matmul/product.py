"""The tensors of a matrix product, and the piece of it that one CTA computes."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import truchet as tr
from truchet.library import GemmJob

Batch = tuple[tr.Int, ...]
"""An index for each of the modes that stand before a matrix's own."""
Factor = tr.Tensor | tr.Scalar
"""A scale that is constant along K: a scalar, a tensor without modes, or `[..., rows]`."""


class Block(NamedTuple):
    """The elements of an operand that share a scale."""

    rows: int
    depth: int
    """Along K."""


class Kind(NamedTuple):
    """What decides an operand's format."""

    dtype: tr.DType
    scale_dtype: tr.DType | None = None
    block: Block | None = None

    @property
    def bits(self) -> int:
        """Those of one element."""
        return self.dtype.bits // count_packed(self.dtype)


def count_packed(dtype: tr.DType) -> int:
    """The elements of an operand in each entry of its tensor. A `u8` holds two int4."""
    return 2 if dtype is tr.u8 else 1


def get_depth(x: tr.Tensor) -> tr.Int:
    """The K of an operand."""
    return x.shape[-1] * count_packed(x.dtype)


def pick(x: tr.Tensor, batch: Batch, modes: int) -> tr.Tensor:
    """One entry of a batch. Its first `modes` modes broadcast to the batch's, as in NumPy."""
    if modes <= 0:
        return x
    return x[tuple(tr.min(i, n - 1) for i, n in zip(batch[-modes:], x.shape, strict=False))]


def _pick_factor(factor: Factor | None, batch: Batch) -> Factor | None:
    return pick(factor, batch, len(factor.shape) - 1) if isinstance(factor, tr.Tensor) else factor


@dataclass(frozen=True)
class Operand:
    """A matrix `[..., rows, K]`, with a scale for each block if its format has them."""

    values: tr.Tensor
    scales: tr.Tensor | None = None
    """`[..., rows / block.rows, K / block.depth]`, rounded up, unless they are swizzled."""
    block: Block | None = None
    swizzled: bool = False
    """Whether the scales are `[..., bytes]`, in the blocked layout of cuBLAS and PyTorch."""

    def get_kind(self) -> Kind:
        if self.scales is None:
            return Kind(self.values.dtype)
        return Kind(self.values.dtype, self.scales.dtype, self.block)

    def select(self, batch: Batch) -> Self:
        modes = len(self.values.shape) - 2
        scales = None if self.scales is None else pick(self.scales, batch, modes)
        return replace(self, values=pick(self.values, batch, modes), scales=scales)

    def select_rows(self, rows: slice) -> Self:
        """Of a matrix, each of whose rows has its own scales."""
        scales = None if self.scales is None else self.scales[rows]
        return replace(self, values=self.values[rows], scales=scales)

    def read_as(self, reader: "type[Operand]") -> "Operand":
        """The same values, whose tiles are copied as that subclass copies them."""
        return reader(self.values)

    def copy_tile(
        self, i: tr.Int, k: tr.Int, buffer: tr.Tensor, multicast: int | None = None
    ) -> None:
        """`i` and `k` count tiles of the buffer's shape."""
        tr.copy(self.values.tiled(buffer.shape)[i, k], buffer, multicast=multicast)


@dataclass(frozen=True)
class Product:
    """c[..., M, N] = row_factor[:, None] * (a @ b.T) * column_factor + bias"""

    a: Operand
    b: Operand
    c: tr.Tensor
    bias: tr.Tensor | None = None
    row_factor: Factor | None = None
    column_factor: Factor | None = None

    def select(self, batch: Batch) -> Self:
        """One product of a batch."""
        return replace(
            self,
            a=self.a.select(batch),
            b=self.b.select(batch),
            c=self.c[batch] if len(self.c.shape) > 2 else self.c,
            bias=None if self.bias is None else pick(self.bias, batch, len(self.bias.shape) - 1),
            row_factor=_pick_factor(self.row_factor, batch),
            column_factor=_pick_factor(self.column_factor, batch),
        )

    def select_rows(self, rows: slice) -> Self:
        """The part that these rows of a give. Only b and what goes with it may have a batch."""
        factor = self.row_factor
        if isinstance(factor, tr.Tensor) and factor.shape:
            factor = factor[rows]
        return replace(self, a=self.a.select_rows(rows), c=self.c[rows], row_factor=factor)

    def swap_operands(self) -> Self:
        """The main loop then computes c.T, which the epilogue turns back."""
        return replace(self, a=self.b, b=self.a)


@dataclass
class Job:
    """The steps along K that one CTA takes for tile (m, n) of a product without batch modes."""

    product: Product
    m: tr.Int
    n: tr.Int
    steps: range
    origin: GemmJob
    """Its place in the whole grid, which a reduction wants back with the sums."""

    def find_chunks(self, steps: int) -> range:
        """Which runs of so many steps it has a part in."""
        return range(self.steps.start // steps, tr.cdiv(self.steps.stop, steps))


def check_product(a: tr.Tensor, b: tr.Tensor, c: tr.Tensor, bias: tr.Tensor | None) -> None:
    assert all(x is not None for x in (a, b, c)), "a, b and c must be tensors, not None"
    batch = c.shape[:-2]
    for x in a, b:
        if len(x.shape) != 2:
            tr.require_shape(x, (*(None for _ in batch), None, None))
            for own, whole in zip(x.shape, batch, strict=False):
                tr.require((own == whole) | (own == 1), "a and b must broadcast to the batch of c")
    tr.require(get_depth(a) == get_depth(b), "a and b must have the same K")
    tr.require_shape(c, (*batch, a.shape[-2], b.shape[-2]))
    tr.require_shape(bias, (b.shape[-2],))
