"""Products with few tiles and a long K, beside cuBLAS, and each reduction beside the others."""

import itertools
from collections.abc import Iterator
from functools import partial

from cases import Case, Sweep, Variant
from families._products import E4M3, F32, Product
from families._published import read_published

KERNELS = ("split_k",)

REDUCTIONS = ("cluster", "serial", "unswizzled", "stream")
GRID = list(itertools.product((1, 16, 64, 128, 256), (1024, 4096), (4096, 16384, 65536)))
"""The shapes whose geometric mean is the aim."""
FIRST = (16, 4096, 16384), (256, 1024, 16384), (128, 4096, 4096), (1, 1024, 65536)
"""The most telling of them: few rows and many, and few tiles and many."""
LAST_WAVE = 2304, 2048, 8192
"""Its tiles are a few more than an H100's SMs."""


def get_smoke_cases(small: bool) -> Iterator[Case]:
    size, splits = ((70, 72, 200), 3) if small else ((1100, 2008, 5000), 7)
    for reduction in REDUCTIONS:
        yield Product(size, split_k=splits, reduction=reduction).as_case(f"{reduction} ragged")
    few_rows = partial(Product, (13, 136, 256) if small else (13, 20008, 4112), split_k=2)
    yield few_rows(reduction="cluster").as_case("cluster, few rows")
    yield few_rows(reduction="stream").as_case("stream, few rows")
    yield few_rows(E4M3, reduction="serial").as_case("serial, few rows, e4m3")
    fused = Product(size, out_dtype=F32, activation="silu", split_k=4, reduction="cluster")
    yield fused.as_case("cluster, bias and silu")


def get_cases(small: bool) -> Iterator[Case]:
    if small:
        yield Product((16, 128, 1024), group="split-K").as_case("split-K")
        return
    published = read_published("gemm")
    for size in dict.fromkeys([*FIRST, *GRID, *published]):
        group = "split-K" if size in GRID else "skinny"
        yield Product(size, group=group).as_case(group, published.get(size, ()))
    for split_k in 1, None:
        yield Product(LAST_WAVE, split_k=split_k).as_case(f"last wave, split_k={split_k}")
    for size, reduction in itertools.product([(16, 1024, 16384), (256, 1024, 16384)], REDUCTIONS):
        yield Product(size, split_k=4, reduction=reduction).as_case(reduction)


def get_sweeps(small: bool, arch: str) -> Iterator[Sweep]:
    def split(reduction: str, parts: int) -> Variant:
        return Variant(
            f"{reduction} of {parts}", options={"reduction": reduction, "split_k": parts}
        )

    if small:
        yield Sweep(Product((16, 128, 512)).as_case("split-K"), [split("serial", 2)])
        return
    plans = [split("cluster", parts) for parts in (2, 3, 4, 6, 8)]
    plans += [split("serial", 2), split("serial", 4), split("unswizzled", 4), split("stream", 16)]
    plans.append(Variant("unsplit", options={"split_k": 1}))
    for size in *FIRST, (1024,) * 3, LAST_WAVE:
        yield Sweep(Product(size).as_case("split-K"), plans)
    depths = [Variant(f"{stages} stages", {"split_k": {"stages": stages}}) for stages in (3, 4, 6)]
    yield Sweep(Product(FIRST[0], split_k=4, reduction="cluster").as_case("cluster"), depths)
