"""The powers of two that bring f32 values, and their gradients, into the range of f16.

The delta rule is linear in v and the initial state taken together, and its backward pass in the
gradients of o and of the final state. So each pair may be scaled, and the results scaled back.
"""

from functools import partial

import truchet as tr
from truchet.kernels._floats import EXPONENT_BIAS, FRACTION_BITS
from truchet.kernels._targets import TARGETS
from truchet.library import read_span

ROWS = 128
COLUMNS = 64
FURTHEST_EXPONENT = 63
"""Up or down. The product of two scales is then still a normal f32."""

# The order of the largest magnitudes.
VALUES = 0
GRADIENTS = 1

EXAMPLE = {"v": "f32[1,100,2,128]", "initial": "f32[1,2,128,128]", "value_scale": "f32[1]"}


@tr.kernel(example=EXAMPLE, targets=TARGETS)
def delta_net_scales(
    v: tr.Tensor,
    initial: tr.Tensor | None,
    value_scale: tr.Tensor,
    cu: tr.Tensor | None = None,
    do: tr.Tensor | None = None,
    dfinal: tr.Tensor | None = None,
    gradient_scale: tr.Tensor | None = None,
    joint_scale: tr.Tensor | None = None,
) -> None:
    """value_scale[0] is the power of two that puts the largest of |v| and |initial| in [1, 2)

    `gradient_scale` is the same for `do` and `dfinal`, and `joint_scale` is the product of the two.
    Elements that are not finite do not count, nor do rows outside the sequences of `cu`.
    """
    assert (gradient_scale is None) == (joint_scale is None), "give both other scales, or neither"
    for x in v, initial, do, dfinal:
        tr.require_shape(x, (None, None, None, None))
    largest = tr.workspace(tr.i32, 2, zeroed=True)

    def write_scales() -> None:
        with tr.role("write", warps=1):
            scale = find_scale(largest[VALUES])
            value_scale[0] = scale
            if gradient_scale is not None and joint_scale is not None:
                other = find_scale(largest[GRADIENTS])
                gradient_scale[0] = other
                joint_scale[0] = scale * other

    launches = []
    for index, by_token, states in (VALUES, v, initial), (GRADIENTS, do, dfinal):
        if by_token is not None:
            launches.append(partial(measure, by_token.permute(0, 2, 1, 3), cu, largest[index]))
        if states is not None:
            launches.append(partial(measure, states, None, largest[index]))
    tr.launches(*launches, write_scales)


def measure(x: tr.Tensor, cu: tr.Tensor | None, largest: tr.Tensor) -> None:
    """A launch that raises `largest` to the bits of the largest magnitude in x[:, :, rows]."""
    tiles = x.tiled(ROWS, COLUMNS)
    work = tr.persistent(tiles.grid, group=1)
    with tr.role("measure", warps=8):
        start, end = (0, x.shape[2]) if cu is None else find_rows(cu, x.shape[2])
        peaks = tr.zeros((ROWS, COLUMNS))
        for place in work:
            sizes = tr.abs(tr.load(tiles[place]).to(tr.f32))
            rows = place[2] * ROWS + tr.coords(sizes)[0]
            counts = (sizes < float("inf")) & (start <= rows) & (rows < end)
            peaks = tr.max(peaks, tr.where(counts, sizes, 0))
        # Floats that are not negative have the order of their bits.
        tr.atomic("max", largest, peaks.max().bits(tr.i32))


def find_rows(cu: tr.Tensor, total: tr.Int) -> tuple[tr.Int, tr.Int]:
    """Where the first sequence starts, and where the last ends."""
    start, _ = read_span(cu, 0, total)
    last, length = read_span(cu, cu.shape[0] - 2, total)
    return start, last + length


def find_scale(largest: tr.Tensor) -> tr.Scalar:
    exponent = (tr.load(largest).item() >> FRACTION_BITS) - EXPONENT_BIAS
    exponent = tr.clamp(exponent, -FURTHEST_EXPONENT, FURTHEST_EXPONENT)
    return ((EXPONENT_BIAS - exponent) << FRACTION_BITS).bits(tr.f32)
