"""The backward pass's two scans, which do not depend on each other and so share a launch.

One carries the state S forward through the chunks again, and the other its gradient in reverse:

    U = T (W * V - E S)             dR = T.T (M.T dO + K dS)
    S = decay * S + K.T U           dS = decay * dS + Q.T dO - E.T dR

As in the forward pass everything is transposed, so that each result is the next left operand.
"""

import truchet as tr
from truchet.kernels._delta_net.backward_problem import Gradients, Scanned
from truchet.kernels._delta_net.batch import CHUNK, Place, Tokens, get_place
from truchet.kernels._delta_net.prepared import (
    ERASE,
    INVERSE,
    INVERSE_REMAINDER,
    QUERY,
    SCORES,
    SQUARES,
    STATE,
    WRITE,
    WRITE_REMAINDER,
    Prepared,
)
from truchet.kernels._delta_net.problem import Problem
from truchet.kernels._delta_net.storage import STORAGES, Accumulators, divide_registers, is_wide
from truchet.kernels._sizes import count_bytes
from truchet.library import find_head

DIRECTIONS = 2
MOST_STAGES = 3
SPARE_BYTES = 3072
"""Of shared memory, for barriers, alignment and the stages' factors."""


def count_operands(problem: Problem) -> int:
    """Those in a stage. Only dS needs QUERY, so S has WRITE_REMAINDER in its place."""
    return len((QUERY, ERASE, WRITE) if problem.gates.is_per_channel else (QUERY, ERASE))


