"""Cuts sequences into chunks, and holds what is prepared for each."""

from dataclasses import dataclass
from typing import Any

import truchet as tr
from truchet.library import find_sequence, read_span

CHUNK = 64
QUERY, ERASE, WRITE, STATE = range(4)
"""The order of a chunk's operands, or of the factors that make them, by what they are for."""
INVERSE, SCORES = range(2)


@dataclass
class Tokens:
    """Where those of one sequence lie."""

    number: Any
    start: Any
    """In a packed batch, or else None."""
    length: Any
    first_slot: Any

    def select(self, x: tr.Tensor, head: Any) -> tr.Tensor:
        """This sequence's tokens of one head."""
        if self.start is None:
            return x[self.number, :, head]
        return x[0, self.start : self.start + self.length, head]


class Batch:
    """Every chunk has a slot. A packed batch has up to one more for each sequence."""

    def __init__(self, q: tr.Tensor, cu: tr.Tensor | None) -> None:
        self.cu, self.tokens, self.chunks = cu, q.shape[1], tr.cdiv(q.shape[1], CHUNK)
        self.count = q.shape[0] if cu is None else cu.shape[0] - 1
        self.slots = self.count * self.chunks if cu is None else self.tokens // CHUNK + self.count

    def get(self, number: Any) -> Tokens:
        if self.cu is None:
            return Tokens(number, None, self.tokens, number * self.chunks)
        start, length = read_span(self.cu, number, self.tokens)
        return Tokens(number, start, length, start // CHUNK + number)

    def find(self, slot: Any) -> Tokens:
        if self.cu is None:
            return self.get(slot // tr.max(self.chunks, 1))
        return self.get(find_sequence(self.cu, slot, CHUNK))


class Prepared:
    """Workspaces, with a row for each slot and each head of the gates.

    A decay for each channel needs operands of its own, and `factors` is the state's decay.
    Otherwise q and k serve as they are, and `factors` scales the products, a token at a time.

    But f16 lacks the range to keep a key apart from its norm, so there Prepare `rescales` the keys.
    """

    def __init__(
        self, batch: Batch, heads: Any, q: tr.Tensor, is_per_channel: bool, normalize: bool
    ) -> None:
        self.heads, self.rescales = heads, normalize and q.dtype is tr.f16
        rows, d = batch.slots * heads, q.shape[3]
        self.squares = tr.workspace(q.dtype, rows, 2, CHUNK, CHUNK)
        self.factors = tr.workspace(tr.f32, rows, *((d,) if is_per_channel else (4, CHUNK)))
        self.operands = tr.workspace(q.dtype, rows, 3, CHUNK, d) if is_per_channel else None
        has_keys = self.rescales and not is_per_channel
        self.keys: Any = tr.workspace(q.dtype, rows, CHUNK, d) if has_keys else None
