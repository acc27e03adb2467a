"""Where a GEMM's jobs come from."""

from typing import Protocol

import truchet as tr
from truchet.kernels._matmul.product import Batch, Job, Product
from truchet.kernels._matmul.schedules import BM, Config
from truchet.library import GemmJob


class Source(Protocol):
    """Lays the tiles of one product, or of many, out in one grid.

    Two neighbours along axis 0 may form a cluster, and must then have the same tile of b.
    """

    product: Product
    """All the tensors, with the operands in the order that the main loop takes them."""
    grid: tuple[tr.Int, tr.Int]
    steps: tr.Int
    """Along K, of the longest job."""

    def locate(self, job: GemmJob) -> Job:
        """Finds the matrices that a place in the grid belongs to, and its place in those."""


class Batches:
    """One product, or a batch of equal ones, whose columns of tiles stand side by side."""

    def __init__(self, product: Product, config: Config) -> None:
        self.product = product.swap_operands() if config.swap else product
        a, b = self.product.a.values, self.product.b.values
        self._extents = product.c.shape[:-2]
        self._n_tiles = tr.cdiv(b.shape[-2], config.bn)
        columns = self._n_tiles
        for extent in self._extents:
            columns *= extent
        self.grid = tr.cdiv(a.shape[-2], BM), columns
        self.steps = tr.cdiv(product.a.values.shape[-1], config.bk)

    def locate(self, job: GemmJob) -> Job:
        if not self._extents:
            return Job(self.product, job.m, job.n, job.steps, job)
        number, n = divmod(job.n, tr.max(self._n_tiles, 1))
        batch: Batch = ()
        for extent in reversed(self._extents[1:]):
            number, index = divmod(number, tr.max(extent, 1))
            batch = (index, *batch)
        return Job(self.product.select((number, *batch)), job.m, n, job.steps, job)
