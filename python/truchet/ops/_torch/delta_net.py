"""The delta-net ops as custom ops, whose schemas are their signatures."""

import inspect
from collections.abc import Callable

from torch import Tensor

from truchet.ops._delta_net_arguments import refuse
from truchet.ops._torch.custom_op import Arguments, CustomOp, Rules, get_tensor, refuse_gradients
from truchet.ops._torch.delta_net_backward import differentiate
from truchet.ops._torch.delta_net_rules import (
    FUNCTIONS,
    OPERANDS,
    allocate_final,
    allocate_intermediate,
    count_multiply_adds,
    name_modes,
)
from truchet.ops._torch.delta_net_update import update_in_place
from truchet.ops._torch.sharding import Modes

_SCHEMA_TYPES = {
    bool: "bool",
    bool | None: "bool?",
    int: "int",
    int | None: "int?",
    float | None: "float?",
}
_WRITING = "inplace_final_state", "out"
"""These are in no schema, since the ops here write none of their arguments."""


def _declare(parameter: inspect.Parameter) -> str:
    if parameter.default is parameter.empty:
        return f"Tensor {parameter.name}"
    kind = _SCHEMA_TYPES.get(parameter.annotation, "Tensor?")
    return f"{kind} {parameter.name}={parameter.default}"


def _name_modes(**arguments: object) -> Modes:
    final = ["bh"] if arguments["output_final_state"] else []
    intermediate = ["b.h"] if arguments.get("return_intermediate_states") else []
    return name_modes(arguments, ("b.h", *final, *intermediate))


_RULES = Rules(operands=OPERANDS, count_multiply_adds=count_multiply_adds, name_modes=_name_modes)


def _flatten_parameters(arguments: Arguments) -> Arguments:
    """Whatever their shape was, their first mode then counts the heads, as `name_modes` says."""
    parameters = {name: arguments.get(name) for name in ("A_log", "dt_bias")}
    return {name: x.flatten() for name, x in parameters.items() if isinstance(x, Tensor)}


def _find_inference_option(arguments: Arguments) -> str | None:
    """One that is on, and has no backward pass."""
    if arguments["ssm_state_indices"] is not None:
        return "ssm_state_indices"
    for name in "inplace_final_state", "return_intermediate_states":
        if arguments.get(name):
            return name
    return None


def _differentiate(arguments: Arguments, gradients: list[Tensor | None]) -> dict[str, Tensor]:
    if option := _find_inference_option(arguments):
        raise NotImplementedError(f"a call with '{option}' has no backward pass")
    return differentiate(arguments, gradients)


def _check_out(out: object, v: Tensor) -> Tensor:
    """`copy_` would convert and broadcast."""
    out = get_tensor(out, "out")
    if out.dtype != v.dtype:
        raise TypeError(f"argument 'out' is {out.dtype}, but must be {v.dtype}")
    if out.shape != v.shape:
        raise ValueError(f"argument 'out' has shape {tuple(out.shape)}, but must be like 'v'")
    return out


def _define(name: str) -> Callable[[Arguments], tuple[Tensor | None, ...]]:
    function = FUNCTIONS[name]

    def run(**arguments: object) -> list[Tensor]:
        return [x for x in function(**arguments) if x is not None]

    def allocate(**arguments: Tensor) -> list[Tensor]:
        results = [arguments["v"].new_empty(arguments["v"].shape)]
        if arguments["output_final_state"]:
            results.append(allocate_final(name, arguments))
        if arguments.get("return_intermediate_states"):
            results.append(allocate_intermediate(arguments))
        return results

    parameters = inspect.signature(function).parameters.values()
    declared = ", ".join(_declare(p) for p in parameters if p.name not in _WRITING)
    op = CustomOp(name, f"({declared}) -> Tensor[]", run, allocate, _RULES)
    op.register_gradient_by_arguments(_differentiate)

    def call(arguments: Arguments) -> tuple[Tensor | None, ...]:
        if arguments.get("cp_context") is not None:
            # Only such a call pays for importing its kernel and torch.compile.
            from truchet.ops._torch.delta_net_ranks import call_over_ranks

            results: tuple[Tensor | None, ...] = call_over_ranks(name, call, arguments)
            return results
        refuse(gv=arguments.get("gv"))
        if option := _find_inference_option(arguments):
            refuse_gradients(f"{name} with '{option}'", arguments)
        out = None if arguments.get("out") is None else _check_out(arguments["out"], arguments["v"])
        arguments = arguments | _flatten_parameters(arguments)
        if arguments["inplace_final_state"]:
            o, *states = update_in_place(name, arguments)
        else:
            o, *states = op.call(arguments)
        has_final = arguments["inplace_final_state"] or arguments["output_final_state"]
        o = o if out is None else out.copy_(o)
        return (o, *states) if has_final else (o, None, *states)

    return call


CALLS = {name: _define(name) for name in FUNCTIONS}
