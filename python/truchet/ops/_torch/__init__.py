"""The ops as custom ops in `torch.ops.truchet`. Importing this imports PyTorch.

A schema holds all that decides an op's result. Saved graphs refer to it, so it may only grow at its
end, by arguments with defaults.
"""

from typing import Any

from truchet.ops._torch import (
    attention,
    delta_net,
    grouped,
    indexer,
    indexer_target,
    matmul,
    quantize,
)
from truchet.ops._torch.custom_op import Arguments, refuse_gradients

_CALLS = (
    attention.CALLS
    | delta_net.CALLS
    | grouped.CALLS
    | indexer.CALLS
    | indexer_target.CALLS
    | matmul.CALLS
    | quantize.CALLS
)


def dispatch(op: str, arguments: Arguments, is_custom_op: bool) -> Any:
    """Runs a public op, given all its arguments by name."""
    # Those of truchet.torch run, and fail only if a gradient reaches them.
    if op in delta_net.WITHOUT_GRADIENT and not is_custom_op:
        refuse_gradients(op, arguments)
    return _CALLS[op](arguments)
