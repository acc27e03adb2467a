"""The recurrence itself, a token at a time.

For one token all the time goes in moving the state, which stays in registers between its one load
and its one store. Its columns never mix, so each warp has its own, and they share only the tokens.
"""

import functools
import itertools
import operator
from typing import Literal

import truchet as tr
from truchet.kernels._delta_net.batch import Batch
from truchet.kernels._delta_net.gates import Gates
from truchet.kernels._delta_net.pool import NOWHERE, Pool
from truchet.kernels._delta_net.problem import Problem
from truchet.kernels._delta_net.staged_tokens import STAGED, StagedTokens
from truchet.kernels._hardware import VECTOR_OF_32_BITS
from truchet.kernels._targets import TARGETS
from truchet.layout import Layout, make_layout

VECTOR = VECTOR_OF_32_BITS
LANES_ACROSS = 4
LANES_DOWN = 8
WARP_COLUMNS = LANES_ACROSS * VECTOR

Order = Literal["kv", "vk"]
"""Of the axes of a dense state in memory. The last is contiguous."""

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


def get_key_layout(dk: int, warps: int) -> Layout:
    """A thread has the channels of its rows of the state."""
    warp_rows = LANES_DOWN * VECTOR
    threads = Layout(shape=(LANES_ACROSS, LANES_DOWN, warps), stride=(0, VECTOR, 0))
    return make_layout(threads, Layout(shape=(VECTOR, dk // warp_rows), stride=(1, warp_rows)))


def view_dense(states: tr.Tensor, order: Order, keys: int, values: int) -> tr.Tensor:
    """The same states with constant strides, so that no register holds the address of a row."""
    if order == "vk":
        return view_dense(states.permute(0, 1, 3, 2), "kv", values, keys).permute(0, 1, 3, 2)
    slots, heads = states.shape[:2]
    return states.reshape(slots, heads, -1).reshape(slots, heads, keys, values)


def look_up(s: tr.Tile, key: tr.Tile) -> tr.Tile:
    """`key @ s`. Each thread adds its rows in a chain, so that every term is one multiply-add."""
    blocks = s.reshape(-1, LANES_DOWN, VECTOR, s.shape[1])
    keys = key.reshape(-1, LANES_DOWN, VECTOR, 1)
    rows = itertools.product(range(blocks.shape[0]), range(VECTOR))
    terms = [blocks[block, :, row] * keys[block, :, row] for block, row in rows]
    return functools.reduce(operator.add, terms).sum(0)


def step(s: tr.Tile, staged: StagedTokens, row: tr.Int) -> tuple[tr.Tile, tr.Tile]:
    """The state after one token, and that token's output."""
    layout = get_key_layout(s.shape[0], s.shape[1] // WARP_COLUMNS)

    def load_channels(tokens: tr.Tensor) -> tr.Tile:
        return tr.load(tokens[row], layout=layout)

    if (decays := staged.decays) is not None:
        s *= load_channels(decays)[:, None] if len(decays.shape) == 2 else tr.load(decays[row])
    k = load_channels(staged.keys)
    erase_key = k if staged.erase_keys is None else load_channels(staged.erase_keys)
    u = tr.load(staged.values[row]) - look_up(s, erase_key)
    if staged.betas is not None:
        u *= tr.load(staged.betas[row])
    s += k[:, None] * u
    return s, look_up(s, load_channels(staged.queries))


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
    every_token: bool = False,
    order: Order | None = None,
) -> None:
    """`delta_net` for a few tokens, all in f32

    Without `b`, beta is 1. A CTA carries so many `columns` of a state.

    With `indices`, `initial` is a pool, as `Pool` describes. With `inplace` the new states go back
    there. With `every_token` the state after each token is kept: in its draft's slot of the pool,
    or in `final`, which is then [B*T,HV,K,V]. It is faster if `order` says that each state is
    dense.
    """
    assert columns in (16, 32, 64), "columns must be 16, 32 or 64"
    assert order in (None, "kv", "vk"), "order must be 'kv', 'vk' or None"
    gates = Gates(g, b, w, activate, a_log, dt_bias, lower_bound, beta_range)
    pool = Pool(indices, accepted, inplace)
    problem = Problem(q, k, v, o, initial, final, scale, normalize, gates, Batch(q, cu), pool)
    assert pool.has_drafts or not (inplace and every_token), "every token needs a slot of indices"
    problem.check(q.shape[0] * q.shape[1] if every_token else None)
    dk = problem.dk
    warps = columns // WARP_COLUMNS
    cta = problem.divide_states(columns)
    staged = StagedTokens(problem, cta, columns)

    # Left alone, ptxas takes more registers to load early, and an SM holds three CTAs, not four.
    # That matters most with 16-bit states, and only these variants fit the budget without spills.
    is_narrow = initial is not None and initial.dtype.bits == 16
    has_few_gates = w is None if tr.target().mma == "tcgen05" else not gates.is_per_channel
    is_lean = is_narrow and has_few_gates and order is not None and not every_token
    registers = 128 if is_lean and (dk, warps) == (128, 4) else None
    with tr.role("step", warps=warps, registers=registers):
        tr.launch_dependents()
        sequence = problem.batch.get(cta.sequence)
        start = pool.find_start(initial, sequence)
        is_padding = indices is not None and start == NOWHERE
        length = 0 if is_padding else sequence.length
        outputs = sequence.select(o, cta.head).tiled(columns)
        written = problem.written_states

        def select(states: tr.Tensor, slot: tr.Int) -> tr.Tensor:
            if order is not None:
                states = view_dense(states, order, problem.key_channels, problem.value_channels)
            return states[slot, cta.head].tiled(dk, columns)[0, cta.part]

        def store_state(s: tr.Tile, slot: tr.Int) -> None:
            if written is not None:
                tr.copy(s.to(written.dtype), select(written, slot))

        def find_token_slot(t: tr.Int) -> tr.Int:
            """Where the state after token `t` goes."""
            if inplace and initial is not None:
                return pool.find_slot(initial, cta.sequence, t)
            return t + (cta.sequence * q.shape[1] if sequence.start is None else sequence.start)

        # These loads overlap that of the index, for which the state's must wait.
        staged.fill(sequence, 0)
        layout = get_state_layout(dk, warps)
        s = (
            tr.zeros((dk, columns))
            if initial is None
            else tr.load(select(initial, start), layout=layout)
        )
        s = s.to(tr.f32).with_layout(layout)
        for first in range(0, length, STAGED):
            if first > 0:
                staged.fill(sequence, first // STAGED)
            for row in range(tr.min(length - first, STAGED)):
                t = first + row
                slot = find_token_slot(t) if every_token else NOWHERE
                s, o_t = step(s, staged, row)
                tr.copy(o_t.to(o.dtype), outputs[t, cta.part])
                if every_token:
                    store_state(s, slot)
        if not every_token:
            store_state(s, pool.find_end(start, sequence))
        if is_padding:
            for t in range(sequence.length):
                outputs[t, cta.part] = 0
                if every_token and not inplace:
                    store_state(s, find_token_slot(t))
