"""Swizzles of shared memory: the hardware's, which are named by their width, and others."""

from __future__ import annotations

from truchet._language.dtypes import DType
from truchet._language.source import Refusal
from truchet.layout import Swizzle

_HARDWARE = {32: Swizzle(1, 4, 3), 64: Swizzle(2, 4, 3), 128: Swizzle(3, 4, 3)}
"""By width, on offsets in bytes."""
_TMA_ALIGNMENT = 128


def in_bytes(swizzle: Swizzle, dtype: DType) -> Swizzle:
    """The same permutation as `swizzle`, which acts on offsets in elements."""
    base = swizzle.m + dtype._stored.bits.bit_length() - (8).bit_length()
    if base < 0:
        raise Refusal(f"{swizzle!r} would part the elements of {dtype} that share a byte")
    return Swizzle(swizzle.b, base, swizzle.s)


def simplify(swizzle: Swizzle, dtype: DType) -> Swizzle | int:
    """Its width if the hardware has it, and otherwise itself."""
    if swizzle.b == 0:
        return 0
    pattern = in_bytes(swizzle, dtype)
    return next((width for width, known in _HARDWARE.items() if known == pattern), swizzle)


def get_alignment(swizzle: Swizzle | int | None, dtype: DType) -> int:
    """In bytes: where a buffer can start for TMA, with its swizzle starting anew."""
    if not isinstance(swizzle, Swizzle):
        return max(8 * (swizzle or 0), _TMA_ALIGNMENT)
    pattern = in_bytes(swizzle, dtype)
    return max(1 << pattern.m + abs(pattern.s) + pattern.b, _TMA_ALIGNMENT)


def get_attributes(swizzle: Swizzle | int | None, dtype: DType) -> dict[str, object]:
    """Of `truchet.shared`."""
    if not isinstance(swizzle, Swizzle):
        return {"swizzle": swizzle}
    pattern = in_bytes(swizzle, dtype)
    return {"swizzle": 0, "pattern": [pattern.b, pattern.m, pattern.s]}
