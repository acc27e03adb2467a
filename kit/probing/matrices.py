"""ldmatrix, stmatrix, movmatrix, mma.sync and wmma."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from probing.numbers import FORMATS, draw, draw_small, draw_words, pack
from probing.probe import (
    Probe,
    Tolerance,
    fill_shared,
    load_registers,
    read_input,
    registers,
    store_registers,
    write_output,
)

_HALVES = pack(np.arange(1, 257), 2)
_SCATTER = "mul.lo.u32 %r8, %t, 11;\nand.b32 %r8, %r8, 31;\nmad.lo.u32 %r8, %r8, 16, %smem;\n"
_BITS = {"b1": 1, "s4": 4, "u4": 4, "s8": 8, "u8": 8, "s32": 32}
_BITS |= {type: 8 * format.size for type, format in FORMATS.items()}

_MMAS = """
m16n8k8 f32.f16.f16, m16n8k16 f32.f16.f16, m16n8k8 f16.f16.f16, m16n8k16 f16.f16.f16,
m16n8k8 f32.bf16.bf16, m16n8k16 f32.bf16.bf16, m16n8k4 f32.tf32.tf32, m16n8k8 f32.tf32.tf32,
m16n8k16 f32.e4m3.e5m2, m16n8k32 f32.e4m3.e4m3, m16n8k32 f32.e5m2.e4m3, m16n8k32 f16.e4m3.e4m3,
m8n8k16 s32.s8.u8, m16n8k16 s32.s8.s8, m16n8k32 s32.u8.s8, m16n8k32 s32.u8.u8,
m8n8k4 f64.f64.f64, m16n8k4 f64.f64.f64, m16n8k8 f64.f64.f64, m16n8k16 f64.f64.f64
"""


def _make_transfers() -> Iterator[Probe]:
    for count, transposes in itertools.product((1, 2, 4), ("", ".trans")):
        form, list = f"sync.aligned.m8n8.x{count}{transposes}.shared.b16", registers(0, count)
        body = f"{read_input(512)}{_SCATTER}ldmatrix.{form} {list}, [%r8];\n"
        body += store_registers(0, count)
        yield Probe(f"ldmatrix.x{count}{transposes}", body, _HALVES, bytes(128 * count), word=2)
        body = f"{fill_shared(512)}{load_registers(0, count)}{_SCATTER}"
        body += f"stmatrix.{form} [%r8], {list};\n{write_output(512)}"
        yield Probe(f"stmatrix.x{count}{transposes}", body, _HALVES, bytes(512), word=2)
    body = load_registers(0, 1) + "movmatrix.sync.aligned.m8n8.trans.b16 %r1, %r0;\n"
    yield Probe("movmatrix", body + store_registers(1, 1), _HALVES, bytes(128), word=2)


def _get_sizes(shape: str) -> tuple[int, int, int]:
    m, n, k = map(int, shape[1:].replace("n", "k").split("k"))
    return m, n, k


def _multiply(
    name: str,
    shape: str,
    types: Sequence[str],
    draw_operand: Callable[[str, str, int], bytes],
    qualifier: str = "",
    tolerance: Tolerance | None = None,
) -> Probe:
    m, n, k = _get_sizes(shape)
    kind, bits = ("d", 64) if types[0] == "f64" else ("r", 32)
    body, data, lists = "", b"", []
    for index, (type, elements) in enumerate(zip(types, (m * n, m * k, n * k), strict=True)):
        count = elements * _BITS[type] // 32 // bits
        body += load_registers(8 * index, count, len(data), kind)
        data += draw_operand(type, f"{name}{index}", elements)
        lists.append(registers(8 * index, count, kind))
    form = f"{shape}.row.col{qualifier}.{'.'.join(types)}.{types[0]}"
    body += f"mma.sync.aligned.{form} {', '.join(lists)}, {lists[0]};\n"
    size = m * n * _BITS[types[0]] // 8
    body += store_registers(0, size * 8 // 32 // bits, kind)
    return Probe(f"mma {name}", body, data, bytes(size), tolerance=tolerance)


def _draw_near_one(type: str, seed: str, count: int) -> bytes:
    return pack(FORMATS[type].draw(seed, count, -3, -1), FORMATS[type].size)


def _draw_overflowing(type: str, seed: str, count: int) -> bytes:
    if type == "s32":
        return pack(2**31 - 2**14 + draw(seed, count, 2**15), 4)
    return pack(draw_words(seed, count), 1)


def _make_products() -> Iterator[Probe]:
    for name in map(str.strip, _MMAS.split(",")):
        shape, types = name.split()[0], name.split()[1].split(".")
        yield _multiply(name, shape, types, draw_small)
        if types[0] == "s32":
            for qualifier in ("", ".satfinite"):
                yield _multiply(
                    f"{name} overflow{qualifier}", shape, types, _draw_overflowing, qualifier
                )
            continue
        # Every term is below one, and may lose a unit in the last place of that.
        result = FORMATS[types[0]]
        lost = (_get_sizes(shape)[2] + 1) * 2.0 ** -max(result.fraction, 23)
        tolerance = Tolerance.of_sum(types[0], lost)
        yield _multiply(f"{name} rounding", shape, types, _draw_near_one, tolerance=tolerance)


def _make_fragments() -> Iterator[Probe]:
    """The ISA does not say which elements wmma gives a thread, but kernels come to rely on it."""
    fragments = [("m16n16k8", "tf32", 4, 4), ("m8n8k4", "f64", 1, 1)]
    for shape, a, b in (("m16n16k16", 4, 4), ("m32n8k16", 8, 2), ("m8n32k16", 2, 8)):
        fragments += [(shape, "f16", 8, 8), (shape, "bf16", a, b), (shape, "s8", a // 2, b // 2)]
    for shape, type, a, b in fragments:
        sums = {"f16": ("f16", 4), "s8": ("s32", 8), "f64": ("f64", 2)}.get(type, ("f32", 8))
        kind = "d" if type == "f64" else "r"
        for matrix, (element, count) in zip("abc", ((type, a), (type, b), sums), strict=True):
            # An element's value is its index, or for bytes half of that and its parity.
            size = _BITS[element] // 8
            data = pack(np.arange(1024) if size > 1 else np.arange(1024) % 251, size)
            for layout in ("row", "col"):
                form = f"{matrix}.sync.aligned.{layout}.{shape}.global.{element}"
                body = f"wmma.load.{form} {registers(0, count, kind)}, [%in], 32;\n"
                body += store_registers(0, count, kind)
                output = bytes(32 * count * max(size, 4))
                name = f"wmma.load.{matrix}.{layout}.{shape}.{element}"
                yield Probe(name, body, data, output, word=size)


def make_probes() -> Iterator[Probe]:
    yield from _make_transfers()
    yield from _make_products()
    yield from _make_fragments()
