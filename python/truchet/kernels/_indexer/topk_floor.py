"""Finds a floor: a score that the best k reach, and few others.

These only save time. The kernel counts what a floor lets through, and does not trust it.
"""

import math

import truchet as tr
from truchet.kernels._floats import FRACTION_BITS, invert_power
from truchet.kernels._indexer.topk_select import (
    BINS,
    CHUNK,
    DIGIT_BITS,
    THREADS,
    Reader,
    Selector,
    to_floor,
    to_level,
)
from truchet.layout import Layout

SAMPLE_RATIO = 16
"""The sample has at least one of so many scores."""
SAMPLE_RUN = 16
"""It takes so many neighbours at once, which are two sectors of 32 bytes."""

STEPS: int = BINS * BINS
"""Those of the even scale on which `measure_floor` counts: two digits."""
FIRST_STEP = 2.0**FRACTION_BITS
"""From here on the f32 numbers are the integers, so their low bits number the steps."""
LEAST_WIDTH, GREATEST_WIDTH = 2.0**-100, 2.0**100
"""Of that scale. They keep its step and the step's inverse normal numbers."""


def load_sample(row: tr.Tensor, start: tr.Int, length: tr.Int, size: tr.Int, i: tr.Tile) -> tr.Tile:
    """The elements `i` of a sample of that size, whose runs are spread evenly over the range."""
    spacing = tr.f32(length // SAMPLE_RUN - 1) / tr.f32(size // SAMPLE_RUN)
    run = tr.cdiv(start, SAMPLE_RUN) + ((i // SAMPLE_RUN).to(tr.f32) * spacing).to(tr.i32)
    return tr.load(row[run * SAMPLE_RUN + i % SAMPLE_RUN])


def estimate_floor(
    selector: Selector, row: tr.Tensor, start: tr.Int, length: tr.Int, k: tr.Int
) -> tr.Scalar:
    """A score that very probably `k` of a long row reach, and not many more."""
    chunks = tr.cdiv(length, SAMPLE_RATIO * CHUNK)
    one_for_each_thread = Layout(shape=(THREADS, CHUNK // THREADS), stride=(1, THREADS))

    def read_sample(n: tr.Int) -> tr.Tile:
        i = n * CHUNK + tr.arange(CHUNK).with_layout(one_for_each_thread)
        return load_sample(row, start, length, chunks * CHUNK, i)

    # The number of the best k that are in the sample, plus five standard deviations and a few.
    expected = tr.f32(k) * tr.f32(chunks * CHUNK) / tr.f32(length)
    rank = tr.i32(expected + 5 * tr.sqrt(expected)) + 4
    # A floor need not be exact, so it does without the last digit.
    return to_floor(selector.find_cut(read_sample, chunks, rank, digits=2).level)


def measure_floor(
    selector: Selector, read: Reader, chunks: tr.Int, k: tr.Int, sample: tr.Tile
) -> tr.Scalar:
    """A score that nearly always exactly `k` of the chunks reach.

    It is a radix select on an even scale round the `sample`. There two digits part nearly all
    scores, and the first spreads them over the bins. Their own bits would take three digits, and
    crowd a few bins, where atomics wait for each other.
    """
    is_finite = tr.abs(sample) < math.inf
    least = tr.where(is_finite, sample, math.inf).min().item()
    extent = tr.where(is_finite, sample, -math.inf).max().item() - least
    # The scale is 2 to 4 times as wide as the sample. A power of two makes its products exact.
    density = STEPS * invert_power(tr.clamp(4 * extent, LEAST_WIDTH, GREATEST_WIDTH))
    offset = tr.floor(FIRST_STEP + STEPS / 8 - least * density)
    last_step = tr.f32(FIRST_STEP + STEPS - 1).bits()

    def read_depths(n: tr.Int) -> tr.Tile:
        """How many steps each score is below the scale's top."""
        return last_step - tr.min((read(n) * density + offset).bits(), last_step)

    coarse = selector.find_bin(lambda n: read_depths(n) >> DIGIT_BITS, chunks, k)
    above = coarse.bin * BINS
    fine = selector.find_bin(lambda n: read_depths(n) - above, chunks, coarse.rank)
    step = (last_step - above - fine.bin).bits(tr.f32)
    # Scores are rounded to the nearest step.
    return to_floor(to_level((step - offset - 0.5) * invert_power(density)))
