"""Where the states that prefill carries come from, and where they go."""

import truchet as tr
from truchet.kernels._delta_net.batch import CHUNK, Batch, Tokens
from truchet.kernels._delta_net.pool import NOWHERE
from truchet.kernels._delta_net.problem import Problem
from truchet.kernels._delta_net.storage import Accumulators

TIGHT_CHANNELS = 32
"""Those of a piece, where a state is moved in pieces."""
COUNTED = 128
"""So many sequences' chunks are counted at once: one for each thread of a warpgroup."""


class StateStrip:
    """Run number `part` of so many columns of one sequence's and head's state, transposed."""

    def __init__(
        self,
        problem: Problem,
        sequence: Tokens,
        head: tr.Int,
        columns: int,
        part: tr.Int,
        *,
        is_tight: bool = False,
    ) -> None:
        """`is_tight` moves a state in pieces, for a role that has few registers."""
        width = TIGHT_CHANNELS if is_tight else problem.dk
        self._pieces = [slice(first, first + width) for first in range(0, problem.dk, width)]
        self._problem = problem
        self._sequence = sequence
        self._head = head
        self._columns = columns
        self._part = part
        self._start = problem.pool.find_start(problem.initial, sequence)
        self._first_chunk: tr.Int = 0
        if problem.chunk_states is not None:
            self._first_chunk = count_chunks_before(problem.batch, sequence.number)
            self._first_chunk += sequence.count_skipped()

    def load_initial(self, state: Accumulators) -> None:
        states, slot = self._problem.initial, self._start
        if self._problem.entries is not None:
            states, slot = self._problem.entries, self._sequence.get_index()
        for piece in self._pieces:
            source = None if states is None else self._select(states[slot])[:, piece]
            state[:, piece] = 0 if source is None else tr.load(source).to(tr.f32)

    def store_entry(self, state: Accumulators, n: tr.Int) -> None:
        """Keeps the state with which chunk `n` starts, if the caller wants it."""
        states = self._problem.chunk_states
        if states is not None:
            row = self._sequence.number if self._sequence.start is None else 0
            self._store(state, states[row, self._first_chunk + n])

    def store_final(self, state: Accumulators) -> None:
        states, sequence = self._problem.written_states, self._sequence
        if states is not None and sequence.is_last():
            slot = self._problem.pool.find_end(self._start, sequence)
            self._store(state, states[slot])

    def hide_padding(self, result: tr.Tile) -> tr.Tile:
        """Zeros for a sequence that has no slot, whatever its tokens hold."""
        if self._problem.pool.indices is None:
            return result
        return tr.where(self._start == NOWHERE, 0, result)

    def _store(self, state: Accumulators, heads: tr.Tensor) -> None:
        for piece in self._pieces:
            rounded = tr.load(state[:, piece]).to(heads.dtype)
            tr.copy(self.hide_padding(rounded), self._select(heads)[:, piece])

    def _select(self, heads: tr.Tensor) -> tr.Tensor:
        return heads[self._head].T.tiled(self._columns, self._problem.dk)[self._part, 0]


def count_chunks_before(batch: Batch, sequence: tr.Int) -> tr.Int:
    """Those of the earlier sequences in the same row of the batch."""
    offsets = batch.cu_seqlens
    if offsets is None:
        return 0

    def load_offsets(first: tr.Int) -> tr.Tile:
        x = tr.load(offsets[first : first + COUNTED])
        return tr.clamp(x, 0, x.dtype(batch.tokens)).to(tr.i32)

    counts = tr.zeros((COUNTED,), tr.i32)
    for first in range(0, sequence, COUNTED):
        lengths = tr.max(load_offsets(first + 1) - load_offsets(first), 0)
        counts += tr.where(first + tr.arange(COUNTED) < sequence, tr.cdiv(lengths, CHUNK), 0)
    return counts.sum().item()
