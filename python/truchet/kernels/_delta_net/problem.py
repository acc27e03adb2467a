"""The arguments that prefill and decoding share, and how their CTAs divide the states."""

from dataclasses import dataclass

import truchet as tr
from truchet.kernels._delta_net.batch import Batch
from truchet.kernels._delta_net.gates import Gates

HEAD_DIMS = {64, 128}


@dataclass(frozen=True, kw_only=True)
class StatePart:
    """The run of a state's columns that one CTA carries. Columns never mix."""

    sequence: tr.Int
    head: tr.Int
    part: tr.Int


@dataclass(frozen=True)
class Problem:
    """`delta_net` describes these. Call `check` before anything else."""

    q: tr.Tensor
    k: tr.Tensor
    v: tr.Tensor
    o: tr.Tensor
    initial: tr.Tensor | None
    final: tr.Tensor | None
    scale: tr.Float
    normalize: bool
    gates: Gates
    batch: Batch

    @property
    def dk(self) -> int:
        """K, the head dim of q and k."""
        return int(self.q.shape[3])

    @property
    def dv(self) -> int:
        """V, the head dim of v and o."""
        return int(self.v.shape[3])

    @property
    def key_heads(self) -> tr.Int:
        return self.q.shape[2]

    @property
    def value_heads(self) -> tr.Int:
        return self.v.shape[2]

    @property
    def gate_heads(self) -> tr.Int:
        return self.value_heads if self.gates.b is None else self.gates.b.shape[2]

    def check(self) -> None:
        gates = self.gates
        tr.require_shape(self.q, (None, None, None, None))
        by_token = self.q.shape[:2]
        tr.require_shape(self.v, (*by_token, None, None))
        assert {self.dk, self.dv} <= HEAD_DIMS, "the head dims must be 64 or 128"
        assert gates.w is None or gates.is_per_channel, (
            "gates b and w need a decay for each channel"
        )
        is_plain = all(x is None for x in (gates.a_log, gates.dt_bias, gates.lower_bound))
        assert gates.activate or is_plain, "a_log, dt_bias and lower_bound need activate"
        if self.batch.cu_seqlens is not None:
            tr.require(self.q.shape[0] == 1, "a packed batch must have B = 1")
        tr.require_shape(self.k, self.q.shape)
        tr.require_shape(self.o, self.v.shape)
        tr.require_shape(gates.w, self.v.shape)

        heads = self.gate_heads
        by_head = (*by_token, heads)
        by_channel = (*by_token, heads, self.dk)
        tr.require_shape(gates.g, by_channel if gates.is_per_channel else by_head)
        tr.require_shape(gates.b, by_head if gates.w is None else by_channel)
        tr.require_shape(gates.a_log, (heads,))
        tr.require_shape(gates.dt_bias, (heads * self.dk if gates.is_per_channel else heads,))

        states = (self.batch.sequences, self.value_heads, self.dk, self.dv)
        tr.require_shape(self.initial, states)
        tr.require_shape(self.final, states)
        tr.require(heads % tr.max(self.key_heads, 1) == 0, "the heads must divide")
        tr.require(self.value_heads % tr.max(heads, 1) == 0, "the heads must divide")

    def divide_states(self, columns: int) -> StatePart:
        """Declares a grid with a CTA for so many columns of each state, and gives this one's."""
        parts = self.dv // columns
        cta = tr.grid(self.batch.sequences * self.value_heads * parts)
        state, part = divmod(cta, parts)
        sequence, head = divmod(state, self.value_heads)
        return StatePart(sequence=sequence, head=head, part=part)
