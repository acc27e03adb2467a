"""The launch that finds each segment's map, for the state or for its gradient.

It walks a segment against the flow, from the end where the result is wanted. X is the transition
from there to the chunk at hand, and starts as the identity. With the names of `step`:

    the state, from the last chunk          its gradient, from the first chunk
    C = X K.T T                             U = -X E.T T.T
    Z += C (W * V)                          Y += (X Q.T + U M.T) dO
    X = X * decay - C E                     X = X * decay + U K

That is one scan, where carrying the identity and a state of zeros with the flow would be two. And
once X is zero, no chunk beyond can add anything, so the walk ends.

X is kept in strips of columns, each as two terms. Where keys recur, their products with X all but
vanish, and with one term what rounding leaves of those products would pile up in the sum.
"""

import operator
from functools import reduce

import truchet as tr
from truchet.kernels._delta_net.batch import CHUNK
from truchet.kernels._delta_net.maps import TERM_DTYPE, Maps
from truchet.kernels._delta_net.prepared import (
    ERASE,
    INVERSE,
    INVERSE_REMAINDER,
    QUERY,
    SCORES,
    STATE,
    WRITE,
    WRITE_REMAINDER,
    Prepared,
)
from truchet.kernels._delta_net.problem import WIDTH_STEP, Problem
from truchet.kernels._delta_net.segments import Segment
from truchet.kernels._delta_net.terms import TERMS, Terms, split_rounding
from truchet.kernels._hardware import WARP_ROWS
from truchet.kernels._sizes import count_bytes
from truchet.library import find_head

MOST_STAGES = 3
SPARE_BYTES = 4096
"""Of shared memory, for barriers, alignment and the stages' factors."""
PERIOD = 4
"""X is tested for zero once in so many chunks."""
LEAD = 2
"""A test decides on the loads so many chunks later, so that they need not wait for it."""


