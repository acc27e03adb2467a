"""The recurrence itself, a token at a time.

For one token all the time goes in moving the state, which stays in registers between its one load
and its one store. Its columns never mix, so each warp has its own and talks to no other.
"""

import truchet as tr
from truchet.kernels._delta_net.batch import Batch
from truchet.kernels._delta_net.gates import Gates
from truchet.kernels._delta_net.pool import NOWHERE, Pool
from truchet.kernels._delta_net.problem import Problem
from truchet.kernels._delta_net.staged_tokens import STAGED, StagedTokens
from truchet.kernels._targets import TARGETS
from truchet.layout import Layout, make_layout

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


def step(s: tr.Tile, staged: StagedTokens, row: tr.Int) -> tuple[tr.Tile, tr.Tile]:
    """The state after one token, and that token's output."""
    if staged.decays is not None:
        decay = tr.load(staged.decays[row])
        s *= decay[:, None] if len(staged.decays.shape) == 2 else decay
    k = tr.load(staged.keys[row])
    erase_key = k if staged.erase_keys is None else tr.load(staged.erase_keys[row])
    u = tr.load(staged.values[row]) - (s * erase_key[:, None]).sum(0)
    if staged.betas is not None:
        u *= tr.load(staged.betas[row])
    s += k[:, None] * u
    return s, (s * tr.load(staged.queries[row])[:, None]).sum(0)


@tr.kernel(
    static={name: [-1] for name in "qkvo"}, example=EXAMPLE, targets=TARGETS, dependent_launch=True
)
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
    indices: tr.Tensor | None = None,
    accepted: tr.Tensor | None = None,
    *,
    normalize: bool = False,
    activate: bool = False,
    lower_bound: float | None = None,
    beta_range: int = 0,
    columns: int = 32,
    inplace: bool = False,
) -> None:
    """`delta_net` for a few tokens, all in f32

    Without `b`, beta is 1. A CTA carries so many `columns` of a state.

    With `indices`, `initial` is a pool, as `Pool` describes. A state is then kept for each token:
    in `final`, of [B*T,HV,K,V], or with `inplace` in the pool. If a sequence has only one slot
    there, that gets its last state.
    """
    assert columns in (16, 32, 64, 128), "columns must be 16, 32, 64 or 128"
    gates = Gates(g, b, w, activate, a_log, dt_bias, lower_bound, beta_range)
    pool = Pool(indices, accepted, inplace)
    problem = Problem(q, k, v, o, initial, final, scale, normalize, gates, Batch(q, cu), pool)
    keeps_each = pool.has_drafts if inplace else indices is not None and final is not None
    problem.check(q.shape[0] * q.shape[1] if keeps_each else None)
    dk = problem.dk
    warps = columns // WARP_COLUMNS
    cta = problem.divide_states(columns)
    staged = StagedTokens(problem, cta, columns)

    with tr.role("step", warps=warps):
        tr.launch_dependents()
        sequence = problem.batch.get(cta.sequence)
        start = pool.find_start(initial, cta.sequence)
        is_padding = indices is not None and start == NOWHERE
        length = 0 if is_padding else sequence.length
        outputs = sequence.select(o, cta.head).tiled(columns)
        written = problem.written_states

        def select(states: tr.Tensor, slot: tr.Int) -> tr.Tensor:
            return states[slot, cta.head].tiled(dk, columns)[0, cta.part]

        def store_state(s: tr.Tile, slot: tr.Int) -> None:
            if written is not None:
                tr.copy(s.to(written.dtype), select(written, slot))

        def find_token_slot(t: tr.Int) -> tr.Int:
            """Where the state after token `t` goes."""
            if inplace and initial is not None:
                return pool.find_slot(initial, cta.sequence, t)
            return t + (cta.sequence * q.shape[1] if sequence.start is None else sequence.start)

        s = tr.zeros((dk, columns)) if initial is None else tr.load(select(initial, start))
        # The first tokens get ready while the state is on its way.
        staged.fill(sequence, 0)
        s = s.to(tr.f32).with_layout(get_state_layout(dk, warps))
        for first in range(0, length, STAGED):
            if first > 0:
                staged.fill(sequence, first // STAGED)
            for row in range(tr.min(length - first, STAGED)):
                t = first + row
                slot = find_token_slot(t) if keeps_each else NOWHERE
                s, o_t = step(s, staged, row)
                tr.copy(o_t.to(o.dtype), outputs[t, cta.part])
                if keeps_each:
                    store_state(s, slot)
        if not keeps_each:
            store_state(s, pool.find_end(start, cta.sequence, length))
        if is_padding:
            for t in range(sequence.length):
                outputs[t, cta.part] = 0
                if keeps_each and not inplace:
                    store_state(s, find_token_slot(t))
