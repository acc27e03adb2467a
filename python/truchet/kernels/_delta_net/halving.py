"""The blocks on the diagonal of L and M, for a decay by channel of any strength.

The decay from token j to token i is split at a token r with j <= r < i. Neither factor is then
more than the decay's own growth, which is none for gates up to 0. A block is halved again and
again, and each split serves the pairs that it is first to part.
"""

import truchet as tr
from truchet.kernels._delta_net.batch import BLOCK, CHUNK
from truchet.kernels._delta_net.channel_chunk import ChannelChunk, Part, Scales, Source
from truchet.kernels._delta_net.prepared import ERASE, QUERY, WRITE
from truchet.kernels._hardware import WARP_LANES
from truchet.layout import Layout, make_layout

STRIP = 16
"""The channels that a block takes at once."""
HALVES = (8, 4, 2, 1)
"""The sides of the quarters, each time that a block is halved."""
BY_CHANNEL = make_layout(Layout(WARP_LANES, 2 * BLOCK), Layout((2, BLOCK), (BLOCK, 1)))
"""A lane has all of a block's tokens in two of 64 channels."""


def score_diagonal(source: Source, chunk: ChannelChunk, scales: Scales, row: tr.Int) -> None:
    """A warp makes one block, from the inputs as they were fetched."""
    problem = source.problem
    dtype = chunk.operands.dtype

    def load(operand: int, strip: tr.Int) -> tr.Tile:
        return tr.load(chunk.operands.tiled(BLOCK, STRIP)[operand, row, strip]).to(tr.f32)

    q_scales: tr.Tile | tr.Float = problem.scale
    k_scales: tr.Tile | tr.Float = 1.0
    if problem.normalize:
        q_scales = tr.load(scales.q.tiled(BLOCK)[row])[:, None]
        k_scales = tr.load(scales.k.tiled(BLOCK)[row])[:, None]
    lower = scores = tr.zeros((BLOCK, BLOCK))
    i, j = tr.coords(lower)
    # A token's score with itself has no decay.
    undecayed = tr.zeros((BLOCK, STRIP))
    sums = chunk.sums.tiled(BLOCK, CHUNK)[row, 0]
    for group in tr.range(problem.dk // CHUNK):
        tile = Part((BLOCK, CHUNK), row, group)
        tr.copy(source.activate(source.load_gates(BY_CHANNEL, tile), tile).cumsum(0), sums)
        for part in tr.range(CHUNK // STRIP):
            strip = group * (CHUNK // STRIP) + part
            q = load(QUERY, strip) * q_scales
            k = load(WRITE, strip) * k_scales
            e = k if chunk.betas is not None else k * load(ERASE, strip)
            undecayed += q * k
            g_view = chunk.sums.tiled(BLOCK, STRIP)[row, part]
            g = tr.load(g_view)
            for half in HALVES:
                since = g - tr.load(repeat_middle_rows(g_view, half))
                # The tokens after the split get the first factor, and the others the second.
                decay = tr.exp2(since * tr.where(i & half != 0, 1.0, -1.0))
                k_transposed = (k * decay).to(dtype).T
                # The highest bit in which i and j differ tells which split parts them.
                is_parted = (j < i) & ((i ^ j) // half == 1)
                ek = tr.mma((e * decay).to(dtype), k_transposed)
                qk = tr.mma((q * decay).to(dtype), k_transposed)
                lower = tr.where(is_parted, lower + ek, lower)
                scores = tr.where(is_parted, scores + qk, scores)

    scores = tr.where(i == j, undecayed.sum(1)[:, None], scores)
    chunk.diagonal[row] = chunk.apply_beta(lower, row)
    chunk.store_scores(scores, row, row)


def repeat_middle_rows(block: tr.Tensor, half: int) -> tr.Tensor:
    """In each run of twice `half` rows, all become the last of the first half."""
    run = 2 * half
    runs = BLOCK // run
    by_run = block.compose(Layout(shape=(run, runs, STRIP), stride=(1, run, BLOCK)))
    middles = by_run[half - 1]
    repeated_rows = Layout(shape=(run, runs), stride=(0, 1))
    channels = Layout(shape=STRIP, stride=runs)
    return middles.compose(make_layout(repeated_rows, channels))
