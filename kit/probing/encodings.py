"""The bytes that the driver writes for a tensor map, with one parameter changed at a time.

The emulator follows a public description of the layout, which these answers put to the test.
"""

from collections.abc import Iterator
from dataclasses import replace

from probing.probe import MAP_TYPES, Probe, TensorMap
from probing.sliding import add_digits, add_overlap

_SMALL_BYTES, _LARGE_BYTES = 16 << 10, 256 << 10
_PLAIN = TensorMap("f16", (64, 24), (16, 4), strides=(128,))
_RANK_5 = TensorMap("f16", (16, 3, 5, 7, 2), (8, 2, 3, 4, 1), strides=(32, 96, 480, 3360))


def _record(name: str, recipe: TensorMap, allocation: int = _SMALL_BYTES) -> Probe:
    return Probe(f"encoding {name}", "", bytes(allocation), b"", map=recipe, only_encodes=True)


def _put(values: tuple[int, ...], index: int, value: int) -> tuple[int, ...]:
    return *values[:index], value, *values[index + 1 :]


def _make_options() -> Iterator[Probe]:
    yield _record("plain", _PLAIN)
    for type in MAP_TYPES:
        yield _record(f"type {type}", replace(_PLAIN, type=type, extents=(16, 24)))
    for swizzle in (32, 64, 128):
        yield _record(f"swizzle {swizzle}", replace(_PLAIN, swizzle=swizzle))
    for promotion in (64, 128, 256):
        yield _record(f"promotion {promotion}", replace(_PLAIN, promotion=promotion))
    for offset in (16, 128, 4080):
        yield _record(f"address + {offset}", replace(_PLAIN, offset=offset))
    yield _record("fill with NaN", replace(_PLAIN, fills_nan=True))
    for interleave, swizzle in ((16, 0), (32, 32)):
        recipe = replace(_RANK_5, interleave=interleave, swizzle=swizzle)
        yield _record(f"interleave {interleave}", recipe)


def _make_dimensions() -> Iterator[Probe]:
    extents, box, strides = _RANK_5.extents, _RANK_5.box, _RANK_5.strides
    for rank in range(1, 6):
        recipe = TensorMap("f16", extents[:rank], box[:rank], strides=strides[: rank - 1])
        yield _record(f"rank {rank}", recipe)
    for index in range(5):
        for extent in (1, 0x12345678, 2**32):
            recipe = replace(_RANK_5, extents=_put(extents, index, extent))
            yield _record(f"extent {index} of {extent:#x}", recipe)
        yield _record(f"box {index} of 256", replace(_RANK_5, box=_put(box, index, 256)))
        for step in (2, 8):
            recipe = replace(_RANK_5, steps=_put((1,) * 5, index, step))
            yield _record(f"step {index} of {step}", recipe)
    for index in range(4):
        for stride in (0, 0x123456780, 2**40 - 16):
            recipe = replace(_RANK_5, strides=_put(strides, index, stride))
            yield _record(f"stride {index + 1} of {stride:#x}", recipe)


def _make_sizes() -> Iterator[Probe]:
    """Bit 85 depends on whether 128 KiB is reached: by the tensor, or by its allocation."""
    for rows, allocation in (
        (24, _SMALL_BYTES),
        (24, _LARGE_BYTES),
        (1023, _LARGE_BYTES),
        (1024, _LARGE_BYTES),
        (1025, _LARGE_BYTES),
    ):
        name = f"{rows} rows in {allocation >> 10} KiB"
        dense = replace(_PLAIN, extents=(64, rows))
        yield _record(f"dense, {name}", dense, allocation)
        padded = TensorMap("f16", (56, rows), (16, 4))
        yield _record(f"padded, {name}", padded, allocation)
        yield _record(f"sliding, {name}", add_digits(padded), allocation)
        yield _record(f"overlapping, {name}", add_overlap(padded), allocation)


def make_probes() -> Iterator[Probe]:
    yield from _make_sizes()
    yield from _make_options()
    yield from _make_dimensions()
