"""The recurrence itself, a token at a time.

For one token all the time goes in moving the state, which stays in registers between its one load
and its one store. Its columns never mix, so each warp has its own and talks to no other.
"""

from typing import Any

import truchet as tr
from truchet.kernels._delta_net.chunks import Batch
from truchet.kernels._delta_net.gates import Gates, get_inverse_norms
from truchet.kernels._delta_net.prefill import check_operands
from truchet.kernels._targets import TARGETS
from truchet.library import find_head

STRIP = 16
"""A warp's columns of the state."""

EXAMPLE = dict.fromkeys("qvow", "bf16[2,1,2,128]") | dict.fromkeys("kb", "bf16[2,1,2,128]=0.08")
EXAMPLE |= dict.fromkeys(("initial", "final"), "f32[2,2,128,128]")
EXAMPLE |= {"g": "f32[2,1,2,128]=-0.1", "scale": "f32:0.09"}


def get_layout(d: int, warps: int) -> str:
    """A thread has blocks of 4 by 4, so it moves 16 bytes at once in either order of the axes."""
    return f"((4,8,{warps}),(4,{d // 32},4)):(({4 * d},4,{STRIP * d}),(1,32,{d}))"


@tr.kernel(static={name: [-1] for name in "qkvo"}, example=EXAMPLE, targets=TARGETS)
def delta_net_decode(
    q: tr.Tensor,
    k: tr.Tensor,
    v: tr.Tensor,
    o: tr.Tensor,
    scale: float,
    g: tr.Tensor | None,
    b: tr.Tensor | None,
    w: tr.Tensor | None = None,
    initial: tr.Tensor | None = None,
    final: tr.Tensor | None = None,
    cu: tr.Tensor | None = None,
    a_log: tr.Tensor | None = None,
    dt_bias: tr.Tensor | None = None,
    *,
    normalize: bool = False,
    activate: bool = False,
    lower_bound: float | None = None,
    beta_range: int = 0,
    columns: int = 32,
) -> None:
    """`delta_net` for a few tokens, all in f32

    Without `b`, beta is 1. A CTA carries so many `columns` of a state.
    """
    assert columns in (16, 32, 64), "columns must be 16, 32 or 64"
    gates, batch = Gates(g, b, w, a_log, dt_bias, activate, lower_bound, beta_range), Batch(q, cu)
    check_operands(q, k, v, o, gates, batch, (initial, final))
    (heads, width), d, warps = v.shape[2:], q.shape[3], columns // STRIP
    rest, part = divmod(tr.grid(batch.count * heads * (width // columns)), width // columns)
    number, head = divmod(rest, heads)

    with tr.role("step", warps=warps):
        sequence = batch.get(number)
        key_head, gate_head = (
            find_head(head, heads, (v if x is None else x).shape[2]) for x in (q, b)
        )

        def select(states: tr.Tensor) -> tr.Tensor:
            return states[number, head].tiled(d, columns)[0, part]

        def select_values(x: tr.Tensor, t: Any) -> tr.Tensor:
            return sequence.select(x, head).tiled(columns)[t, part]

        def read(x: tr.Tensor, head: Any, t: Any) -> Any:
            tokens = sequence.select(x, head)
            if len(x.shape) == 3:
                return tr.load(tokens[t]).to(tr.f32)
            return tr.load(tokens.tiled(d)[t, 0]).to(tr.f32)

        state = tr.zeros((d, columns)) if initial is None else tr.load(select(initial))
        state = state.with_layout(get_layout(d, warps))
        for t in range(sequence.length):
            query, key = read(q, key_head, t), read(k, key_head, t)
            target = tr.load(select_values(v, t)).to(tr.f32)
            gate = 1.0 if b is None else read(b, gate_head, t)
            if g is not None:
                decay = tr.exp2(gates.get_log2_decay(read(g, gate_head, t), gate_head))
                state *= decay[:, None] if gates.is_per_channel else decay
            # The norms multiply the few sums, and not the many channels.
            query_scale = scale * get_inverse_norms(query) if normalize else scale
            key_scale = get_inverse_norms(key) if normalize else 1.0
            erased = (state * (key if w is None else key * gate)[:, None]).sum(0) * key_scale
            if w is not None:
                update = target * tr.load(select_values(w, t)).to(tr.f32) - erased
            else:
                update = (target - erased) * (gate if b is None else gates.get_beta(gate))
            state += key[:, None] * (update * key_scale)
            out = (state * query[:, None]).sum(0) * query_scale
            tr.copy(out.to(o.dtype), select_values(o, t))
        if final is not None:
            tr.copy(state, select(final))
