"""Warpgroup MMA: its descriptors, types, options and rounding."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from probing.chips import Feature
from probing.numbers import FORMATS, draw, draw_small, draw_words, pack
from probing.probe import Probe, Tolerance, load_registers, read_input, registers, store_registers

_ROW_BYTES = 32
_A_BYTES = 64 * _ROW_BYTES
_FLOATS = [("f32", t, t) for t in ("f16", "bf16", "tf32")] + [("f16", "f16", "f16")]
_FLOATS += [(d, a, b) for d in ("f32", "f16") for a in ("e4m3", "e5m2") for b in ("e4m3", "e5m2")]
_INTEGERS = [("s32", a, b) for a in ("s8", "u8") for b in ("s8", "u8")]


def _get_size(type: str) -> int:
    return FORMATS[type].size if type in FORMATS else int(type[1:]) // 8


def _describe(
    start: int, leading: int = 128, stride: int = 256, swizzle: int = 0, base: int = 0
) -> int:
    """A descriptor, less the address of shared memory. The defaults suit `_to_core_matrices`."""
    mode = (0, 128, 64, 32).index(swizzle)
    return start >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | base << 49 | mode << 62


def _to_core_matrices(rows: bytes) -> bytes:
    """Rearranges rows of 32 bytes into blocks of 8 rows of 16 bytes."""
    return np.frombuffer(rows, np.uint8).reshape(-1, 8, 2, 16).swapaxes(1, 2).tobytes()


def _multiply(
    name: str,
    types: tuple[str, str, str],
    n: int,
    shared: bytes,
    a: int | bytes,
    b: int,
    *,
    c: bytes | None = None,
    scales: tuple[int, int] = (1, 1),
    transposes: tuple[int, ...] = (0, 0),
    qualifier: str = "",
    repeats: int = 1,
    word: int = 4,
    tolerance: Tolerance | None = None,
) -> Probe:
    """`a` is a descriptor, or the bytes of each thread's registers. `c` is the latter too."""
    count = n * _get_size(types[0]) // 8
    body = read_input(len(shared)) + "shr.u32 %r0, %smem, 4;\ncvt.u64.u32 %d0, %r0;\n"
    body += f"add.u64 %d2, %d0, {b:#x};\n"
    data = shared + (c or draw_small(types[0], name, 64 * n))
    body += load_registers(8, count, len(shared))
    if isinstance(a, int):
        body += f"add.u64 %d1, %d0, {a:#x};\n"
        operands = "%d1, %d2, %p0"
    else:
        body += load_registers(0, 4, len(data))
        data += a
        operands = registers(0, 4) + ", %d2, %p0"
        transposes = transposes[1:]
    flags = [*(scales if types[0] != "s32" else ()), *(transposes if "16" in types[1] else ())]
    shape = f"m64n{n}k{_ROW_BYTES // _get_size(types[1])}{qualifier}"
    operands = ", ".join([registers(8, count), operands, *map(str, flags)])
    multiply = f"wgmma.mma_async.sync.aligned.{shape}.{'.'.join(types)} {operands};\n"
    body += f"""setp.ne.u32 %p0, {int(c is not None)}, 0;
wgmma.fence.sync.aligned;
{multiply * repeats}wgmma.commit_group.sync.aligned;
wgmma.wait_group.sync.aligned 0;
{store_registers(8, count)}"""
    return Probe(
        f"wgmma {name}",
        body,
        data,
        bytes(512 * count),
        threads=128,
        word=word,
        tolerance=tolerance,
        needs=Feature.WGMMA,
    )


