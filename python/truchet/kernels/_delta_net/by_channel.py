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
from truchet.kernels._delta_net.batch import CHUNK
from truchet.kernels._delta_net.channel_chunk import BLOCK, BLOCKS, ChannelChunk, Scratch, Source
from truchet.kernels._delta_net.gates import NORM_EPSILON
from truchet.kernels._delta_net.halving import score_diagonal
from truchet.kernels._delta_net.prepared import (
    ERASE,
    QUERY,
    WRITE,
    WRITE_REMAINDER,
    split_rounding,
)
from truchet.kernels._delta_net.problem import Problem
from truchet.layout import Layout, make_layout

WIDEST_SPAN = 120.0
"""A chunk is steep if a channel decays by more than 2 to this power in one block.

The step between two references is then still a normal number in bf16.
"""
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
    return PAIR * 32 * warps // BLOCKS


def get_channel_layout(dk: int, warps: int) -> Layout:
    """A thread has all of a block's tokens in a few channels, so that it sums them by itself."""
    width = count_strip_channels(warps)
    threads = Layout(shape=(width // PAIR, BLOCKS), stride=(PAIR * CHUNK, BLOCK))
    values = Layout(shape=(PAIR, BLOCK, dk // width), stride=(CHUNK, 1, width * CHUNK))
    return make_layout(threads, values)


def sum_decays(source: Source, warps: int) -> Decays:
    """This reads only global memory, so it need not wait for the other inputs."""
    dk = source.problem.dk
    g = source.load_decays((CHUNK, dk), 0, 0, get_channel_layout(dk, warps))
    g = g.reshape(BLOCKS, BLOCK, dk)
    if source.problem.q.dtype is tr.f16:
        # Its range has no room for a decay.
        return Decays(g.cumsum(1), is_steep=True)
    return Decays(g.cumsum(1), is_steep=tr.abs(g).sum(1).max().item() > WIDEST_SPAN)


def prepare_chunk(
    source: Source, decays: Decays, chunk: ChannelChunk, scratch: Scratch, warps: int
) -> None:
    """Turns the fetched inputs into the operands, the state's decay, L and M."""
    sums, is_steep = decays
    tr.copy(sums[:, -1], scratch.totals)
    find_scales(source.problem, chunk, scratch, warps)
    if is_steep:
        with tr.each_warp(BLOCKS) as row:
            score_diagonal(source, chunk, scratch, row)
        # Halving needs the registers that held them.
        sums = sum_decays(source, warps).sums
    offsets = place_references(chunk, scratch, is_steep)
    remainders = decay_operands(source.problem, chunk, scratch, sums, offsets, warps)
    with tr.each_warp(BLOCKS) as row:
        score_row(chunk, scratch, row, is_steep)
    tr.copy(remainders, chunk.operands[WRITE_REMAINDER])


def find_scales(problem: Problem, chunk: ChannelChunk, scratch: Scratch, warps: int) -> None:
    """The squares of the norms are the diagonal of a product."""
    if not problem.normalize:
        return

    blocks = chunk.operands.tiled(BLOCK, problem.dk)
    with tr.each_warp() as warp:
        for first in range(0, 2 * BLOCKS, warps):
            is_key, row = divmod(first + warp, BLOCKS)
            x = tr.load(blocks[WRITE if is_key == 1 else QUERY, row, 0])
            products = tr.mma(x, x.T)
            i, j = tr.coords(products)
            squares = tr.where(i == j, products, 0).sum(1)
            scale = 1.0 if is_key == 1 else problem.scale
            scratch.scales.tiled(BLOCK)[first + warp] = scale * tr.rsqrt(squares + NORM_EPSILON)


def place_references(chunk: ChannelChunk, scratch: Scratch, is_steep: tr.Scalar | bool) -> Offsets:
    """Every warp works out all the references, and keeps what its own block needs."""
    dk = scratch.totals.shape[1]
    block = tr.arange(BLOCKS)[:, None]
    share = 1.0 if is_steep else 0.5
    start = reference = tr.zeros((dk,))
    own_start = own_reference = reference_before = tr.zeros((BLOCKS, dk))
    for index in range(BLOCKS):
        is_own = block == index
        total = tr.load(scratch.totals[index])
        reference_before = tr.where(is_own, reference, reference_before)
        reference = tr.round(start + share * total)
        own_start = tr.where(is_own, start, own_start)
        own_reference = tr.where(is_own, reference, own_reference)
        start += total
    tr.copy(tr.exp2(own_reference - reference_before).to(scratch.steps.dtype), scratch.steps)
    tr.copy(tr.exp2(start), chunk.factors)
    read_reference = reference_before if is_steep else own_reference
    return Offsets(
        read=(own_start - read_reference)[:, None],
        write=(own_reference - own_start)[:, None],
        rest=(start - own_reference)[:, None],
    )


def decay_operands(
    problem: Problem,
    chunk: ChannelChunk,
    scratch: Scratch,
    sums: tr.Tile,
    offsets: Offsets,
    warps: int,
) -> tr.Tile:
    """Decays Q and E to their references, and K to the chunk's end. Returns K's remainders.

    Their place is lent to the keys at their references.
    """
    dtype = chunk.operands.dtype
    width = count_strip_channels(warps)
    strips = chunk.operands.tiled(CHUNK, width)
    remainders = []
    for strip in range(problem.dk // width):
        g, read, write, rest = (
            x[:, :, strip * width : (strip + 1) * width] for x in (sums, *offsets)
        )
        q = tr.load(strips[QUERY, 0, strip]).to(tr.f32)
        k = tr.load(strips[WRITE, 0, strip]).to(tr.f32)
        if problem.normalize:
            q *= tr.load(scratch.q_scales)[:, None]
            k *= tr.load(scratch.k_scales)[:, None]
        else:
            q *= problem.scale
        e = k if chunk.betas is not None else k * tr.load(strips[ERASE, 0, strip]).to(tr.f32)

        decay = tr.exp2(g + read).reshape(CHUNK, width)
        strips[QUERY, 0, strip] = (q * decay).to(dtype)
        strips[ERASE, 0, strip] = (e * decay).to(dtype)
        k *= tr.exp2(write - g).reshape(CHUNK, width)
        strips[WRITE_REMAINDER, 0, strip] = k.to(dtype)
        k = (k.reshape(g.shape) * tr.exp2(rest)).reshape(CHUNK, width)
        strips[WRITE, 0, strip], remainder = split_rounding(k, dtype)
        remainders.append(remainder)
    return tr.concat(remainders, axis=1)


def score_row(
    chunk: ChannelChunk, scratch: Scratch, row: tr.Int, is_steep: tr.Scalar | bool
) -> None:
    """A warp makes a row of blocks from right to left, taking Q and E back to the chunk's start."""
    blocks = chunk.operands.tiled(BLOCK, chunk.operands.shape[2])
    q = tr.load(blocks[QUERY, row, 0])
    e = tr.load(blocks[ERASE, row, 0])
    for column in reversed(range(row if is_steep else row + 1)):
        k = tr.load(blocks[WRITE_REMAINDER, column, 0].T)
        lower, scores = tr.mma(e, k), tr.mma(q, k)
        step = tr.load(scratch.steps[column])
        q *= step
        e *= step
        i, j = tr.coords(lower)
        i += (row - column) * BLOCK
        chunk.store_block(tr.where(j < i, lower, 0), tr.where(j <= i, scores, 0), row, column)
    blocks[QUERY, row, 0] = q
    blocks[ERASE, row, 0] = e
    for column in range(row + 1, BLOCKS):
        chunk.lower.tiled(BLOCK, BLOCK)[row, column] = 0
        chunk.scores.tiled(BLOCK, BLOCK)[row, column] = 0
