"""The delta-net ops as custom ops, whose schemas are their signatures."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from truchet.ops import _delta_net, _delta_net_decode
from truchet.ops._arguments import Refused
from truchet.ops._delta_net_arguments import refuse
from truchet.ops._torch.custom_op import Arguments, CustomOp, Rules
from truchet.ops._torch.delta_net_backward import differentiate
from truchet.ops._torch.sharding import Modes

_CHUNKED: tuple[Callable[..., tuple[Any, Any]], ...] = (
    _delta_net.chunk_delta_rule,
    _delta_net.chunk_gated_delta_rule,
    _delta_net.chunk_gdn2,
    _delta_net.chunk_kda,
)
_RECURRENT: tuple[Callable[..., tuple[Any, Any]], ...] = (
    _delta_net_decode.fused_recurrent_delta_rule,
    _delta_net_decode.fused_recurrent_gated_delta_rule,
    _delta_net_decode.fused_recurrent_gdn2,
    _delta_net_decode.fused_recurrent_kda,
)
_SCHEMA_TYPES = {
    bool: "bool",
    bool | None: "bool?",
    int: "int",
    int | None: "int?",
    float | None: "float?",
}


def _declare(parameter: inspect.Parameter) -> str:
    if parameter.default is parameter.empty:
        return f"Tensor {parameter.name}"
    kind = _SCHEMA_TYPES.get(parameter.annotation, "Tensor?")
    return f"{kind} {parameter.name}={parameter.default}"


def _allocate(q: Tensor, v: Tensor, **options: Any) -> list[Tensor]:
    if not options["output_final_state"]:
        return [v.new_empty(v.shape)]
    offsets, (d, width) = options["cu_seqlens"], (q.shape[-1], v.shape[-1])
    count = v.shape[0] if offsets is None else offsets.shape[0] - 1
    is_v_first = options["state_v_first"] or options["transpose_state_layout"]
    shape = count, v.shape[2], *((width, d) if is_v_first else (d, width))
    return [v.new_empty(v.shape), v.new_empty(shape, dtype=torch.float32)]


def _count_multiply_adds(q: Tensor, v: Tensor, **others: object) -> int:
    """Of the recurrence: each token reads the state by its key, writes it, and reads it again."""
    return 3 * v.numel() * q.shape[-1]


def _name_modes(cu_seqlens: Tensor | None, output_final_state: bool, **others: object) -> Modes:
    modes = dict.fromkeys(("q", "k", "v", "g", "beta", "b", "w", "gk", "gv"), "b.h")
    modes |= {"initial_state": "bh", "A_log": "h", "dt_bias": "h"}
    results = ("b.h", "bh") if output_final_state else ("b.h",)
    return Modes(modes, results, "bh" if cu_seqlens is None else "h")


_RULES = Rules(
    operands=("q", "k", "v"), count_multiply_adds=_count_multiply_adds, name_modes=_name_modes
)


def _flatten_parameters(arguments: Arguments) -> Arguments:
    """Whatever their shape was, their first mode then counts the heads, as `_name_modes` says."""
    parameters = {name: arguments.get(name) for name in ("A_log", "dt_bias")}
    return {name: x.flatten() for name, x in parameters.items() if isinstance(x, Tensor)}


def _define(function: Callable[..., tuple[Any, Any]]) -> Callable[[Arguments], Any]:
    def run(**arguments: object) -> list[Tensor]:
        return [x for x in function(**arguments) if x is not None]

    parameters = inspect.signature(function).parameters.values()
    declared = ", ".join(_declare(p) for p in parameters if p.annotation is not Refused)
    op = CustomOp(function.__name__, f"({declared}) -> Tensor[]", run, _allocate, _RULES)
    if function in _CHUNKED:
        op.register_gradient_by_arguments(differentiate)

    def call(arguments: Arguments) -> tuple[Tensor, Tensor | None]:
        refuse(cp_context=arguments.get("cp_context"))
        o, *final = op.call(arguments | _flatten_parameters(arguments))
        return o, final[0] if final else None

    return call


CALLS = {function.__name__: _define(function) for function in _CHUNKED + _RECURRENT}
WITHOUT_GRADIENT = frozenset(function.__name__ for function in _RECURRENT)
