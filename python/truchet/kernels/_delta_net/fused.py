"""Prefill in one launch, where what a chunk's preparation makes never leaves shared memory.

A CTA carries a state through its sequence, while its other roles prepare the chunks to come:

    load -> the roles of a `Preparation` -> state -> values, which stores O
                      values, which loads V --^
"""

from functools import partial
from typing import Protocol

import truchet as tr
from truchet.kernels._delta_net.batch import CHUNK
from truchet.kernels._delta_net.fused_by_channel import ByChannel
from truchet.kernels._delta_net.fused_by_token import ByToken
from truchet.kernels._delta_net.jobs import Job, list_jobs
from truchet.kernels._delta_net.problem import Problem
from truchet.kernels._delta_net.states import StateStrip
from truchet.kernels._delta_net.step import PreparedChunk, advance, load_written
from truchet.kernels._delta_net.storage import InFragments, InRegisters, Storage, is_wide

STORAGES: dict[str, type[Storage]] = {"wgmma": InRegisters, "tcgen05": InFragments}


class Preparation(Protocol):
    """The rings and roles that turn q, k and the gates into prepared chunks."""

    state_registers: int
    """Those that it leaves to each thread of the role "state"."""
    is_state_tight: bool
    """Whether those are too few to handle a whole state at once."""
    load_registers: int
    """Those of the warpgroup in which the roles of one warp are."""

    def run(self, work: tr.Work[Job]) -> None:
        """Declares the roles. One is "load", of one warp."""

    def consume(self) -> tuple[tr.Stage, PreparedChunk]:
        """Waits for the next chunk. The role "state" calls this, and releases the stage."""


def fuse(problem: Problem, *, columns: int, stages: int | None) -> None:
    """A job is so many `columns` of the state of one sequence and value head."""
    assert not is_wide(problem.dk), "fused needs a head dim of q of at most 128"
    work = list_jobs(problem, columns)
    storage = STORAGES[tr.target().mma](problem.q.dtype, columns, problem.dk)
    copies = columns // storage.rows
    kind = ByChannel if problem.gates.is_per_channel else ByToken
    preparation: Preparation = kind(problem, copies, stages)
    storage.is_tight = preparation.is_state_tight
    sources = [x for x in (problem.v, problem.gates.w) if x is not None]
    # There is room for two tiles: V and W, or else the V of two chunks.
    value_stages = 2 // len(sources)
    values = tr.ring(
        value_stages,
        path=("values", "state", "values"),
        values=tr.tile(problem.v.dtype, len(sources), CHUNK, columns),
    )

    def move_values(job: Job) -> None:
        """A chunk's output takes the place of its V, and leaves from there."""

        def select(x: tr.Tensor, n: tr.Int) -> tr.Tensor:
            return job.sequence.select_chunk(x, job.head, n, columns, job.part)

        ahead = value_stages - 1
        for n in range(job.chunks + ahead):
            if n < job.chunks:
                with values.produce() as stage:
                    for index, x in enumerate(sources):
                        tr.copy(select(x, n), stage.values[index])
                        tr.prefetch(select(x, n + 1))
            if n >= ahead:
                with values.consume() as stage:
                    tr.copy(stage.values[0], select(problem.o, n - ahead))

    with tr.role(
        "state", warps=storage.warps, copies=copies, registers=preparation.state_registers
    ) as me:
        state = storage.get_state()
        for job in work:
            place = job.sequence, job.head, storage.rows, job.part * copies + me
            strip = StateStrip(problem, *place, is_tight=storage.is_tight and copies == 1)
            strip.load_initial(state)
            for n in range(job.chunks):
                strip.store_entry(state, n)
                stage, chunk = preparation.consume()
                with values.consume() as held:
                    get_written = partial(load_written, held.values, storage.rows, me)
                    o = advance(problem, storage, state, chunk, get_written)
                    stage.release()
                    held.values.tiled(CHUNK, storage.rows)[0, 0, me] = strip.hide_padding(o)
            strip.store_final(state)

    preparation.run(work)

    with tr.role("values", warps=1, registers=preparation.load_registers):
        for job in work:
            move_values(job)
        tr.launch_dependents()