def _make_descriptors() -> Iterator[Probe]:
    """One operand is the identity, and each element of the other holds its own address."""
    types = ("f32", "f16", "f16")
    identity = _to_core_matrices(pack(np.eye(64, 16) * FORMATS["f16"].encode(1), 2))
    shared = identity + pack(0x2000 + np.arange(8192), 2)
    for swizzle in (0, 32, 64, 128):
        atom = 8 * (swizzle or 16)
        layouts = [(0, atom, 2 * atom, 0), (0, 3 * atom, atom, 0), (0, 0, 0, 0)]
        layouts += [(start, 2 * atom, atom, 0) for start in (16, 32, 96, 128, 400)]
        layouts += [(0, 144, 400, 0), (384, 2 * atom, atom, 3), (32, 2 * atom, atom, 5)]
        for index, (start, leading, stride, base) in enumerate(layouts):
            descriptor = _describe(_A_BYTES + start, leading, stride, swizzle, base)
            for transposed, major in enumerate(("K", "MN")):
                name = f"{major}-major, swizzle {swizzle}, start {start}, LBO {leading}, "
                name += f"SBO {stride}, base {base}"
                n = max(swizzle // 2 * transposed, 8) + 8
                flags = (0, transposed)
                yield _multiply(
                    f"B {name}", types, n, shared, _describe(0), descriptor, transposes=flags
                )
                if index in (0, 1, 4):
                    flags = (transposed, 0)
                    yield _multiply(
                        f"A {name}", types, 16, shared, descriptor, _describe(0), transposes=flags
                    )


def _make_types() -> Iterator[Probe]:
    b = _describe(_A_BYTES)
    for types in _FLOATS + _INTEGERS:
        name = ".".join(types)
        rows = [
            draw_small(t, name + t + side, 2048 // _get_size(t))
            for t, side in zip(types[1:], "ab", strict=True)
        ]
        shared, c = b"".join(rows), draw_small(types[0], name, 64 * 8)
        yield _multiply(name, types, 8, shared, _describe(0), b)
        yield _multiply(
            f"{name} twice, A in registers", types, 8, shared, rows[0], b, c=c, repeats=2
        )
        if types[0] == "f32" and types[1] == types[2]:
            for scales in ((-1, 1), (1, -1), (-1, -1)):
                yield _multiply(
                    f"{name} scaled by {scales}", types, 8, shared, rows[0], b, c=c, scales=scales
                )
    shared = draw_small("bf16", "wide", 1024) + draw_small("bf16", "wide", 16 * 8) * 32
    yield _multiply("of 256 columns", ("f32", "bf16", "bf16"), 256, shared, _describe(0), b)
    shared, c = (
        pack(draw_words("overflow", 4096), 1),
        pack(2**31 - 2**14 + draw("c", 512, 2**15), 4),
    )
    for qualifier in ("", ".satfinite"):
        yield _multiply(
            f"overflow{qualifier}",
            _INTEGERS[0],
            8,
            shared,
            _describe(0),
            b,
            c=c,
            qualifier=qualifier,
        )


def _get_places() -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The row and the column of each accumulator element, thread by thread, for 8 columns."""
    thread, index = np.divmod(np.arange(512), 4)
    return thread // 32 * 16 + thread % 32 // 4 + index // 2 * 8, thread % 4 * 2 + index % 2


def _make_rounding() -> Iterator[Probe]:
    """The ISA leaves the order and the rounding of the sum open.

    Each term may lose a unit in the last place of the largest, and the sum one of its own. Terms
    keep the 23 bits of f32, or 13 when the operands are fp8.
    """
    for types in _FLOATS:
        if types[1] != types[2]:
            continue
        result, operand = FORMATS[types[0]], FORMATS[types[1]]
        depth, name = _ROW_BYTES // operand.size, ".".join(types)
        a, b = (operand.draw(name + str(rows), rows * depth, -4, 2) for rows in (64, 8))
        c = pack(result.draw(name, 512, -4, 7), result.size)
        shared = _to_core_matrices(pack(np.concatenate([a, b]), operand.size))

        # A tf32 operand's low 13 bits are not read.
        kept = np.uint64(0xFFFFE000 if types[1] == "tf32" else 0xFFFF)
        x, y = (operand.decode(pack(v & kept, operand.size)).reshape(-1, depth) for v in (a, b))
        rows, columns = _get_places()
        largest = np.maximum(abs(x[rows] * y[columns]).max(axis=1), abs(result.decode(c)))
        lost = (depth + 1) * largest * 2.0 ** (-13 if operand.size == 1 else -23)
        tolerance = Tolerance.of_sum(types[0], lost)
        yield _multiply(
            f"{name} rounding",
            types,
            8,
            shared,
            _describe(0),
            _describe(_A_BYTES),
            c=c,
            tolerance=tolerance,
        )

        # One product an element, which leaves nothing open.
        edges = np.array([e for e in operand.get_edges() if e != operand.infinity - 1], np.uint64)
        single = np.zeros((72, depth), np.uint64)
        single[:, 1] = np.concatenate([np.resize(edges, 64), edges[[0, 1, 2, 3, 7, 8, 9, 10]]])
        shared = _to_core_matrices(pack(single, operand.size))
        yield _multiply(
            f"{name} on edge values",
            types,
            8,
            shared,
            _describe(0),
            _describe(_A_BYTES),
            word=result.size,
        )


def make_probes() -> Iterator[Probe]:
    yield from _make_descriptors()
    yield from _make_types()
    yield from _make_rounding()
