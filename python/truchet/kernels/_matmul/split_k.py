"""The GEMM's main loops and epilogue, for products with few tiles."""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import truchet as tr
from truchet.kernels._matmul.activations import Activation
from truchet.kernels._matmul.epilogue import BM, Accumulators, Epilogue
from truchet.kernels._matmul.gemm import CONFIGS, check_product
from truchet.kernels._targets import ALL_TARGETS
from truchet.library import Cluster, GemmJob, Serial, StreamK, Sums, Unswizzled


class Reduction(Protocol):
    """What `split_k` needs of a reduction. library/_reductions.py describes each member."""

    keeps_layout: bool
    ctas: int
    work: tr.Work[GemmJob]

    def __init__(
        self, grid: tuple[tr.Int, tr.Int], steps: tr.Int, splits: int, sums: Sums
    ) -> None: ...

    def reduce(
        self,
        job: GemmJob,
        me: tr.Int,
        load: Callable[[int], tr.Tile],
        finish: Callable[[tr.Tile, int, tr.Int], None],
    ) -> None: ...


REDUCTIONS: dict[str, type[Reduction]] = {
    "serial": Serial,
    "unswizzled": Unswizzled,
    "cluster": Cluster,
    "stream": StreamK,
}


def find_reduction(reduction: str | type[Reduction]) -> type[Reduction]:
    """Takes one of the names above, or a class of the caller's own."""
    found = REDUCTIONS.get(reduction) if isinstance(reduction, str) else reduction
    if found is None or not hasattr(found, "reduce"):
        raise ValueError(f"reduction is {reduction!r}, but must be one of {', '.join(REDUCTIONS)}")
    return found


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
    reduction: str | type[Reduction] = "serial",
    activation: str | Activation | None = None,
    bn: int = 128,
    swap: bool = False,
    stages: int = 4,
    tma_store: bool = True,
) -> None:
    """`gemm`, with K divided into `splits` parts.

    `reduction` is "serial", "unswizzled", "cluster" or "stream", or a class like those of
    `truchet.library`. With `swap` a tile is 128 columns by `bn` rows, so that few rows need no 128.
    """
    check_product(a, b, c, bias)
    if type(splits) is not int or splits < 1:
        raise ValueError(f"splits is {splits!r}, but must be at least 1, and an integer")
    reduction = find_reduction(reduction)
    config = CONFIGS[tr.target().mma]
    # Sums that have left the MMA's layout are already spread along rows, and need no staging.
    tma_store = tma_store and reduction.keeps_layout
    epilogue = Epilogue(c, bias, activation, bn, config.warpgroups, tma_store=tma_store)

    # Swapped, the main loop computes c.T, and each strip is transposed before it is reduced.
    if swap:
        a, b = b, a
    sums = Sums(
        copies=config.warpgroups,
        strips=epilogue.strips,
        rows=epilogue.strip_columns if swap else epilogue.strip_rows,
        columns=epilogue.strip_rows if swap else epilogue.strip_columns,
    )
    a_tiles = a.tiled(BM, config.bk_bits // a.dtype.bits)
    m_tiles, steps = a_tiles.grid
    n_tiles = tr.cdiv(b.shape[0], bn)
    parts = reduction((m_tiles, n_tiles), steps, splits, sums)

    def store(acc: Accumulators, me: tr.Int, job: GemmJob) -> None:
        def load(j: int) -> tr.Tile:
            x = epilogue.load_strip(acc, j)
            return x.T if swap else x

        def finish(x: tr.Tile, j: int, piece: tr.Int) -> None:
            row, column = epilogue.locate_strip(job, me, j)
            buffer = epilogue.get_buffer(me, j)
            if swap:
                row, column = column, row
                buffer = buffer.T
            pieces = sums.rows // x.shape[0]
            epilogue.finish(x, row * pieces + piece, column, buffer)

        parts.reduce(job, me, load, finish)

    config = replace(config, bn=bn, stages=stages, ctas=parts.ctas)
    config.schedule(a_tiles, b, parts.work, store, config)
