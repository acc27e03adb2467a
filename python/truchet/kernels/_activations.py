"""What a GEMM's epilogue can apply to its f32 results."""

import math
from collections.abc import Callable
from typing import Any

import truchet as tr

Activation = Callable[[tr.Tile], Any]


def relu(x: tr.Tile) -> Any:
    return tr.max(x, 0.0)


def _sigmoid(x: tr.Tile) -> Any:
    return tr.rcp(1.0 + tr.exp(-x))


def silu(x: tr.Tile) -> Any:
    return x * _sigmoid(x)


def gelu_tanh(x: tr.Tile) -> Any:
    # (1 + tanh(y)) / 2 is sigmoid(2 y), which the hardware approximates far more closely.
    scale = 2 * math.sqrt(2 / math.pi)
    return x * _sigmoid(x * (x * x * (0.044715 * scale) + scale))


def gelu(x: tr.Tile) -> Any:
    """With the normal tail of Abramowitz and Stegun, 26.2.17, which errs by less than 1e-7."""
    t = tr.rcp(tr.abs(x) * 0.2316419 + 1.0)
    series = t * 1.330274429
    for coefficient in (-1.821255978, 1.781477937, -0.356563782, 0.319381530):
        series = (series + coefficient) * t
    tail = series * tr.exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
    return x * tr.where(x < 0, tail, 1.0 - tail)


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
