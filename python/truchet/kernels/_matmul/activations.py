"""What a GEMM's epilogue can apply to its f32 results."""

from collections.abc import Callable

import truchet as tr
from truchet.library import gelu, gelu_tanh, relu, silu

Activation = Callable[[tr.Tile], tr.Tile]
ACTIVATIONS: dict[str, Activation] = {
    "gelu": gelu,
    "gelu_tanh": gelu_tanh,
    "relu": relu,
    "silu": silu,
}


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
