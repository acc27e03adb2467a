"""From a tile's products with a block of keys to its masked scores."""

from dataclasses import dataclass

import truchet as tr
from truchet.kernels._attention.softmax import Softmax
from truchet.kernels._hardware import LANES_PER_ROW
from truchet.kernels._latent.jobs import Job
from truchet.kernels._latent.load import Operands
from truchet.kernels._latent.problem import BN, ROWS, Problem


@dataclass
class Block:
    n: tr.Int
    is_full: bool | tr.Scalar
    """Whether every row sees every key."""
    found: tr.Stage | None = None
    """It has the positions of selected keys."""


class Scorer:
    """For one job."""

    def __init__(self, problem: Problem, operands: Operands, job: Job) -> None:
        self._problem = problem
        self._operands = operands
        self._job = job
        row = tr.arange(ROWS)[:, None]
        self._sequence = job.describe(job.find_heads(problem, row))
        self._origin = job.first_query + row // problem.pack - row

    def start(self) -> Softmax:
        scale_log2 = self._problem.scoring.scale_log2
        return Softmax.start(scale_log2, rows=ROWS, lanes_per_row=LANES_PER_ROW)

    def find(self, n: tr.Int) -> Block:
        """Call it once for each block, ahead of `score`."""
        job = self._job
        if self._problem.indices is None:
            return Block(n, (n * BN >= job.full_start) & (n * BN + BN <= job.full_end))
        found = self._operands.found.consume()
        return Block(n, tr.load(found.is_full[0]).item() != 0, found)

    def score(self, qk: tr.Tile, block: Block) -> tr.Tile:
        if block.is_full:
            s = self._apply(qk, block, masked=False)
        else:
            s = self._apply(qk, block, masked=True)
        if block.found is not None:
            block.found.release()
        return s

    def _apply(self, qk: tr.Tile, block: Block, *, masked: bool) -> tr.Tile:
        first_key: tr.Int | tr.Tile = block.n * BN
        if block.found is not None:
            # Each column's key, less the number of the column, which `apply` adds.
            first_key = (tr.load(block.found.positions) - tr.arange(BN))[None, :]
        scoring = self._problem.scoring
        return scoring.apply(qk, self._sequence, self._origin, first_key, masked=masked)
