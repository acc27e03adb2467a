"""The delta rule a token at a time, with the signatures of flash-linear-attention."""

from truchet._arrays import Array, ArrayT
from truchet.ops._delta_net_arguments import get_beta_range, get_v_first, refuse
from truchet.ops._delta_net_call import Call
from truchet.ops._delta_net_serving import Serving


def fused_recurrent_gdn2(
    q: ArrayT,
    k: Array,
    v: Array,
    g: Array,
    b: Array,
    w: Array,
    A_log: Array | None = None,
    dt_bias: Array | None = None,
    scale: float | None = None,
    initial_state: Array | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    lower_bound: float | None = None,
    state_v_first: bool = False,
    cu_seqlens: Array | None = None,
    transpose_state_layout: bool | None = None,
    *,
    inplace_final_state: bool = False,
    num_accepted_tokens: Array | None = None,
    ssm_state_indices: Array | None = None,
    out: Array | None = None,
) -> tuple[ArrayT, ArrayT | None]:
    """`chunk_gdn2` for decoding, where each sequence has one token or a few.

    Args:
        ssm_state_indices: `[N]` as in `chunk_gdn2`, or `[N, drafts]`, where the state after token
            t of sequence n goes to slot `[n, t]`. Without `inplace_final_state` the pool is only
            read, and the final state is `[B * T, HV, K, V]`, with one after each token.
        num_accepted_tokens: `[N]` in i32 or i64. Sequence n starts from slot
            `[n, num_accepted_tokens[n] - 1]`, and by default from `[n, 0]`.
        out: Gets the output. It has the shape and the type of `v`.
    """
    common = scale, initial_state, output_final_state, use_qk_l2norm_in_kernel, cu_seqlens
    return Call(
        q,
        k,
        v,
        *common,
        {"g": g, "b": b, "w": w},
        is_per_channel=True,
        state_v_first=get_v_first(state_v_first, transpose_state_layout),
        activate=use_gate_in_kernel,
        a_log=A_log,
        dt_bias=dt_bias,
        lower_bound=lower_bound,
        serving=Serving(
            indices=ssm_state_indices,
            accepted=num_accepted_tokens,
            inplace=bool(inplace_final_state),
            out=out,
        ),
    ).decode()


def fused_recurrent_kda(
    q: ArrayT,
    k: Array,
    v: Array,
    g: Array,
    beta: Array,
    A_log: Array | None = None,
    dt_bias: Array | None = None,
    scale: float | None = None,
    initial_state: Array | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    lower_bound: float | None = None,
    state_v_first: bool = False,
    cu_seqlens: Array | None = None,
    transpose_state_layout: bool | None = None,
    *,
    inplace_final_state: bool = False,
    num_accepted_tokens: Array | None = None,
    ssm_state_indices: Array | None = None,
    out: Array | None = None,
) -> tuple[ArrayT, ArrayT | None]:
    """`chunk_kda` for decoding, where each sequence has one token or a few."""
    common = scale, initial_state, output_final_state, use_qk_l2norm_in_kernel, cu_seqlens
    return Call(
        q,
        k,
        v,
        *common,
        {"g": g, "beta": beta},
        is_per_channel=True,
        state_v_first=get_v_first(state_v_first, transpose_state_layout),
        activate=use_gate_in_kernel,
        a_log=A_log,
        dt_bias=dt_bias,
        lower_bound=lower_bound,
        beta_range=get_beta_range(use_beta_sigmoid_in_kernel, allow_neg_eigval),
        serving=Serving(
            indices=ssm_state_indices,
            accepted=num_accepted_tokens,
            inplace=bool(inplace_final_state),
            out=out,
        ),
    ).decode()


def fused_recurrent_gated_delta_rule(
    q: ArrayT,
    k: Array,
    v: Array,
    g: Array | None = None,
    gk: Array | None = None,
    gv: Array | None = None,
    beta: Array | None = None,
    scale: float | None = None,
    initial_state: Array | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    A_log: Array | None = None,
    dt_bias: Array | None = None,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Array | None = None,
    transpose_state_layout: bool | None = None,
    *,
    inplace_final_state: bool = False,
    num_accepted_tokens: Array | None = None,
    ssm_state_indices: Array | None = None,
    out: Array | None = None,
) -> tuple[ArrayT, ArrayT | None]:
    """`chunk_gated_delta_rule` for decoding, where each sequence has one token or a few.

    Args:
        g: By default there is no decay.
        gk: A decay for each channel, `[B, T, HV, K]`, in place of `g`.
        gv: Must be None.
        beta: By default 1.
    """
    refuse(gv=gv)
    if g is not None and gk is not None:
        raise ValueError("argument 'gk' takes the place of 'g'; give only one")
    if use_gate_in_kernel and g is None:
        raise ValueError("argument 'use_gate_in_kernel' needs 'g'")
    if use_beta_sigmoid_in_kernel and beta is None:
        raise ValueError("argument 'use_beta_sigmoid_in_kernel' needs 'beta'")
    gates = {name: x for name, x in {"g": g, "gk": gk, "beta": beta}.items() if x is not None}
    common = scale, initial_state, output_final_state, use_qk_l2norm_in_kernel, cu_seqlens
    return Call(
        q,
        k,
        v,
        *common,
        gates,
        state_v_first=get_v_first(state_v_first, transpose_state_layout),
        activate=use_gate_in_kernel,
        a_log=A_log,
        dt_bias=dt_bias,
        beta_range=get_beta_range(use_beta_sigmoid_in_kernel, allow_neg_eigval),
        serving=Serving(
            indices=ssm_state_indices,
            accepted=num_accepted_tokens,
            inplace=bool(inplace_final_state),
            out=out,
        ),
    ).decode()


def fused_recurrent_delta_rule(
    q: ArrayT,
    k: Array,
    v: Array,
    beta: Array | None = None,
    scale: float | None = None,
    initial_state: Array | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    cu_seqlens: Array | None = None,
    state_v_first: bool = False,
    transpose_state_layout: bool | None = None,
    *,
    inplace_final_state: bool = False,
    num_accepted_tokens: Array | None = None,
    ssm_state_indices: Array | None = None,
    out: Array | None = None,
) -> tuple[ArrayT, ArrayT | None]:
    """`chunk_delta_rule` for decoding. By default `beta` is 1."""
    gates = {} if beta is None else {"beta": beta}
    common = scale, initial_state, output_final_state, use_qk_l2norm_in_kernel, cu_seqlens
    return Call(
        q,
        k,
        v,
        *common,
        gates,
        state_v_first=get_v_first(state_v_first, transpose_state_layout),
        serving=Serving(
            indices=ssm_state_indices,
            accepted=num_accepted_tokens,
            inplace=bool(inplace_final_state),
            out=out,
        ),
    ).decode()
