"""Adds a residual and normalizes each row by its root mean square, in one pass over memory.

Try: truchet check --strict examples/rmsnorm.py, and then: truchet report examples/rmsnorm.py
"""

import truchet as tr

ROWS = "bf16[5,2880]"


@tr.kernel(
    static={"x": [-1]},  # A row stays in registers, so each width is a compilation.
    example={"x": ROWS, "residual": ROWS, "weight": "bf16[2880]", "y": ROWS},
)
def rmsnorm(
    x: tr.Tensor, residual: tr.Tensor, weight: tr.Tensor, y: tr.Tensor, eps: float = 1e-6
) -> None:
    """residual += x; y = residual / sqrt(mean(residual ** 2) + eps) * weight"""
    rows, width = x.shape
    tr.require_shape(residual, x.shape)
    tr.require_shape(weight, (width,))
    tr.require_shape(y, x.shape)
    row = tr.grid(rows)

    with tr.role("norm", warps=4 if width <= 4096 else 8):
        h = tr.load(x[row]).to(tr.f32) + tr.load(residual[row, :width]).to(tr.f32)
        gain = tr.load(weight[:width])  # This is on its way while the warps add up.
        residual[row, :width] = h.to(residual.dtype)
        scale = tr.rsqrt((h * h).sum() / width + eps)
        y[row, :width] = (h * scale * gain.to(tr.f32)).to(y.dtype)
