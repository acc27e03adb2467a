"""What every schedule of the GEMM does with its accumulators."""

import math

import truchet as tr
from truchet.kernels._matmul.activations import Activation, find_activation
from truchet.kernels._matmul.product import Factor, Job, Product
from truchet.kernels._matmul.schedules import BM, SWIZZLE_BITS, Accumulators, Config
from truchet.library import Sums

BUFFERS = 2
"""A warpgroup fills one buffer while TMA stores the other."""


def _load_factor(
    factor: Factor | None, size: tr.Int, place: tr.Int, axis: int
) -> tr.Tile | tr.Float:
    """The factors of tile number `place` along an axis, shaped to broadcast along the other."""
    if not isinstance(factor, tr.Tensor):
        return 1.0 if factor is None else factor
    if not factor.shape:
        return tr.load(factor)
    factors = tr.load(factor.tiled(size)[place])
    return factors[:, None] if axis == 0 else factors[None, :]


class Epilogue:
    """Scales, adds the bias, applies the activation and stores, one strip after another.

    A strip is a run of the accumulators' columns. The warpgroups divide a tile's rows among them,
    or its columns, and `me` says which one is calling.
    """

    def __init__(
        self,
        c: tr.Tensor,
        activation: str | Activation | None,
        config: Config,
        *,
        tma_store: bool,
        rows: int = BM,
        strip_bits: int = SWIZZLE_BITS,
    ) -> None:
        """A tile's results are `rows` by `config.bn`, in the order of the accumulators."""
        self.activation = activation
        self.warpgroups = config.warpgroups
        self.swap = config.swap
        self.tma_store = tma_store and c.suits_tma
        self.strip_rows = rows // config.warpgroups
        self.column_groups = config.count_column_groups()
        # Narrower strips keep the groups' buffers as small as those of one.
        strip_bits //= self.column_groups
        self.strip_columns = math.gcd(strip_bits // c.dtype.bits, config.bn)
        self.strips = config.bn // self.column_groups // self.strip_columns
        self.copies = config.warpgroups * self.column_groups
        strip = self.strip_rows, self.strip_columns
        self.out = tr.shared(tr.tile(c.dtype, self.copies, BUFFERS, *strip))

    def describe_sums(self) -> Sums:
        """The strips as `load_strip` gives them."""
        rows, columns = self.strip_rows, self.strip_columns
        if self.swap:
            rows, columns = columns, rows
        return Sums(copies=self.copies, strips=self.strips, rows=rows, columns=columns)

    def store(self, acc: Accumulators, me: tr.Int, job: Job) -> None:
        """Finishes one warpgroup's rows of a tile."""
        for j in range(self.strips):
            self.store_piece(self.load_strip(acc, j), me, job, j, piece=0)

    def load_strip(self, acc: Accumulators, j: int) -> tr.Tile:
        """With its rows along those of c."""
        strip = acc[:, j * self.strip_columns : (j + 1) * self.strip_columns]
        x = tr.load(strip) if isinstance(strip, tr.Tensor) else strip
        return x.T if self.swap else x

    def store_piece(self, x: tr.Tile, me: tr.Int, job: Job, j: int, piece: tr.Int) -> None:
        """`x` is the complete sums of strip j, or of one of the equal runs of its rows."""
        row, column, buffer = self.locate_strip(me, job, j)
        row = row * (buffer.shape[0] // x.shape[0]) + piece
        self.write(self.finish(x, job.product, row, column), job.product, row, column, buffer)

    def locate_strip(self, me: tr.Int, job: Job, j: int) -> tuple[tr.Int, tr.Int, tr.Tensor]:
        """Its row and column among the strips of c, and the buffer that it goes through."""
        if self.column_groups == 1:
            row, column = job.m * self.warpgroups + me, job.n * self.strips + j
        else:
            row, column = job.m, (job.n * self.column_groups + me) * self.strips + j
        buffer = self.out[me, j % BUFFERS]
        return (column, row, buffer.T) if self.swap else (row, column, buffer)

    def finish(self, x: tr.Tile, product: Product, row: tr.Int, column: tr.Int) -> tr.Tile:
        """Turns sums into results. `row` and `column` count tiles of the shape of `x`."""
        x = self.scale_and_shift(x, product, row, column)
        if self.activation is not None:
            x = find_activation(self.activation)(x)
        return x.to(product.c.dtype)

    def scale_and_shift(self, x: tr.Tile, product: Product, row: tr.Int, column: tr.Int) -> tr.Tile:
        rows, columns = x.shape
        if product.row_factor is not None or product.column_factor is not None:
            # The factors meet first, so that a huge one and a tiny one do not overflow.
            row_factors = _load_factor(product.row_factor, rows, row, axis=0)
            x = x * (row_factors * _load_factor(product.column_factor, columns, column, axis=1))
        if product.bias is not None:
            x = x + tr.load(product.bias.tiled(columns)[column]).to(tr.f32)
        return x

    def write(
        self, x: tr.Tile, product: Product, row: tr.Int, column: tr.Int, buffer: tr.Tensor
    ) -> None:
        if self.tma_store:
            tr.copy(x, buffer)
            tr.copy(buffer, product.c.tiled(x.shape)[row, column])
        else:
            tr.copy(x, product.c.tiled(x.shape)[row, column])
