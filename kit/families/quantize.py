"""ops.quantize beside the time of a copy. Its bits are specified, so the limit is 0."""

from collections.abc import Iterator
from functools import partial

import torch
from cases import Case, Problem, Results, Sweep, Variant
from families import _quantized
from truchet import ops

KERNELS = ("quantize",)


def widen(results: Results) -> Results:
    """The data counts by its bytes, and the scales by their values."""
    data, *scales = results
    return data.view(torch.uint8).double(), *(x.double() for x in scales)


def make(format: str, rows: int, columns: int, blocked: bool, across: bool, device: str) -> Problem:
    shape = (columns, rows) if across else (rows, columns)
    x = torch.randn(shape, dtype=torch.bfloat16, device=device)
    x = x.T if across else x

    def reference() -> Results:
        data, scales, outer, _ = _quantized.quantize(x, format)
        scales = _quantized.block(scales) if blocked else scales
        return widen((data, scales) if outer is None else (data, scales, outer))

    passes = 2 if format in ("fp8_tensor", "nvfp4") else 1
    return Problem(
        ours=partial(ops.quantize, x, format, blocked=blocked),
        reference=reference,
        select=widen,
        floor_bytes=x.numel() * (passes * x.itemsize + (0.5 if format.endswith("4") else 1)),
    )


def case(format: str, rows: int, columns: int, blocked: bool = False, across: bool = False) -> Case:
    name = f"{format} {rows}x{columns}{', blocked' * blocked}{', transposed' * across}"
    return Case(name, partial(make, format, rows, columns, blocked, across))


def get_smoke_cases(small: bool) -> Iterator[Case]:
    if small:
        yield case("nvfp4", 5, 70, blocked=True)
        return
    yield from (case(format, 1001, 2090) for format in _quantized.BLOCKS)
    yield case("nvfp4", 1001, 2090, blocked=True)
    yield case("mxfp8", 1000, 2090, across=True)


def get_cases(small: bool) -> Iterator[Case]:
    if small:
        yield case("mxfp8", 8, 128)
        return
    yield from (case(format, 8192, 8192, blocked=True) for format in ("mxfp8", "mxfp4", "nvfp4"))
    yield from (case(format, 8192, 8192) for format in ("fp8_1x128", "fp8_row", "int4"))
    yield case("fp8_128x128", 8192, 8192, across=True)


def get_sweeps(small: bool, arch: str) -> Iterator[Sweep]:
    tiles = [
        Variant(f"{m}x{n}", {"quantize": {"tile": (m, n)}}) for m, n in [(16, 1024), (32, 256)]
    ]
    yield (
        Sweep(case("mxfp8", 8, 128), tiles[:1])
        if small
        else Sweep(case("mxfp8", 8192, 8192), tiles)
    )
