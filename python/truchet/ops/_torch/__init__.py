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
from truchet.ops._torch.custom_op import Arguments

_CALLS = (
    attention.CALLS
    | delta_net.CALLS
    | grouped.CALLS
    | indexer.CALLS
    | indexer_target.CALLS
    | matmul.CALLS
    | quantize.CALLS
)


def dispatch(op: str, arguments: Arguments) -> Any:
    """Runs a public op, given all its arguments by name."""
    return _CALLS[op](arguments)
