"""The recurrence itself, a token at a time.

For one token all the time goes in moving the state, which stays in registers between its one load
and its one store. Its columns never mix, so each warp has its own and talks to no other.
"""

import truchet as tr
from truchet.kernels._delta_net.batch import Batch
from truchet.kernels._delta_net.gates import Gates, get_inverse_norms
from truchet.kernels._delta_net.problem import Problem
from truchet.kernels._targets import TARGETS
from truchet.layout import Layout, make_layout
from truchet.library import find_head

VECTOR = 4
"""The elements of f32 in the widest load, of 16 bytes."""
LANES_ACROSS = 4
LANES_DOWN = 8
WARP_COLUMNS = LANES_ACROSS * VECTOR

EXAMPLE = {
    **dict.fromkeys(("q", "v", "o", "w"), "bf16[2,1,2,128]"),
    **dict.fromkeys(("k", "b"), "bf16[2,1,2,128]=0.08"),
    **dict.fromkeys(("initial", "final"), "f32[2,2,128,128]"),
    "g": "f32[2,1,2,128]=-0.1",
    "scale": "f32:0.09",
}


def get_state_layout(dk: int, warps: int) -> Layout:
    """A thread has blocks of 4 by 4, so it moves 16 bytes at once in either order of the axes."""
    # The strides of a layout count elements with the rows fastest.
    row = 1
    column = dk
    warp_rows = LANES_DOWN * VECTOR
    threads = Layout(
        shape=(LANES_ACROSS, LANES_DOWN, warps),
        stride=(VECTOR * column, VECTOR * row, WARP_COLUMNS * column),
    )
    values = Layout(shape=(VECTOR, dk // warp_rows, VECTOR), stride=(row, warp_rows * row, column))
    return make_layout(threads, values)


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
    gates = Gates(g, b, w, activate, a_log, dt_bias, lower_bound, beta_range)
    problem = Problem(q, k, v, o, initial, final, scale, normalize, gates, Batch(q, cu))
    problem.check()
    dk = problem.dk
    warps = columns // WARP_COLUMNS
    cta = problem.divide_states(columns)

    with tr.role("step", warps=warps):
        sequence = problem.batch.get(cta.sequence)
        key_head = find_head(cta.head, problem.value_heads, problem.key_heads)
        gate_head = find_head(cta.head, problem.value_heads, problem.gate_heads)

        def select_state(states: tr.Tensor) -> tr.Tensor:
            return states[cta.sequence, cta.head].tiled(dk, columns)[0, cta.part]

        def select_values(x: tr.Tensor, t: tr.Int) -> tr.Tensor:
            return sequence.select(x, cta.head).tiled(columns)[t, cta.part]

        def read(x: tr.Tensor, head: tr.Int, t: tr.Int) -> tr.Tile:
            """One token of a tensor, with or without a key's channels."""
            tokens = sequence.select(x, head)
            if len(x.shape) == 3:
                return tr.load(tokens[t]).to(tr.f32)
            return tr.load(tokens.tiled(dk)[t, 0]).to(tr.f32)

        s = tr.zeros((dk, columns)) if initial is None else tr.load(select_state(initial))
        s = s.with_layout(get_state_layout(dk, warps))
        for t in range(sequence.length):
            q_t = read(q, key_head, t)
            k_t = read(k, key_head, t)
            v_t = tr.load(select_values(v, t)).to(tr.f32)
            b_t = None if b is None else read(b, gate_head, t)
            if g is not None:
                decay = tr.exp2(gates.get_log2_decay(read(g, gate_head, t), gate_head))
                s *= decay[:, None] if gates.is_per_channel else decay

            # The norms multiply the few sums, and not the many channels.
            q_scale = scale * get_inverse_norms(q_t) if normalize else scale
            k_scale = get_inverse_norms(k_t) if normalize else 1.0
            e_t = k_t if w is None or b_t is None else k_t * b_t
            erased = (s * e_t[:, None]).sum(0) * k_scale
            if w is not None:
                u_t = v_t * tr.load(select_values(w, t)).to(tr.f32) - erased
            elif b_t is not None:
                u_t = (v_t - erased) * gates.get_beta(b_t)
            else:
                u_t = v_t - erased
            s += k_t[:, None] * (u_t * k_scale)
            o_t = (s * q_t[:, None]).sum(0) * q_scale
            tr.copy(o_t.to(o.dtype), select_values(o, t))
        if final is not None:
            tr.copy(s, select_state(final))
