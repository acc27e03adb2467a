"""Random operands in the block-scaled formats, with their exact values."""

import ml_dtypes
import numpy as np

E4M3, E5M2, E2M1 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn
E8M0 = ml_dtypes.float8_e8m0fnu
PACKED = np.dtype([("float4_e2m1fn_x2", "u1")])

# The types of a and b, and the block.
FORMATS = {
    "mxfp8": (E4M3, E5M2, 32),
    "mxfp4": (E2M1, E2M1, 32),
    "nvfp4": (E2M1, E2M1, 16),
    "fp8 by fp4": (E4M3, E2M1, 32),
    "fp4 by fp8": (E2M1, E4M3, 32),
}


def to_blocked(scales):
    """Tiles of 128 by 4, in which scale s of row r is at 16 * (r % 32) + 4 * (r // 32) + s."""
    *batch, rows, blocks = scales.shape
    padding = [(0, 0)] * len(batch) + [(0, -rows % 128), (0, -blocks % 4)]
    padded = np.pad(scales.view(np.uint8), padding)
    tiles = padded.reshape(*batch, -(-rows // 128), 4, 32, -(-blocks // 4), 4).swapaxes(-4, -2)
    return np.ascontiguousarray(tiles).reshape(*batch, -1).view(scales.dtype)


def place(x, offset):
    """A copy that starts so many bytes after a multiple of 32."""
    room = np.empty(x.nbytes + 64, np.uint8)
    start = -room.ctypes.data % 32 + offset
    copy = room[start : start + x.nbytes].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


class Operand:
    """`[..., rows, K]`. The scales of e8m0 are powers of two with these `exponents`."""

    def __init__(self, shape, dtype, block, exponents=(-3, 3)):
        random = np.random.default_rng([*shape, block])
        *outer, depth = shape
        codes = random.integers(0, 16, shape, np.uint8)
        numbers = codes.view(E2M1).astype(np.float64)
        packs = dtype is E2M1
        self.values = (
            (codes[..., ::2] | codes[..., 1::2] << 4).view(PACKED)
            if packs
            else numbers.astype(dtype)
        )
        self.values = place(self.values, 0)
        blocks = (*outer, -(-depth // block))
        if block == 32:
            self.scales = (2.0 ** random.integers(*exponents, blocks, endpoint=True)).astype(E8M0)
        else:
            self.scales = random.integers(0, 0x7F, blocks, np.uint8).view(E4M3)
        self.blocked = to_blocked(self.scales)
        self.exact = numbers * self.scales.astype(np.float64)[..., np.arange(depth) // block]


def make_operands(format, m, n, k):
    a, b, block = FORMATS[format]
    return Operand((m, k), a, block), Operand((n, k), b, block)


def assert_product(c, a, b, factor=1.0):
    """Allows a few roundings to f32 of the terms' magnitudes, and the result's own."""
    expected = factor * (a.exact @ b.exact.mT)
    bound = 2**-21 * factor * (abs(a.exact) @ abs(b.exact.mT))
    bound += ml_dtypes.finfo(c.dtype).eps.item() * abs(expected) / 2
    assert c.shape == expected.shape
    assert (abs(c.astype(np.float64) - expected) <= bound).all()
