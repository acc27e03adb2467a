"""Splits the scans of long sequences over SMs, without assuming that the decay forgets.

Two launches find the true state with which each segment starts. A scan then takes the segments as
if they were sequences.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import truchet as tr
from truchet.kernels._delta_net.batch import Tokens
from truchet.kernels._delta_net.chain import STRIP, Chain
from truchet.kernels._delta_net.maps import Maps
from truchet.kernels._delta_net.prepared import Prepared
from truchet.kernels._delta_net.problem import Problem
from truchet.kernels._delta_net.segments import Segments
from truchet.kernels._delta_net.states import StateStrip
from truchet.kernels._delta_net.summarize import Summarize


class Split:
    """Collects the `launches` that go between the chunks' preparation and the scan."""

    def __init__(self, problem: Problem, prepared: Prepared, segment_chunks: tr.Int) -> None:
        self._problem = problem
        self._prepared = prepared
        self._segments = Segments(problem.q, problem.batch.cu_seqlens, segment_chunks)
        self._maps = Maps(problem, self._segments)
        self.launches: list[Callable[[], None]] = []

    def find_entries(self) -> Problem:
        """Returns the problem for the scan, which has a state for each segment to start from."""

        def start(chain: Chain, sequence: Tokens, state: tr.Accumulator) -> None:
            strip = StateStrip(self._problem, sequence, chain.cta.head, STRIP, chain.cta.part)
            strip.load_initial(state)

        entries = self._find_starts(start, of_gradient=False)
        return replace(self._problem, batch=self._segments, entries=entries)

    def find_exit_gradients(self, final: tr.Tensor | None) -> tr.Tensor:
        """The gradient of the state with which each segment ends, from that of each sequence's."""

        def start(chain: Chain, sequence: Tokens, state: tr.Accumulator) -> None:
            if final is not None:
                state[:] = tr.load(chain.select(final[sequence.number])).to(tr.f32)

        return self._find_starts(start, of_gradient=True)

    def compose(self, transitions: tr.Tensor, sums: tr.Tensor, *, of_gradient: bool) -> None:
        """Has each whole sequence's map stored."""
        problem = self._problem
        parts = (problem.dv + problem.dk) // STRIP
        self.launches += [
            partial(self._summarize, of_gradient=of_gradient, includes_ends=True),
            lambda: Chain(problem, self._maps, parts, is_reverse=of_gradient).compose(
                transitions, sums
            ),
        ]

    def _find_starts(
        self, start: Callable[[Chain, Tokens, tr.Accumulator], None], *, of_gradient: bool
    ) -> tr.Tensor:
        problem = self._problem
        # The scans hold their states transposed, so this order gives them vectors.
        shape = self._segments.sequences, problem.value_heads, problem.dv, problem.dk
        starts = tr.workspace(tr.f32, *shape).permute(0, 1, 3, 2)

        def follow() -> None:
            chain = Chain(problem, self._maps, problem.dv // STRIP, is_reverse=of_gradient)
            chain.find_starts(partial(start, chain), starts)

        self.launches += [partial(self._summarize, of_gradient=of_gradient), follow]
        return starts

    def _summarize(self, **options: bool) -> None:
        Summarize(self._problem, self._prepared, self._maps, **options).run()
