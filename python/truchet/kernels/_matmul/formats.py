"""The table of formats: which operands and scales go together, and what multiplies them."""

from collections.abc import Iterator
from typing import NamedTuple

import truchet as tr
from truchet.kernels._matmul.block_scaled import BlockScaled
from truchet.kernels._matmul.product import Block, Kind
from truchet.kernels._matmul.promoted import Promoted
from truchet.kernels._matmul.schedules import Format
from truchet.kernels._matmul.weights import WeightOnly

ALL_MMAS = ("wgmma", "tcgen05", "mma.sync")
BLACKWELL = ("tcgen05", "mma.sync")


class Scaling(NamedTuple):
    """A scale of this type for each block."""

    dtype: tr.DType
    block: Block


class Side(NamedTuple):
    """What a format takes as one operand: any of the types, with any of the scalings."""

    dtypes: tuple[tr.DType, ...]
    scalings: tuple[Scaling | None, ...] = (None,)
    takes_swizzled: bool = False
    """Whether the scales may also be in the blocked layout of cuBLAS."""

    def list_kinds(self, dtype: tr.DType) -> Iterator[Kind]:
        if dtype in self.dtypes:
            yield from (Kind(dtype, *(scaling or ())) for scaling in self.scalings)


class Entry(NamedTuple):
    name: str
    """As errors list it, with its types and blocks."""
    a: Side
    b: Side
    format: type[Format]
    mmas: tuple[str, ...] = ALL_MMAS
    """The targets that have it, by their kind of MMA."""
    takes_factors: bool = True
    """Whether an operand may also have an f32 scale for the whole of it, or for each row."""
    any_order: bool = False
    """Whether an operand may be contiguous along its rows. Otherwise such a one is copied."""

    def takes(self, a: Kind, b: Kind) -> bool:
        return a in self.a.list_kinds(a.dtype) and b in self.b.list_kinds(b.dtype)


_F16, _BF16 = Side((tr.f16,)), Side((tr.bf16,))
_FP8 = Side((tr.e4m3, tr.e5m2))
_FP8_BLOCKS = Side(
    _FP8.dtypes, (None, Scaling(tr.f32, Block(128, 128)), Scaling(tr.f32, Block(1, 128)))
)
_WIDE = Side((tr.f16, tr.bf16))
_FP4_WEIGHTS = Side((tr.e2m1,), (Scaling(tr.e8m0, Block(1, 32)), Scaling(tr.e4m3, Block(1, 16))))
_INT4_WEIGHTS = Side(
    (tr.u8,), tuple(Scaling(dtype, Block(1, n)) for dtype in _WIDE.dtypes for n in (32, 64, 128))
)
_BY_FP4 = "f16 or bf16 by e2m1, with e8m0 scales for 32 (MXFP4) or e4m3 scales for 16 (NVFP4)"
_BY_INT4 = "f16 or bf16 by pairs of int4 in u8, with f16 or bf16 scales for 32, 64 or 128"
_MX = Side((tr.e4m3, tr.e5m2, tr.e2m1), (Scaling(tr.e8m0, Block(1, 32)),), takes_swizzled=True)
_NVFP4 = Side((tr.e2m1,), (Scaling(tr.e4m3, Block(1, 16)),), takes_swizzled=True)
_MX_NAME = "MXFP8 and MXFP4: fp8 or e2m1, with e8m0 scales for blocks of 1x32"
_NVFP4_NAME = "NVFP4: e2m1 with e4m3 scales for blocks of 1x16"
_BY_ROWS = "fp8 with an f32 scale for the tensor, or for each row of a or column of b"
_BY_BLOCKS = "fp8 with f32 scales for blocks of 1x128 or 128x128"

FORMATS = (
    Entry("f16 without scales", _F16, _F16, Format, takes_factors=False, any_order=True),
    Entry("bf16 without scales", _BF16, _BF16, Format, takes_factors=False, any_order=True),
    # Only Hopper's tensor cores keep fewer bits of a sum than f32 has.
    Entry(_BY_ROWS, _FP8, _FP8, Promoted, mmas=("wgmma",), any_order=True),
    Entry(_BY_ROWS, _FP8, _FP8, Format, mmas=("tcgen05", "mma.sync"), any_order=True),
    Entry(_BY_BLOCKS, _FP8_BLOCKS, _FP8_BLOCKS, Promoted, any_order=True),
    Entry(_MX_NAME, _MX, _MX, BlockScaled, mmas=BLACKWELL),
    Entry(_NVFP4_NAME, _NVFP4, _NVFP4, BlockScaled, mmas=BLACKWELL),
    Entry(_BY_FP4, _WIDE, _FP4_WEIGHTS, WeightOnly),
    Entry(_BY_INT4, _WIDE, _INT4_WEIGHTS, WeightOnly),
)
"""The first entry that fits is taken."""


def list_formats(target: tr.Target) -> str:
    """The end of an error's message."""
    names = dict.fromkeys(entry.name for entry in FORMATS if target.mma in entry.mmas)
    return f"{target.name} has these formats:" + "".join(f"\n  {name}" for name in names)


def describe_kind(kind: Kind) -> str:
    if kind.block is None:
        return f"{kind.dtype} without block scales"
    return f"{kind.dtype} with {kind.scale_dtype} scales for {kind.block.rows}x{kind.block.depth}"


def find_format(a: Kind, b: Kind, target: tr.Target) -> Entry:
    for entry in FORMATS:
        if target.mma in entry.mmas and entry.takes(a, b):
            return entry
    raise ValueError(
        f"a is {describe_kind(a)}, and b is {describe_kind(b)}, but {list_formats(target)}"
    )
