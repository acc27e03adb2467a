"""One chunk with a decay by channel, while it is being prepared."""

from dataclasses import dataclass

import truchet as tr
from truchet.kernels._delta_net.batch import CHUNK, Tokens
from truchet.kernels._delta_net.prepared import ERASE, QUERY, WRITE
from truchet.kernels._delta_net.problem import Problem
from truchet.layout import Layout

BLOCK = 16
"""The rows of a warp's MMA, and so the side of a block of L and M."""
BLOCKS = CHUNK // BLOCK


@dataclass(frozen=True)
class Source:
    """Where a chunk's inputs lie."""

    problem: Problem
    sequence: Tokens
    n: tr.Int
    """The chunk's number in its sequence."""
    key_head: tr.Int
    gate_head: tr.Int

    def select_gates(self) -> tr.Tensor:
        assert self.problem.gates.g is not None
        return self._select(self.problem.gates.g, self.gate_head)

    def fetch(self, operands: tr.Tensor) -> None:
        """The inputs arrive where the decayed operands will replace them."""
        problem = self.problem
        tr.copy(self._select(problem.q, self.key_head), operands[QUERY])
        tr.copy(self._select(problem.k, self.key_head), operands[WRITE])
        if problem.gates.b is not None and problem.gates.w is not None:
            tr.copy(self._select(problem.gates.b, self.gate_head), operands[ERASE])

    def load_decays(
        self, shape: tuple[int, int], row: tr.Int, strip: tr.Int, layout: Layout | None = None
    ) -> tr.Tile:
        """A tile of the log decays, to base 2. `row` and `strip` count tiles of this shape."""
        problem = self.problem
        assert problem.gates.g is not None
        rows, width = shape
        row += self.n * (CHUNK // rows)
        tiles = self.sequence.select(problem.gates.g, self.gate_head).tiled(shape)
        raw = tr.load(tiles[row, strip], layout=layout)
        g = problem.gates.get_log2_decay(raw, self.gate_head, strip)
        if problem.gates.activate:
            # Beyond an edge a gate reads as 0, which its activation has changed.
            i, j = tr.coords(g)
            g = tr.where(i < self.sequence.length - row * rows, g, 0)
            if problem.key_channels < problem.dk:
                g = tr.where(j < problem.key_channels - strip * width, g, 0)
        return g

    def load_betas(self) -> tr.Tile:
        gates = self.problem.gates
        assert gates.b is not None
        betas = self.sequence.select(gates.b, self.gate_head).tiled(CHUNK)
        return gates.get_beta(tr.load(betas[self.n]))

    def _select(self, x: tr.Tensor, head: tr.Int) -> tr.Tensor:
        return self.sequence.select(x, head).tiled(CHUNK, self.problem.dk)[self.n, 0]


@dataclass(frozen=True, kw_only=True)
class ChannelChunk:
    """The chunk's buffers in shared memory."""

    operands: tr.Tensor
    lower: tr.Tensor
    """L in f32, and then T."""
    scores: tr.Tensor
    factors: tr.Tensor
    """The decay of the state."""
    betas: tr.Tensor | None
    """None where the erase gate has channels."""

    def store_block(self, lower: tr.Tile, scores: tr.Tile, row: tr.Int, column: tr.Int) -> None:
        """Stores a block of L, for which beta is yet to be applied, and one of M."""
        if self.betas is not None:
            lower = lower * tr.load(self.betas.tiled(BLOCK)[row])[:, None]
        self.lower.tiled(BLOCK, BLOCK)[row, column] = lower
        self.scores.tiled(BLOCK, BLOCK)[row, column] = scores.to(self.scores.dtype)


class Scratch:
    """What the warps of a preparing role tell one another."""

    def __init__(self, problem: Problem) -> None:
        self.totals = tr.shared(tr.tile(tr.f32, BLOCKS, problem.dk))
        """The sum of each block's log decays."""
        self.steps = tr.shared(tr.tile(problem.q.dtype, BLOCKS, problem.dk))
        """The decay to each block's reference from the one before."""
        self.scales = tr.shared(tr.tile(tr.f32, 2 * CHUNK))
        """What normalizes each query, and then each key."""
        self.q_scales = self.scales.tiled(CHUNK)[0]
        self.k_scales = self.scales.tiled(CHUNK)[1]
