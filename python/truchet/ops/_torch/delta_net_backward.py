"""The gradient of the delta-net ops, which is one custom op for all eight."""

import torch
from torch import Tensor

from truchet.ops._delta_net import get_lower_bound
from truchet.ops._delta_net_arguments import get_beta_range, get_v_first
from truchet.ops._delta_net_backward import DIFFERENTIABLE, delta_net_backward
from truchet.ops._torch.custom_op import Arguments, CustomOp, Rules
from truchet.ops._torch.sharding import Modes

_MODES = dict.fromkeys(("dout", "q", "k", "v", "g", "b", "w"), "b.h")
_MODES |= {"dfinal": "bh", "initial_state": "bh", "A_log": "h", "dt_bias": "h"}


def _list_given(arguments: Arguments) -> list[str]:
    """The arguments that get gradients, in their order."""
    return [name for name in DIFFERENTIABLE if arguments[name] is not None]


def _allocate(**arguments: Tensor) -> list[Tensor]:
    return [arguments[name].new_empty(arguments[name].shape) for name in _list_given(arguments)]


def _count_multiply_adds(q: Tensor, v: Tensor, **others: object) -> int:
    """The recurrence's three products have two gradients each, and two of them are done again."""
    return 8 * v.numel() * q.shape[-1]


def _name_modes(**arguments: object) -> Modes:
    results = tuple(_MODES[name] for name in _list_given(arguments))
    return Modes(_MODES, results, "bh" if arguments["cu_seqlens"] is None else "h")


_BACKWARD = CustomOp(
    "delta_net_backward",
    "(Tensor dout, Tensor? dfinal, Tensor q, Tensor k, Tensor v, Tensor? g, Tensor b, Tensor? w, "
    "Tensor? initial_state, Tensor? A_log, Tensor? dt_bias, Tensor? cu_seqlens, float? scale, "
    "bool normalize, bool activate, float? lower_bound, int beta_range, bool state_v_first) "
    "-> Tensor[]",
    delta_net_backward,
    _allocate,
    Rules(operands=(), count_multiply_adds=_count_multiply_adds, name_modes=_name_modes),
)


def translate_options(arguments: Arguments) -> Arguments:
    """Those of a forward call, by the backward op's names for them."""

    def is_on(option: str) -> bool:
        return bool(arguments.get(option))

    activate = is_on("use_gate_in_kernel")
    return {
        "normalize": is_on("use_qk_l2norm_in_kernel"),
        "activate": activate,
        "lower_bound": get_lower_bound(arguments.get("lower_bound"), is_on("safe_gate"), activate),
        "beta_range": get_beta_range(
            is_on("use_beta_sigmoid_in_kernel"), is_on("allow_neg_eigval")
        ),
        "state_v_first": get_v_first(is_on("state_v_first"), arguments["transpose_state_layout"]),
    }


def differentiate(arguments: Arguments, gradients: list[Tensor | None]) -> dict[str, Tensor]:
    """From a forward call's arguments, and the gradients of its output and its final state."""
    do = gradients[0]
    call = {name: arguments.get(name) for name in (*DIFFERENTIABLE, "cu_seqlens", "scale")} | {
        "dout": torch.zeros_like(arguments["v"]) if do is None else do,
        "dfinal": gradients[1] if arguments["output_final_state"] else None,
        "b": arguments.get("beta", arguments.get("b")),
        **translate_options(arguments),
    }
    # A recurrent op may have no beta, and its decay under another name.
    if call["g"] is None:
        call["g"] = arguments.get("gk")
    if call["b"] is None:
        call["b"] = torch.ones_like(arguments["v"][..., 0])
    found = dict(zip(_list_given(call), _BACKWARD.call(call), strict=True))
    found |= {"beta": found["b"], "gk": found["g"]} if "g" in found else {"beta": found["b"]}
    return {name: x for name, x in found.items() if arguments.get(name) is not None}
