"""Cuts a batch's sequences into segments of whole chunks, which CTAs can scan side by side."""

from dataclasses import dataclass

import truchet as tr
from truchet.kernels._delta_net.batch import CHUNK, Batch, Tokens
from truchet.kernels._delta_net.pool import NOWHERE
from truchet.library import find_sequence


@dataclass(frozen=True, kw_only=True)
class Segment(Tokens):
    """`number` and `start` are those of its sequence. `length` and `first_slot` are its own."""

    index: tr.Int
    """Its place among the batch's segments, or NOWHERE if that place is spare."""
    before: tr.Int
    """How many segments of its sequence come before it."""
    after: tr.Int
    skipped: tr.Int
    """The chunks of those before it."""

    def select(self, x: tr.Tensor, head: tr.Int) -> tr.Tensor:
        first = self.skipped * CHUNK
        if self.start is None:
            return x[self.number, first : first + self.length, head]
        first += self.start
        return x[0, first : first + self.length, head]

    def get_index(self) -> tr.Int:
        return self.index

    def count_skipped(self) -> tr.Int:
        return self.skipped

    def is_first(self) -> tr.Scalar | bool:
        return self.before == 0

    def is_last(self) -> tr.Scalar | bool:
        return self.after == 0


class Segments(Batch):
    """A batch whose `sequences` are the segments of another's, of at most so many chunks each.

    As with slots, a packed batch has up to one spare place for each sequence, so that the host
    need not know the lengths. An empty sequence has one segment, which passes its state on.
    """

    def __init__(self, q: tr.Tensor, cu_seqlens: tr.Tensor | None, most_chunks: tr.Int) -> None:
        super().__init__(q, cu_seqlens)
        tr.require(most_chunks > 0, "segment_chunks must be positive")
        self.whole = Batch(q, cu_seqlens)
        self._most_tokens = tr.max(tr.min(most_chunks, self.chunks), 1) * CHUNK
        if cu_seqlens is None:
            self.sequences = self.whole.sequences * self._count(self.tokens)
        else:
            self.sequences = self.whole.sequences + self.tokens // self._most_tokens

    def locate(self, sequence: Tokens) -> tuple[tr.Int, tr.Int]:
        """The index of a sequence's first segment, and how many it has."""
        count = self._count(sequence.length)
        if sequence.start is None:
            return sequence.number * count, count
        return sequence.start // self._most_tokens + sequence.number, count

    def get(self, number: tr.Int) -> Segment:
        """The segment of this index. Those of one sequence are as even as they can be."""
        if self.cu_seqlens is None:
            sequence = self.whole.get(number // self._count(self.tokens))
        else:
            sequence = self.whole.get(find_sequence(self.cu_seqlens, number, self._most_tokens))
        first, count = self.locate(sequence)
        before = number - first
        exists = before >= 0 and before < count
        chunks = tr.cdiv(tr.cdiv(sequence.length, CHUNK), count)
        skipped = tr.where(exists, before, 0) * chunks
        length = tr.max(tr.min(sequence.length - skipped * CHUNK, chunks * CHUNK), 0)
        return Segment(
            number=sequence.number,
            start=sequence.start,
            length=tr.where(exists, length, 0),
            first_slot=sequence.first_slot + skipped,
            index=tr.where(exists, number, NOWHERE),
            before=tr.where(exists, before, NOWHERE),
            after=tr.where(exists, count - 1 - before, NOWHERE),
            skipped=skipped,
        )

    def confirm(self, sequence: tr.Int, index: tr.Int) -> tr.Int:
        """The index, or NOWHERE if offsets that are out of order give it to another sequence."""
        if self.cu_seqlens is None:
            return index
        owner = find_sequence(self.cu_seqlens, index, self._most_tokens)
        return tr.where(owner == sequence, index, NOWHERE)

    def _count(self, length: tr.Int) -> tr.Int:
        return tr.max(tr.cdiv(length, self._most_tokens), 1)
