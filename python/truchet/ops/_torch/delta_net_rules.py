"""What PyTorch must know of a delta-net op without running it: its results, work and modes."""

from collections.abc import Callable

import torch
from torch import Tensor

from truchet.ops import _delta_net, _delta_net_decode
from truchet.ops._delta_net_serving import count_chunks
from truchet.ops._torch.custom_op import Arguments
from truchet.ops._torch.sharding import Modes

Function = Callable[..., tuple[Tensor, ...]]

CHUNKED: dict[str, Function] = {
    name: getattr(_delta_net, name)
    for name in ("chunk_delta_rule", "chunk_gated_delta_rule", "chunk_gdn2", "chunk_kda")
}
RECURRENT: dict[str, Function] = {
    f"fused_recurrent_{model}": getattr(_delta_net_decode, f"fused_recurrent_{model}")
    for model in ("delta_rule", "gated_delta_rule", "gdn2", "kda")
}
FUNCTIONS = CHUNKED | RECURRENT
OPERANDS = "q", "k", "v"


def _get_state_shape(arguments: Arguments) -> tuple[int, ...]:
    """Of one sequence."""
    (heads, values), keys = arguments["v"].shape[2:], arguments["q"].shape[-1]
    is_v_first = arguments["state_v_first"] or arguments["transpose_state_layout"]
    return (heads, values, keys) if is_v_first else (heads, keys, values)


def allocate_final(op: str, arguments: Arguments) -> Tensor:
    v: Tensor = arguments["v"]
    offsets = arguments["cu_seqlens"]
    count = v.shape[0] if offsets is None else offsets.shape[0] - 1
    if op in RECURRENT and arguments["ssm_state_indices"] is not None:
        count = v.shape[0] * v.shape[1]
    return v.new_empty((count, *_get_state_shape(arguments)), dtype=torch.float32)


def allocate_intermediate(arguments: Arguments) -> Tensor:
    """With no chunks, unless they are asked for."""
    k: Tensor = arguments["k"]
    offsets, chunks = arguments["cu_seqlens"], 0
    if arguments["return_intermediate_states"]:
        chunks = count_chunks(k.shape[1], None if offsets is None else offsets.shape[0] - 1)
    return k.new_empty((k.shape[0], chunks, *_get_state_shape(arguments)))


def count_multiply_adds(q: Tensor, v: Tensor, **others: object) -> int:
    """Of the recurrence: each token reads the state by its key, writes it, and reads it again."""
    return 3 * v.numel() * q.shape[-1]


def name_modes(arguments: Arguments, results: tuple[str, ...]) -> Modes:
    """Offsets and indices may point anywhere, so with them only the heads can be sharded."""
    modes = dict.fromkeys(("q", "k", "v", "g", "beta", "b", "w", "gk", "gv"), "b.h")
    modes |= {"initial_state": "bh", "A_log": "h", "dt_bias": "h"}
    is_plain = arguments["cu_seqlens"] is None and arguments["ssm_state_indices"] is None
    return Modes(modes, results, "bh" if is_plain else "h")
