"""The delta-net ops as custom ops. They have no gradient."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from truchet import ops

_Op = Callable[..., tuple[Any, Any]]
_SCHEMA_TYPES = {bool: "bool", int: "int", int | None: "int?", float | None: "float?"}


def _declare(parameter: inspect.Parameter) -> str:
    if parameter.kind is parameter.VAR_KEYWORD:
        return "bool? transpose_state_layout=None"
    if parameter.default is parameter.empty:
        return f"Tensor {parameter.name}"
    kind = _SCHEMA_TYPES.get(parameter.annotation, "Tensor?")
    return f"{kind} {parameter.name}={parameter.default}"


def _allocate(q: Tensor, v: Tensor, **options: Any) -> list[Tensor]:
    if not options.get("output_final_state"):
        return [v.new_empty(v.shape)]
    offsets, (d, width) = options.get("cu_seqlens"), (q.shape[-1], v.shape[-1])
    count = v.shape[0] if offsets is None else offsets.shape[0] - 1
    is_v_first = options.get("state_v_first") or options.get("transpose_state_layout")
    shape = count, v.shape[2], *((width, d) if is_v_first else (d, width))
    return [v.new_empty(v.shape), v.new_empty(shape, dtype=torch.float32)]


def _wrap(op: _Op) -> _Op:
    """A custom op takes no tensor by keyword only, so here all may go by position."""
    name, parameters = op.__name__, inspect.signature(op).parameters
    names = [*list(parameters)[:-1], "transpose_state_layout"]

    def bind(arguments: tuple[Any, ...]) -> dict[str, Any]:
        return {key: x for key, x in zip(names, arguments, strict=False) if x is not None}

    def run(*arguments: Any) -> list[Tensor]:
        return [x for x in op(**bind(arguments)) if x is not None]

    def refuse_gradient(ctx: Any, grads: Any) -> None:
        raise NotImplementedError(f"{name} has no backward pass")

    schema = f"({', '.join(map(_declare, parameters.values()))}) -> Tensor[]"
    custom = torch.library.custom_op(f"truchet::{name}", run, mutates_args=(), schema=schema)
    custom.register_fake(lambda *arguments: _allocate(**bind(arguments)))
    custom.register_autograd(refuse_gradient)

    @functools.wraps(op, assigned=("__name__", "__qualname__", "__doc__"))
    def call(*arguments: Any, **keywords: Any) -> tuple[Any, Any]:
        for key in keywords:
            if key not in names:
                raise TypeError(f"{name} has no argument '{key}'")
        o, *final = custom(*arguments, **keywords)
        return o, final[0] if final else None

    return call


chunk_delta_rule = _wrap(ops.chunk_delta_rule)
chunk_gated_delta_rule = _wrap(ops.chunk_gated_delta_rule)
chunk_gdn2 = _wrap(ops.chunk_gdn2)
chunk_kda = _wrap(ops.chunk_kda)
fused_recurrent_delta_rule = _wrap(ops.fused_recurrent_delta_rule)
fused_recurrent_gated_delta_rule = _wrap(ops.fused_recurrent_gated_delta_rule)
fused_recurrent_gdn2 = _wrap(ops.fused_recurrent_gdn2)
fused_recurrent_kda = _wrap(ops.fused_recurrent_kda)
