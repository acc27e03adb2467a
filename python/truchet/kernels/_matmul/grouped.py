"""The GEMM of a mixture of experts, whose groups' sizes only the device knows."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import truchet as tr
from truchet.kernels._matmul.activations import Activation
from truchet.kernels._matmul.epilogue import Epilogue
from truchet.kernels._matmul.formats import find_format
from truchet.kernels._matmul.gated import Gate, GatedEpilogue, Halves, count_run
from truchet.kernels._matmul.gathered import RowCopies, add_gathering, can_gather
from truchet.kernels._matmul.gemm import multiply_whole
from truchet.kernels._matmul.offsets import Bounds
from truchet.kernels._matmul.product import Block, Factor, Operand, Product, get_depth
from truchet.kernels._matmul.ragged_depth import RaggedDepth, SpreadDepth
from truchet.kernels._matmul.ragged_rows import RaggedRows
from truchet.kernels._matmul.scaled import check_scales
from truchet.kernels._matmul.schedules import Config, Format
from truchet.kernels._matmul.sources import Batches
from truchet.kernels._targets import ALL_TARGETS

_ABSENT = dict.fromkeys(("bias", "index", "scale_a", "scale_b", "row_factor", "column_factor"))


@tr.kernel(
    example={
        "a": "bf16[700,320]",
        "b": "bf16[4,264,320]",
        "c": "bf16[700,264]",
        "offs": "i32[4]=130,130,131,690",
        **_ABSENT,
    },
    targets=ALL_TARGETS,
    dependent_launch=True,
)
def grouped_gemm(
    a: tr.Tensor,
    b: tr.Tensor,
    c: tr.Tensor,
    offs: tr.Tensor | None,
    bias: tr.Tensor | None = None,
    index: tr.Tensor | None = None,
    scale_a: tr.Tensor | None = None,
    scale_b: tr.Tensor | None = None,
    row_factor: Factor | None = None,
    column_factor: Factor | None = None,
    *,
    block_a: tuple[int, int] = (1, 128),
    block_b: tuple[int, int] = (128, 128),
    swizzled_b: bool = False,
    activation: str | Activation | Gate | None = None,
    gate: str | None = None,
    spread: bool = False,
    bn: int | None = None,
    swap: bool = False,
    ctas: int | None = None,
    stages: int | None = None,
    group: int = 8,
    tma_store: bool = True,
) -> None:
    """`scaled_gemm` for each group g, which ends at `offs[g]`. The ranks say what groups divide.

    - `a[M,K]`, `b[G,N,K]` and `c[M,N]`: the rows. With `index[M]`, row i is that of `a[index[i]]`.
    - `a[M,K]`, `b[N,K]` and `c[G,M,N]`: K. Unless both operands have 16 bits and are contiguous
      along their rows, pass `spread=True`.
    - `a[G,M,K]`, `b[G,N,K]` and `c[G,M,N]`: nothing, and `offs` is None.

    The bias is `[N]` or `[G,N]`. With a `gate`, "halves" or "interleaved", c has `N / 2` columns.
    `ctas` is the size of a cluster where groups divide the rows.
    """
    left = Operand(a, scale_a, Block(*block_a))
    right = Operand(b, scale_b, Block(*block_b), swizzled_b)
    product = Product(left, right, c, bias, row_factor, column_factor)
    _check_groups(product, offs, index, gate)
    if ctas not in (None, 1, 2):
        raise ValueError(f"ctas is {ctas!r}, but must be 1 or 2")
    check_scales(product)
    format = find_format(left.get_kind(), right.get_kind(), tr.target()).format
    config = format.configure(left.get_kind(), right.get_kind(), tr.target())
    config = replace(
        config.override(bn=bn, stages=stages),
        swap=swap or config.swap,
        # A gate needs columns from both halves of a tile in one thread.
        splits_columns=config.splits_columns and gate is None,
        ctas=ctas or (2 if tr.target().multicast else 1),
    )
    if gate == "halves":
        product = replace(product, b=Halves.pair_up(right, count_run(config)))

    def make_epilogue() -> Epilogue:
        if gate is None:
            plain = cast(str | Activation | None, activation)
            return Epilogue(c, plain, config, tma_store=tma_store)
        return GatedEpilogue(c, cast(str | Gate, activation), gate, config, tma_store=tma_store)

    if offs is None:
        multiply_whole(Batches(product, config), format, config, make_epilogue(), group)
    elif len(b.shape) == 3:
        _divide_rows(product, offs, index, format, config, make_epilogue, group)
    else:
        _divide_depth(product, offs, spread, format, config, make_epilogue, group)


def _divide_rows(
    product: Product,
    offs: tr.Tensor,
    index: tr.Tensor | None,
    format: type[Format],
    config: Config,
    make_epilogue: Callable[[], Epilogue],
    group: int,
) -> None:
    gathers = index is not None and can_gather(format, product.a, config)
    if gathers:
        # Each thread of a wide tile keeps the addresses of eight rows.
        load, math = (None, None) if config.swap else (56, 224)
        config = replace(config, load_registers=load, math_registers=math)
        format = add_gathering(format)
    copies = RowCopies(product, index, gathers)
    source = RaggedRows(copies.product, offs, config)

    def multiply() -> None:
        epilogue, jobs = make_epilogue(), source.hand_out(group)
        config.schedule(format(source.product, config), jobs, epilogue.store)

    tr.launches(*([copies.fill] if copies.moves else []), source.slabs.fill, multiply)


def _divide_depth(
    product: Product,
    offs: tr.Tensor,
    spread: bool,
    format: type[Format],
    config: Config,
    make_epilogue: Callable[[], Epilogue],
    group: int,
) -> None:
    if not spread and (product.a.values.dtype.bits < 16 or product.b.values.dtype.bits < 16):
        raise ValueError("where groups divide K, quantized operands need spread=True")
    bounds = Bounds(offs, product.a.values.shape[1])
    source = (SpreadDepth if spread else RaggedDepth)(product, bounds, config)

    def multiply() -> None:
        multiply_whole(source, format, config, make_epilogue(), group)

    copies = [source.spread] if isinstance(source, SpreadDepth) else []
    tr.launches(bounds.fill, *copies, multiply)


def _check_groups(
    product: Product, offs: tr.Tensor | None, index: tr.Tensor | None, gate: str | None
) -> None:
    a, b, c, bias = product.a.values, product.b.values, product.c, product.bias
    assert all(x is not None for x in (a, b, c)), "a, b and c must be tensors, not None"
    groups = c.shape[0] if offs is None else offs.shape[0]
    divides_rows = offs is not None and len(b.shape) == 3
    divides_depth = offs is not None and not divides_rows
    tr.require_shape(offs, (None,))
    tr.require_shape(a, (groups, None, None) if offs is None else (None, None))
    tr.require_shape(b, (None, None) if divides_depth else (groups, None, None))
    tr.require(get_depth(a) == get_depth(b), "a and b must have the same K")
    if index is not None and not divides_rows:
        raise ValueError("an index needs groups that divide the rows of a")
    tr.require_shape(index, (None,))
    rows, columns = a.shape[-2] if index is None else index.shape[0], b.shape[-2]
    if bias is not None:
        tr.require_shape(bias, (columns,) if len(bias.shape) == 1 else (groups, columns))
    if gate is not None:
        if divides_depth:
            raise ValueError("a gate needs groups that do not divide K")
        tr.require(columns % 2 == 0, "with a gate, b must have an even number of rows")
        columns //= 2
    tr.require_shape(c, (rows, columns) if divides_rows else (groups, rows, columns))
