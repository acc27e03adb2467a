"""The fused pass: one sweep of the keys' jobs makes dK and dV, and adds its share to dQ."""

from collections.abc import Callable

import truchet as tr
from truchet.kernels._attention.backward_jobs import Blocks, for_member
from truchet.kernels._attention.backward_sweeps import KeySweep, Operands
from truchet.kernels._attention.backward_workspace import DQ_ROW, SLOT
from truchet.kernels._attention.jobs import Job
from truchet.kernels._attention.scoring import Scoring


class FusedPass(KeySweep):
    """A step is a block of `bm` queries of one head."""

    def __init__(
        self, tensors: Operands, scoring: Scoring, *, bm: int, deterministic: bool
    ) -> None:
        super().__init__(tensors, scoring, bm, is_ordered=deterministic)
        self._workspace = tensors.workspace
        self._turns = None
        if deterministic:
            self._turns = tr.semaphores(*self._workspace.stats.shape[:3], SLOT // bm)

    def select_dq(self, job: Job, block: tr.Int, *, piece: int = 0, pieces: int = 1) -> tr.Tensor:
        """Where a block's dQ is summed, or one of so many equal pieces of it."""
        slot, part = self._workspace.locate(job, block, self.size)
        rows = self.size * self.tensors.widths.qk // pieces // DQ_ROW
        return self._workspace.select_dq(slot).tiled(rows, DQ_ROW)[part * pieces + piece, 0]

    # In the deterministic mode, the tiles of keys take turns to add to each block of dQ.

    def _find_turn(self, job: Job, block: tr.Int) -> tr.Int:
        """One more than the last tile of keys before the job's that adds to this block, or 0."""
        if self._turns is None:
            return 0
        turn = job.tile
        is_found: bool | tr.Scalar = False
        while turn > 0 and not is_found:
            is_found = self.visits(job, turn - 1, block)
            turn = tr.where(is_found, turn, turn - 1)
        return turn

    def for_each_turn(
        self, job: Job, blocks: Blocks, visit: Callable[[Job, tr.Int, tr.Int], None]
    ) -> None:
        """Like `for_each_step`, over the job's `blocks`. `visit` also gets the step's turn."""
        block = blocks.high
        for number in blocks.downwards():
            block = blocks.find(number, block)
            turn = self._find_turn(job, block)
            for member in range(self.group):
                visit(for_member(job, member), block, turn)

    def wait_turn(self, job: Job, block: tr.Int, turn: tr.Int) -> None:
        if self._turns is not None:
            slot, part = self._workspace.locate(job, block, self.size)
            self._turns[(*slot, part)].wait(turn)

    def pass_turn(self, job: Job, block: tr.Int, turn: tr.Int) -> None:
        if self._turns is not None:
            slot, part = self._workspace.locate(job, block, self.size)
            self._turns[(*slot, part)].post(job.tile + 1 - turn)
