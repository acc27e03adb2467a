"""L, M and the operands, where each channel has a decay of its own.

The decay from token j to token i then stands inside the sum over channels. Tensor cores need it as
a factor for each of the two tokens, so it is split at a reference r:

    exp(G[i] - G[j]) = exp(G[i] - r) * exp(r - G[j])

One reference for a whole chunk would overflow, so each block of 16 tokens has its own. They are
whole numbers, to base 2. An operand thus moves from one to the next without being rounded again,
and at last to the chunk's start, where the scan needs it.

A block's reference is the middle of its decay, which serves the pairs within the block as well.
In a steep chunk even that would overflow. There the reference is the block's end, and serves only
the later blocks. `halving.py` then makes the blocks on the diagonal.
"""

from typing import NamedTuple

import truchet as tr
from truchet.kernels._delta_net.batch import BLOCK, BLOCKS, CHUNK
from truchet.kernels._delta_net.channel_chunk import ChannelChunk, Scales, Source
from truchet.kernels._delta_net.gates import NORM_EPSILON
from truchet.kernels._delta_net.halving import score_diagonal
from truchet.kernels._delta_net.prepared import ERASE, QUERY, WRITE, WRITE_REMAINDER
from truchet.kernels._delta_net.problem import Problem
from truchet.kernels._delta_net.terms import split_rounding
from truchet.kernels._hardware import WARP_LANES
from truchet.layout import Layout, make_layout

WIDEST_SPAN = 120.0
"""A chunk is steep if a channel decays by more than 2 to this power in one block.

The step between two references is then still a normal number in bf16.
"""

PIECE = 4
"""The tokens of each block that are in registers at once."""
PAIR = 2
"""The neighbouring channels that a thread has, which fill a register."""


class Decays(NamedTuple):
    """A chunk's log decays, to base 2."""

    sums: tr.Tile
    """[block, token, channel], from each block's start."""
    is_steep: tr.Scalar | bool


class Offsets(NamedTuple):
    """What turns the sums within a block into exponents, as [block, 1, channel]."""

    read: tr.Tile
    """The block's start, less the reference of its queries and erase keys."""
    write: tr.Tile
    """The reference of its write keys, less its start."""
    rest: tr.Tile
    """The chunk's end, less that reference."""


def count_strip_channels(warps: int) -> int:
    """The channels that so many warps take at once."""
    return PAIR * WARP_LANES * warps // BLOCKS


