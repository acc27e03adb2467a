"""A sweep of the split pass on Blackwell.

Tensor memory holds the gradients, S, which P overwrites, and dP, which dS overwrites. Beside a
single gradient it also holds the job's own Q or K, which leaves shared memory to the blocks.

Two warpgroups make P and dS, each for half the columns. The tensor cores make the next step's S
under one step's dS, and its gradients and the next dP under the next exponentials.
"""

import truchet as tr
from truchet.kernels._attention.backward_halves import describe_operand, mma_by_halves, select_half
from truchet.kernels._attention.backward_jobs import BN, for_member
from truchet.kernels._attention.backward_split import (
    BLOCK,
    MOST_STAGES,
    WARPGROUPS,
    Gradients,
    Registers,
    Streams,
)
from truchet.kernels._attention.backward_sweeps import Cursor, Operands, Part, Sweep
from truchet.kernels._attention.config import BaseConfig
from truchet.kernels._attention.jobs import Job
from truchet.kernels._hardware import TMEM_COLUMNS

CONFIG = BaseConfig(bm=BLOCK, bn=BN, stages=MOST_STAGES, registers=Registers(math=208, others=88))
GRADIENT_COLUMNS = TMEM_COLUMNS - 3 * BLOCK
"""What two S and a dP leave of tensor memory."""
HALF = BLOCK // WARPGROUPS
"""The columns of a warpgroup."""


def group_key_gradients(tensors: Operands) -> list[Gradients]:
    if sum(tensors.widths) <= GRADIENT_COLUMNS:
        return [{"vo": tensors.dv, "qk": tensors.dk}]
    return [{"vo": tensors.dv}, {"qk": tensors.dk}]


def differentiate(sweep: Sweep, gradients: Gradients, config: BaseConfig[Registers]) -> None:
    dtype = sweep.tensors.q.dtype
    needs_p = "vo" in gradients
    moves_qk = len(gradients) == 1
    streams = Streams(
        sweep,
        gradients,
        copies=1,
        own_readers=("mma", "softmax"),
        stages=config.stages,
        moves_qk=moves_qk,
    )
    own_tiles = streams.own[0]

    product = tr.tile(tr.f32, BN, BLOCK).in_tensor_memory()
    operand = describe_operand(dtype, product)
    there_and_back = "mma", "softmax", "mma"
    if needs_p:
        scores = tr.ring(2, path=there_and_back, s=product, operand=operand.over("s"))
    else:
        scores = tr.ring(1, s=product)
    if streams.needs_ds:
        dscores = tr.ring(1, path=there_and_back, dp=product, operand=operand.over("dp"))
    if moves_qk:
        moved = tr.ring(1, qk=tr.tile(dtype, BN, streams.widths["qk"]).in_tensor_memory())
    sums = {
        name: tr.tile(tr.f32, BN, streams.widths[name]).in_tensor_memory() for name in gradients
    }
    totals = tr.ring(1, path=("mma", "softmax"), copies=1, **sums)

    streams.add_loading_roles(config.registers.others)

    def start_s(own_qk: tr.Tensor) -> tr.Stage | None:
        """Returns the block's stage, if a gradient needs it too."""
        block = streams.qk.consume()
        with scores.produce() as stage:
            tr.mma(own_qk, block.x.T, stage.s, accumulate=False)
        if streams.needs_ds:
            return block
        block.release()
        return None

    def start_dp(own: tr.Stage) -> tr.Stage | None:
        """The same."""
        if not streams.needs_ds:
            return None
        block = streams.vo.consume()
        with dscores.produce() as stage:
            tr.mma(own.vo, block.x.T, stage.dp, accumulate=False)
        if needs_p:
            return block
        block.release()
        return None

    def start_gradients(
        qk: tr.Stage | None, vo: tr.Stage | None, total: tr.Stage, accumulate: bool | tr.Scalar
    ) -> None:
        def add(left: tr.Ring, block: tr.Stage, gradient: tr.Tensor) -> None:
            with left.consume() as stage, block:
                mma_by_halves(stage.operand, block.x, gradient, accumulate)

        if needs_p:
            add(scores, streams.vo.consume() if vo is None else vo, total.vo)
        if qk is not None:
            add(dscores, qk, total.qk)

    with tr.role("mma", warps=1, registers=config.registers.others):
        for job in sweep.work:
            steps = sweep.count_steps(sweep.find_blocks(job, job.tile))
            if moves_qk:
                own_tiles.consume().release()
                left = moved.consume()
            own = own_tiles.consume()
            if steps > 0:
                own_qk = left.qk if moves_qk else own.qk
                qk = start_s(own_qk)
                with totals.produce() as total:
                    for done in range(steps - 1):
                        vo = start_dp(own)
                        next_qk = start_s(own_qk)
                        start_gradients(qk, vo, total, done > 0)
                        qk = next_qk
                    start_gradients(qk, start_dp(own), total, steps > 1)
            own.release()
            if moves_qk:
                left.release()

    def move_qk(me: tr.Int) -> None:
        columns = streams.widths["qk"] // WARPGROUPS
        with own_tiles.consume() as own:
            half = tr.load(own.qk.tiled(BN, columns)[0, me])
        with moved.produce() as stage:
            tr.copy(half, stage.qk.tiled(BN, columns)[0, me])

    def softmax_step(step: Job, block: tr.Int, me: tr.Int, masked: bool | tr.Scalar) -> None:
        part = Part(column=me)
        stats = streams.stats.consume()
        stage = scores.consume()
        s = tr.load(stage.s.tiled(BN, HALF)[0, me])
        if not needs_p:
            stage.release()
        weights = sweep.recompute_p(s, stats.x, step, block, part, masked=masked)
        if needs_p:
            tr.copy(weights.p.to(dtype), select_half(stage.operand, me))
            stage.release()
        if streams.needs_ds:
            # The tensor cores wait for dS, so delta is loaded beforehand.
            delta = sweep.load_delta(stats.x, s, part)
            with dscores.consume() as stage:
                dp = tr.load(stage.dp.tiled(BN, HALF)[0, me])
                tr.copy(sweep.find_ds(weights, dp, delta), select_half(stage.operand, me))
        stats.release()

    def store_gradients(job: Job, total: tr.Stage | None, buffer: tr.Tensor, me: tr.Int) -> None:
        """Without a total, no MMA has written them, and they are zero."""
        for name in gradients:
            for n in range(me, streams.widths[name] // streams.strip, WARPGROUPS):
                if total is None:
                    strip = tr.zeros((BN, streams.strip))
                else:
                    strip = tr.load(total[name].tiled(BN, streams.strip)[0, n])
                if name == "qk":
                    strip *= sweep.scoring.scale
                streams.store(name, strip, buffer, job, job.tile, n)

    with tr.role("softmax", warps=4, copies=WARPGROUPS, registers=config.registers.math) as me:
        for job in sweep.work:
            if moves_qk:
                move_qk(me)
            blocks = sweep.find_blocks(job, job.tile)
            at = Cursor(block=blocks.find_first(), member=0)
            for _ in range(sweep.count_steps(blocks)):
                softmax_step(for_member(job, at.member), at.block, me, blocks.needs_mask(at.block))
                at = sweep.advance(at, blocks)

            with own_tiles.consume() as own:
                if blocks.high > blocks.low:
                    with totals.consume() as total:
                        store_gradients(job, total, own.out[me], me)
                else:
                    store_gradients(job, None, own.out[me], me)
