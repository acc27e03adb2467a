"""Products with few tiles and a long K, beside cuBLAS, and each reduction beside the others."""

import itertools
from functools import partial

from cases import Case
from families.gemm import make_product

KERNELS = ("split_k",)
REDUCTIONS = ("cluster", "serial", "unswizzled", "stream")


def product(size, label="split-K", **options):
    name = f"{label} {'x'.join(map(str, size))}"
    return Case(name, partial(make_product, size=size, **options))


def get_cases(small):
    if small:
        yield product((16, 128, 1024), timed=True, group="split-K")
        yield product((70, 72, 200), "serial", split_k=3, reduction="serial")
        return
    for size in itertools.product((1, 16, 64, 128, 256), (1024, 4096), (4096, 16384, 65536)):
        yield product(size, timed=True, group="split-K")
    for reduction in REDUCTIONS:
        yield product((300, 1000, 5000), f"{reduction} ragged", split_k=7, reduction=reduction)
        for size in (16, 1024, 16384), (256, 1024, 16384):
            yield product(size, reduction, split_k=4, reduction=reduction, timed=True)
    for split_k in 1, None:
        yield product(
            (2304, 2048, 8192), f"last wave, split_k={split_k}", split_k=split_k, timed=True
        )
