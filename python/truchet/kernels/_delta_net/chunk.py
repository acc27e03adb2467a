"""One chunk with a scalar decay in shared memory, while it is being prepared."""

import truchet as tr
from truchet.kernels._delta_net.batch import CHUNK
from truchet.kernels._delta_net.prepared import ERASE, QUERY, count_operands
from truchet.kernels._delta_net.problem import Problem


class Chunk:
    def __init__(self, problem: Problem) -> None:
        self.dtype = problem.q.dtype

        self.operands = tr.shared(tr.tile(self.dtype, count_operands(problem), CHUNK, problem.dk))
        self.g_sums = tr.shared(tr.tile(tr.f32, CHUNK))
        """G, to base 2."""
        self.lower = tr.shared(tr.tile(tr.f32, CHUNK, CHUNK))
        """L, and then T."""
        self.square = tr.shared(tr.tile(self.dtype, CHUNK, CHUNK))
        """M and then T, on their way to the workspace."""
        scales = tr.shared(tr.tile(tr.f32, 3 * CHUNK))

        self.q = self.operands[QUERY]
        self.k = self.operands[ERASE]
        self.q_scales = scales.tiled(CHUNK)[0]
        self.k_scales = scales.tiled(CHUNK)[1]
        self.beta = scales.tiled(CHUNK)[2]

    def store_block(self, lower: tr.Tile, scores: tr.Tile, row: tr.Int, column: tr.Int) -> None:
        """Scales and stores a square block of L and of M. `row` and `column` count such blocks."""
        size = lower.shape[0]
        e_scales = tr.load(self.k_scales.tiled(size)[row]) * tr.load(self.beta.tiled(size)[row])
        q_scales = tr.load(self.q_scales.tiled(size)[row])
        k_scales = tr.load(self.k_scales.tiled(size)[column])
        self.lower.tiled(size, size)[row, column] = lower * e_scales[:, None] * k_scales
        scores = scores * q_scales[:, None] * k_scales
        self.square.tiled(size, size)[row, column] = scores.to(self.dtype)
