"""The decoding kernel's math role, each copy of which attends to a slice of each block of keys."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import truchet as tr
from truchet.kernels._attention.decode_config import SCORE_STAGES, Config
from truchet.kernels._attention.decode_job import Job, Packing
from truchet.kernels._attention.decode_operands import Operands
from truchet.kernels._attention.descales import Descales
from truchet.kernels._attention.scoring import Scoring
from truchet.kernels._attention.softmax import Softmax, find_threshold_and_boost
from truchet.kernels._hardware import LANES_PER_ROW, TMEM_ROWS
from truchet.library import Sequence

RESCALED_COLUMNS = 32
"""So many columns of O come out of tensor memory at a time."""


class Step(NamedTuple):
    softmax: Softmax
    p: tr.Tile
    rescale: tr.Tile
    """What O must be multiplied by before it takes this P."""


@dataclass(kw_only=True)
class Math:
    """What the two schedules below have in common."""

    config: Config
    packing: Packing
    scoring: Scoring
    descales: Descales
    operands: Operands
    partials: tr.Ring
    cta: tr.Int


class Task:
    """One copy's part of a job."""

    def __init__(self, math: Math, job: Job, me: tr.Int) -> None:
        self._math, self._job, self._me = math, job, me
        self._scoring = math.descales.scale_scores(math.scoring, job.batch, job.kv_head)
        self._v_descale = math.descales.scale_output(tr.full((1,), 1.0), job.batch, job.kv_head)
        row, pack = tr.arange(math.config.bm)[:, None], math.packing.heads
        head = tr.min(job.first_head + row % pack, job.end_head - 1)
        self._sequence = Sequence(
            job.batch,
            head,
            job.queries,
            job.keys,
            query_offset=job.query_offset,
            key_offset=job.key_offset,
        )
        # Each row's query, less the number of the row, which `scoring.apply` adds.
        self._origin = job.first_query + row // pack - row

    def start(self, *, lanes_per_row: int) -> Softmax:
        rows = self._math.config.bm
        return Softmax.start(self._scoring.scale_log2, rows=rows, lanes_per_row=lanes_per_row)

    def step(self, softmax: Softmax, qk: tr.Tile, n: tr.Int) -> Step:
        """From the products with block `n` to their P."""
        config, job = self._math.config, self._job
        first_key = n * config.bn + self._me * config.own_keys
        if first_key >= job.full_start and first_key + config.own_keys <= job.full_end:
            s = self._scoring.apply(qk, self._sequence, self._origin, first_key, masked=False)
        else:
            s = self._scoring.apply(qk, self._sequence, self._origin, first_key, masked=True)
        threshold, boost = find_threshold_and_boost(config.p_dtype)
        # In registers, O is rescaled at every step.
        threshold = threshold if config.uses_tensor_memory else 0
        softmax, p, rescale = softmax.step(s, threshold=threshold, boost=boost)
        return Step(softmax, p.to(config.p_dtype), rescale[:, None])

    def finish(self, softmax: Softmax, read_o: Callable[[slice], tr.Tile]) -> None:
        """Hands the result to the merge role. `read_o` gives some columns of the accumulator."""
        math = self._math
        # A sink is like one more key, so only one of the tile's parts has it.
        if self._scoring.sinks is not None and self._me == 0 and math.cta == self._job.first_cta:
            factor, lse = self._scoring.finish(softmax, self._sequence)
        else:
            factor, lse = softmax.finish()
        factor = (factor * self._v_descale)[:, None]
        width = math.config.strip_columns
        for first in range(0, math.config.dv, width):
            o = math.operands.restore_columns(read_o(slice(first, first + width)) * factor)
            with math.partials.produce() as stage:
                tr.copy(o, stage.o[self._me])
                tr.copy(lse, stage.lse[self._me])


def attend_in_registers(math: Math, job: Job, me: tr.Int) -> None:
    """With `mma.sync` or wgmma."""
    operands, task = math.operands, Task(math, job, me)
    softmax = task.start(lanes_per_row=LANES_PER_ROW)
    acc = tr.accumulator(tr.f32, (math.config.bm, math.config.dv))
    with operands.queries.consume() as query:
        multiply_queries = operands.bind_queries(query)
        for n in range(job.low, job.high):
            with operands.keys.consume() as key:
                qk = multiply_queries(operands.take_keys(key, me))
            softmax, p, rescale = task.step(softmax, qk, n)
            acc *= rescale
            with operands.values.consume() as value:
                tr.mma(p, operands.take_values(value, me), acc)
    task.finish(softmax, lambda columns: acc[:, columns])


class InTensorMemory:
    """With tcgen05. One more warp multiplies for all the copies, a block ahead of them."""

    def __init__(self, math: Math) -> None:
        self._math = math
        config = math.config
        self._scores = tr.ring(
            SCORE_STAGES,
            copies=config.copies,
            path=("mma", "math", "mma"),
            s=tr.tile(tr.f32, config.bm, config.own_keys).in_tensor_memory(),
            p=tr.tile(config.p_dtype, config.bm, config.own_keys).over("s"),
        )
        o = tr.tile(tr.f32, config.bm, config.dv).in_tensor_memory()
        self._accumulators = tr.ring(1, copies=config.copies, o=o)

    def multiply(self, job: Job) -> None:
        operands, copies = self._math.operands, range(self._math.config.copies)

        def multiply_keys(q: tr.Tensor) -> None:
            with operands.keys.consume() as key:
                for copy in copies:
                    with self._scores[copy].produce() as stage:
                        k = operands.take_keys(key, copy)
                        tr.mma(q, k.T, stage.s, accumulate=False)

        def add_values(*, accumulate: bool | tr.Scalar) -> None:
            with operands.values.consume() as value:
                for copy in copies:
                    v = operands.take_values(value, copy)
                    with (
                        self._accumulators[copy].produce() as acc,
                        self._scores[copy].consume() as x,
                    ):
                        tr.mma(x.p, v, acc.o, accumulate=accumulate)

        query = operands.queries.consume()
        if job.high > job.low:
            multiply_keys(query.q)
            for n in range(job.low, job.high - 1):
                multiply_keys(query.q)
                add_values(accumulate=n > job.low)
            query.release()
            add_values(accumulate=job.high - job.low > 1)
        else:
            query.release()

    def attend(self, job: Job, me: tr.Int) -> None:
        config, task = self._math.config, Task(self._math, job, me)
        softmax = task.start(lanes_per_row=1 if config.bm == TMEM_ROWS else LANES_PER_ROW)
        for n in range(job.low, job.high):
            with self._scores[me].consume() as stage:
                softmax, p, rescale = task.step(softmax, tr.load(stage.s), n)
                stage.p[:] = p
            if n > job.low:
                with self._accumulators[me].consume() as acc:
                    if tr.warp_any(rescale < 1):
                        for first in range(0, config.dv, RESCALED_COLUMNS):
                            columns = slice(first, first + RESCALED_COLUMNS)
                            acc.o[:, columns] = tr.load(acc.o[:, columns]) * rescale

        if job.high > job.low:
            with self._accumulators[me].consume() as acc:
                task.finish(softmax, lambda columns: tr.load(acc.o[:, columns]))
        else:
            task.finish(softmax, lambda _: tr.zeros((config.bm, config.strip_columns)))
