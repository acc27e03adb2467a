"""What a GEMM's epilogue can apply to its f32 results."""

from collections.abc import Callable
from typing import Any

import truchet as tr
from truchet.library import gelu, gelu_tanh, relu, silu

Activation = Callable[[tr.Tile], Any]
ACTIVATIONS: dict[str, Activation] = {f.__name__: f for f in (gelu, gelu_tanh, relu, silu)}


def find_activation(activation: str | Activation) -> Activation:
    """Takes one of the names above, or a function of the caller's own."""
    if callable(activation):
        return activation
    if activation not in ACTIVATIONS:
        raise ValueError(
            f"activation is {activation!r}, but must be a function from tile to tile "
            f"or one of {', '.join(ACTIVATIONS)}"
        )
    return ACTIVATIONS[activation]
