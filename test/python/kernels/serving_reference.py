"""Caches that hold NaN wherever no key lives, and what appending to them must give."""

import ml_dtypes
import numpy as np

E4M3 = ml_dtypes.float8_e4m3fn
E4M3_MAX = 448
WILD = [-1, -(2**31), 2**31 - 1, 2**30, 0, 1]


def i32(values):
    return np.array(values, np.int32)


def find_offsets(lengths):
    return i32(np.cumsum([0, *lengths]))


class Slots:
    """Where each sequence's keys go: in a shuffled row of `room` slots, or in shuffled pages."""

    def __init__(self, lengths, room, page=None, shuffles_rows=False):
        rng, count = np.random.default_rng(room), len(lengths)
        self.page = page
        self.rows = i32(rng.permutation(count + 1)[1:]) if shuffles_rows else None
        self.table = None
        self.shape = count + shuffles_rows, room
        if page is not None:
            width = -(-room // page)
            self.table = i32(1 + rng.permutation(self.shape[0] * width)).reshape(-1, width)
            self.shape = self.table.size + 1, page
            for b, length in enumerate(lengths):
                unused = self.table[self.find_row(b), -(-length // page) :]
                unused[:] = rng.choice(WILD, len(unused))

    def find_row(self, b):
        return b if self.rows is None else self.rows[b]

    def find(self, b, slots):
        if self.page is None:
            return self.find_row(b), slots
        return self.table[self.find_row(b), slots // self.page], slots % self.page

    def fill(self, sequences, starts=None):
        """A cache with these [keys, heads, D], each from its start."""
        cache = np.full((*self.shape, *sequences[0].shape[1:]), np.nan, sequences[0].dtype)
        for b, x in enumerate(sequences):
            cache[self.find(b, np.arange(len(x)) + (0 if starts is None else starts[b]))] = x
        return cache


def make_rotary_tables(positions, pairs, dtype=np.float32):
    angles = np.random.default_rng(pairs).uniform(0, 2 * np.pi, (positions, pairs))
    return np.cos(angles).astype(dtype), np.sin(angles).astype(dtype)


def rotate(x, cos, sin, positions, interleaved):
    """[tokens, heads, D] in float64, as a product of complex numbers."""
    pairs = cos.shape[1]
    real = 2 * np.arange(pairs) if interleaved else np.arange(pairs)
    imaginary = real + (1 if interleaved else pairs)
    x, turn = x.astype(np.float64), cos.astype(np.float64) + 1j * sin.astype(np.float64)
    turned = (x[..., real] + 1j * x[..., imaginary]) * turn[positions, None]
    x[..., real], x[..., imaginary] = turned.real, turned.imag
    return x


def quantize(x, descale):
    """[tokens, heads, D] by a descale for each head."""
    return np.clip(x.astype(np.float32) / descale[:, None], -E4M3_MAX, E4M3_MAX).astype(E4M3)
