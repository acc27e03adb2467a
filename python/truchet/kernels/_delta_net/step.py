"""Takes the state S through one prepared chunk, in either of prefill's schedules.

With T the inverse, M the scores, and Q, E and K decayed, a chunk does

    R = W * V - E S        what to write, less what the state holds under the same keys
    U = T R                each token's update
    O = Q S + M U
    S = decay * S + K.T U

Everything is transposed, so that S, R and U are each the left operand of the next product, and
never pass through shared memory.
"""

from collections.abc import Callable
from typing import NamedTuple

import truchet as tr
from truchet.kernels._delta_net.batch import CHUNK
from truchet.kernels._delta_net.prepared import (
    ERASE,
    INVERSE,
    INVERSE_REMAINDER,
    QUERY,
    SCORES,
    STATE,
    WRITE,
    WRITE_REMAINDER,
)
from truchet.kernels._delta_net.problem import Problem
from truchet.kernels._delta_net.storage import Accumulators, Storage, is_wide


class PreparedChunk(NamedTuple):
    """A chunk's part of what `Prepared` describes, in shared memory."""

    operands: tr.Tensor
    inverse: tr.Tensor
    scores: tr.Tensor
    factors: tr.Tensor
    inverse_remainder: tr.Tensor


def view_prepared(stage: tr.Stage) -> PreparedChunk:
    """For a stage that has the fields of `Prepared`."""
    squares = stage.squares
    return PreparedChunk(
        stage.operands, squares[INVERSE], squares[SCORES], stage.factors, squares[INVERSE_REMAINDER]
    )


def load_written(values: tr.Tensor, rows: int, part: tr.Int) -> tr.Tile:
    """One part of so many rows of (W * V).T. `values` has V, and then W if there is one."""

    def load(index: int) -> tr.Tile:
        return tr.load(values.tiled(CHUNK, rows)[index, 0, part].T).to(tr.f32)

    return load(0) if values.shape[0] == 1 else load(0) * load(1)


def advance(
    problem: Problem,
    storage: Storage,
    state: Accumulators,
    chunk: PreparedChunk,
    get_written: Callable[[], tr.Tile],
) -> tr.Tile:
    """Updates a warpgroup's part of the state, and returns that part of the chunk's output."""
    is_per_channel = problem.gates.is_per_channel

    def decay(x: tr.Tile, factor: int) -> tr.Tile:
        """A decay by channel is in the operands already."""
        return x if is_per_channel else x * tr.load(chunk.factors[factor])

    def write(decayed_u: tr.Tile | tr.Tensor) -> None:
        for keys in (WRITE, WRITE_REMAINDER) if is_per_channel else (ERASE,):
            tr.mma(decayed_u, chunk.operands[keys], state)

    def get_output() -> tr.Tile:
        return storage.read(o).to(problem.o.dtype).T

    def decay_state() -> None:
        if is_per_channel:
            storage.decay_by_channel(state, chunk.factors)
        else:
            state_decay = tr.load(chunk.factors[STATE, 0])
            storage.write(state, storage.read(state) * state_decay)

    queries, erasers = chunk.operands[QUERY].T, chunk.operands[ERASE].T
    is_in_registers = isinstance(state, tr.Accumulator)
    if is_in_registers and not is_wide(problem.dk):
        # O starts first, so that the wait for E S frees the registers of the rounded state.
        o, es = storage.read_state(state, o=queries, es=erasers)
    else:
        es, o = storage.read_state(state, es=erasers, o=queries)
    if not is_in_registers:
        decay_state()
    erased = decay(storage.read(es), ERASE)
    r = storage.hold("r", get_written() - erased)
    u_acc = storage.multiply("u", r, chunk.inverse.T)
    tr.mma(r, chunk.inverse_remainder.T, u_acc)

    if is_in_registers:
        decay_state()
    if not is_per_channel:
        storage.write(o, decay(storage.read(o), QUERY))

    updates = storage.read(u_acc)
    u = storage.hold("u", updates)
    if is_wide(problem.dk):
        # For want of room, O is finished before the write.
        tr.mma(u, chunk.scores.T, o)
        output = get_output()
        write(u if is_per_channel else storage.hold("decayed_u", decay(storage.read(u_acc), WRITE)))
        return output
    decayed_u = u if is_per_channel else storage.hold("decayed_u", decay(updates, WRITE))
    tr.mma(u, chunk.scores.T, o)
    write(decayed_u)
    return get_output()
