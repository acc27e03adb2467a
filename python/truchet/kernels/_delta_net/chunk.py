"""One chunk in shared memory, while it is being prepared."""

from typing import NamedTuple

import truchet as tr
from truchet.kernels._delta_net.batch import CHUNK
from truchet.kernels._delta_net.prepared import ERASE, QUERY, WRITE, count_operands
from truchet.kernels._delta_net.problem import Problem


class Rows(NamedTuple):
    """The same tile of G, Q, E and K, in f32."""

    g: tr.Tile
    q: tr.Tile
    e: tr.Tile
    k: tr.Tile


class Chunk:
    def __init__(self, problem: Problem) -> None:
        self.dtype = problem.q.dtype
        self.dk = problem.dk
        self.has_b = problem.gates.w is not None
        """Whether the erase gate has channels. Otherwise it is `beta`."""

        # The inputs arrive where the decayed operands will replace them.
        self.operands = tr.shared(tr.tile(self.dtype, count_operands(problem), CHUNK, self.dk))
        g_shape = (CHUNK, self.dk) if problem.gates.is_per_channel else (CHUNK,)
        self.g_sums = tr.shared(tr.tile(tr.f32, g_shape))
        """G, to base 2."""
        self.lower = tr.shared(tr.tile(tr.f32, CHUNK, CHUNK))
        """L, and then T."""
        self.square = tr.shared(tr.tile(self.dtype, CHUNK, CHUNK))
        """M and then T, on their way to the workspace."""
        scales = tr.shared(tr.tile(tr.f32, 3 * CHUNK))

        self.q = self.operands[QUERY]
        self.b = self.operands[ERASE]
        self.k = self.operands[WRITE if problem.gates.is_per_channel else ERASE]
        self.q_scales = scales.tiled(CHUNK)[0]
        self.k_scales = scales.tiled(CHUNK)[1]
        self.beta = scales.tiled(CHUNK)[2]

    def load_rows(self, shape: tuple[int, int], row: tr.Int, column: tr.Int) -> Rows:
        """For a decay by channel. `row` and `column` count tiles of this shape."""

        def load(x: tr.Tensor) -> tr.Tile:
            return tr.load(x.tiled(shape)[row, column]).to(tr.f32)

        k = load(self.k)
        return Rows(
            g=load(self.g_sums), q=load(self.q), e=k * load(self.b) if self.has_b else k, k=k
        )

    def store_block(self, lower: tr.Tile, scores: tr.Tile, row: tr.Int, column: tr.Int) -> None:
        """Scales and stores a square block of L and of M. `row` and `column` count such blocks."""
        size = lower.shape[0]
        e_scales = tr.load(self.k_scales.tiled(size)[row]) * tr.load(self.beta.tiled(size)[row])
        q_scales = tr.load(self.q_scales.tiled(size)[row])
        k_scales = tr.load(self.k_scales.tiled(size)[column])
        self.lower.tiled(size, size)[row, column] = lower * e_scales[:, None] * k_scales
        scores = scores * q_scales[:, None] * k_scales
        self.square.tiled(size, size)[row, column] = scores.to(self.dtype)
