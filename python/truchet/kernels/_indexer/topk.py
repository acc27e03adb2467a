"""Selects the largest scores of each row, reading the row from DRAM about once.

A CTA has one row. It finds a floor, and one pass keeps the scores that reach it in shared memory.
A short row's floor nearly always lets exactly k through. A long row's is estimated from a sample
and lets somewhat more through, and a second floor thins those candidates out. Where a floor fails,
as when scores are equal, an exact radix select takes over. Every compaction keeps the order, so
neither the floors nor the schedule show in the result.
"""

import math

import truchet as tr
from truchet.kernels._floats import INFINITY
from truchet.kernels._indexer.ranges import KeyRanges
from truchet.kernels._indexer.topk_floor import estimate_floor, load_sample, measure_floor
from truchet.kernels._indexer.topk_select import CHUNK, THREADS, WARPS, Selector, spread, to_floor
from truchet.kernels._targets import TARGETS
from truchet.layout import Layout

MOST_SELECTED = 2048
CACHE_LINE = 32
"""In scores. Chunks start at a multiple of this."""
SHORT_ROW = 5 * CHUNK
"""Up to this length, reading a row thrice from the cache costs less than selecting twice."""

EXAMPLE = {
    "scores": "f32[1,4,8192]",
    "indices": "i32[1,4,2048]",
    "selected": "f32[1,4,2048]",
    "offset": 8188,
}


def thin_out(selector: Selector, held: tr.Int, k: tr.Int) -> tr.Scalar:
    """Keeps the best `k` of the candidates, and says how many there were."""

    def load_held(size: int, layout: Layout | None = None) -> tr.Tile:
        scores = tr.load(selector.scores[:size], layout=layout)
        return tr.where(tr.arange(size) < held, scores, -math.inf)

    scores = load_held(CHUNK, spread(CHUNK))
    indices = tr.load(selector.indices)
    floor = measure_floor(selector, lambda _: scores, 1, k, sample=load_held(THREADS))
    kept = selector.append(~(scores < floor), scores, indices, 0)
    if kept != k:
        kept = selector.select(lambda _: scores, lambda _: indices, 1, k)
    return kept


@tr.kernel(example=EXAMPLE, targets=TARGETS, dependent_launch=True)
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

        def read_masked(n: tr.Int) -> tr.Tile:
            here = first + n * CHUNK
            is_inside = (places >= start - here) & (places < end - here)
            return tr.where(is_inside, tr.load(row[here : here + CHUNK]), -math.inf)

        # A chunk that the range's end cuts is loaded an element at a time, so it is kept.
        last_chunk = read_masked(tr.max(chunks - 1, 0))

        def read(n: tr.Int) -> tr.Tile:
            here = first + n * CHUNK
            if n == chunks - 1:
                x = last_chunk
            else:
                x = tr.load(row[here : here + CHUNK], layout=spread(CHUNK))
                if here < start:
                    x = tr.where(places >= start - here, x, -math.inf)
            return x

        # Keep the candidates.
        ahead = read(0)
        length = end - start
        no_floor = to_floor(tr.i32(-INFINITY))
        floor = no_floor
        if length > SHORT_ROW:
            floor = estimate_floor(selector, row, start, length, k)
        elif length > tr.max(k, THREADS):
            sample = load_sample(row, start, length, THREADS, tr.arange(THREADS))
            floor = measure_floor(selector, read, chunks, k, sample)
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
            held = thin_out(selector, held, k)

        # The results' edges drop the slots beyond k.
        is_held = tr.arange(MOST_SELECTED) < held
        best_indices = tr.load(selector.indices[:MOST_SELECTED])
        indices[b, t, :MOST_SELECTED] = tr.where(is_held, best_indices, -1)
        best_scores = tr.load(selector.scores[:MOST_SELECTED])
        selected[b, t, :MOST_SELECTED] = tr.where(is_held, best_scores, -math.inf)
