"""A sweep of the split pass on Hopper.

Each of two warpgroups keeps one gradient for 64 rows. They share only what is loaded, so one's
products run under the other's exponentials.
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
from truchet.kernels._hardware import WARPGROUP_ROWS

CONFIG = BaseConfig(bm=BLOCK, bn=BN, stages=MOST_STAGES, registers=Registers(math=232, others=40))


def group_key_gradients(tensors: Operands) -> list[Gradients]:
    """The registers hold one gradient."""
    return [{"vo": tensors.dv}, {"qk": tensors.dk}]


def differentiate(sweep: Sweep, gradients: Gradients, config: BaseConfig[Registers]) -> None:
    streams = Streams(
        sweep, gradients, copies=WARPGROUPS, own_readers=("math",), stages=config.stages
    )
    (name,) = gradients
    width = streams.widths[name]
    is_dp_late = not sweep.scoring.is_light

    streams.add_loading_roles(config.registers.others)

    with tr.role("math", warps=4, copies=WARPGROUPS, registers=config.registers.math) as me:
        for job in sweep.work:
            blocks = sweep.find_blocks(job, job.tile)
            part = Part(row=me)
            total = tr.accumulator(tr.f32, (WARPGROUP_ROWS, width))
            own = streams.own[me].consume()
            at = Cursor(block=blocks.find_first(), member=0)

            for _ in range(sweep.count_steps(blocks)):
                qk = streams.qk.consume()
                s = tr.mma(own.qk, qk.x.T)
                # dP runs under the exponentials, if there are registers for it.
                if streams.needs_ds and not is_dp_late:
                    vo = streams.vo.consume()
                    dp = tr.mma(own.vo, vo.x.T)
                stats = streams.stats.consume()
                step = for_member(job, at.member)
                masked = blocks.needs_mask(at.block)
                weights = sweep.recompute_p(s, stats.x, step, at.block, part, masked=masked)
                if streams.needs_ds:
                    if is_dp_late:
                        vo = streams.vo.consume()
                        dp = tr.mma(own.vo, vo.x.T)
                    vo.release()
                    ds = sweep.find_ds(weights, dp, sweep.load_delta(stats.x, dp, part))
                    tr.mma(ds, qk.x, total)
                    stats.release()
                    qk.release()
                else:
                    qk.release()
                    with streams.vo.consume() as vo:
                        tr.mma(weights.p.to(vo.x.dtype), vo.x, total)
                        stats.release()
                at = sweep.advance(at, blocks)

            gradient = total * sweep.scoring.scale if streams.needs_ds else total[:]
            for n in range(width // streams.strip):
                strip = gradient[:, n * streams.strip : (n + 1) * streams.strip]
                streams.store(name, strip, own.out[0], job, job.tile * WARPGROUPS + me, n)
            own.release()
