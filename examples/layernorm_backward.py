"""The gradients of LayerNorm, in one pass over the rows and with the same sums on every run.

Try: truchet check --strict examples/layernorm_backward.py, and then truchet report, which says how
the row of 2880 is padded.
"""

import truchet as tr

ROWS, COLUMNS = "bf16[5,2880]", "f32[2880]"
MOST_PARTS = 256
"""So many CTAs divide the rows. Each has a partial sum of dw and db."""
STRIP = 32
"""The columns whose partial sums one CTA adds up."""


@tr.kernel(
    static={"x": [-1]},  # A row stays in registers, so each width is a compilation.
    example={"dy": ROWS, "x": ROWS, "weight": "bf16[2880]", "mean": "f32[5]", "rstd": "f32[5]"}
    | {"dx": ROWS, "dw": COLUMNS, "db": COLUMNS},
)
def layernorm_backward(
    dy: tr.Tensor,
    x: tr.Tensor,
    weight: tr.Tensor,
    mean: tr.Tensor,
    rstd: tr.Tensor,
    dx: tr.Tensor,
    dw: tr.Tensor,
    db: tr.Tensor,
) -> None:
    """For y = (x - mean) * rstd * weight + bias, with the mean and rstd of the forward pass."""
    rows, width = x.shape
    for tensor in (dy, dx):
        tr.require_shape(tensor, x.shape)
    for tensor in (weight, dw, db):
        tr.require_shape(tensor, (width,))
    for tensor in (mean, rstd):
        tr.require_shape(tensor, (rows,))
    parts = tr.min(rows, MOST_PARTS)
    partials = tr.workspace(tr.f32, 2, parts, width)

    def fetch(row: tr.Int) -> list[tr.Tile]:
        return [tr.load(view) for view in (x[row], dy[row, :width], mean[row], rstd[row])]

    def by_rows() -> None:
        part = tr.grid(parts)
        with tr.role("rows", warps=4 if width <= 3072 else 8):
            gain = tr.load(weight[:width])
            sum_dw, sum_db = tr.zeros(width), tr.zeros(width)
            ahead = fetch(part)
            for row in range(part, rows, parts):
                inputs, grad, center, scale = [each.to(tr.f32) for each in ahead]
                ahead = fetch(row + parts)  # This is on its way while the warps add up.
                normal = (inputs - center) * scale
                sum_dw += grad * normal
                sum_db += grad
                grad *= gain.to(tr.f32)
                slope, offset = (grad * normal).sum() / width, grad.sum() / width
                dx[row, :width] = ((grad - normal * slope - offset) * scale).to(dx.dtype)
            # A thread's 16 bytes of bf16 have become 32 of f32, which it could not store at once.
            partials[0, part], partials[1, part] = tr.convert(sum_dw), tr.convert(sum_db)

    def by_columns() -> None:
        first = tr.grid(tr.cdiv(width, STRIP)) * STRIP
        with tr.role("columns", warps=8):
            for which, total in enumerate((dw, db)):
                strip = tr.load(partials[which, :MOST_PARTS, first : first + STRIP])
                total[first : first + STRIP] = strip.sum(0).to(total.dtype)

    tr.launches(by_rows, by_columns)
