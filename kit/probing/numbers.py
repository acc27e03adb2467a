"""Inputs that are the same with every version of Python and NumPy, and floating-point formats."""

import hashlib
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Bits = NDArray[np.uint64]
Reals = NDArray[np.float64]


def draw_words(seed: str, count: int) -> Bits:
    return np.frombuffer(hashlib.shake_128(seed.encode()).digest(8 * count), np.uint64)


def draw(seed: str, count: int, bound: int) -> NDArray[np.int64]:
    """Random integers below `bound`."""
    return (draw_words(seed, count) % np.uint64(bound)).astype(np.int64)


def pack(values: ArrayLike, size: int) -> bytes:
    """The bytes of integers, each cut to `size` bytes."""
    return np.asarray(values).astype(f"<u{size}").tobytes()


@dataclass(frozen=True)
class Format:
    exponent: int
    fraction: int

    @property
    def size(self) -> int:
        return (1 + self.exponent + self.fraction) // 8

    @property
    def bias(self) -> int:
        return (1 << self.exponent - 1) - 1

    @property
    def sign(self) -> int:
        return 1 << (self.exponent + self.fraction)

    @property
    def infinity(self) -> int:
        return self.sign - (1 << self.fraction)

    def encode(self, value: float) -> int:
        """The bits of zero or a normal number, rounded toward zero."""
        if value == 0:
            return 0
        mantissa, power = math.frexp(abs(value))
        fraction = int((2 * mantissa - 1) * 2**self.fraction)
        return (value < 0) * self.sign | (int(power) - 1 + self.bias) << self.fraction | fraction

    def decode(self, data: bytes) -> Reals:
        bits = np.frombuffer(data, f"<u{self.size}").astype(np.uint64)
        fraction = (bits & np.uint64(2**self.fraction - 1)) / 2.0**self.fraction
        power = (bits >> np.uint64(self.fraction)).astype(np.int64) & (2**self.exponent - 1)
        # e4m3 has no infinity, and one NaN of each sign.
        special = (power == 2**self.exponent - 1) & ((self.exponent != 4) | (fraction == 0.875))
        finite = np.ldexp(fraction + (power > 0), np.maximum(power * ~special, 1) - self.bias)
        magnitude = np.where(special, np.where(fraction, np.nan, np.inf), finite)
        return np.where(bits & np.uint64(self.sign), -magnitude, magnitude)

    def get_ulp(self, values: Reals) -> Reals:
        power = np.where(values == 0, -self.bias, np.frexp(values)[1] - 1)
        units: Reals = np.ldexp(1.0, np.maximum(power, 1 - self.bias) - self.fraction)
        return units

    def draw(self, seed: str, count: int, lowest: int, highest: int, sparse: bool = False) -> Bits:
        """Numbers with exponents in a range. Sparse ones end in zeros, so many are ties."""
        lowest, highest = max(lowest, -self.bias), min(highest, self.bias)
        powers = draw(seed + "e", count, highest - lowest + 1) + lowest + self.bias
        fractions = draw(seed + "f", count, 2**self.fraction)
        if sparse:
            zeros = draw(seed + "z", count, self.fraction)
            fractions = fractions >> zeros << zeros
        signs = draw(seed + "s", count, 2).astype(np.uint64) * np.uint64(self.sign)
        return (powers << self.fraction | fractions).astype(np.uint64) | signs

    def draw_integers(self, seed: str, count: int, largest: int = 3) -> Bits:
        """Numbers whose products add up exactly, in any order."""
        table = np.array([self.encode(n) for n in range(-largest, largest + 1)], np.uint64)
        return table[draw(seed, count, len(table))]

    def get_edges(self) -> list[int]:
        one, smallest = self.encode(1), 1 << self.fraction
        quiet = self.infinity | smallest >> 1
        positive = [0, one, self.infinity, quiet | 1, 1, smallest, self.infinity - 1]
        negative = [0, one, self.infinity, self.infinity | 1, smallest - 1]
        return positive + [self.sign | bits for bits in negative]


FORMATS = {
    "e4m3": Format(4, 3),
    "e5m2": Format(5, 2),
    "f16": Format(5, 10),
    "bf16": Format(8, 7),
    "tf32": Format(8, 23),
    "f32": Format(8, 23),
    "f64": Format(11, 52),
}


def draw_small(type: str, seed: str, count: int) -> bytes:
    """The bytes of small integers, in any type."""
    if type in FORMATS:
        return pack(FORMATS[type].draw_integers(seed, count), FORMATS[type].size)
    return pack(draw(seed, count, 7) - 3, int(type[1:]) // 8)
