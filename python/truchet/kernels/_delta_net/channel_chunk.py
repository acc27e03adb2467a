"""One chunk with a decay by channel, while it is being prepared."""

from dataclasses import dataclass
from typing import NamedTuple

import truchet as tr
from truchet.kernels._delta_net.batch import BLOCK, BLOCKS, CHUNK, Tokens
from truchet.kernels._delta_net.prepared import ERASE, QUERY, WRITE
from truchet.kernels._delta_net.problem import Problem
from truchet.layout import Layout

DIAGONAL = tr.tile(tr.f32, BLOCKS, BLOCK, BLOCK)
BELOW = tr.tile(tr.f32, BLOCKS * (BLOCKS - 1) // 2, BLOCK, BLOCK)


class Part(NamedTuple):
    """A tile of a chunk. `row` and `strip` count tiles of this shape."""

    shape: tuple[int, int]
    row: tr.Int
    strip: tr.Int


@dataclass(frozen=True)
class Source:
    """Where a chunk's inputs lie."""

    problem: Problem
    sequence: Tokens
    n: tr.Int
    """The chunk's number in its sequence."""
    key_head: tr.Int
    gate_head: tr.Int

    def fetch(self, operands: tr.Tensor) -> None:
        """The inputs arrive where the decayed operands will replace them."""
        for index, x in self._select_inputs().items():
            tr.copy(x, operands[index])

    def prefetch(self) -> None:
        assert self.problem.gates.g is not None
        for x in (
            self._select(self.problem.gates.g, self.gate_head),
            *self._select_inputs().values(),
        ):
            tr.prefetch(x)

    def load_gates(self, layout: Layout, part: Part | None = None) -> tr.Tile:
        """The raw gates `g`, of the whole chunk or of one part."""
        g = self.problem.gates.g
        assert g is not None
        shape, row, strip = part or Part((CHUNK, self.problem.dk), 0, 0)
        tiles = self.sequence.select(g, self.gate_head).tiled(shape)
        return tr.load(tiles[self.n * (CHUNK // shape[0]) + row, strip], layout=layout)

    def activate(self, raw: tr.Tile, part: Part | None = None) -> tr.Tile:
        """The log decays of those gates, to base 2."""
        problem = self.problem
        (rows, width), row, strip = part or Part((CHUNK, problem.dk), 0, 0)
        g = problem.gates.get_log2_decay(raw, self.gate_head, strip)
        if problem.gates.activate:
            # Beyond an edge a gate reads as 0, which its activation has changed.
            i, j = tr.coords(g)
            g = tr.where(i < self.sequence.length - self.n * CHUNK - row * rows, g, 0)
            if problem.key_channels < problem.dk:
                g = tr.where(j < problem.key_channels - strip * width, g, 0)
        return g

    def load_betas(self) -> tr.Tile:
        """As they are in memory."""
        assert self.problem.gates.b is not None
        return tr.load(self._select(self.problem.gates.b, self.gate_head))

    def _select_inputs(self) -> dict[int, tr.Tensor]:
        """By the operand that replaces each."""
        problem = self.problem
        inputs = {
            QUERY: self._select(problem.q, self.key_head),
            WRITE: self._select(problem.k, self.key_head),
        }
        if problem.gates.b is not None and problem.gates.w is not None:
            inputs[ERASE] = self._select(problem.gates.b, self.gate_head)
        return inputs

    def _select(self, x: tr.Tensor, head: tr.Int) -> tr.Tensor:
        return self.sequence.select_chunk(x, head, self.n, self.problem.dk)


@dataclass(frozen=True, kw_only=True)
class ChannelChunk:
    """The chunk's buffers. Those of one paragraph can share their storage."""

    operands: tr.Tensor

    sums: tr.Tensor
    """In a steep chunk, the running sums of the log decays in 64 of the channels."""
    keys: tr.Tensor
    """K, decayed to its block's reference."""
    inverse: tr.Tensor
    """The two terms of T."""

    totals: tr.Tensor
    """The sum of each block's log decays."""
    scores: tr.Tensor

    diagonal: tr.Tensor
    """The blocks on the diagonal of L, and then of T."""

    below: tr.Tensor
    """L's other blocks, row after row."""

    steps: tr.Tensor
    """The decay to each block's reference from the one before."""

    factors: tr.Tensor
    """The decay of the state."""

    betas: tr.Tensor | None
    """None where the erase gate has channels."""

    def apply_beta(self, block: tr.Tile, row: tr.Int) -> tr.Tile:
        """Scales the rows of a block."""
        if self.betas is None:
            return block
        return block * tr.load(self.betas.tiled(BLOCK)[row])[:, None]

    def select_below(self, row: tr.Int, column: tr.Int) -> tr.Tensor:
        return self.below[row * (row - 1) // 2 + column]

    def store_scores(self, block: tr.Tile, row: tr.Int, column: tr.Int) -> None:
        self.scores.tiled(BLOCK, BLOCK)[row, column] = block.to(self.scores.dtype)


class Scales:
    """What normalizes each query, and then each key."""

    def __init__(self) -> None:
        self.all = tr.shared(tr.tile(tr.f32, 2 * CHUNK))
        self.q = self.all.tiled(CHUNK)[0]
        self.k = self.all.tiled(CHUNK)[1]
