"""The GEMM's main loops and epilogue, for products with few tiles."""

from typing import Any

import truchet as tr
from truchet.kernels._matmul.activations import Activation
from truchet.kernels._matmul.epilogue import Epilogue
from truchet.kernels._matmul.gemm import SCHEDULES, check_product
from truchet.kernels._targets import ALL_TARGETS
from truchet.library import Cluster, GemmJob, Serial, StreamK, Sums, Unswizzled

REDUCTIONS = {"serial": Serial, "unswizzled": Unswizzled, "cluster": Cluster, "stream": StreamK}


@tr.kernel(
    example={"a": "bf16[48,1024]", "b": "bf16[264,1024]", "c": "bf16[48,264]", "bias": None},
    targets=ALL_TARGETS,
)
def split_k(
    a: tr.Tensor,
    b: tr.Tensor,
    c: tr.Tensor,
    bias: tr.Tensor | None = None,
    *,
    splits: int = 4,
    reduction: Any = "serial",
    activation: str | Activation | None = None,
    bn: int = 128,
    swap: bool = False,
    stages: int = 4,
    tma_store: bool = True,
) -> None:
    """`gemm`, with K divided into `splits` parts.

    `reduction` is one of `REDUCTIONS`, or a class like them. With `swap` a tile is 128 columns by
    `bn` rows, so that few rows need no 128.
    """
    check_product(a, b, c, bias)
    schedule, copies, _, bits, _ = SCHEDULES[tr.target().mma]
    if type(splits) is not int or splits < 1:
        raise ValueError(f"splits is {splits!r}, but must be at least 1, and an integer")
    if not hasattr(reduction := REDUCTIONS.get(reduction, reduction), "reduce"):
        raise ValueError(f"reduction is {reduction!r}, but must be one of {', '.join(REDUCTIONS)}")
    tma = tma_store and c.suits_tma and reduction.keeps_layout
    epilogue = Reducing(c, bias, activation, tma, bn, copies)
    a, b = (b, a) if swap else (a, b)
    a_tiles, strip = a.tiled(128, bits // a.dtype.bits), (128 // copies, epilogue.width)
    sums = Sums(copies, bn // epilogue.width, *(reversed(strip) if swap else strip))
    parts = reduction((a_tiles.grid[0], tr.cdiv(b.shape[0], bn)), a_tiles.grid[1], splits, sums)
    epilogue.parts, epilogue.swap = parts, swap
    schedule(a_tiles, b, parts.work, epilogue, stages, parts.ctas)


class Reducing(Epilogue):
    """Adds up a tile's parts first. They are turned so that their rows are the result's."""

    parts: Any
    swap: bool

    def store(self, acc: Any, me: Any, job: GemmJob) -> None:
        def load(j: int) -> Any:
            x = tr.load(acc[:, j * self.width : (j + 1) * self.width])
            return x.T if self.swap else x

        def finish(x: Any, j: int, piece: Any) -> None:
            row, column = job.m * self.copies + me, job.n * (self.bn // self.width) + j
            out = self.out[me, j % 2]
            row, column, out = (column, row, out.T) if self.swap else (row, column, out)
            self.finish(x, row * (out.shape[0] // x.shape[0]) + piece, column, out)

        self.parts.reduce(job, me, load, finish)
