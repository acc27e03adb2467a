"""Normalizes each head by its root mean square, and rotates its first channels by their position.

Try: truchet check --strict examples/rope.py, and then: truchet report examples/rope.py
"""

import truchet as tr

HEADS = "bf16[3,32,128]"
HEADS_PER_WARP = 8
MOST_WARPS = 4


@tr.kernel(
    static={"x": [1, 2], "frequencies": [0]},
    example={
        "x": HEADS,
        "weight": "bf16[128]",
        "positions": "i32[3]",
        "frequencies": "f32[32]",
        "y": HEADS,
    },
)
def rope(
    x: tr.Tensor,
    weight: tr.Tensor,
    positions: tr.Tensor,
    frequencies: tr.Tensor,
    y: tr.Tensor,
    eps: float = 1e-6,
) -> None:
    """Channels i and i + len(frequencies) turn together, by position * frequencies[i]."""
    tokens, heads, width = x.shape
    (half,) = frequencies.shape
    tr.require_shape(weight, (width,))
    tr.require_shape(positions, (tokens,))
    tr.require_shape(y, x.shape)
    tr.require(2 * half <= width, "each frequency needs two channels")
    warps = min(tr.cdiv(int(heads), HEADS_PER_WARP), MOST_WARPS)
    source, result = (it.tiled(warps * HEADS_PER_WARP, width) for it in (x, y))
    token, group = tr.grid(tokens, source.grid[1])

    with tr.role("rotate", warps=warps):
        h = tr.load(source[token, group, 0]).to(tr.f32)
        gain = tr.load(weight[:width]).to(tr.f32)
        position = tr.load(positions[token]).to(tr.f32)
        angle = position * tr.load(frequencies)
        cos, sin = tr.cos(angle), tr.sin(angle)

        h = h * tr.rsqrt((h * h).sum(1, keepdims=True) / width + eps) * gain
        first, second = h[:, :half], h[:, half : 2 * half]
        parts = [first * cos - second * sin, second * cos + first * sin]
        if 2 * half < width:
            parts.append(h[:, 2 * half :])
        result[token, group, 0] = tr.concat(parts, 1).to(y.dtype)
