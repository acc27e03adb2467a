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

    def store(self, lower: tr.Tile, scores: tr.Tile) -> None:
        """Scales the rows and the columns of L and M, and stores them."""
        e_scales = tr.load(self.k_scales) * tr.load(self.beta)
        q_scales = tr.load(self.q_scales)
        k_scales = tr.load(self.k_scales)
        self.lower[:] = lower * e_scales[:, None] * k_scales
        self.square[:] = (scores * q_scales[:, None] * k_scales).to(self.dtype)
