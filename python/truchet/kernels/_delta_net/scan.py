"""Carries the state through a sequence's prepared chunks.

With T the inverse, M the scores, and Q, E and K decayed, a chunk does

    U = T (W * V - E S)        O = Q S + M U        S = decay * S + K.T U

Everything is transposed, so that the state, the residue and U are each the left operand of the
next product, and never pass through shared memory.
"""

from typing import Any

import truchet as tr
from truchet.kernels._delta_net.chunks import (
    CHUNK,
    ERASE,
    INVERSE,
    QUERY,
    SCORES,
    STATE,
    WRITE,
    Batch,
    Prepared,
)
from truchet.library import find_head


class InRegisters:
    """Each warpgroup has 64 columns of the state in its accumulators."""

    def __init__(self, dtype: tr.DType, columns: int, d: int) -> None:
        self.dtype, self.rows, self.d = dtype, 64, d

    def get_state(self) -> Any:
        return tr.accumulator(tr.f32, (self.rows, self.d))

    def hold(self, name: str, x: Any) -> Any:
        return x.to(self.dtype)

    def multiply(self, name: str, a: Any, b: tr.Tensor) -> Any:
        return tr.mma(a, b)


class InTensorMemory:
    """One warpgroup has all the columns, and each sum and left operand has a buffer."""

    def __init__(self, dtype: tr.DType, columns: int, d: int) -> None:
        def allocate(dtype: tr.DType, width: int) -> tr.Tensor:
            return tr.tensor_memory(tr.tile(dtype, columns, width))

        self.dtype, self.rows, self.state = dtype, columns, allocate(tr.f32, d)
        self.sums = {name: allocate(tr.f32, CHUNK) for name in ("erased", "out", "update")}
        self.held = {name: allocate(dtype, CHUNK) for name in ("residue", "update", "written")}
        self.held["state"] = allocate(dtype, d)

    def get_state(self) -> Any:
        return self.state

    def hold(self, name: str, x: Any) -> Any:
        tr.copy(x.to(self.dtype), self.held[name])
        return self.held[name]

    def multiply(self, name: str, a: Any, b: tr.Tensor) -> Any:
        return tr.mma(a, b, self.sums[name], accumulate=False)


def scan(
    q: Any,
    k: Any,
    v: Any,
    w: Any,
    o: Any,
    initial: Any,
    final: Any,
    batch: Batch,
    prepared: Prepared,
    columns: int,
    stages: int,
) -> None:
    (heads, width), d, is_per_channel = v.shape[2:], q.shape[3], prepared.operands is not None
    rest, part = divmod(tr.grid(batch.count * heads * (width // columns)), width // columns)
    number, head = divmod(rest, heads)
    core = (InTensorMemory if tr.target().mma == "tcgen05" else InRegisters)(q.dtype, columns, d)
    copies, values = columns // core.rows, [v] if w is None else [v, w]
    chunks = tr.ring(
        stages,
        operands=tr.tile(q.dtype, 2 + is_per_channel, CHUNK, d),
        squares=tr.tile(q.dtype, 2, CHUNK, CHUNK),
        factors=tr.tile(tr.f32, prepared.factors.shape[1:]),
        values=tr.tile(v.dtype, len(values), CHUNK, columns),
    )
    outputs = tr.shared(tr.tile(o.dtype, copies, CHUNK, core.rows))

    def load(stage: Any, sequence: Any, n: Any) -> None:
        row = (sequence.first_slot + n) * prepared.heads + find_head(head, heads, prepared.heads)
        if prepared.operands is not None:
            tr.copy(prepared.operands[row], stage.operands)
        for index, x in enumerate([] if is_per_channel else [q, k]):
            tile = sequence.select(x, find_head(head, heads, q.shape[2])).tiled(CHUNK, d)[n, 0]
            is_rescaled = index == ERASE and prepared.rescales
            tr.copy(prepared.keys[row] if is_rescaled else tile, stage.operands[index])
        for index, x in enumerate(values):
            tr.copy(sequence.select(x, head).tiled(CHUNK, columns)[n, part], stage.values[index])
        tr.copy(prepared.squares[row], stage.squares)
        tr.copy(prepared.factors[row], stage.factors)

    def advance(stage: Any, state: Any, me: Any) -> Any:
        """Returns the chunk's output."""

        def scale(x: Any, index: int) -> Any:
            return tr.load(x) if is_per_channel else tr.load(x) * tr.load(stage.factors[index])

        held = core.hold("state", tr.load(state))
        erased = core.multiply("erased", held, stage.operands[ERASE].T)
        own = [stage.values.tiled(CHUNK, core.rows)[i, 0, me].T for i in range(len(values))]
        target = tr.load(own[0]).to(tr.f32) * (1 if w is None else tr.load(own[1]).to(tr.f32))
        residue = core.hold("residue", target - scale(erased, ERASE))
        update = core.multiply("update", residue, stage.squares[INVERSE].T)
        out = core.multiply("out", held, stage.operands[QUERY].T)
        decay = tr.load(stage.factors if is_per_channel else stage.factors[STATE, 0])
        state[:] = tr.load(state) * decay
        held = core.hold("update", tr.load(update))
        written = held if is_per_channel else core.hold("written", scale(update, WRITE))
        if not is_per_channel:
            out[:] = scale(out, QUERY)
        tr.mma(held, stage.squares[SCORES].T, out)
        tr.mma(written, stage.operands[-1], state)
        return tr.load(out).to(o.dtype).T

    with tr.role("load", warps=1, registers=40):
        sequence = batch.get(number)
        for n in range(tr.cdiv(sequence.length, CHUNK)):
            with chunks.produce() as stage:
                load(stage, sequence, n)

    with tr.role("state", copies=copies, registers=232) as me:
        sequence, state, mine = batch.get(number), core.get_state(), part * copies + me

        def select(states: tr.Tensor) -> tr.Tensor:
            return states[number, head].T.tiled(core.rows, d)[mine, 0]

        state[:] = 0 if initial is None else tr.load(select(initial))
        for n in range(tr.cdiv(sequence.length, CHUNK)):
            with chunks.consume() as stage:
                tr.copy(advance(stage, state, me), outputs[me])
                tr.copy(outputs[me], sequence.select(o, head).tiled(CHUNK, core.rows)[n, mine])
        if final is not None:
            tr.copy(tr.load(state), select(final))
