"""Activations, of tiles or scalars in f32."""

import math
from typing import TypeVar

import truchet as tr

Real = TypeVar("Real", tr.Tile, tr.Scalar, float)

_GELU_CUBIC = 0.044715
"""The coefficient of x^3 in Hendrycks and Gimpel's approximation."""
# Abramowitz and Stegun, 26.2.17: the normal tail is its density times a series in 1 / (1 + p x).
_TAIL_P = 0.2316419
_TAIL_SERIES = (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530)
"""From the fifth power down to the first."""


def relu(x: Real) -> Real:
    """`max(x, 0)`."""
    return tr.max(x, 0.0)


def sigmoid(x: Real) -> Real:
    """`1 / (1 + exp(-x))`."""
    return tr.rcp(1.0 + tr.exp(-x))


def softplus(x: Real) -> Real:
    """`log(1 + exp(x))`, which neither overflows nor loses a small result."""
    small = tr.exp(-tr.abs(x))
    # The logarithm would lose a small term against 1, so that takes a series.
    series = small * (1 - small * (0.5 - small * (1 / 3)))
    return tr.max(x, 0) + tr.where(small < 2.0**-5, series, tr.log(1 + small))


def silu(x: Real) -> Real:
    """`x * sigmoid(x)`."""
    return x * sigmoid(x)


def gelu_tanh(x: Real) -> Real:
    """The approximation of GELU by tanh."""
    # (1 + tanh(y)) / 2 is sigmoid(2 y), which the hardware approximates far more closely.
    scale = 2 * math.sqrt(2 / math.pi)
    return x * sigmoid(x * (x * x * (_GELU_CUBIC * scale) + scale))


def gelu(x: Real) -> Real:
    """GELU, with the normal tail of Abramowitz and Stegun, 26.2.17, which is good to 1e-7."""
    t = tr.rcp(tr.abs(x) * _TAIL_P + 1.0)
    series = t * _TAIL_SERIES[0]
    for coefficient in _TAIL_SERIES[1:]:
        series = (series + coefficient) * t
    tail = series * tr.exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
    return x * tr.where(x < 0, tail, 1.0 - tail)
