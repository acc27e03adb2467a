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
    # Every thread takes equally many vectors of 16 bytes. Beyond the row's end, loads give zero
    # and stores are dropped.
    warps = 4 if width <= 4096 else 8
    sweep = warps * 32 * 8
    n = tr.cdiv(width, sweep) * sweep

    with tr.role("norm", warps=warps):
        h = tr.load(x[row, :n]).to(tr.f32) + tr.load(residual[row, :n]).to(tr.f32)
        gain = tr.load(weight[:n])  # This is on its way while the warps add up.
        residual[row, :n] = h.to(residual.dtype)
        scale = tr.rsqrt((h * h).sum() / width + eps)
        y[row, :n] = (h * scale * gain.to(tr.f32)).to(y.dtype)
