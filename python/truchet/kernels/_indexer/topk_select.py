"""A radix select, and a compaction that keeps the order, by all the warps of a CTA together.

Scores are compared by their levels, which are integers in the same order.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import truchet as tr
from truchet.kernels._floats import INFINITY, MAGNITUDE, Real
from truchet.kernels._hardware import VECTOR_OF_32_BITS, WARP_LANES
from truchet.layout import Layout, make_layout

WARPS = 8
THREADS = WARPS * WARP_LANES
VECTOR = VECTOR_OF_32_BITS
VECTORS = 4
"""Those that a thread has of a chunk. Each gets one byte of an i32 in `_count_before`."""
CHUNK = THREADS * VECTORS * VECTOR
"""So many scores are in registers at once, and there is room for as many candidates."""

# A level has three digits: of 11 bits with the sign, of 11, and of 10.
DIGITS = 3
DIGIT_BITS = 11
BINS = 2**DIGIT_BITS

Reader = Callable[[tr.Int], tr.Tile]
"""Gives the chunk of this number."""


class Cut(NamedTuple):
    """The last score that is selected."""

    level: tr.Scalar
    ties: tr.Int
    """How many scores of that level are selected."""


class Crossing(NamedTuple):
    """Where the running count of a histogram reaches a rank."""

    bin: tr.Scalar
    rank: tr.Scalar
    """What is left of the rank within that bin."""


def spread(size: int) -> Layout:
    """The layout in which each warp has a run of elements, and its lanes 16 bytes in turn."""
    run = size // WARPS
    step = WARP_LANES * VECTOR
    threads = Layout(shape=(WARP_LANES, WARPS), stride=(VECTOR, run))
    values = Layout(shape=(VECTOR, run // step), stride=(1, step))
    return make_layout(threads, values)


def to_level(scores: Real) -> Real:
    """Both zeros have one level, and NaN has the highest."""
    magnitude = tr.min(scores.bits() & MAGNITUDE, INFINITY + 1)
    return tr.where(scores < 0, -magnitude, magnitude)


def to_floor(level: tr.Scalar) -> tr.Scalar:
    """The score at that level, but above -inf and not NaN."""
    level = tr.clamp(level, 1 - INFINITY, INFINITY)
    magnitude = tr.abs(level).bits(tr.f32)
    return tr.where(level < 0, -magnitude, magnitude)


class Selector:
    """A CTA's shared memory. `scores` and `indices` have the candidates that it holds."""

    def __init__(self) -> None:
        self.scores = tr.shared(tr.tile(tr.f32, CHUNK))
        self.indices = tr.shared(tr.tile(tr.i32, CHUNK))
        self._bins = tr.shared(tr.tile(tr.i32, BINS))
        self._totals = tr.shared(tr.tile(tr.i32, WARPS))
        self._crossing = tr.shared(tr.tile(tr.i32, 2))
        """Hands a `Crossing` to all threads."""

    def _scan_warps(self, totals: tr.Tile) -> tuple[tr.Tile, tr.Scalar]:
        """From a number for each warp: the sum of the warps before each, and of all."""
        self._totals[:] = totals
        in_every_thread = Layout(shape=(THREADS, WARPS), stride=(0, 1))
        every = tr.load(self._totals, layout=in_every_thread)
        before = tr.zeros((WARPS,), tr.i32)
        for warp in range(WARPS - 1):
            before += tr.where(tr.arange(WARPS) > warp, every[warp], 0)
        return before, every.sum()

    def _count_before(self, marks: tr.Tile, passed: tr.Int) -> tuple[tr.Tile, tr.Scalar]:
        """`passed` plus the marks before each element of a chunk, and before the next chunk."""
        ones = marks.to(tr.i32).reshape(WARPS, VECTORS, WARP_LANES, VECTOR)
        by_lane = ones.sum(3)
        # A lane's four counts take a byte each, so that one scan serves them all.
        shifts = 8 * tr.arange(VECTORS)[None, :]
        packed = (by_lane << shifts[:, :, None]).sum(1).cumsum(1)
        before_lane = ((packed[:, None, :] >> shifts[:, :, None]) & 0xFF) - by_lane
        by_step = (packed[:, -1][:, None] >> shifts) & 0xFF
        before_warp, total = self._scan_warps(by_step.sum(1))
        before_step = by_step.cumsum(1) - by_step + (before_warp + passed)[:, None]
        before_vector = before_lane + before_step[:, :, None]
        before = before_vector[:, :, :, None] + (ones.cumsum(3) - ones)
        return before.reshape(CHUNK), passed + total

    def append(self, marks: tr.Tile, scores: tr.Tile, indices: tr.Tile, held: tr.Int) -> tr.Scalar:
        """Keeps the marked ones after the `held`, while there is room. Counts them all."""
        places, total = self._count_before(marks, held)
        # A scatter drops the places outside its buffer.
        places = tr.where(marks, places, -1)
        self.scores[places] = scores
        self.indices[places] = indices
        return total

    def find_bin(self, read_bins: Reader, chunks: tr.Int, rank: tr.Int) -> Crossing:
        """Counts the chunks' elements by bin, and adds the counts up from bin 0 until `rank`.

        Elements outside the bins are not counted. If too few are inside, the bin is `BINS`.
        """
        self._bins[:] = 0
        self._crossing[:] = BINS
        for n in range(chunks):
            tr.atomic("add", self._bins[read_bins(n)], 1)

        # With neighbouring bins in each thread, one scan of the lanes serves them all.
        own = BINS // THREADS
        by_thread = Layout(shape=(THREADS, own), stride=(own, 1))
        counts = tr.load(self._bins, layout=by_thread).reshape(WARPS, WARP_LANES, own)
        by_lane = counts.sum(2)
        within_warp = by_lane.cumsum(1)
        before_warp, _ = self._scan_warps(within_warp[:, -1])
        rank_in_lane = (rank - before_warp)[:, None] - (within_warp - by_lane)
        is_passed = counts.cumsum(2) < rank_in_lane[:, :, None]
        bins = tr.arange(THREADS).reshape(WARPS, WARP_LANES) * own + is_passed.to(tr.i32).sum(2)
        # Only the one lane that crosses the rank has a place to store to.
        place = tr.where((rank_in_lane > 0) & (rank_in_lane <= by_lane), 0, -1)
        self._crossing[:1][place] = bins
        self._crossing[1:][place] = rank_in_lane - tr.where(is_passed, counts, 0).sum(2)
        return Crossing(tr.load(self._crossing[0]).item(), tr.load(self._crossing[1]).item())

    def find_cut(self, read: Reader, chunks: tr.Int, rank: tr.Int, digits: int = DIGITS) -> Cut:
        """Finds so many leading digits of the score of that rank, where the highest has rank 1."""

        def read_bins(highest: tr.Int, shift: tr.Int, n: tr.Int) -> tr.Tile:
            # Levels with other leading digits fall outside the bins, or after the cut.
            return highest - (to_level(read(n)) >> shift)

        level = tr.i32(0)
        for digit in tr.range(digits):
            shift = tr.max(32 - DIGIT_BITS - DIGIT_BITS * digit, 0)
            # Bin 0 counts the highest value. The first digit is signed, and the last is short.
            highest = (level >> shift) + tr.where(digit == 1, BINS - 1, BINS // 2 - 1)
            crossing, rank = self.find_bin(partial(read_bins, highest, shift), chunks, rank)
            level = (highest - crossing) << shift
        return Cut(level, ties=rank)

    def select(self, read: Reader, get_indices: Reader, chunks: tr.Int, k: tr.Int) -> tr.Scalar:
        """Keeps the best `k` of the chunks that `read` gives, and says how many there were."""
        cut = self.find_cut(read, chunks, k)
        ties = tr.where(cut.level > -INFINITY, cut.ties, 0)
        held = tr.i32(0)
        for n in range(chunks):
            scores = read(n)
            levels = to_level(scores)
            turns, passed = self._count_before(levels == cut.level, -ties)
            # The ties that are selected have negative turns, whose sign lifts them above the cut.
            held = self.append(levels - (turns >> 31) > cut.level, scores, get_indices(n), held)
            ties = -passed
        return held
