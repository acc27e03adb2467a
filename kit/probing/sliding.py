"""The sliding tensor map, by which a kernel clips a box to a slice of a tensor's rows.

The map has two more dimensions than the tensor, whose coordinates are the digits of a distance.
The distance moves the map until it ends where the slice does. It is then negative, which works
only if TMA's addresses wrap at 2^64. lib/Conversion/Memory/TmaWindow.h has the picture.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from probing.copies import count_halves, load, store
from probing.probe import Probe, TensorMap

_UNIT_BYTES = 16
_DIGIT_BASE = 1 << 30
_COLUMNS, _BOX_ROWS = 64, 8

# Some drivers encode a map wrongly for Blackwell if its tensor has less than 128 KiB.
_TENSORS = {
    "small": TensorMap("u16", (_COLUMNS, 32), (_COLUMNS, _BOX_ROWS), 128, promotion=128),
    "large": TensorMap("u16", (_COLUMNS, 1024), (_COLUMNS, _BOX_ROWS), 128, promotion=128),
}
_TENSORS["small, ending a page"] = replace(_TENSORS["small"], ends_page=True)


def add_digits(tensor: TensorMap) -> TensorMap:
    """The map's last element is 2^64 bytes past the tensor's, so it seems no larger."""
    return replace(
        tensor,
        extents=(*tensor.extents, _DIGIT_BASE + 1, _DIGIT_BASE),
        strides=(*tensor.get_strides()[:-1], _UNIT_BYTES, _UNIT_BYTES * _DIGIT_BASE),
        box=(*tensor.box, 1, 1),
    )


def add_overlap(tensor: TensorMap) -> TensorMap:
    """One digit only, so the map seems to be of 16 GiB."""
    return replace(
        tensor,
        extents=(*tensor.extents, _DIGIT_BASE),
        strides=(*tensor.get_strides()[:-1], _UNIT_BYTES),
        box=(*tensor.box, 1),
    )


def _get_digits(distance: int) -> tuple[int, int]:
    high, low = divmod(distance % 2**64 // _UNIT_BYTES, _DIGIT_BASE)
    return low, high


def _place(tensor: TensorMap, row: int, end: int) -> tuple[int, ...]:
    """The coordinates of a box that starts at `row`, in a map that is slid to stop at `end`."""
    rows_slid = end - tensor.extents[1]
    others = (1,) * (len(tensor.extents) - 2)
    return 0, row - rows_slid, *others, *_get_digits(rows_slid * tensor.get_strides()[0])


def _copy(name: str, tensor: TensorMap, recipe: TensorMap, at: tuple[int, ...]) -> Iterator[Probe]:
    size = tensor.get_strides()[-1]
    yield load(name, recipe, at, data=count_halves(size))
    # A store cannot start before its map.
    if min(at) >= 0:
        yield store(name, recipe, at, output=b"\xdd" * size)


def _make_slices(suffix: str, tensor: TensorMap) -> Iterator[Probe]:
    rows, pitch = tensor.extents[1], tensor.get_strides()[0]
    places = {
        "back, over the slice's end": _place(tensor, row=16, end=19),
        "back, inside the slice": _place(tensor, row=6, end=19),
        "back, beyond the slice": _place(tensor, row=19, end=19),
        "back, to an empty slice": _place(tensor, row=0, end=0),
        "nowhere, over the tensor's end": _place(tensor, row=rows - 3, end=rows),
        "forward, over the slice's start": (0, -3, *_get_digits(5 * pitch)),
        "forward, by an index": (0, 1, *_get_digits(9 * pitch)),
        "out of the map": (0, 1, 0, _DIGIT_BASE),
    }
    for name, at in places.items():
        yield from _copy(f"sliding {name}{suffix}", tensor, add_digits(tensor), at)
    yield from _copy(f"overlapping{suffix}", tensor, add_overlap(tensor), (0, 1, pitch // 16 * 9))


def make_probes() -> Iterator[Probe]:
    for (size, tensor), clears in itertools.product(_TENSORS.items(), (True, False)):
        suffix = f" ({size}, {'bit 85 cleared' if clears else 'as encoded'})"
        yield from _make_slices(suffix, replace(tensor, clears_bit_85=clears))

    heads = TensorMap("u16", (_COLUMNS, 32, 3), (_COLUMNS, _BOX_ROWS, 1), 128, promotion=128)
    yield from _copy("sliding back, of rank 5", heads, add_digits(heads), _place(heads, 16, 19))

    sums = TensorMap("u32", (32, 32), (32, _BOX_ROWS), 128, promotion=128)
    output = count_halves(sums.get_strides()[-1])
    at = _place(sums, 16, 19)
    yield store("sliding back, adding", add_digits(sums), at, operation="add", output=output)
