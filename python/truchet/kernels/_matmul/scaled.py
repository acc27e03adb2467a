"""The GEMM for operands with scales, in any format of the table, with or without split-K."""

from dataclasses import replace

import truchet as tr
from truchet.kernels._matmul.activations import Activation
from truchet.kernels._matmul.epilogue import Epilogue
from truchet.kernels._matmul.formats import find_format
from truchet.kernels._matmul.gemm import multiply_whole
from truchet.kernels._matmul.product import (
    Block,
    Factor,
    Operand,
    Product,
    check_product,
    get_depth,
)
from truchet.kernels._matmul.schedules import Format
from truchet.kernels._matmul.sources import Batches
from truchet.kernels._matmul.split_k import Reduction, find_reduction, multiply_in_parts
from truchet.kernels._targets import ALL_TARGETS

_STAGES_OF_PARTS = 3
"""By default. A part has no pair to share its tile of b with, so its stages are larger."""


@tr.kernel(
    example={
        "a": "e4m3[384,1280]",
        "b": "e4m3[520,1280]",
        "c": "bf16[384,520]",
        "bias": None,
        "scale_a": "f32[384,10]",
        "scale_b": "f32[5,10]",
        "row_factor": None,
        "column_factor": None,
    },
    targets=ALL_TARGETS,
    dependent_launch=True,
)
def scaled_gemm(
    a: tr.Tensor,
    b: tr.Tensor,
    c: tr.Tensor,
    bias: tr.Tensor | None = None,
    scale_a: tr.Tensor | None = None,
    scale_b: tr.Tensor | None = None,
    row_factor: Factor | None = None,
    column_factor: Factor | None = None,
    *,
    block_a: tuple[int, int] = (1, 128),
    block_b: tuple[int, int] = (128, 128),
    swizzled_a: bool = False,
    swizzled_b: bool = False,
    fast_accum: bool = False,
    activation: str | Activation | None = None,
    splits: int = 1,
    reduction: str | type[Reduction] | None = None,
    bn: int | None = None,
    swap: bool = False,
    stages: int | None = None,
    tma_store: bool = True,
) -> None:
    """`gemm` or `split_k` of operands with a scale for each block, each row or the whole tensor.

    `scale_a` has an entry for each `block_a` of a's rows and K, and with `swizzled_a` is in the
    blocked layout of cuBLAS. So it is for b. The sums are multiplied by `row_factor[M]` and
    `column_factor[N]`, each of which may also be a scalar. With `fast_accum`, Hopper leaves fp8
    without block scales in its tensor cores' short sums. A `reduction` turns split-K on.
    """
    check_product(a, b, c, bias)
    left = Operand(a, scale_a, Block(*block_a), swizzled_a)
    right = Operand(b, scale_b, Block(*block_b), swizzled_b)
    product = Product(left, right, c, bias, row_factor, column_factor)
    format = find_format(left.get_kind(), right.get_kind(), tr.target()).format
    check_scales(product)
    if fast_accum and scale_a is None and scale_b is None:
        format = Format

    config = format.configure(left.get_kind(), right.get_kind(), tr.target())
    if stages is None and reduction is not None:
        stages = min(config.stages, _STAGES_OF_PARTS)
    config = replace(config.override(bn=bn, stages=stages), swap=swap or config.swap)
    if reduction is None and splits != 1:
        raise ValueError(f"splits is {splits!r}, so a reduction must be named")
    product, launches = format.prepare(product, config)

    def multiply() -> None:
        source = Batches(product, config)
        if reduction is None:
            epilogue = Epilogue(c, activation, config, tma_store=tma_store)
            multiply_whole(source, format, config, epilogue)
        else:
            parts = find_reduction(reduction)
            epilogue = Epilogue(c, activation, config, tma_store=tma_store and parts.keeps_layout)
            multiply_in_parts(source, format, config, epilogue, parts, splits)

    if launches:
        tr.launches(*launches, multiply)
    else:
        multiply()


def check_scales(product: Product) -> None:
    for operand, factor in (product.a, product.row_factor), (product.b, product.column_factor):
        *batch, rows, _ = operand.values.shape
        depth = get_depth(operand.values)
        if operand.scales is not None and operand.block is not None and not operand.swizzled:
            blocks = tr.cdiv(rows, operand.block.rows), tr.cdiv(depth, operand.block.depth)
            tr.require_shape(operand.scales, (*(None for _ in batch), *blocks))
        if isinstance(factor, tr.Tensor) and factor.shape:
            tr.require(factor.shape[-1] == rows, "a factor must have an entry for each row")
