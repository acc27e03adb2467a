"""Triton kernels, whose PTX is known to work on hardware, and how to launch that PTX."""

import os
from dataclasses import dataclass
from pathlib import Path

os.environ.setdefault("TRITON_CACHE_DIR", str(Path.home() / ".cache/truchet-tests/triton"))

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.tools import ragged_tma


@triton.jit
def matmul(a, b, c, size_k, a_is_km: tl.constexpr, b_is_kn: tl.constexpr):
    """Takes tensor maps from the host, with each operand in either order."""
    bm: tl.constexpr = c.block_shape[0]
    bn: tl.constexpr = c.block_shape[1]
    bk: tl.constexpr = a.block_shape[0 if a_is_km else 1]
    m, n = tl.program_id(0) * bm, tl.program_id(1) * bn
    total = tl.zeros((bm, bn), tl.float32)
    for k in range(0, size_k, bk):
        left = a.load([k, m]).T if a_is_km else a.load([m, k])
        right = b.load([k, n]) if b_is_kn else b.load([n, k]).T
        total = tl.dot(left, right, total)
    c.store([m, n], total.to(c.dtype))


@triton.jit
def load_scaled(
    x,
    scales,
    size_k,
    first,
    k,
    element: tl.constexpr,
    block: tl.constexpr,
    height: tl.constexpr,
    bk: tl.constexpr,
):
    """A tile of bytes and its scales, both in row-major order."""
    per_byte: tl.constexpr = 2 if element == "e2m1" else 1
    row = first + tl.arange(0, height)[:, None]
    values = tl.load(x + (row * size_k + k) // per_byte + tl.arange(0, bk // per_byte))
    return values, tl.load(scales + (row * size_k + k) // block + tl.arange(0, bk // block))


@triton.jit
def describe_scaled(
    x,
    scales,
    rows,
    size_k,
    element: tl.constexpr,
    block: tl.constexpr,
    height: tl.constexpr,
    bk: tl.constexpr,
):
    """The maps of an operand and of its scales, which lie in tiles of 512 bytes."""
    per_byte: tl.constexpr = 2 if element == "e2m1" else 1
    width, tiles = size_k // per_byte, size_k // block // 4
    return tl.make_tensor_descriptor(
        x, [rows, width], [width, 1], [height, bk // per_byte]
    ), tl.make_tensor_descriptor(
        scales,
        [1, rows // 128, tiles, 2, 256],
        [rows * tiles * 4, tiles * 512, 512, 256, 1],
        [1, height // 128, bk // block // 4, 2, 256],
    )


@triton.jit
def copy_scaled(x, scales, first, step):
    high: tl.constexpr = scales.block_shape[1]
    deep: tl.constexpr = scales.block_shape[2]
    tiles = scales.load([0, first // 128, step * deep, 0, 0]).reshape(high, deep, 32, 4, 4)
    values = x.load([first, step * x.block_shape[1]])
    return values, tiles.trans(0, 3, 2, 1, 4).reshape(high * 128, deep * 4)


@triton.jit
def scaled_matmul(
    a,
    a_scales,
    b,
    b_scales,
    c,
    size_m,
    size_n,
    size_k,
    a_type: tl.constexpr,
    b_type: tl.constexpr,
    block: tl.constexpr,
    bn: tl.constexpr,
    bk: tl.constexpr,
    by_tma: tl.constexpr,
):
    m, n = tl.program_id(0) * 128, tl.program_id(1) * bn
    if by_tma:
        a_map, a_scale_map = describe_scaled(a, a_scales, size_m, size_k, a_type, block, 128, bk)
        b_map, b_scale_map = describe_scaled(b, b_scales, size_n, size_k, b_type, block, bn, bk)
    total = tl.zeros((128, bn), tl.float32)
    for step in range(size_k // bk):
        if by_tma:
            x, x_scales = copy_scaled(a_map, a_scale_map, m, step)
            y, y_scales = copy_scaled(b_map, b_scale_map, n, step)
        else:
            x, x_scales = load_scaled(a, a_scales, size_k, m, step * bk, a_type, block, 128, bk)
            y, y_scales = load_scaled(b, b_scales, size_k, n, step * bk, b_type, block, bn, bk)
        total = tl.dot_scaled(x, x_scales, a_type, y.T, y_scales, b_type, total)
    tl.store(c + (m + tl.arange(0, 128)[:, None]) * size_n + n + tl.arange(0, bn), total)


@triton.jit
def multiply_integers(a, b, c):
    at = tl.arange(0, 128)[:, None] * 128 + tl.arange(0, 128)
    tl.store(c + at, tl.dot(tl.load(a + at), tl.load(b + at).T, out_dtype=tl.int32))


@triton.jit
def move_rows(x, out, rows, size: tl.constexpr):
    """Gathers every seventh row, counting round, and scatters them in reverse."""
    source = tl.make_tensor_descriptor(x, [rows, 2 * size], [2 * size, 1], [1, size])
    target = tl.make_tensor_descriptor(out, [32, size], [size, 1], [1, size])
    order = tl.arange(0, 32)
    target.scatter(source.gather(order * 7 % 53, size), 31 - order, 0)


@triton.jit
def row_maxima(x, out, size: tl.constexpr):
    row = tl.program_id(0)
    tl.store(out + row, tl.max(tl.load(x + row * size + tl.arange(0, size))))


@triton.jit
def copy_a_sequence(x, out, start, length):
    """The map is a ragged one, whose first stride leads back only because addresses wrap."""
    most: tl.constexpr = 0x7FFF0000
    rows = tl.make_tensor_descriptor(
        x, [most, most, 2**30, 64], [2**34 - 64, 64, 64, 1], [1, 1, 32, 64]
    )
    tile = ragged_tma.load_ragged(rows, start, length, [0, 0])
    tl.store(out + tl.arange(0, 32)[:, None] * 64 + tl.arange(0, 64), tile)


@triton.jit
def matmul_with_device_maps(a, b, c, size_m, size_n, size_k, specialize: tl.constexpr):
    a = tl.make_tensor_descriptor(a, [size_m, size_k], [size_k, 1], [128, 64])
    b = tl.make_tensor_descriptor(b, [size_n, size_k], [size_k, 1], [128, 64])
    c = tl.make_tensor_descriptor(c, [size_m, size_n], [size_n, 1], [128, 128])
    m, n = tl.program_id(0) * 128, tl.program_id(1) * 128
    total = tl.zeros((128, 128), tl.float32)
    for k in tl.range(0, size_k, 64, warp_specialize=specialize):
        total = tl.dot(a.load([m, k]), b.load([n, k]).T, total)
    c.store([m, n], total.to(c.dtype))


@triton.jit
def persistent_matmul(a, b, c, size_m, size_n, size_k, specialize: tl.constexpr):
    bm: tl.constexpr = c.block_shape[0]
    bn: tl.constexpr = c.block_shape[1]
    rows, step = tl.cdiv(size_m, bm), tl.num_programs(0)
    tiles = rows * tl.cdiv(size_n, bn)
    for tile in tl.range(tl.program_id(0), tiles, step, flatten=True, warp_specialize=specialize):
        m, n = tile % rows * bm, tile // rows * bn
        total = tl.zeros((bm, bn), tl.float32)
        for k in range(0, size_k, a.block_shape[1]):
            total = tl.dot(a.load([m, k]), b.load([n, k]).T, total)
        c.store([m, n], total.to(c.dtype))


@triton.jit
def matmul_with_pointers(a, b, c, size_m, size_n, size_k, tile: tl.constexpr):
    """Loads by cp.async. A tile below 64 rows multiplies by mma.sync."""
    m = tl.program_id(0) * tile + tl.arange(0, tile)[:, None]
    n = tl.program_id(1) * tile + tl.arange(0, tile)[None, :]
    total = tl.zeros((tile, tile), tl.float32)
    for start in range(0, size_k, 32):
        k = start + tl.arange(0, 32)
        left = tl.load(a + m * size_k + k[None, :], (m < size_m) & (k[None, :] < size_k), 0.0)
        right = tl.load(b + n * size_k + k[:, None], (n < size_n) & (k[:, None] < size_k), 0.0)
        total = tl.dot(left, right, total)
    tl.store(c + m * size_n + n, total.to(c.dtype.element_ty), (m < size_m) & (n < size_n))


@triton.jit
def attention(q, k, v, out, length, scale):
    """Causal, for one head."""
    bm: tl.constexpr = q.block_shape[0]
    bn: tl.constexpr = k.block_shape[0]
    width: tl.constexpr = q.block_shape[1]
    m = tl.program_id(0) * bm
    queries = q.load([m, 0])
    peak = tl.full((bm,), float("-inf"), tl.float32)
    total = tl.zeros((bm,), tl.float32)
    result = tl.zeros((bm, width), tl.float32)
    for n in range(0, tl.minimum(m + bm, length), bn):
        scores = tl.dot(queries, k.load([n, 0]).T) * (scale * 1.4426950408889634)
        visible = m + tl.arange(0, bm)[:, None] >= n + tl.arange(0, bn)[None, :]
        scores = tl.where(visible, scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp2(scores - new_peak[:, None])
        correction = tl.exp2(peak - new_peak)
        total = total * correction + tl.sum(weights, 1)
        result = tl.dot(weights.to(v.dtype), v.load([n, 0]), result * correction[:, None])
        peak = new_peak
    out.store([m, 0], (result / total[:, None]).to(out.dtype))


TRITON_TYPES = {
    "u8": "u8",
    "i8": "i8",
    "i32": "i32",
    "f16": "fp16",
    "bf16": "bf16",
    "f32": "fp32",
    "e4m3": "fp8e4nv",
    "e5m2": "fp8e5",
}
ELEMENT_BYTES = {"f16": 2, "bf16": 2, "f32": 4, "e4m3": 1, "e5m2": 1}


@dataclass
class Pointer:
    """A matrix argument. `data` is a .npy file's name; without one the matrix is zero."""

    dtype: str
    shape: tuple[int, int]
    data: str | None = None

    def spec(self):
        rows, columns = self.shape
        return f"{self.dtype}:{self.data}" if self.data else f"{self.dtype}[{rows},{columns}]=0"


@dataclass
class Descriptor:
    matrix: Pointer
    block: tuple[int, int]


def describe_type(value):
    if isinstance(value, Descriptor):
        return f"tensordesc<{TRITON_TYPES[value.matrix.dtype]}[{value.block[0]},{value.block[1]}]>"
    if isinstance(value, Pointer):
        return "*" + TRITON_TYPES[value.dtype]
    return "fp32" if isinstance(value, float) else "i32"


def describe_values(name, value, descriptors):
    """Triton passes a descriptor as its map, its extents and its strides."""
    if isinstance(value, Pointer):
        return [f"{name}={value.spec()}"]
    if not isinstance(value, Descriptor):
        return [f"{name}={'f32' if isinstance(value, float) else 'i32'}:{value}"]
    meta = next(descriptors)
    box = "x".join(map(str, meta["block_size"]))
    swizzle = [0, 32, 64, 128][meta["swizzle"]]
    rows, columns = value.matrix.shape
    fields = [f"i32:{rows}", f"i32:{columns}", f"i64:{columns}", "i64:1"]
    return [f"{name}=tensormap:{box}:{swizzle}:{value.matrix.spec()}"] + [
        f"{name}{index}={field}" for index, field in enumerate(fields)
    ]


def prepare(folder, kernel, grid, arguments, constants=(), sm=90, **options):
    """Compiles a kernel into a folder, and returns the words that tell `truchet` to launch it."""
    constants = dict(constants)
    signature = {name: describe_type(value) for name, value in arguments.items()}
    aligned = {
        (index,): [["tt.divisibility", 16]]
        for index, value in enumerate(arguments.values())
        if isinstance(value, Pointer) or (isinstance(value, int) and value % 16 == 0)
    }
    source = ASTSource(
        kernel, signature | dict.fromkeys(constants, "constexpr"), constants, aligned
    )
    compiled = triton.compile(source, target=GPUTarget("cuda", sm, 32), options=options)
    path = Path(folder) / "kernel.ptx"
    path.write_text(compiled.asm["ptx"])

    metadata = compiled.metadata
    descriptors = iter(metadata.tensordesc_meta)
    values = [spec for item in arguments.items() for spec in describe_values(*item, descriptors)]
    scratch = metadata.global_scratch_size * grid[0] * grid[1]
    values += [f"scratch=u8[{scratch}]=0" if scratch else "scratch=none", "profile=none"]
    words = [path, "--grid", f"{grid[0]},{grid[1]}", "--smem", metadata.shared]
    return [str(word) for word in words] + [word for spec in values for word in ("--arg", spec)]
