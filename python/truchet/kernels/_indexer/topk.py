"""Selects the largest scores of each row, reading the row about once.

A CTA has one row. From a sample it estimates a floor that somewhat more than k scores reach, and
one pass keeps those candidates in shared memory. A radix select among them finds the k-th score.
If the floor lets too few or too many through, as when all scores are equal, the radix select reads
the row itself. Every compaction keeps the order, so neither the sample nor the schedule shows in
the result.
"""

import math
from collections.abc import Callable
from typing import Any

import truchet as tr
from truchet.kernels._indexer.ranges import KeyRanges
from truchet.kernels._targets import TARGETS

MOST_SELECTED = 2048

_WARPS = 8
_CHUNK = 4096
"""So many scores are in registers at once, and there is room for as many candidates."""
_BINS = 2048
_SAMPLED = 16
"""The sample has at least one of so many scores, and takes them in runs as long."""
_INFINITY = 0x7F800000
"""The level of infinity."""

_Reader = Callable[[Any], Any]


def _spread(size: int) -> str:
    """The layout in which each warp has a run of elements, and its lanes 16 bytes in turn."""
    run = size // _WARPS
    return f"((32,{_WARPS}),(4,{run // 128})):((4,{run}),(1,128))"


def _to_level(score: Any) -> Any:
    """An integer in the order of the scores, with one for both zeros and the highest for NaN."""
    size = tr.min(score.bits() & 0x7FFFFFFF, _INFINITY + 1)
    return tr.where(score < 0, -size, size)


def _to_floor(level: Any) -> Any:
    """The score at that level, but above -inf and not NaN."""
    level = tr.clamp(level, 1 - _INFINITY, _INFINITY)
    size = tr.abs(level).bits(tr.f32)
    return tr.where(level < 0, -size, size)


