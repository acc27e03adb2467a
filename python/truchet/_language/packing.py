"""Reads bits as another type, and packs neighbouring elements into wider ones."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import cast

from truchet._language import operators, parts
from truchet._language.dtypes import DType, i1, unsigned
from truchet._language.source import Refusal
from truchet._language.values import Held, Tile, apply


def deal(x: Held, count: int) -> list[Held]:
    """So many tiles, which take the elements of the last axis in turn."""
    if count == 1:
        return [x]
    groups = cast(Tile, x).reshape(*x.shape[:-1], -1, count)
    return [groups[..., position] for position in range(count)]


def interleave(tiles: Sequence[Held]) -> Held:
    """The inverse of `deal`."""
    if len(tiles) == 1:
        return tiles[0]
    groups = parts.concat([cast(Tile, x)[..., None] for x in tiles], -1)
    return groups.reshape(*tiles[0].shape[:-1], -1)


def pack(fields: Sequence[Held], dtype: DType) -> Held:
    """One value of `dtype` that holds the bits of all, with the first in the lowest."""
    if len(fields) == 1:
        return _recast(fields[0], dtype)
    bits, word = fields[0].dtype.bits, unsigned(dtype.bits)
    shifted = [_recast(x, unsigned(bits)).to(word) << bits * i for i, x in enumerate(fields)]
    return _recast(functools.reduce(operator.or_, shifted), dtype)


def unpack(x: Held, dtype: DType) -> list[Held]:
    """The inverse of `pack`, whose fields were of `dtype`."""
    if x.dtype.bits == dtype.bits:
        return [_recast(x, dtype)]
    word, field = _recast(x, unsigned(x.dtype.bits)), unsigned(dtype.bits)
    starts = range(0, x.dtype.bits, dtype.bits)
    return [_recast((word >> start).to(field), dtype) for start in starts]


def _recast(x: Held, dtype: DType) -> Held:
    """The same bits as another type of that width."""
    if dtype._mlir != x.dtype._mlir:
        return apply("arith.bitcast", dtype, x)
    return operators.convert(x, dtype)


def reinterpret(x: Held, dtype: DType) -> Held:
    """`x.bits(dtype)`."""
    if dtype.bits == x.dtype.bits:
        return _recast(x, dtype)
    widths = f"{x.dtype} has {x.dtype.bits} bits and {dtype} has {dtype.bits}"
    if not x.shape or i1 in (x.dtype, dtype):
        raise Refusal(f"{widths}; convert with .to")
    if dtype.bits < x.dtype.bits:
        return interleave(unpack(x, dtype))
    count = dtype.bits // x.dtype.bits
    if x.shape[-1] % count:
        raise Refusal(f"{widths}, so the last axis of {x!r} must be a multiple of {count}")
    return pack(deal(x, count), dtype)