def get_channel_layout(dk: int, warps: int) -> Layout:
    """A thread has all of a block's tokens in a few channels, so that it sums them by itself."""
    width = count_strip_channels(warps)
    threads = Layout(shape=(width // PAIR, BLOCKS), stride=(PAIR * CHUNK, BLOCK))
    values = Layout(shape=(PAIR, BLOCK, dk // width), stride=(CHUNK, 1, width * CHUNK))
    return make_layout(threads, values)


def load_gates(source: Source, warps: int) -> tr.Tile:
    return source.load_gates(get_channel_layout(source.problem.dk, warps))


def sum_decays(source: Source, gates: tr.Tile) -> Decays:
    """This needs none of the chunk's buffers."""
    g = source.activate(gates).reshape(BLOCKS, BLOCK, source.problem.dk)
    if source.problem.q.dtype is tr.f16:
        # Its range has no room for a decay.
        return Decays(g.cumsum(1), is_steep=True)
    return Decays(g.cumsum(1), is_steep=tr.abs(g).sum(1).max().item() > WIDEST_SPAN)


def decay_chunk(
    source: Source, decays: Decays, chunk: ChannelChunk, scales: Scales, warps: int
) -> None:
    """Turns the fetched inputs into what `score_chunk` needs, and finds the state's decay."""
    sums, is_steep = decays
    tr.copy(sums[:, -1], chunk.totals)
    if source.problem.normalize:
        find_scales(source.problem, chunk, scales, warps)
    offsets = place_references(chunk, is_steep)
    if is_steep:
        with tr.each_warp(BLOCKS) as row:
            score_diagonal(source, chunk, scales, row)
        # Halving needs the registers that held them.
        sums = sum_decays(source, load_gates(source, warps)).sums
    decay_operands(source.problem, chunk, scales, sums, offsets)


def find_scales(problem: Problem, chunk: ChannelChunk, scales: Scales, warps: int) -> None:
    """The squares of the norms are the diagonal of a product."""
    blocks = chunk.operands.tiled(BLOCK, problem.dk)
    with tr.each_warp() as warp:
        for first in range(0, 2 * BLOCKS, warps):
            is_key, row = divmod(first + warp, BLOCKS)
            x = tr.load(blocks[WRITE if is_key == 1 else QUERY, row, 0])
            products = tr.mma(x, x.T)
            i, j = tr.coords(products)
            squares = tr.where(i == j, products, 0).sum(1)
            scale = 1.0 if is_key == 1 else problem.scale
            scales.all.tiled(BLOCK)[first + warp] = scale * tr.rsqrt(squares + NORM_EPSILON)


def place_references(chunk: ChannelChunk, is_steep: tr.Scalar | bool) -> Offsets:
    """Every warp works out all the references, and keeps what its own block needs."""
    dk = chunk.totals.shape[1]
    block = tr.arange(BLOCKS)[:, None]
    share = 1.0 if is_steep else 0.5
    start = reference = tr.zeros((dk,))
    own_start = own_reference = reference_before = tr.zeros((BLOCKS, dk))
    for index in range(BLOCKS):
        is_own = block == index
        total = tr.load(chunk.totals[index])
        reference_before = tr.where(is_own, reference, reference_before)
        reference = tr.round(start + share * total)
        own_start = tr.where(is_own, start, own_start)
        own_reference = tr.where(is_own, reference, own_reference)
        start += total
    tr.copy(tr.exp2(own_reference - reference_before).to(chunk.steps.dtype), chunk.steps)
    tr.copy(tr.exp2(start), chunk.factors)
    read_reference = reference_before if is_steep else own_reference
    return Offsets(
        read=(own_start - read_reference)[:, None],
        write=(own_reference - own_start)[:, None],
        rest=(start - own_reference)[:, None],
    )


def decay_operands(
    problem: Problem, chunk: ChannelChunk, scales: Scales, sums: tr.Tile, offsets: Offsets
) -> None:
    """Decays Q, E and K to their references, and K also to the chunk's end."""
    dtype = chunk.operands.dtype
    to_end = tr.exp2(offsets.rest)
    for first in range(0, BLOCK, PIECE):

        def select(x: tr.Tensor, first: int = first) -> tr.Tensor:
            return x.reshape(BLOCKS, BLOCK, *x.shape[1:])[:, first : first + PIECE]

        q = tr.load(select(chunk.operands[QUERY])).to(tr.f32)
        k = tr.load(select(chunk.operands[WRITE])).to(tr.f32)
        if problem.normalize:
            q *= tr.load(select(scales.q))[:, :, None]
            k *= tr.load(select(scales.k))[:, :, None]
        else:
            q *= problem.scale
        e = k
        if chunk.betas is None:
            e = k * tr.load(select(chunk.operands[ERASE])).to(tr.f32)

        g = sums[:, first : first + PIECE]
        decay = tr.exp2(g + offsets.read)
        tr.copy((q * decay).to(dtype), select(chunk.operands[QUERY]))
        tr.copy((e * decay).to(dtype), select(chunk.operands[ERASE]))
        k = k * tr.exp2(offsets.write - g)
        tr.copy(k.to(dtype), select(chunk.keys))
        rounded, remainder = split_rounding(k * to_end, dtype)
        tr.copy(rounded, select(chunk.operands[WRITE]))
        tr.copy(remainder, select(chunk.operands[WRITE_REMAINDER]))
