"""Operands for one instruction, a set for each thread: edge values first, then random ones."""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from probing.numbers import FORMATS, Bits, Format, draw, draw_words

THREADS = 256
_PAIRED = 12
"""The first edge values of two operands meet in every combination."""

# Where conversions round, saturate or overflow.
_LIMITS: tuple[float, ...] = ()
_LIMITS += (0.5, 1.5, 2.5, 0.75, 127.5, 128.5, 255.5, 448, 464, 480, 32767.5, 32768.5, 57344, 61440)
_LIMITS += (65504, 65520, 65535.5, 2**31, 2**32, 2**63, 2**64, 2**127, 2**128 - 2**103)
_LIMITS += tuple(1.5**n * 2.0**-e for e in (6, 9, 10, 14, 16, 17, 24, 25, 126, 150) for n in (0, 1))

_Values = tuple[list[int], Bits | NDArray[np.int64]]
"""Edge values, and a random value for each thread."""


def get_size(kind: str) -> int:
    if kind in FORMATS:
        return FORMATS[kind].size
    return {"b16": 2, "b64": 8, "f32x2": 8}.get(kind, 4)


def _get_floats(format: Format, seed: str) -> _Values:
    limits = [
        format.encode(x) for x in _LIMITS if 1 - format.bias <= math.log2(x) < format.bias + 1
    ]
    edges = format.get_edges() + limits + [format.sign | bits for bits in limits[:24]]
    near, far = (format.draw(seed + str(e), THREADS, -e, e, sparse=True) for e in (6, format.bias))
    wide = format.draw(seed, THREADS, -26, 34, sparse=True)
    return edges, np.choose(np.arange(THREADS) % 4, [near, wide, near, far])


def _get_integers(bits: int, seed: str) -> _Values:
    top, full = 1 << bits - 1, 2**bits - 1
    edges = [0, 1, 2, 7, full, full - 6, top, top - 1, top + 1, 0x80, 0x7FFF, full // 0x101 * 0xFF]
    edges += [
        n & full for e in (8, 11, 16, 24, 25, 32, 53) for n in (2**e - 1, 2**e + 1, -(2**e) - 3)
    ]
    words = (
        draw_words(seed, THREADS).astype(np.int64)
        >> 64 - bits
        >> draw(seed + "s", THREADS, bits) // 2
    )
    return edges, words.astype(np.uint64) & np.uint64(full)


@functools.cache
def _get_values(kind: str, seed: str) -> _Values:
    if kind in FORMATS:
        return _get_floats(FORMATS[kind], seed)
    if kind == "angle":
        return FORMATS["f32"].get_edges()[:6], FORMATS["f32"].draw(seed, THREADS, -8, 1)
    if kind == "amount":
        return [0, 1, 5, 15, 16, 31, 32, 33, 63, 64, 261, 2**32 - 1], draw(seed, THREADS, 36)
    if kind == "lane":
        return [], draw(seed, THREADS, 32)
    if kind == "pred":
        return [], draw(seed, THREADS, 2)
    if kind == "few":
        return [], draw(seed, THREADS, 3) * (np.arange(THREADS) >= 32)
    if kind == "clamp":
        return [], np.repeat([31, 0, 0x181F, 0x1800, 0x1C1F, 0x1007, 13, 0x0A15], 32)
    return _get_integers(int(kind[1:]), seed)


@functools.cache
def make_operand(kind: str, position: int, count: int) -> Bits:
    """The values of source `position` of `count`, by thread."""
    if kind.endswith("x2"):
        low = make_operand(kind[:-2], position, count)
        return low | low[::-1] << np.uint64(4 * get_size(kind))
    listed, random = _get_values(kind, f"{kind} {position}")
    values, edges = random.astype(np.uint64), np.array(listed, np.uint64)
    if count == 1:
        values[: len(edges)] = edges
    elif len(edges):
        pair = np.arange(_PAIRED**2)
        picks = (pair // _PAIRED, pair % _PAIRED, draw(str(position), len(pair), _PAIRED))
        values[pair] = edges[picks[min(position, 2)]]
        if position == 0:
            rest = edges[_PAIRED:][::2]
            values[len(pair) : len(pair) + len(rest)] = rest
    return values
