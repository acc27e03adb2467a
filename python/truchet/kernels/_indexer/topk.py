"""Selects the largest scores of each row, reading the row about once.

A CTA has one row. From a sample it estimates a floor that somewhat more than k scores reach, and
one pass keeps those candidates in shared memory. A radix select among them finds the k-th score.
If the floor lets too few or too many through, as when all scores are equal, the radix select reads
the row itself. Every compaction keeps the order, so neither the sample nor the schedule shows in
the result.
"""

import math

import truchet as tr
from truchet.kernels._indexer.float_bits import INFINITY
from truchet.kernels._indexer.ranges import KeyRanges
from truchet.kernels._indexer.topk_select import CHUNK, THREADS, WARPS, Selector, spread, to_floor
from truchet.kernels._targets import TARGETS
from truchet.layout import Layout

MOST_SELECTED = 2048
CACHE_LINE = 32
"""In scores. Chunks start at a multiple of this."""
SAMPLE_RATIO = 16
"""The sample has at least one of so many scores."""
SAMPLE_RUN = 16
"""It takes so many neighbours at once, which are two sectors of 32 bytes."""

EXAMPLE = {
    "scores": "f32[1,4,8192]",
    "indices": "i32[1,4,2048]",
    "selected": "f32[1,4,2048]",
    "offset": 8188,
}


def estimate_floor(
    selector: Selector, row: tr.Tensor, start: tr.Int, length: tr.Int, k: tr.Int
) -> tr.Scalar:
    """A score that very probably `k` of a long row reach, and not many more."""
    chunks = tr.cdiv(length, SAMPLE_RATIO * CHUNK)
    runs = chunks * (CHUNK // SAMPLE_RUN)
    spacing = tr.f32(length // SAMPLE_RUN - 1) / tr.f32(runs)
    one_for_each_thread = Layout(shape=(THREADS, CHUNK // THREADS), stride=(1, THREADS))

    def read_sample(n: tr.Int) -> tr.Tile:
        i = n * CHUNK + tr.arange(CHUNK).with_layout(one_for_each_thread)
        run = tr.cdiv(start, SAMPLE_RUN) + ((i // SAMPLE_RUN).to(tr.f32) * spacing).to(tr.i32)
        return tr.load(row[run * SAMPLE_RUN + i % SAMPLE_RUN])

    # The number of the best k that are in the sample, plus five standard deviations and a few.
    expected = tr.f32(k) * tr.f32(chunks * CHUNK) / tr.f32(length)
    rank = tr.i32(expected + 5 * tr.sqrt(expected)) + 4
    # A floor need not be exact, so it does without the last digit.
    return to_floor(selector.find_cut(read_sample, chunks, rank, digits=2).level)


@tr.kernel(example=EXAMPLE, targets=TARGETS)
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
    tr.require_shape(scores, (None, None, None))
    tr.require_shape(indices, (*scores.shape[:2], None))
    tr.require_shape(selected, indices.shape)
    assert scores.dtype == selected.dtype == tr.f32, "scores and selected must be f32"
    assert indices.dtype == tr.i32, "indices must be i32"
    batches, queries, keys = scores.shape
    k = indices.shape[2]
    tr.require((k >= 1) & (k <= MOST_SELECTED), f"k must be from 1 to {MOST_SELECTED}")
    ranges = KeyRanges(batches, queries, keys, starts, ends, ratio, offset)
    rows = batches * queries
    cta = tr.grid(rows)
    selector = Selector()

    # By default two CTAs fit an SM's 65,536 registers, and each has its next chunk in flight.
    with tr.role("select", warps=WARPS, registers=registers):
        # Under a causal mask the longest rows start first.
        b, t = divmod(tr.max(rows - 1 - cta, 0), tr.max(queries, 1))
        start, end = ranges.read(b, t)
        row = scores[b, t, :end]
        first = start // CACHE_LINE * CACHE_LINE
        chunks = tr.cdiv(end - first, CHUNK) if start < end else 0
        places = tr.arange(CHUNK).with_layout(spread(CHUNK))

        def get_indices(n: tr.Int) -> tr.Tile:
            return first + n * CHUNK + places

        def read(n: tr.Int) -> tr.Tile:
            here = first + n * CHUNK
            chunk = row[here : here + CHUNK]
            # With a load in each branch, whole chunks do not pay for the mask.
            if here < start or end - here < CHUNK:
                is_inside = (places >= start - here) & (places < end - here)
                x = tr.where(is_inside, tr.load(chunk), -math.inf)
            else:
                x = tr.load(chunk, layout=spread(CHUNK))
            return x

        # Keep the candidates. A row of one chunk fits as it is, and needs no floor.
        ahead = read(0)
        no_floor = to_floor(tr.i32(-INFINITY))
        floor = no_floor
        if end - start > CHUNK:
            floor = estimate_floor(selector, row, start, end - start, k)
        held = tr.i32(0)
        for n in range(chunks):
            x = ahead
            if n + 1 < chunks:
                ahead = read(n + 1)
            # Unlike `x >= floor`, this keeps NaN.
            held = selector.append(~(x < floor), x, get_indices(n), held)

        # Select from the row if the floor was wrong, and otherwise from the candidates.
        if held > CHUNK or (held < k and floor > no_floor):
            held = selector.select(read, get_indices, chunks, k)
        elif held > k:
            kept = tr.load(selector.scores, layout=spread(CHUNK))
            kept = tr.where(places < held, kept, -math.inf)
            held = selector.select(lambda _: kept, lambda _: tr.load(selector.indices), 1, k)

        # The results' edges drop the slots beyond k.
        is_held = tr.arange(MOST_SELECTED) < held
        best_indices = tr.load(selector.indices[:MOST_SELECTED])
        indices[b, t, :MOST_SELECTED] = tr.where(is_held, best_indices, -1)
        best_scores = tr.load(selector.scores[:MOST_SELECTED])
        selected[b, t, :MOST_SELECTED] = tr.where(is_held, best_scores, -math.inf)
