"""The split pass, for heads too wide for the fused one: each sweep keeps the gradients it makes.

Jobs of keys make dV and dK, and jobs of queries make dQ. That repeats the products S and dP, but
nothing is summed in global memory. The two kinds of job mirror each other, so one schedule serves
both. Its operands are named by their width: "qk" is Q or K, and "vo" is V or dO.

    S = own.qk block.qk^T     gradient.qk += dS block.qk
    dP = own.vo block.vo^T    gradient.vo += P block.vo
"""

from typing import NamedTuple

import truchet as tr
from truchet.kernels._attention.backward_jobs import BN
from truchet.kernels._attention.backward_sweeps import Sweep
from truchet.kernels._attention.backward_workspace import STATS
from truchet.kernels._attention.jobs import Job
from truchet.kernels._hardware import OPERAND_BYTES, SWIZZLE_BYTES
from truchet.kernels._sizes import count_bytes

BLOCK = 64
"""The keys or queries of a step."""
WARPGROUPS = 2
"""Those that compute P and dS, and store the gradients."""
MOST_STAGES = 3
STATS_STAGES = 2
RESERVED_BYTES = 3 << 10
"""Of shared memory, for the statistics and the barriers."""

Gradients = dict[str, tr.Tensor]
"""What a sweep makes: dQ or dK as "qk", and dV as "vo"."""


class Registers(NamedTuple):
    math: int
    others: int


class Streams:
    """A sweep's shared memory. A job's own tile is cut into `copies` parts, each with a ring.

    If the schedule `moves_qk` elsewhere, that comes in a stage of its own, and vo takes its room.
    """

    def __init__(
        self,
        sweep: Sweep,
        gradients: Gradients,
        *,
        copies: int,
        own_readers: tuple[str, ...],
        stages: int,
        moves_qk: bool = False,
    ) -> None:
        self._sweep = sweep
        self._copies = copies
        self._moves_qk = moves_qk
        self._rows = BN // copies
        self.gradients = gradients
        self.needs_ds = "qk" in gradients
        self.widths = sweep.tensors.widths._asdict()
        dtype = sweep.tensors.q.dtype

        # The gradients leave in strips, by way of a buffer for each warpgroup.
        result_type = next(iter(gradients.values())).dtype
        self.strip = SWIZZLE_BYTES // count_bytes(result_type)
        out = tr.tile(result_type, WARPGROUPS // copies, self._rows, self.strip)
        widest, other = sorted(self.widths, key=self.widths.__getitem__, reverse=True)
        own = {name: tr.tile(dtype, self._rows, self.widths[name]) for name in (widest, other)}
        own["out"] = out.over(widest)
        own_columns = sum(self.widths.values())
        if moves_qk:
            own[other] = own[other].over(widest)
            own_columns = self.widths[widest]
        elif not self.needs_ds:
            own = {"qk": own["qk"], "out": out}
            own_columns = self.widths["qk"] + self.strip
        self.own = tr.ring(1, path=("tiles", own_readers), copies=copies, **own)

        room = tr.target().shared_bytes - RESERVED_BYTES - BN * own_columns * OPERAND_BYTES
        counts = self._count_stages(room, stages)
        self.qk = tr.ring(counts["qk"], x=tr.tile(dtype, sweep.size, self.widths["qk"]))
        self.vo = tr.ring(counts["vo"], x=tr.tile(dtype, sweep.size, self.widths["vo"]))
        self.stats = tr.ring(STATS_STAGES, x=tr.tile(tr.f32, STATS, sweep.queries_per_step))

    def _count_stages(self, room: int, most: int) -> dict[str, int]:
        """As many as fit. An operand of a gradient is held for longer, so it comes first."""
        counts = dict.fromkeys(self.widths, 0)
        for _ in range(most):
            for name in sorted(counts, key=lambda name: name not in self.gradients):
                size = self._sweep.size * self.widths[name] * OPERAND_BYTES
                if size <= room:
                    counts[name] += 1
                    room -= size
        return counts

    def add_loading_roles(self, registers: int) -> None:
        """With two, a job's blocks need not wait until the job before has stored its gradients."""
        with tr.role("tiles", warps=1, registers=registers):
            self._load_tiles()
        with tr.role("load", warps=1, registers=registers):
            for job in self._sweep.work:
                self._sweep.for_each_step(job, self._load_step)
            tr.launch_dependents()

    def _load_tiles(self) -> None:
        sweep = self._sweep
        for job in sweep.work:
            for copy in range(self._copies):
                qk, vo = sweep.select_tiles(job, self._rows, job.tile * self._copies + copy)
                if self._moves_qk:
                    with self.own[copy].produce() as own:
                        tr.copy(qk, own.qk)
                    if self.needs_ds:
                        tr.prefetch(vo)
                with self.own[copy].produce() as own:
                    if not self._moves_qk:
                        tr.copy(qk, own.qk)
                    if self.needs_ds:
                        tr.copy(vo, own.vo)

    def _load_step(self, step: Job, block: tr.Int) -> None:
        qk, vo = self._sweep.select_blocks(step, block)
        self.qk.send(qk)
        self.stats.send(self._sweep.select_stats(step, block))
        self.vo.send(vo)

    def store(
        self, name: str, x: tr.Tile, buffer: tr.Tensor, job: Job, tile: tr.Int, strip: tr.Int
    ) -> None:
        """A strip of one part of a job's gradient."""
        target = self._sweep.select_own(self.gradients[name], job)
        tr.copy(x.to(buffer.dtype), buffer)
        tr.copy(buffer, target.tiled(self._rows, self.strip)[tile, strip])
