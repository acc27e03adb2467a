"""L, M and the operands, where each channel has a decay of its own.

The decay from token j to token i then stands inside the sum over channels. Tensor cores need it as
a factor for each of the two tokens, so it is split at some token r:

    exp(G[i] - G[j]) = exp(G[i] - G[r]) * exp(G[r] - G[j])

With r at the chunk's start, the second factor overflows. With j <= r < i, no exponent is positive.
"""

from typing import NamedTuple

import truchet as tr
from truchet.kernels._delta_net.batch import CHUNK
from truchet.kernels._delta_net.chunk import Chunk
from truchet.kernels._delta_net.prepared import ERASE, QUERY, WRITE, WRITE_REMAINDER, split_rounding
from truchet.layout import Layout, make_layout

BLOCK = 16
"""The rows of a warp's MMA, and so the side of a block of L and M."""
STRIP = 32
"""The channels that a diagonal block takes at once, beside its nine accumulators."""
HALVES = (8, 4, 2, 1)
"""The sides of the quarters, each time that a diagonal block is halved."""


class Level(NamedTuple):
    """A diagonal block's products, with each run of twice `half` tokens split at its middle."""

    half: int
    ek: tr.Accumulator
    qk: tr.Accumulator


def score(chunk: Chunk) -> None:
    """Each warp makes one row of blocks of L and M."""
    with tr.each_warp() as warp:
        score_diagonal(chunk, warp)
        if warp > 0:
            score_below_diagonal(chunk, warp)
        for column in range(warp + 1, CHUNK // BLOCK):
            chunk.lower.tiled(BLOCK, BLOCK)[warp, column] = 0
            chunk.square.tiled(BLOCK, BLOCK)[warp, column] = 0


def score_below_diagonal(chunk: Chunk, row: tr.Int) -> None:
    """The split is at the last token before this row of blocks."""
    g_split = chunk.g_sums[row * BLOCK - 1]
    later = chunk.load_rows((BLOCK, chunk.dk), row, 0)
    decay = tr.exp2(later.g - tr.load(g_split))
    q = (later.q * decay).to(chunk.dtype)
    e = (later.e * decay).to(chunk.dtype)
    for column in range(row):
        earlier = chunk.load_rows((BLOCK, chunk.dk), column, 0)
        k = (earlier.k * tr.exp2(tr.load(g_split) - earlier.g)).to(chunk.dtype)
        chunk.store_block(tr.mma(e, k.T), tr.mma(q, k.T), row, column)


def score_diagonal(chunk: Chunk, row: tr.Int) -> None:
    """Halves the block again and again. A split serves the pairs that it is first to part."""

    def make_accumulator() -> tr.Accumulator:
        return tr.accumulator(tr.f32, (BLOCK, BLOCK))

    levels = [Level(half, ek=make_accumulator(), qk=make_accumulator()) for half in HALVES]
    # A token's score with itself has no decay.
    undecayed = make_accumulator()
    for strip in tr.range(chunk.dk // STRIP):
        x = chunk.load_rows((BLOCK, STRIP), row, strip)
        tr.mma(x.q.to(chunk.dtype), x.k.to(chunk.dtype).T, undecayed)
        for level in levels:
            g_split = repeat_middle_rows(chunk.g_sums.tiled(BLOCK, STRIP)[row, strip], level.half)
            # This is the first factor for tokens after the split, and the second for the others.
            since = x.g - tr.load(g_split)
            decay = tr.exp2(tr.where(tr.coords(since)[0] & level.half != 0, since, -since))
            k_transposed = (x.k * decay).to(chunk.dtype).T
            tr.mma((x.e * decay).to(chunk.dtype), k_transposed, level.ek)
            tr.mma((x.q * decay).to(chunk.dtype), k_transposed, level.qk)

    i, j = tr.coords(undecayed)
    lower = tr.zeros((BLOCK, BLOCK))
    scores = tr.where(i == j, undecayed, 0)
    for level in levels:
        # The highest bit in which i and j differ tells which split parts them.
        is_parted = (j < i) & ((i ^ j) // level.half == 1)
        lower = tr.where(is_parted, level.ek, lower)
        scores = tr.where(is_parted, level.qk, scores)
    chunk.store_block(lower, scores, row, row)


def repeat_middle_rows(block: tr.Tensor, half: int) -> tr.Tensor:
    """In each run of twice `half` rows, all become the last of the first half."""
    run = 2 * half
    runs = BLOCK // run
    by_run = block.compose(Layout(shape=(run, runs, STRIP), stride=(1, run, BLOCK)))
    middles = by_run[half - 1]
    repeated_rows = Layout(shape=(run, runs), stride=(0, 1))
    channels = Layout(shape=STRIP, stride=runs)
    return middles.compose(make_layout(repeated_rows, channels))


def decay_operands(chunk: Chunk, operands: tr.Tensor, state_decay: tr.Tensor) -> None:
    """Reads are decayed from the chunk's start, and writes up to its end."""
    for strip in tr.range(chunk.dk // CHUNK):
        x = chunk.load_rows((CHUNK, CHUNK), 0, strip)
        g_last = tr.load(chunk.g_sums[-1].tiled(CHUNK)[strip])
        decay = tr.exp2(x.g)
        q_scales = tr.load(chunk.q_scales)[:, None]
        k_scales = tr.load(chunk.k_scales)[:, None]
        write, remainder = split_rounding(x.k * tr.exp2(g_last - x.g) * k_scales, chunk.dtype)
        decayed = {
            QUERY: x.q * decay * q_scales,
            ERASE: x.e * decay * k_scales,
            WRITE: write,
            WRITE_REMAINDER: remainder,
        }
        for index, operand in decayed.items():
            chunk.operands.tiled(CHUNK, CHUNK)[index, 0, strip] = operand.to(chunk.dtype)
    tr.copy(chunk.operands, operands)
    tr.copy(tr.exp2(tr.load(chunk.g_sums[-1])), state_decay)
