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
    inverse_remainder: tr.Tensor | None = None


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

    def decay(product: Accumulators, factor: int) -> tr.Tile:
        """A decay by channel is in the operands already."""
        x = tr.load(product)
        return x if is_per_channel else x * tr.load(chunk.factors[factor])

    def solve(es: Accumulators) -> Accumulators:
        r = storage.hold("r", get_written() - decay(es, ERASE))
        u_acc = storage.multiply("u", r, chunk.inverse.T)
        if chunk.inverse_remainder is not None:
            tr.mma(r, chunk.inverse_remainder.T, u_acc)
        return u_acc

    def decay_state() -> None:
        state_decay = tr.load(chunk.factors if is_per_channel else chunk.factors[STATE, 0])
        state[:] = tr.load(state) * state_decay

    def write(decayed_u: tr.Tile | tr.Tensor) -> None:
        for keys in (WRITE, WRITE_REMAINDER) if is_per_channel else (ERASE,):
            tr.mma(decayed_u, chunk.operands[keys], state)

    if is_wide(problem.dk):
        # For want of room, both reads of the state come first, and O is finished before the write.
        es, o = storage.read_state(state, es=chunk.operands[ERASE].T, o=chunk.operands[QUERY].T)
        u_acc = solve(es)
        decay_state()
        if not is_per_channel:
            o[:] = decay(o, QUERY)
        u = storage.hold("u", tr.load(u_acc))
        tr.mma(u, chunk.scores.T, o)
        output = tr.load(o).to(problem.o.dtype).T
        write(u if is_per_channel else storage.hold("decayed_u", decay(u_acc, WRITE)))
        return output

    s = storage.hold("s", tr.load(state))
    u_acc = solve(storage.multiply("es", s, chunk.operands[ERASE].T))
    o = storage.multiply("o", s, chunk.operands[QUERY].T)
    decay_state()
    u = decayed_u = storage.hold("u", tr.load(u_acc))
    if not is_per_channel:
        decayed_u = storage.hold("decayed_u", decay(u_acc, WRITE))
        o[:] = decay(o, QUERY)
    tr.mma(u, chunk.scores.T, o)
    write(decayed_u)
    return tr.load(o).to(problem.o.dtype).T
