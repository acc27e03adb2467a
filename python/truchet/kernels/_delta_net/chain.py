"""The launch that takes a state, or its gradient, through the maps of a sequence's segments.

It is the only serial part of a split scan, with one product for each segment. As in the scan, the
state is transposed.
"""

from collections.abc import Callable

import truchet as tr
from truchet.kernels._delta_net.batch import Tokens
from truchet.kernels._delta_net.maps import TERM_DTYPE, Maps
from truchet.kernels._delta_net.problem import Problem, StatePart
from truchet.kernels._delta_net.terms import TERMS, Terms, split_rounding

STRIP = 64
"""The columns of the state that a CTA has, and those of a map that a stage has."""
HELD_ROWS = 640
"""So many rows of a strip's terms fit in shared memory beside the state's."""
TERM_PAIRS = (1, 0), (0, 1), (0, 0)
"""The terms that are multiplied. The product of two remainders is too small to count."""


class Chain:
    """A CTA has one of so many `parts` of the state of one sequence and value head."""

    def __init__(self, problem: Problem, maps: Maps, parts: int, *, is_reverse: bool) -> None:
        self.problem = problem
        self.maps = maps
        self.is_reverse = is_reverse
        cta = tr.grid(maps.segments.whole.sequences * problem.value_heads * parts)
        state, part = divmod(cta, parts)
        sequence, head = divmod(state, problem.value_heads)
        self.cta = StatePart(sequence=sequence, head=head, part=part)
        strips = tr.ring(
            HELD_ROWS // problem.dk, terms=tr.tile(TERM_DTYPE, TERMS, problem.dk, STRIP)
        )
        held = tr.shared(tr.tile(TERM_DTYPE, TERMS, STRIP, problem.dk))
        self.strips = strips
        self.held = held

    def find_starts(self, start: Callable[[Tokens, tr.Accumulator], None], out: tr.Tensor) -> None:
        """Stores in `out` the state with which each segment starts. `start` sets the first."""
        self._declare_loads(spared=1)
        with tr.role("chain", warps=4):
            sequence, first, count = self._locate()
            initial = tr.accumulator(tr.f32, (STRIP, self.problem.dk))
            start(sequence, initial)
            state = initial[:]
            for n in range(count - 1):
                state = self._apply(state, self.select(out[self._find_index(first, count, n)]))
            tr.copy(state, self.select(out[self._find_index(first, count, count - 1)]))

    def compose(self, transitions: tr.Tensor, sums: tr.Tensor) -> None:
        """Stores the map of each whole sequence. The sum's parts come first, then the transition's.

        They are what becomes of zeros, and of the identity, to which no sum is added.
        """
        self._declare_loads(spared=0)
        with tr.role("chain", warps=4):
            _, _, count = self._locate()
            columns = self.cta.part * STRIP + tr.arange(STRIP)[:, None]
            state = (columns - self.problem.dv == tr.arange(self.problem.dk)).to(tr.f32)
            for _ in range(count):
                state = self._apply(state)
            sum_parts = self.problem.dv // STRIP
            if self.cta.part < sum_parts:
                tr.copy(state, self.select(sums[self.cta.sequence]))
            else:
                tr.copy(state, self.select(transitions[self.cta.sequence], sum_parts))

    def select(self, heads: tr.Tensor, first_part: int = 0) -> tr.Tensor:
        """This CTA's part of one of the heads' states."""
        return heads[self.cta.head].T.tiled(STRIP, self.problem.dk)[self.cta.part - first_part, 0]

    def _locate(self) -> tuple[Tokens, tr.Int, tr.Int]:
        """The sequence, the index of its first segment, and how many it has."""
        sequence = self.maps.segments.whole.get(self.cta.sequence)
        return sequence, *self.maps.segments.locate(sequence)

    def _find_index(self, first: tr.Int, count: tr.Int, n: tr.Int) -> tr.Int:
        """Of the segment that the flow reaches after `n` others."""
        index = first + (count - 1 - n if self.is_reverse else n)
        return self.maps.segments.confirm(self.cta.sequence, index)

    def _declare_loads(self, *, spared: int) -> None:
        """Of all the sequence's maps, but for so many at the end."""
        dk = self.problem.dk
        with tr.role("load", warps=1):
            _, first, count = self._locate()
            for n in range(count - spared):
                place = self._find_index(first, count, n), self.cta.head
                transition = self.maps.transitions[place].tiled(TERMS, dk, STRIP)
                for strip in range(dk // STRIP):
                    self.strips.send(transition[0, 0, strip])
                self.strips.send(self.maps.sums[place].tiled(TERMS, dk, STRIP)[0, 0, self.cta.part])
            tr.launch_dependents()

    def _apply(self, state: tr.Tile, keep: tr.Tensor | None = None) -> tr.Tile:
        """Applies the next map. While the MMAs run, it stores the old state in `keep`."""
        for term, rounded in enumerate(split_rounding(state, TERM_DTYPE)):
            tr.copy(rounded, self.held[term])
        product = tr.accumulator(tr.f32, state.shape)
        strips = self.problem.dk // STRIP
        for strip in range(strips):
            with self.strips.consume() as stage:
                for own, other in TERM_PAIRS:
                    held = self.held[own].tiled(STRIP, STRIP)[0, strip]
                    tr.mma(held, stage.terms[other].T, product)
                if strip == strips - 1:
                    with self.strips.consume() as sums:
                        if keep is not None:
                            tr.copy(state, keep)
                        terms = Terms(*(tr.load(sums.terms[n].T) for n in range(TERMS)))
                    total = terms.add_up()
        return product + total
