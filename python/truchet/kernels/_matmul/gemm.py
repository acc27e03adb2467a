"""A persistent, warp-specialized GEMM, with a schedule for each kind of tensor core."""

from dataclasses import replace

import truchet as tr
from truchet.kernels._matmul.activations import Activation
from truchet.kernels._matmul.epilogue import Epilogue
from truchet.kernels._matmul.product import Kind, Operand, Product, check_product
from truchet.kernels._matmul.schedules import Config, Format
from truchet.kernels._matmul.sources import Batches, Source
from truchet.kernels._targets import ALL_TARGETS
from truchet.library import GemmJob


@tr.kernel(
    example={"a": "bf16[384,320]", "b": "bf16[520,320]", "c": "bf16[384,520]", "bias": None},
    targets=ALL_TARGETS,
    dependent_launch=True,
)
def gemm(
    a: tr.Tensor,
    b: tr.Tensor,
    c: tr.Tensor,
    bias: tr.Tensor | None = None,
    *,
    activation: str | Activation | None = None,
    bn: int | None = None,
    stages: int | None = None,
    group: int = 8,
    tma_store: bool = True,
) -> None:
    """c[M,N] = activation(a[M,K] @ b[N,K].T + bias[N])

    c may have batch modes before these. So may a and b, where a mode of one entry is broadcast.
    Pass `tma_store=False` if c has aligned strides, but its rows are no multiple of 16 bytes long.
    """
    check_product(a, b, c, bias)
    config = Format.configure(Kind(a.dtype), Kind(b.dtype), tr.target())
    config = config.override(bn=bn, stages=stages)
    source = Batches(Product(Operand(a), Operand(b), c, bias), config)
    epilogue = Epilogue(c, activation, config, tma_store=tma_store)
    multiply_whole(source, Format, config, epilogue, group)


def multiply_whole(
    source: Source, format: type[Format], config: Config, epilogue: Epilogue, group: int = 8
) -> None:
    """Each tile is one job, which takes all the steps along K."""
    config = replace(config, ctas=2 if tr.target().multicast and config.wants_cluster else 1)
    cluster = config.ctas, 1
    work = tr.persistent(
        source.grid, cluster=cluster, group=group, order="stolen", fetched_by="load"
    )
    # With no K, one step of zeros clears the accumulators.
    steps = tr.max(source.steps, 1)
    jobs = work.map(lambda m, n: source.locate(GemmJob(m, n, range(steps))))
    config.schedule(format(source.product, config), jobs, epilogue.store)
