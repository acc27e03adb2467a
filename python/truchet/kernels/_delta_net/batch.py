"""Finds a batch's sequences, and cuts them into chunks."""

from dataclasses import dataclass

import truchet as tr
from truchet.kernels._hardware import WARP_LANES, WARP_ROWS
from truchet.layout import Layout, make_layout
from truchet.library import find_sequence, read_span

CHUNK = 64
"""The tokens of a chunk: the rows of a warpgroup's MMA."""
BLOCK = WARP_ROWS
"""The side of the blocks in which single warps work on a chunk's square matrices."""
BLOCKS = CHUNK // BLOCK
BY_LANE = make_layout(Layout(WARP_LANES, 1), Layout(CHUNK // WARP_LANES, WARP_LANES))
"""Of a chunk's gates in one warp. Neighbouring lanes have neighbouring tokens."""


@dataclass(frozen=True, kw_only=True)
class Tokens:
    """Where those of one sequence lie."""

    number: tr.Int
    start: tr.Int | None
    """In a packed batch, or else None."""
    length: tr.Int
    first_slot: tr.Int

    def select(self, x: tr.Tensor, head: tr.Int) -> tr.Tensor:
        """This sequence's tokens of one head."""
        if self.start is None:
            return x[self.number, :, head]
        return x[0, self.start : self.start + self.length, head]

    def select_chunk(
        self, x: tr.Tensor, head: tr.Int, n: tr.Int, width: int = 0, strip: tr.Int = 0
    ) -> tr.Tensor:
        """Chunk `n` of those. Of the tensor's channels, if it has any, a strip of that width."""
        tokens = self.select(x, head)
        if len(x.shape) == 3:
            return tokens.tiled(CHUNK)[n]
        return tokens.tiled(CHUNK, width)[n, strip]

    # A `Segment` answers these otherwise.
    def get_index(self) -> tr.Int:
        """Its place in the batch that gave it."""
        return self.number

    def count_skipped(self) -> tr.Int:
        """The sequence's chunks that come before these tokens."""
        return 0

    def is_first(self) -> tr.Scalar | bool:
        """Whether the sequence starts with these tokens."""
        return True

    def is_last(self) -> tr.Scalar | bool:
        return True


@dataclass(frozen=True, kw_only=True)
class Place:
    """Where a chunk lies."""

    slot: tr.Int
    sequence: Tokens
    n: tr.Int
    """Its number in the sequence."""

    def count_tokens(self) -> tr.Int:
        """Those from the chunk's start to the sequence's end."""
        return self.sequence.length - self.n * CHUNK

    def has_chunk(self) -> tr.Scalar | bool:
        """A packed batch has slots without one."""
        return self.sequence.start is None or (self.n >= 0 and self.count_tokens() > 0)

    def select(self, x: tr.Tensor, head: tr.Int, width: int = 0, strip: tr.Int = 0) -> tr.Tensor:
        return self.sequence.select_chunk(x, head, self.n, width, strip)


def get_place(sequence: Tokens, n: tr.Int) -> Place:
    return Place(slot=sequence.first_slot + n, sequence=sequence, n=n)


class Batch:
    """Every chunk has a slot. A packed batch has up to one more for each sequence."""

    def __init__(self, q: tr.Tensor, cu_seqlens: tr.Tensor | None) -> None:
        self.cu_seqlens = cu_seqlens
        self.tokens = q.shape[1]
        self.chunks = tr.cdiv(self.tokens, CHUNK)
        if cu_seqlens is None:
            self.sequences = q.shape[0]
            self.slots = self.sequences * self.chunks
        else:
            self.sequences = cu_seqlens.shape[0] - 1
            self.slots = self.tokens // CHUNK + self.sequences

    def get(self, number: tr.Int) -> Tokens:
        """The sequence of this number."""
        if self.cu_seqlens is None:
            first_slot = number * self.chunks
            return Tokens(number=number, start=None, length=self.tokens, first_slot=first_slot)
        start, length = read_span(self.cu_seqlens, number, self.tokens)
        first_slot = start // CHUNK + number
        return Tokens(number=number, start=start, length=length, first_slot=first_slot)

    def find(self, slot: tr.Int) -> Place:
        """The chunk that has this slot."""
        if self.cu_seqlens is None:
            sequence = self.get(slot // tr.max(self.chunks, 1))
        else:
            sequence = self.get(find_sequence(self.cu_seqlens, slot, CHUNK))
        return Place(slot=slot, sequence=sequence, n=slot - sequence.first_slot)
