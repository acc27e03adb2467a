"""The GEMM's main loops and epilogue, for products with few tiles."""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import truchet as tr
from truchet.kernels._matmul.activations import Activation
from truchet.kernels._matmul.epilogue import Epilogue
from truchet.kernels._matmul.product import Job, Kind, Operand, Product, check_product
from truchet.kernels._matmul.schedules import Accumulators, Config, Format
from truchet.kernels._matmul.sources import Batches, Source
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
    dependent_launch=True,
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
    reduction = find_reduction(reduction)
    config = Format.configure(Kind(a.dtype), Kind(b.dtype), tr.target())
    config = config.override(bn=bn, stages=stages)
    config = replace(config, swap=swap)
    source = Batches(Product(Operand(a), Operand(b), c, bias), config)
    # Sums that have left the MMA's layout are already spread along rows, and need no staging.
    epilogue = Epilogue(c, activation, config, tma_store=tma_store and reduction.keeps_layout)
    multiply_in_parts(source, Format, config, epilogue, reduction, splits)


def multiply_in_parts(
    source: Source,
    format: type[Format],
    config: Config,
    epilogue: Epilogue,
    reduction: type[Reduction],
    splits: int,
) -> None:
    """The reduction divides each tile into jobs, and adds up their sums for the epilogue."""
    if type(splits) is not int or splits < 1:
        raise ValueError(f"splits is {splits!r}, but must be at least 1, and an integer")
    parts = reduction(source.grid, source.steps, splits, epilogue.describe_sums())

    def store(acc: Accumulators, me: tr.Int, job: Job) -> None:
        def load(j: int) -> tr.Tile:
            return epilogue.load_strip(acc, j)

        def finish(x: tr.Tile, j: int, piece: tr.Int) -> None:
            epilogue.store_piece(x, me, job, j, piece)

        parts.reduce(job.origin, me, load, finish)

    config = replace(config, ctas=parts.ctas)
    config.schedule(format(source.product, config), parts.work.map(source.locate), store)
