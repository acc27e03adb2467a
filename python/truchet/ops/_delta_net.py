"""The delta rule a chunk at a time, with the signatures of flash-linear-attention."""

from truchet._arrays import Array, ArrayT
from truchet.ops._arguments import Distributed, get_number
from truchet.ops._delta_net_arguments import get_beta_range, get_v_first, refuse
from truchet.ops._delta_net_call import Call
from truchet.ops._delta_net_serving import Serving, check_intermediate


def _check_chunk_size(size: int, *sizes: int) -> None:
    """Any size gives the same sums, so it is only a hint."""
    if size not in sizes:
        listed = " or ".join(map(str, sizes))
        raise ValueError(f"argument 'chunk_size' is {size!r}, but must be {listed}")


def _check_graph(use_graph: bool, max_num_seqs: int | None, cu_seqlens: Array | None) -> None:
    """Every call can be captured in a graph, so these too are only hints."""
    shape = tuple(getattr(cu_seqlens, "shape", ()))
    if use_graph and max_num_seqs is not None and shape and shape != (max_num_seqs + 1,):
        raise ValueError(
            f"argument 'max_num_seqs' is {max_num_seqs}, but 'cu_seqlens' has shape {shape}"
        )


def get_lower_bound(bound: float | None, safe_gate: bool, use_gate_in_kernel: bool) -> float | None:
    """That of the activation. Without one, `safe_gate` makes it a promise about `g`."""
    if not safe_gate:
        return bound
    if not use_gate_in_kernel:
        return None
    if bound is None or not -5 <= get_number(bound, "lower_bound") < 0:
        raise ValueError(f"argument 'lower_bound' is {bound}, but 'safe_gate' needs it in [-5, 0)")
    return bound


def chunk_gdn2(
    q: ArrayT,
    k: Array,
    v: Array,
    g: Array,
    b: Array,
    w: Array,
    scale: float | None = None,
    initial_state: Array | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    cu_seqlens: Array | None = None,
    cu_seqlens_cpu: Array | None = None,
    safe_gate: bool = False,
    lower_bound: float | None = None,
    disable_recompute: bool = False,
    return_intermediate_states: bool = False,
    state_v_first: bool = False,
    cp_context: Distributed = None,
    A_log: Array | None = None,
    dt_bias: Array | None = None,
    chunk_size: int = 64,
    transpose_state_layout: bool | None = None,
    *,
    ssm_state_indices: Array | None = None,
    inplace_final_state: bool = False,
) -> tuple[ArrayT, ArrayT | None]:
    """Gated DeltaNet-2. Returns `(o, final_state)`, the first shaped like `v`.

    For each token, `S = exp(g) * S`, `S += k (w * v - S.T (b * k)).T` and `o = scale * S.T q`.

    Args:
        q: `[B, T, H, K]` in bf16, f16 or f32, where K is at most 256. Unless `q`, `k`, `v`, `b`
            and `w` share a 16-bit type, they are copied to f16, with `v` scaled into its range.
        k: Like `q`.
        v: `[B, T, HV, V]`, where H divides HV.
        g: The logarithm of each channel's decay, at most 0: `[B, T, H, K]` or `[B, T, HV, K]`, in
            any float type, like the other gates.
        b: The erase gate, shaped like `g`.
        w: The write gate, shaped like `v`.
        scale: By default `K ** -0.5`.
        initial_state: `[N, HV, K, V]` in f32, bf16 or f16 for N sequences; by default zero.
        output_final_state: Otherwise the second result is None.
        use_qk_l2norm_in_kernel: Gives each row of `q` and `k` length 1.
        use_gate_in_kernel: The decay's logarithm is `-exp(A_log) * softplus(g + dt_bias)`.
        cu_seqlens: `[N + 1]` in i32 or i64: where the sequences of a packed batch start and end.
            B must be 1. Rows in no sequence are left unwritten.
        lower_bound: Makes the activation `lower_bound * sigmoid(exp(A_log) * (g + dt_bias))`.
        state_v_first: Both states are `[N, HV, V, K]`. Its older name is `transpose_state_layout`.
        A_log: One number for each head of `g`, in any shape. It may be left out with `lower_bound`.
        dt_bias: One number for each head and channel of `g`; by default zero.
        ssm_state_indices: `[N]` in i32 or i64. Makes `initial_state` a pool of any number of slots,
            in which sequence n has slot `ssm_state_indices[n]`. A sequence whose index is outside
            the pool, such as -1, is padding: it changes nothing, and its results are zeros.
        inplace_final_state: Writes the final states into `initial_state`, which is then the
            second result.
        return_intermediate_states: Adds a third result, `[B, chunks, HV, K, V]` in the type of
            `k`: the state before each chunk of 64 tokens. A packed batch has room for
            `ceil(T / 64) + N - 1` chunks, which its sequences fill in order; the rest is zeros.
        cp_context: For context parallelism on PyTorch's tensors: an object like
            flash-linear-attention's `FLACPContext`, which says what part of a packed batch this
            rank has. Its offsets replace `cu_seqlens`, and no states go in or come out.

    No result depends on `cu_seqlens_cpu`, `safe_gate`, `disable_recompute` or `chunk_size`.
    """
    refuse(cp_context=cp_context)
    _check_chunk_size(chunk_size, 64)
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
        lower_bound=get_lower_bound(lower_bound, safe_gate, use_gate_in_kernel),
        serving=Serving(
            indices=ssm_state_indices,
            inplace=bool(inplace_final_state),
            returns_intermediate=check_intermediate(return_intermediate_states, chunk_size),
        ),
    ).prefill()


