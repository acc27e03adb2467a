"""A sweep of the split pass on Blackwell.

Tensor memory holds the gradients, one dP and two S, which P and dS overwrite. While two warpgroups
make one step's P and dS, each for half the columns, the tensor cores make the next step's S and dP.
"""

import truchet as tr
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

CONFIG = BaseConfig(bm=BLOCK, bn=BN, stages=MOST_STAGES, registers=Registers(math=208, others=88))
SCORE_STAGES = 2
GRADIENT_COLUMNS = 512 - (SCORE_STAGES + 1) * BLOCK
"""What S and dP leave of tensor memory."""
LEFT_OPERANDS = ("vo", "qk")
"""The gradients whose left operands, P and dS, lie side by side in a warpgroup's half of S."""

Held = dict[str, tr.Stage]
"""A step's blocks that its gradients need again."""


def group_key_gradients(tensors: Operands) -> list[Gradients]:
    if sum(tensors.widths) <= GRADIENT_COLUMNS:
        return [{"vo": tensors.dv, "qk": tensors.dk}]
    return [{"vo": tensors.dv}, {"qk": tensors.dk}]


def differentiate(sweep: Sweep, gradients: Gradients, config: BaseConfig[Registers]) -> None:
    dtype = sweep.tensors.q.dtype
    half = sweep.size // WARPGROUPS
    streams = Streams(
        sweep, gradients, copies=1, own_readers=("mma", "softmax"), stages=config.stages
    )
    product = tr.tile(tr.f32, BN, sweep.size).in_tensor_memory()
    operands = tr.tile(dtype, BN, len(LEFT_OPERANDS) * sweep.size).over("s")
    scores = tr.ring(SCORE_STAGES, path=("mma", "softmax", "mma"), s=product, operands=operands)
    if streams.needs_ds:
        dscores = tr.ring(1, dp=product)
    sums = {name: tr.tile(tr.f32, BN, streams.widths[name]) for name in gradients}
    totals = tr.ring(1, **{name: tile.in_tensor_memory() for name, tile in sums.items()})

    def select_operand(stage: tr.Stage, name: str, warpgroup: tr.Int) -> tr.Tensor:
        """A warpgroup overwrites only columns of S that it has read itself."""
        index = warpgroup * len(LEFT_OPERANDS) + LEFT_OPERANDS.index(name)
        return stage.operands.tiled(BN, half)[0, index]

    with tr.role("load", warps=1, registers=config.registers.others):
        streams.load(is_dp_first=streams.needs_ds)

    def start_scores(own: tr.Stage) -> Held:
        """dP comes first, which leaves the other block, freed by the last gradient, time to load."""
        held = {}
        if streams.needs_ds:
            held["vo"] = streams.vo.consume()
            with dscores.produce() as stage:
                tr.mma(own.vo, held["vo"].x.T, stage.dp, accumulate=False)
            if "vo" not in gradients:
                held.pop("vo").release()
        held["qk"] = streams.qk.consume()
        with scores.produce() as stage:
            tr.mma(own.qk, held["qk"].x.T, stage.s, accumulate=False)
        if "qk" not in gradients:
            held.pop("qk").release()
        return held

    def start_gradients(held: Held, total: tr.Stage, *, accumulate: bool | tr.Scalar) -> None:
        with scores.consume() as stage:
            for name in gradients:
                block = held[name] if name in held else streams.vo.consume()
                first, second = select_operand(stage, name, 0), select_operand(stage, name, 1)
                tr.mma(first, block.x[:half], total[name], accumulate=accumulate)
                tr.mma(second, block.x[half:], total[name])
                block.release()

    with tr.role("mma", warps=1, registers=config.registers.others):
        for job in sweep.work:
            steps = sweep.count_steps(sweep.find_blocks(job, job.tile))
            with streams.own[0].consume() as own:
                if steps > 0:
                    held = start_scores(own)
                    with totals.produce() as total:
                        for done in range(steps - 1):
                            next_held = start_scores(own)
                            start_gradients(held, total, accumulate=done > 0)
                            held = next_held
                        start_gradients(held, total, accumulate=steps > 1)

    def softmax_step(step: Job, block: tr.Int, me: tr.Int, masked: bool | tr.Scalar) -> None:
        part = Part(column=me)
        if streams.needs_ds:
            with dscores.consume() as stage:
                dp = tr.load(stage.dp.tiled(BN, half)[0, me])
        with streams.stats.consume() as stats, scores.consume() as stage:
            s = tr.load(stage.s.tiled(BN, half)[0, me])
            weights = sweep.recompute_p(s, stats.x, step, block, part, masked=masked)
            if "vo" in gradients:
                tr.copy(weights.p.to(dtype), select_operand(stage, "vo", me))
            if streams.needs_ds:
                tr.copy(sweep.find_ds(weights, dp, stats.x, part), select_operand(stage, "qk", me))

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
            blocks = sweep.find_blocks(job, job.tile)
            at = Cursor(block=blocks.high - 1, member=0)
            for _ in range(sweep.count_steps(blocks)):
                softmax_step(for_member(job, at.member), at.block, me, blocks.needs_mask(at.block))
                at = sweep.advance(at)

            with streams.own[0].consume() as own:
                if blocks.high > blocks.low:
                    with totals.consume() as total:
                        store_gradients(job, total, own.out[me], me)
                else:
                    store_gradients(job, None, own.out[me], me)