class Summarize:
    """A CTA has a block of one segment's and value head's sum, and the same rows of its transition.

    With `of_gradient`, `problem.o` is dO. Unless `includes_ends`, the segment in which the flow
    ends gets no map, since none would start from its result.
    """

    def __init__(
        self,
        problem: Problem,
        prepared: Prepared,
        maps: Maps,
        *,
        of_gradient: bool,
        includes_ends: bool = False,
    ) -> None:
        self.problem = problem
        self.prepared = prepared
        self.maps = maps
        self.of_gradient = of_gradient
        self.includes_ends = includes_ends
        self.dtype = dtype = problem.q.dtype
        dk = problem.dk
        self.rows = 128 if dk == 128 else 64
        self.columns = 128 if dk <= 128 and problem.dv % 128 == 0 else 64
        # Beside a sum in registers, only a narrow strip of X fits there as f32.
        self.width = WIDTH_STEP if tr.target().mma == "wgmma" else self.rows

        bands, parts = dk // self.rows, problem.dv // self.columns
        cta = tr.grid(maps.segments.sequences * problem.value_heads * bands * parts)
        state, block = divmod(cta, bands * parts)
        self.band, self.part = divmod(block, parts)
        self.index, self.head = divmod(state, problem.value_heads)

        # What a stage holds, in its order. With a scalar decay, k stands for ERASE and WRITE.
        self.operands = [ERASE, WRITE, WRITE_REMAINDER] if problem.gates.is_per_channel else [ERASE]
        self.squares = [INVERSE, INVERSE_REMAINDER]
        self.values = [x for x in (problem.v, problem.gates.w) if x is not None]
        if of_gradient:
            self.operands.append(QUERY)
            self.squares.append(SCORES)
            self.values = [problem.o]
        width = (
            len(self.operands) * dk + len(self.squares) * CHUNK + len(self.values) * self.columns
        )
        room = (tr.target().shared_bytes - SPARE_BYTES) // count_bytes(dtype)
        beta = {} if prepared.betas is None else {"beta": tr.tile(tr.f32, CHUNK)}
        chunks = tr.ring(
            min(room // (CHUNK * width), MOST_STAGES),
            operands=tr.tile(dtype, len(self.operands), CHUNK, dk),
            squares=tr.tile(dtype, len(self.squares), CHUNK, CHUNK),
            values=tr.tile(dtype, len(self.values), CHUNK, self.columns),
            factors=tr.tile(tr.f32, prepared.factors.shape[1:]),
            **beta,  # type: ignore[arg-type]
        )
        verdicts = tr.ring(1, remembers=tr.tile(tr.i32, 1))
        # Every stage has been consumed by the time that the results leave.
        strip = tr.tile(TERM_DTYPE, TERMS, self.rows, WIDTH_STEP)
        staging = tr.shared(strip.over(chunks.field("operands")))
        self.chunks = chunks
        self.verdicts = verdicts
        self.staging = staging

    def run(self) -> None:
        # A CTA's warpgroups share 65,536 / 128 = 512 registers a thread: 40 + 2 * 232.
        with tr.role("load", warps=1, registers=40):
            segment = self.maps.segments.get(self.index)
            count = self._count_chunks(segment)
            left: tr.Int = count
            while left > 0:
                self._load(segment, count - left if self.of_gradient else left - 1)
                left -= 1
                was_tested = left % PERIOD == 0 and 0 < left <= count - LEAD
                if was_tested and self.verdicts.receive().item() == 0:
                    left = 0
            tr.launch_dependents()

        with tr.role("summarize", warps=self.rows // WARP_ROWS, registers=232):
            segment = self.maps.segments.get(self.index)
            if self._is_wanted(segment):
                self._summarize(self._count_chunks(segment))

    def _is_wanted(self, segment: Segment) -> tr.Scalar | bool:
        onward = segment.before if self.of_gradient else segment.after
        return onward >= 0 if self.includes_ends else onward > 0

    def _count_chunks(self, segment: Segment) -> tr.Int:
        return tr.where(self._is_wanted(segment), tr.cdiv(segment.length, CHUNK), 0)

    def _load(self, segment: Segment, n: tr.Int) -> None:
        """Fills the next stage with chunk `n`."""
        problem, prepared = self.problem, self.prepared
        gate_head = find_head(self.head, problem.value_heads, problem.gate_heads)
        key_head = find_head(self.head, problem.value_heads, problem.key_heads)
        row = (segment.first_slot + n) * problem.gate_heads + gate_head

        def select_operand(operand: int) -> tr.Tensor:
            if prepared.operands is not None:
                return prepared.operands[row, operand]
            if operand == ERASE and prepared.keys is not None:
                return prepared.keys[row]
            x = problem.k if operand == ERASE else problem.q
            return segment.select_chunk(x, key_head, n, problem.dk)

        with self.chunks.produce() as stage:
            for place, operand in enumerate(self.operands):
                tr.copy(select_operand(operand), stage.operands[place])
            for place, square in enumerate(self.squares):
                tr.copy(prepared.squares[row, square], stage.squares[place])
            for place, x in enumerate(self.values):
                source = segment.select_chunk(x, self.head, n, self.columns, self.part)
                tr.copy(source, stage.values[place])
            tr.copy(prepared.factors[row], stage.factors)
            if prepared.betas is not None:
                tr.copy(prepared.betas[row], stage.beta)

    def _summarize(self, left: tr.Int) -> None:
        """Walks through so many chunks, or until X is zero."""
        x = [self._make_identity(strip) for strip in range(self.problem.dk // self.width)]
        total = tr.accumulator(tr.f32, (self.rows, self.columns))
        step = self._add_reads if self.of_gradient else self._add_writes
        while left > 0:
            if left % PERIOD == LEAD and left > LEAD:
                first, *others = (tr.abs(strip.rounded) for strip in x)
                remembers = (reduce(operator.add, others, first) != 0).any()
                self.verdicts.send(tr.full((1,), remembers.to(tr.i32)))
                left = tr.where(remembers, left, LEAD)
            with self.chunks.consume() as stage:
                x = step(stage, x, total)
            left -= 1

        self._store(total[:], self.maps.sums, self.part)
        if self.part == 0:
            for n, strip in enumerate(x):
                self._store(strip.add_up(), self.maps.transitions, n)

    def _make_identity(self, strip: int) -> Terms:
        i = self.band * self.rows + tr.arange(self.rows)[:, None]
        j = strip * self.width + tr.arange(self.width)
        ones = ((i == j) & (j < self.problem.key_channels)).to(self.dtype)
        return Terms(ones, tr.zeros(ones.shape, self.dtype))

    def _add_writes(self, stage: tr.Stage, x: list[Terms], total: tr.Accumulator) -> list[Terms]:
        """Adds what a chunk's values leave in the state at the segment's end."""
        kept = self._multiply(x, self._get_write_keys(stage))
        written = stage.values[0]
        if len(self.values) > 1:
            written[:] = tr.load(written) * tr.load(stage.values[1])
        weights = self._apply_beta(stage, self._solve(stage, self._decay(stage, kept, WRITE)))
        erased = (-self._decay(stage, weights, ERASE)).to(self.dtype)
        tr.mma(weights.to(self.dtype), written, total)
        return self._update(stage, x, erased, [self._get_operand(stage, ERASE)])

    def _add_reads(self, stage: tr.Stage, x: list[Terms], total: tr.Accumulator) -> list[Terms]:
        """Adds what a chunk's outputs give to the gradient at the segment's start."""
        erased = self._multiply(x, [self._get_operand(stage, ERASE)])
        u = self._solve(stage, -self._apply_beta(stage, self._decay(stage, erased, ERASE)))
        rounded_u, decayed_u = u.to(self.dtype), self._decay(stage, u, WRITE).to(self.dtype)
        o = self._multiply(x, [self._get_operand(stage, QUERY)])
        if not self.problem.gates.is_per_channel:
            o[:] = self._decay(stage, o, QUERY)
        tr.mma(rounded_u, self._get_square(stage, SCORES).T, o)
        tr.mma(o.to(self.dtype), stage.values[0], total)
        return self._update(stage, x, decayed_u, self._get_write_keys(stage))

    def _multiply(self, x: list[Terms], operand: list[tr.Tensor]) -> tr.Accumulator:
        """Starts `X @ operand.T`, from the operand's terms."""
        product = tr.accumulator(tr.f32, (self.rows, CHUNK))
        for n, strip in enumerate(x):
            for term in operand:
                tr.mma(strip.rounded, term[:, self._select_strip(n)].T, product)
            tr.mma(strip.remainder, operand[0][:, self._select_strip(n)].T, product)
        return product

    def _update(
        self, stage: tr.Stage, x: list[Terms], weights: tr.Tile, keys: list[tr.Tensor]
    ) -> list[Terms]:
        """X * decay + weights @ keys."""
        is_per_channel = self.problem.gates.is_per_channel
        updated = []
        for n, strip in enumerate(x):
            change = tr.accumulator(tr.f32, (self.rows, self.width))
            for term in keys:
                tr.mma(weights, term[:, self._select_strip(n)], change)
            decay = (
                stage.factors[self._select_strip(n)] if is_per_channel else stage.factors[STATE, 0]
            )
            exact = strip.add_up() * tr.load(decay) + change
            updated.append(split_rounding(exact, self.dtype))
        return updated

    def _solve(self, stage: tr.Stage, x: tr.Tile) -> tr.Accumulator:
        """Starts the product of `x` and both terms of T, or for the gradient of T.T."""
        held = x.to(self.dtype)
        terms = [self._get_square(stage, term) for term in (INVERSE, INVERSE_REMAINDER)]
        inverse, remainder = [term.T for term in terms] if self.of_gradient else terms
        return tr.mma(held, remainder, tr.mma(held, inverse))

    def _decay(self, stage: tr.Stage, x: tr.Tile, factor: int) -> tr.Tile:
        """A decay by channel is in the operands already."""
        return x if self.problem.gates.is_per_channel else x * tr.load(stage.factors[factor])

    def _apply_beta(self, stage: tr.Stage, x: tr.Tile) -> tr.Tile:
        """Unless it is in T already."""
        return x if self.prepared.betas is None else x * tr.load(stage.beta)

    def _get_operand(self, stage: tr.Stage, operand: int) -> tr.Tensor:
        return stage.operands[self.operands.index(operand)]

    def _get_write_keys(self, stage: tr.Stage) -> list[tr.Tensor]:
        terms = (WRITE, WRITE_REMAINDER) if self.problem.gates.is_per_channel else (ERASE,)
        return [self._get_operand(stage, term) for term in terms]

    def _get_square(self, stage: tr.Stage, square: int) -> tr.Tensor:
        return stage.squares[self.squares.index(square)]

    def _select_strip(self, n: int) -> slice:
        return slice(n * self.width, (n + 1) * self.width)

    def _store(self, x: tr.Tile, target: tr.Tensor, block: tr.Int) -> None:
        """Stores `x` as that block of a map's columns."""
        tiles = target[self.index, self.head].tiled(TERMS, self.rows, WIDTH_STEP)
        steps = int(x.shape[1]) // WIDTH_STEP
        for step in range(steps):
            columns = x[:, step * WIDTH_STEP : (step + 1) * WIDTH_STEP]
            for term, rounded in enumerate(split_rounding(columns, TERM_DTYPE)):
                tr.copy(rounded, self.staging[term])
            tr.copy(self.staging, tiles[0, self.band, block * steps + step])
