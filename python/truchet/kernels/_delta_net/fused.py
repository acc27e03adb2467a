"""Prefill in one launch, where what a chunk's preparation makes never leaves shared memory.

A CTA carries a state through its sequence, while its other roles prepare the chunks to come:

    load -> prepare ---> state -> o
    load_values -------^
"""

from functools import partial
from typing import Protocol

import truchet as tr
from truchet.kernels._delta_net.batch import CHUNK
from truchet.kernels._delta_net.fused_by_token import ByToken
from truchet.kernels._delta_net.jobs import Job, list_jobs
from truchet.kernels._delta_net.problem import Problem
from truchet.kernels._delta_net.step import PreparedChunk, advance, load_written
from truchet.kernels._delta_net.storage import STORAGES


class Preparation(Protocol):
    """The rings and roles that turn q, k and the gates into prepared chunks."""

    def run(self, work: tr.Work[Job]) -> None:
        """Declares the roles. One is "load", of one warp."""

    def consume(self) -> tuple[tr.Stage, PreparedChunk]:
        """Waits for the next chunk. The role "state" calls this, and releases the stage."""


def fuse(problem: Problem, *, columns: int, stages: int | None) -> None:
    """A job is so many `columns` of the state of one sequence and value head."""
    work = list_jobs(problem, columns)
    storage = STORAGES[tr.target().mma](problem.q.dtype, columns, problem.dk)
    warpgroups = columns // storage.rows
    preparation: Preparation = ByToken(problem, warpgroups, stages or 3)
    sources = [x for x in (problem.v, problem.gates.w) if x is not None]
    values = tr.ring(2, values=tr.tile(problem.v.dtype, len(sources), CHUNK, columns))
    outputs = tr.shared(tr.tile(problem.o.dtype, warpgroups, CHUNK, storage.rows))

    with tr.role("state", copies=warpgroups, registers=176) as me:
        state = storage.get_state()
        for job in work:
            part = job.part * warpgroups + me

            def select(states: tr.Tensor) -> tr.Tensor:
                return states[job.sequence.number, job.head].T.tiled(storage.rows, problem.dk)[part, 0]

            state[:] = 0 if problem.initial is None else tr.load(select(problem.initial))
            o_tiles = job.sequence.select(problem.o, job.head).tiled(CHUNK, storage.rows)
            for n in range(job.chunks):
                stage, chunk = preparation.consume()

                def get_written() -> tr.Tile:
                    with values.consume() as held:
                        written = load_written(held.values, storage.rows, me)
                    return written

                o = advance(problem, storage, state, chunk, get_written)
                stage.release()
                tr.copy(o, outputs[me])
                tr.copy(outputs[me], o_tiles[n, part])
            if problem.final is not None:
                tr.copy(tr.load(state), select(problem.final))

    preparation.run(work)

    with tr.role("load_values", warps=1):
        for job in work:
            for n in range(job.chunks):
                with values.produce() as stage:
                    for index, x in enumerate(sources):
                        tiles = job.sequence.select(x, job.head).tiled(CHUNK, columns)
                        tr.copy(tiles[n, job.part], stage.values[index])
        tr.launch_dependents()