class _Selector:
    """A CTA's shared memory, and the steps that all its warps take together."""

    def __init__(self) -> None:
        self.scores = tr.shared(tr.tile(tr.f32, _CHUNK))
        self.indices = tr.shared(tr.tile(tr.i32, _CHUNK))
        self._bins = tr.shared(tr.tile(tr.i32, _BINS))
        self._totals = tr.shared(tr.tile(tr.i32, _WARPS))
        self._crossing = tr.shared(tr.tile(tr.i32, 2))

    def _scan_warps(self, totals: Any) -> tuple[Any, Any]:
        """The sum of the warps before each, and of all."""
        self._totals[:] = totals
        every = tr.load(self._totals, layout=f"({32 * _WARPS},{_WARPS}):(0,1)")
        before = sum(tr.where(tr.arange(_WARPS) > w, every[w], 0) for w in range(_WARPS - 1))
        return before, every.sum()

    def _count_before(self, marks: Any, passed: Any) -> tuple[Any, Any]:
        """How many marks come before each of a chunk's, and before the next chunk."""
        ones = marks.to(tr.i32).reshape(_WARPS, 4, 32, 4)
        counts, shifts = ones.sum(3), 8 * tr.arange(4)[None, :]
        # A lane's four counts take a byte each, so that one scan serves them all.
        packed = (counts << shifts[:, :, None]).sum(1).cumsum(1)
        lanes = ((packed[:, None, :] >> shifts[:, :, None]) & 255) - counts
        runs = (packed[:, -1][:, None] >> shifts) & 255
        warps, total = self._scan_warps(runs.sum(1))
        first = lanes + (runs.cumsum(1) - runs + (warps + passed)[:, None])[:, :, None]
        return (first[:, :, :, None] + (ones.cumsum(3) - ones)).reshape(_CHUNK), passed + total

    def append(self, marks: Any, scores: Any, indices: Any, held: Any) -> Any:
        """Keeps the marked ones after the `held`, while there is room. Counts them all."""
        places, held = self._count_before(marks, held)
        places = tr.where(marks, places, -1)
        self.scores[places] = scores
        self.indices[places] = indices
        return held

    def find_cut(self, read: _Reader, chunks: Any, rank: Any, digits: int = 3) -> tuple[Any, Any]:
        """The level of the score of that rank, counting from 1, and its rank among its equals."""
        cut = tr.i32(0)
        for digit in tr.range(digits):
            # The digits have 11 bits with the sign, 11 and 10. Bin 0 counts the highest value.
            low = tr.max(21 - 11 * digit, 0)
            top = (cut >> low) + tr.where(digit == 1, 2047, 1023)
            self._bins[:] = 0
            for n in range(chunks):
                # Levels with other leading digits fall outside the bins, or after the cut.
                place = top - (_to_level(read(n)) >> low)
                tr.atomic("add", self._bins[place], 1)
            counts = tr.load(self._bins, layout=_spread(_BINS)).reshape(_WARPS, -1)
            within = counts.cumsum(1)
            warps, _ = self._scan_warps(within[:, -1])
            left = (rank - warps)[:, None] - (within - counts)
            crosses = (left > 0) & (left <= counts)
            place = tr.where(crosses, 0, -1).reshape(_BINS)
            self._crossing[:1][place] = tr.arange(_BINS)
            self._crossing[1:][place] = left.reshape(_BINS)
            cut, rank = (top - tr.load(self._crossing[0])) << low, tr.load(self._crossing[1])
        return cut, rank

    def select(self, read: _Reader, name: _Reader, chunks: Any, k: Any) -> Any:
        """Keeps the best `k` of the chunks that `read` gives, with the indices from `name`."""
        cut, quota = self.find_cut(read, chunks, k)
        quota = tr.where(cut > -_INFINITY, quota, 0)
        held = tr.i32(0)
        for n in range(chunks):
            scores = read(n)
            levels = _to_level(scores)
            turns, passed = self._count_before(levels == cut, -quota)
            # Ties within the quota have negative turns, and that lifts them above the cut.
            held = self.append(levels - (turns >> 31) > cut, scores, name(n), held)
            quota = -passed
        return held

    def estimate_floor(self, row: tr.Tensor, start: Any, length: Any, k: Any) -> Any:
        """A score that very probably `k` of a long row reach, and not many more."""
        chunks = tr.cdiv(length, _SAMPLED * _CHUNK)
        runs = chunks * (_CHUNK // _SAMPLED)
        step = tr.f32(length // _SAMPLED - 1) / tr.f32(runs)

        def read(n: Any) -> Any:
            i = n * _CHUNK + tr.arange(_CHUNK).with_layout(
                f"({32 * _WARPS},{_CHUNK // 32 // _WARPS}):(1,{32 * _WARPS})"
            )
            run = tr.cdiv(start, _SAMPLED) + ((i // _SAMPLED).to(tr.f32) * step).to(tr.i32)
            return tr.load(row[run * _SAMPLED + i % _SAMPLED])

        expected = tr.f32(k) * tr.f32(chunks * _CHUNK) / tr.f32(length)
        rank = tr.i32(expected + 5 * tr.sqrt(expected)) + 4
        return _to_floor(self.find_cut(read, chunks, rank, digits=2)[0])


@tr.kernel(
    example={
        "scores": "f32[1,4,8192]",
        "indices": "i32[1,4,2048]",
        "selected": "f32[1,4,2048]",
        "offset": 8188,
    },
    targets=TARGETS,
)
def indexer_topk(
    scores: tr.Tensor,
    indices: tr.Tensor,
    selected: tr.Tensor,
    starts: tr.Tensor | None = None,
    ends: tr.Tensor | None = None,
    ratio: int = 1,
    offset: int = 0,
    *,
    registers: int = 128,
) -> None:
    """indices[B,Sq,k], selected[B,Sq,k] = the k largest of each row's range of scores[B,Sq,Sk]

    The ranges are those of `indexer`, and k is from 1 to 2048. The indices ascend, and count from
    the row's first key, not the range's. Slots left over hold -1 and -inf. Of equal scores the
    smaller index wins, and +0 equals -0. NaN ranks above everything; -inf is never selected.
    A thread's `registers` decide how many CTAs share an SM.
    """
    tr.require_shape(scores, (None,) * 3)
    tr.require_shape(indices, (*scores.shape[:2], None))
    tr.require_shape(selected, indices.shape)
    assert scores.dtype == selected.dtype == tr.f32, "scores and selected must be f32"
    assert indices.dtype == tr.i32, "indices must be i32"
    batch, queries, keys = scores.shape
    k = indices.shape[2]
    tr.require((k >= 1) & (k <= MOST_SELECTED), f"k must be from 1 to {MOST_SELECTED}")
    ranges = KeyRanges(batch, queries, keys, starts, ends, ratio, offset)
    number = tr.grid(batch * queries)
    selector = _Selector()

    # By default two CTAs fit an SM, and each has its next chunk in flight.
    with tr.role("select", warps=_WARPS, registers=registers):
        # Under a causal mask the longest rows start first.
        b, t = divmod(tr.max(batch * queries - 1 - number, 0), tr.max(queries, 1))
        start, end = ranges.read(b, t)
        row, first = scores[b, t, :end], start // 32 * 32
        chunks = tr.cdiv(end - first, _CHUNK) if start < end else 0
        places = tr.arange(_CHUNK).with_layout(_spread(_CHUNK))

        def name(n: Any) -> Any:
            return first + n * _CHUNK + places

        def read(n: Any) -> Any:
            here = first + n * _CHUNK
            chunk = row[here : here + _CHUNK]
            # With a load in each branch, whole chunks do not pay for the mask.
            if here < start or end - here < _CHUNK:
                is_inside = (places >= start - here) & (places < end - here)
                x = tr.where(is_inside, tr.load(chunk), -math.inf)
            else:
                x = tr.load(chunk, layout=_spread(_CHUNK))
            return x

        ahead = read(0)
        floor = lowest = _to_floor(tr.i32(-_INFINITY))
        if end - start > _CHUNK:
            floor = selector.estimate_floor(row, start, end - start, k)
        held = tr.i32(0)
        for n in range(chunks):
            x = ahead
            if n + 1 < chunks:
                ahead = read(n + 1)
            held = selector.append(~(x < floor), x, name(n), held)

        if held > _CHUNK or (held < k and floor > lowest):
            held = selector.select(read, name, chunks, k)
        elif held > k:
            kept = tr.load(selector.scores, layout=_spread(_CHUNK))
            kept = tr.where(places < held, kept, -math.inf)
            held = selector.select(lambda _: kept, lambda _: tr.load(selector.indices), 1, k)

        is_held = tr.arange(MOST_SELECTED) < held
        results = (indices, selector.indices, -1), (selected, selector.scores, -math.inf)
        for result, buffer, padding in results:
            values = tr.where(is_held, tr.load(buffer[:MOST_SELECTED]), padding)
            result[b, t, :MOST_SELECTED] = values