def count_stages(problem: Problem, columns: int) -> int:
    """As many as fit beside a state and a chunk's result, which are on their way out."""
    values = 1 if problem.gates.w is None else 2
    stage = CHUNK * (count_operands(problem) * problem.dk + SQUARES * CHUNK + values * columns)
    elements = (tr.target().shared_bytes - SPARE_BYTES) // count_bytes(problem.q.dtype)
    return min((elements - columns * (problem.dk + CHUNK)) // stage, MOST_STAGES)


class Scans:
    """A CTA has so many `columns` of one state, or of its gradient."""

    def __init__(
        self,
        problem: Problem,
        gradients: Gradients,
        prepared: Prepared,
        scanned: Scanned,
        columns: int,
    ) -> None:
        if problem.dv % columns or count_stages(problem, columns) < 2:
            columns = 64
        self.problem = problem
        self.gradients = gradients
        self.prepared = prepared
        self.scanned = scanned
        self.columns = columns

        parts = problem.count_parts(columns)
        cta = tr.grid(problem.batch.sequences * problem.value_heads * DIRECTIONS * parts)
        scan, self.part = divmod(cta, parts)
        state, direction = divmod(scan, DIRECTIONS)
        self.sequence, self.head = divmod(state, problem.value_heads)
        self.is_reverse = direction == 1

        dtype = problem.q.dtype
        self.storage = STORAGES[tr.target().mma](dtype, columns, problem.dk)
        self.rows = self.storage.rows
        self.warpgroups = columns // self.rows
        chunks = tr.ring(
            count_stages(problem, columns),
            operands=tr.tile(dtype, count_operands(problem), CHUNK, problem.dk),
            squares=tr.tile(dtype, SQUARES, CHUNK, CHUNK),
            values=tr.tile(dtype, 1 if problem.gates.w is None else 2, CHUNK, columns),
            factors=tr.tile(tr.f32, prepared.factors.shape[1:]),
            beta=tr.tile(tr.f32, CHUNK),
        )
        state_out = tr.shared(tr.tile(dtype, self.warpgroups, self.rows, problem.dk))
        tokens_out = tr.shared(tr.tile(dtype, self.warpgroups, CHUNK, self.rows))
        self.chunks = chunks
        self.state_out = state_out
        self.tokens_out = tokens_out

    def run(self) -> None:
        warps = self.storage.warps
        registers = divide_registers(self.problem.dk, warps * self.warpgroups)
        with tr.role("load", warps=1, registers=registers.load):
            sequence = self.problem.batch.get(self.sequence)
            count = tr.cdiv(sequence.length, CHUNK)
            if self.is_reverse:
                for n in reversed(range(count)):
                    self._load(get_place(sequence, n), is_reverse=True)
            else:
                for n in range(count):
                    self._load(get_place(sequence, n), is_reverse=False)
            tr.launch_dependents()

        with tr.role("state", warps=warps, copies=self.warpgroups, registers=registers.state) as me:
            sequence = self.problem.batch.get(self.sequence)
            count = tr.cdiv(sequence.length, CHUNK)
            if self.is_reverse:
                state = self._start(self.gradients.final, sequence, me)
                for n in reversed(range(count)):
                    with self.chunks.consume() as stage:
                        self._retreat(state, stage, get_place(sequence, n), me)
                if self.gradients.initial is not None and sequence.is_first():
                    target = self._select_state(self.gradients.initial[sequence.number], me)
                    tr.copy(tr.load(state).to(target.dtype), target)
            else:
                entries = self.problem.entries
                state = self._start(
                    self.problem.initial if entries is None else entries, sequence, me
                )
                for n in range(count):
                    with self.chunks.consume() as stage:
                        self._advance(state, stage, get_place(sequence, n), me)

    def _load(self, place: Place, *, is_reverse: bool) -> None:
        """Fills the next stage with what one direction needs of a chunk."""
        problem, prepared = self.problem, self.prepared
        gate_head = find_head(self.head, problem.value_heads, problem.gate_heads)
        key_head = find_head(self.head, problem.value_heads, problem.key_heads)
        row = place.slot * problem.gate_heads + gate_head
        values = (self.gradients.o,) if is_reverse else (problem.v, problem.gates.w)
        with self.chunks.produce() as stage:
            if prepared.operands is not None:
                sources = QUERY if is_reverse else WRITE_REMAINDER, ERASE, WRITE
                for index, source in enumerate(sources):
                    tr.copy(prepared.operands[row, source], stage.operands[index])
            else:
                k = place.select(problem.k, key_head, problem.dk)
                tr.copy(k if prepared.keys is None else prepared.keys[row], stage.operands[ERASE])
                if is_reverse:
                    tr.copy(place.select(problem.q, key_head, problem.dk), stage.operands[QUERY])
            for index, x in enumerate(values):
                if x is not None:
                    tile = place.select(x, self.head, self.columns, self.part)
                    tr.copy(tile, stage.values[index])
            if is_reverse:
                tr.copy(prepared.squares[row], stage.squares)
            else:
                for index in INVERSE, INVERSE_REMAINDER:
                    tr.copy(prepared.squares[row, index], stage.squares[index])
            tr.copy(prepared.factors[row], stage.factors)
            assert prepared.betas is not None
            tr.copy(prepared.betas[row], stage.beta)

    def _advance(self, state: Accumulators, stage: tr.Stage, place: Place, me: tr.Int) -> None:
        """Takes S through a chunk, and stores it and U."""
        storage = self.storage
        es = self._read(state, stage, ERASE, self.scanned.states, place, me)
        wv = tr.load(self._select_values(stage, 0, me).T).to(tr.f32)
        if self.problem.gates.w is not None:
            wv *= tr.load(self._select_values(stage, 1, me).T).to(tr.f32)
        r = (wv - self._decay(tr.load(es), stage, ERASE)) * tr.load(stage.beta)
        product = self._solve(r, stage.squares.permute(0, 2, 1))
        self._decay_state(state, stage)
        u = tr.load(product)
        decayed_u = storage.hold("decayed_u", self._decay(u, stage, WRITE))
        tr.mma(decayed_u, self._get_operand(stage, WRITE), state)
        if self.problem.gates.is_per_channel:
            tr.mma(decayed_u, stage.operands[QUERY], state)
        self._store_tokens(u, self.scanned.updates, place, me)

    def _retreat(self, state: Accumulators, stage: tr.Stage, place: Place, me: tr.Int) -> None:
        """Takes dS back through a chunk, and stores it and dR."""
        storage = self.storage
        do = self._select_values(stage, 0, me).T
        ks = self._read(state, stage, WRITE, self.scanned.state_gradients, place, me)
        mo = storage.multiply("o", do, stage.squares[SCORES])
        decayed_do: tr.Tensor | tr.Tile = do
        if not self.problem.gates.is_per_channel:
            decayed_do = storage.hold("u", self._decay(tr.load(do).to(tr.f32), stage, QUERY))
        du = tr.load(mo) + self._decay(tr.load(ks), stage, WRITE)
        product = self._solve(du, stage.squares)
        self._decay_state(state, stage)
        tr.mma(decayed_do, stage.operands[QUERY], state)
        dr = tr.load(product)
        erased = self._decay(dr * -tr.load(stage.beta), stage, ERASE)
        tr.mma(storage.hold("decayed_u", erased), stage.operands[ERASE], state)
        self._store_tokens(dr, self.scanned.residual_gradients, place, me)

    def _read(
        self,
        state: Accumulators,
        stage: tr.Stage,
        operand: int,
        states: tr.Tensor,
        place: Place,
        me: tr.Int,
    ) -> Accumulators:
        """Starts the state's product with an operand. Meanwhile, stores the state."""
        rounded = tr.load(state).to(states.dtype)
        keys = self._get_operand(stage, operand).T
        if is_wide(self.problem.dk):
            tr.copy(rounded, self.state_out[me])
            product = self.storage.multiply("es", self.state_out[me], keys)
        else:
            product = self.storage.multiply("es", self.storage.hold("s", rounded), keys)
            tr.copy(rounded, self.state_out[me])
        tiles = states[place.slot, self.head].tiled(self.rows, self.problem.dk)
        tr.copy(self.state_out[me], tiles[self._find_strip(me), 0])
        return product

    def _decay_state(self, state: Accumulators, stage: tr.Stage) -> None:
        is_per_channel = self.problem.gates.is_per_channel
        decay = tr.load(stage.factors if is_per_channel else stage.factors[STATE, 0])
        state[:] = tr.load(state) * decay

    def _solve(self, x: tr.Tile, squares: tr.Tensor) -> Accumulators:
        """Starts the product of `x` and both terms of T."""
        held = self.storage.hold("r", x)
        product = self.storage.multiply("u", held, squares[INVERSE])
        tr.mma(held, squares[INVERSE_REMAINDER], product)
        return product

    def _store_tokens(self, x: tr.Tile, target: tr.Tensor, place: Place, me: tr.Int) -> None:
        tr.copy(x.to(target.dtype).T, self.tokens_out[me])
        strip = place.select(target, self.head, self.rows, self._find_strip(me))
        tr.copy(self.tokens_out[me], strip)

    def _start(self, states: tr.Tensor | None, sequence: Tokens, me: tr.Int) -> Accumulators:
        state = self.storage.get_state()
        if states is None:
            state[:] = 0
        else:
            state[:] = tr.load(self._select_state(states[sequence.get_index()], me)).to(tr.f32)
        return state

    def _decay(self, x: tr.Tile, stage: tr.Stage, factor: int) -> tr.Tile:
        """A decay by channel is in the operands already."""
        return x if self.problem.gates.is_per_channel else x * tr.load(stage.factors[factor])

    def _get_operand(self, stage: tr.Stage, index: int) -> tr.Tensor:
        """With a scalar decay, k stands for both ERASE and WRITE."""
        return stage.operands[index if self.problem.gates.is_per_channel else ERASE]

    def _find_strip(self, me: tr.Int) -> tr.Int:
        """Which of the state's runs of columns this warpgroup has."""
        return self.part * self.warpgroups + me

    def _select_state(self, heads: tr.Tensor, me: tr.Int) -> tr.Tensor:
        tiles = heads[self.head].T.tiled(self.rows, self.problem.dk)
        return tiles[self._find_strip(me), 0]

    def _select_values(self, stage: tr.Stage, index: int, me: tr.Int) -> tr.Tensor:
        return stage.values.tiled(CHUNK, self.rows)[index, 0, me]
