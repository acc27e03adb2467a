"""The jobs of a grouped product whose groups divide the rows of a and c."""

from dataclasses import dataclass, replace
from typing import Self

import truchet as tr
from truchet.kernels._matmul.offsets import Slabs
from truchet.kernels._matmul.product import Job, Operand, Product
from truchet.kernels._matmul.schedules import BM, Config
from truchet.library import GemmJob

SWAPPED_BAND = 64
"""Tiles of b. So many span most experts' weights, and a slab is then read from DRAM once."""


@dataclass(frozen=True, kw_only=True)
class _Unclipped(Operand):
    """Its tiles run on into the next group, whose sums are not stored.

    TMA cannot clip the e2m1 that it unpacks for a product with fp8.
    """

    start: tr.Int = 0
    reader: type[Operand] = Operand

    def select_rows(self, rows: slice) -> Self:
        return replace(super().select_rows(rows), values=self.values, start=rows.start)

    def read_as(self, reader: type[Operand]) -> Self:
        return replace(self, reader=reader)

    def copy_tile(
        self, i: tr.Int, k: tr.Int, buffer: tr.Tensor, multicast: int | None = None
    ) -> None:
        height = buffer.shape[0]
        first = self.start + i * height
        self.reader(self.values[first : first + height]).copy_tile(0, k, buffer, multicast)


class RaggedRows:
    """A slab is the rows that a cluster takes: those of its tiles, which have one group's b."""

    def __init__(self, product: Product, offs: tr.Tensor, config: Config) -> None:
        a = product.a
        if a.values.dtype.bits < product.b.values.dtype.bits:
            product = replace(product, a=_Unclipped(a.values, a.scales, a.block))
        self.product = product.swap_operands() if config.swap else product
        self.slabs = Slabs(offs, product.c, config.bn if config.swap else BM * config.ctas)
        self._whole, self._config = product, config

    def _find_grid(self, slabs: tr.Int) -> tuple[tr.Int, tr.Int]:
        config, columns = self._config, self._whole.b.values.shape[-2]
        if config.swap:
            return tr.cdiv(columns, BM), slabs
        return slabs * config.ctas, tr.cdiv(columns, config.bn)

    def hand_out(self, group: int) -> tr.Work[Job]:
        """The host sizes the launch for the most slabs, and the device counts those there are."""
        config = self._config
        work = tr.persistent(
            self._find_grid(self.slabs.most),
            cluster=(config.ctas, 1),
            group=SWAPPED_BAND if config.swap else group,
        )
        return work.trim(lambda: self._find_grid(self.slabs.count())).map(self._locate)

    def _locate(self, m: tr.Scalar, n: tr.Scalar) -> Job:
        config, whole = self._config, self._whole
        # With no K, one step of zeros clears the accumulators.
        steps = range(tr.max(tr.cdiv(whole.a.values.shape[-1], config.bk), 1))
        group, rows = self.slabs.read(n if config.swap else m // config.ctas)
        product = whole.select_rows(rows).select((group,))
        origin = GemmJob(m, n, steps)
        if config.swap:
            return Job(product.swap_operands(), m, 0, steps, origin)
        return Job(product, m % config.ctas, n, steps, origin)
