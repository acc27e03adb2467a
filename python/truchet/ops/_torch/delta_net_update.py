"""The delta-net ops with `inplace_final_state`, as one custom op.

A schema cannot say that an optional argument is written only sometimes, so the ops' own cannot
serve. This one has the arguments of all eight, and the name of the one to run.
"""

import inspect

from torch import Tensor

from truchet.ops._torch.custom_op import Arguments, CustomOp, Rules
from truchet.ops._torch.delta_net_rules import (
    FUNCTIONS,
    OPERANDS,
    allocate_intermediate,
    count_multiply_adds,
    name_modes,
)
from truchet.ops._torch.sharding import Modes

_OPTIONAL = {
    "Tensor?": (
        *("g", "gk", "beta", "b", "w", "A_log", "dt_bias"),
        *("cu_seqlens", "ssm_state_indices", "num_accepted_tokens"),
    ),
    "float?": ("scale", "lower_bound"),
    "int?": ("chunk_size",),
    "bool?": ("transpose_state_layout",),
    "bool": (
        *("use_qk_l2norm_in_kernel", "use_gate_in_kernel", "use_beta_sigmoid_in_kernel"),
        *("allow_neg_eigval", "safe_gate", "state_v_first", "return_intermediate_states"),
    ),
}
"""What not every op has, by its type."""
_ABSENT = {name: None for names in _OPTIONAL.values() for name in names}
_DECLARED = ", ".join(f"{kind} {name}" for kind, names in _OPTIONAL.items() for name in names)
_PARAMETERS = {op: inspect.signature(function).parameters for op, function in FUNCTIONS.items()}


def _run(op: str, **arguments: object) -> tuple[Tensor, Tensor]:
    own = {name: x for name, x in arguments.items() if name in _PARAMETERS[op]}
    o, _, *intermediate = FUNCTIONS[op](**own, inplace_final_state=True)
    return o, intermediate[0] if intermediate else allocate_intermediate(arguments)


def _allocate(**arguments: Tensor) -> tuple[Tensor, Tensor]:
    return arguments["v"].new_empty(arguments["v"].shape), allocate_intermediate(arguments)


def _name_modes(**arguments: object) -> Modes:
    return name_modes(arguments, ("b.h", "b.h"))


_UPDATE = CustomOp(
    "delta_net_update",
    f"(str op, Tensor(a!) initial_state, Tensor q, Tensor k, Tensor v, {_DECLARED}) "
    "-> (Tensor, Tensor)",
    _run,
    _allocate,
    Rules(operands=OPERANDS, count_multiply_adds=count_multiply_adds, name_modes=_name_modes),
)


def update_in_place(op: str, arguments: Arguments) -> list[Tensor]:
    """The output, the pool, and the intermediate states if they are asked for."""
    pool = arguments["initial_state"]
    if pool is None:
        raise ValueError("argument 'inplace_final_state' needs 'initial_state'")
    o, intermediate = _UPDATE.call(_ABSENT | arguments | {"op": op})
    return [o, pool, intermediate] if arguments.get("return_intermediate_states") else [o, pool]