def chunk_kda(
    q: ArrayT,
    k: Array,
    v: Array,
    g: Array,
    beta: Array,
    scale: float | None = None,
    initial_state: Array | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    safe_gate: bool = False,
    lower_bound: float | None = None,
    disable_recompute: bool = False,
    return_intermediate_states: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Array | None = None,
    cu_seqlens_cpu: Array | None = None,
    cp_context: Distributed = None,
    use_graph: bool = False,
    max_num_seqs: int | None = None,
    A_log: Array | None = None,
    dt_bias: Array | None = None,
    chunk_size: int = 64,
    transpose_state_layout: bool | None = None,
    *,
    ssm_state_indices: Array | None = None,
    inplace_final_state: bool = False,
) -> tuple[ArrayT, ArrayT | None]:
    """Kimi Delta Attention: `chunk_gdn2` with one number, `beta`, for both `b` and `w`.

    Args:
        g: `[B, T, HV, K]`.
        beta: `[B, T, HV]`.
        use_beta_sigmoid_in_kernel: Takes the sigmoid of `beta`.
        allow_neg_eigval: Doubles that sigmoid.

    No result depends on `use_graph` or `max_num_seqs`.
    """
    refuse(cp_context=cp_context)
    _check_chunk_size(chunk_size, 32, 64)
    _check_graph(use_graph, max_num_seqs, cu_seqlens)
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
        lower_bound=get_lower_bound(lower_bound, safe_gate, use_gate_in_kernel),
        beta_range=get_beta_range(use_beta_sigmoid_in_kernel, allow_neg_eigval),
        serving=Serving(
            indices=ssm_state_indices,
            inplace=bool(inplace_final_state),
            returns_intermediate=check_intermediate(return_intermediate_states, chunk_size),
        ),
    ).prefill()


def chunk_gated_delta_rule(
    q: ArrayT,
    k: Array,
    v: Array,
    g: Array,
    beta: Array,
    scale: float | None = None,
    initial_state: Array | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Array | None = None,
    cu_seqlens_cpu: Array | None = None,
    chunk_indices: Array | None = None,
    cp_context: Distributed = None,
    return_intermediate_states: bool = False,
    disable_recompute: bool = False,
    use_graph: bool = False,
    max_num_seqs: int | None = None,
    use_gate_in_kernel: bool = False,
    A_log: Array | None = None,
    dt_bias: Array | None = None,
    chunk_size: int = 64,
    transpose_state_layout: bool | None = None,
    *,
    ssm_state_indices: Array | None = None,
    inplace_final_state: bool = False,
) -> tuple[ArrayT, ArrayT | None]:
    """Gated DeltaNet: `chunk_kda` with one decay for a head, so `g` is `[B, T, HV]`.

    `dt_bias` is `[HV]`. No result depends on `chunk_indices`.
    """
    refuse(cp_context=cp_context)
    _check_chunk_size(chunk_size, 16, 32, 64)
    _check_graph(use_graph, max_num_seqs, cu_seqlens)
    common = scale, initial_state, output_final_state, use_qk_l2norm_in_kernel, cu_seqlens
    return Call(
        q,
        k,
        v,
        *common,
        {"g": g, "beta": beta},
        state_v_first=get_v_first(state_v_first, transpose_state_layout),
        activate=use_gate_in_kernel,
        a_log=A_log,
        dt_bias=dt_bias,
        beta_range=get_beta_range(use_beta_sigmoid_in_kernel, allow_neg_eigval),
        serving=Serving(
            indices=ssm_state_indices,
            inplace=bool(inplace_final_state),
            returns_intermediate=check_intermediate(return_intermediate_states, chunk_size),
        ),
    ).prefill()


def chunk_delta_rule(
    q: ArrayT,
    k: Array,
    v: Array,
    beta: Array,
    scale: float | None = None,
    initial_state: Array | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    cu_seqlens: Array | None = None,
    cu_seqlens_cpu: Array | None = None,
    state_v_first: bool = False,
    chunk_size: int = 64,
    transpose_state_layout: bool | None = None,
    *,
    ssm_state_indices: Array | None = None,
    inplace_final_state: bool = False,
    return_intermediate_states: bool = False,
    cp_context: Distributed = None,
) -> tuple[ArrayT, ArrayT | None]:
    """DeltaNet: `chunk_gated_delta_rule` without decay."""
    refuse(cp_context=cp_context)
    _check_chunk_size(chunk_size, 16, 32, 64)
    common = scale, initial_state, output_final_state, use_qk_l2norm_in_kernel, cu_seqlens
    return Call(
        q,
        k,
        v,
        *common,
        {"beta": beta},
        state_v_first=get_v_first(state_v_first, transpose_state_layout),
        serving=Serving(
            indices=ssm_state_indices,
            inplace=bool(inplace_final_state),
            returns_intermediate=check_intermediate(return_intermediate_states, chunk_size),
        ),
    ).prefill()
