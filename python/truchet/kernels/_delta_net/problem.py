"""The arguments that prefill and decoding share, and how their CTAs divide the states."""

from dataclasses import dataclass, field

import truchet as tr
from truchet.kernels._delta_net.batch import Batch
from truchet.kernels._delta_net.gates import Gates
from truchet.kernels._delta_net.pool import Pool
from truchet.kernels._sizes import round_up

WIDTH_STEP = 64
"""Tiles have a multiple of so many channels: one swizzled row of 128 bytes."""
MOST_KEY_CHANNELS = 256
"""A CTA holds all the rows of its part of a state."""


@dataclass(frozen=True, kw_only=True)
class StatePart:
    """The run of a state's columns that one CTA carries. Columns never mix."""

    sequence: tr.Int
    head: tr.Int
    part: tr.Int


@dataclass(frozen=True)
class Problem:
    """`delta_net` describes these. Call `check` before anything else.

    Tiles are `dk` and `dv` wide, which may be more than the tensors are. Loads give zeros beyond a
    tensor's edge, and stores are dropped there. A key's channel of zeros adds nothing to any
    product, whatever its gates, so no kernel masks channels.
    """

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
    pool: Pool = field(default_factory=Pool)
    chunk_states: tr.Tensor | None = None
    entries: tr.Tensor | None = None
    """In a split scan, `batch` has the segments, and these are the states that they start from."""

    @property
    def written_states(self) -> tr.Tensor | None:
        """Where the new states go."""
        return self.initial if self.pool.inplace else self.final

    @property
    def key_channels(self) -> int:
        """K, the head dim of q and k."""
        return int(self.q.shape[3])

    @property
    def value_channels(self) -> int:
        """V, the head dim of v and o."""
        return int(self.v.shape[3])

    @property
    def dk(self) -> int:
        """K, padded."""
        return round_up(self.key_channels, WIDTH_STEP)

    @property
    def dv(self) -> int:
        """V, padded."""
        return round_up(self.value_channels, WIDTH_STEP)

    @property
    def key_heads(self) -> tr.Int:
        return self.q.shape[2]

    @property
    def value_heads(self) -> tr.Int:
        return self.v.shape[2]

    @property
    def gate_heads(self) -> tr.Int:
        return self.value_heads if self.gates.b is None else self.gates.b.shape[2]

    def check(self, final_states: tr.Int | None = None) -> None:
        """`final` has so many states, or by default one for each sequence."""
        gates = self.gates
        tr.require_shape(self.q, (None, None, None, None))
        by_token = self.q.shape[:2]
        tr.require_shape(self.v, (*by_token, None, None))
        channels = self.key_channels
        assert 0 < channels <= MOST_KEY_CHANNELS, "the head dim of q must be from 1 to 256"
        assert self.value_channels > 0, "the head dim of v must not be 0"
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
        by_channel = (*by_token, heads, channels)
        tr.require_shape(gates.g, by_channel if gates.is_per_channel else by_head)
        tr.require_shape(gates.b, by_head if gates.w is None else by_channel)
        tr.require_shape(gates.a_log, (heads,))
        tr.require_shape(gates.dt_bias, (heads * channels if gates.is_per_channel else heads,))

        sequences = self.batch.sequences
        state = self.value_heads, channels, self.value_channels
        self.pool.check(sequences, self.initial, self.final)
        tr.require_shape(self.initial, (sequences if self.pool.indices is None else None, *state))
        tr.require_shape(self.final, (sequences if final_states is None else final_states, *state))
        tr.require_shape(self.chunk_states, (self.q.shape[0], None, *state))
        tr.require(heads % tr.max(self.key_heads, 1) == 0, "the heads must divide")
        tr.require(self.value_heads % tr.max(heads, 1) == 0, "the heads must divide")

    def count_parts(self, columns: int) -> int:
        """The runs of so many columns that cover a state. The last may overhang it."""
        return tr.cdiv(self.value_channels, columns)

    def divide_states(self, columns: int) -> StatePart:
        """Declares a grid with a CTA for so many columns of each state, and gives this one's."""
        parts = self.count_parts(columns)
        cta = tr.grid(self.batch.sequences * self.value_heads * parts)
        state, part = divmod(cta, parts)
        sequence, head = divmod(state, self.value_heads)
        return StatePart(sequence=sequence, head=head, part=part)
