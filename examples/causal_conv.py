"""A causal convolution along time, with a few taps for each channel, and then SiLU.

Try: truchet check --strict examples/causal_conv.py, and: truchet report examples/causal_conv.py
"""

import truchet as tr
from truchet.layout import Layout

SEQUENCES = "bf16[2,64,512]"
WARPS = 2
CHANNELS_PER_THREAD = 8
"""In bf16 they fill a vector of 16 bytes."""
STEPS = 8
"""Those of one CTA. Fewer load more rows twice, and more take too many registers."""


@tr.kernel(
    static={"weight": [0]}, example={"x": SEQUENCES, "weight": "bf16[4,512]", "y": SEQUENCES}
)
def causal_conv(x: tr.Tensor, weight: tr.Tensor, y: tr.Tensor) -> None:
    """y[b, t] = silu(sum of weight[j] * x[b, t - (taps - 1) + j]), with zeros before step 0."""
    batch, length, channels = x.shape
    taps = int(weight.shape[0])
    tr.require_shape(weight, (taps, channels))
    tr.require_shape(y, x.shape)
    tr.require(channels % CHANNELS_PER_THREAD == 0, "the channels must be a multiple of 8")
    threads = 32 * WARPS
    width = threads * CHANNELS_PER_THREAD
    # Thread t holds the channels from 8 * t on, so a warp's vectors follow one another.
    layout = Layout((threads, CHANNELS_PER_THREAD), (CHANNELS_PER_THREAD, 1))
    column, block, b = tr.grid(tr.cdiv(channels, width), tr.cdiv(length, STEPS), batch)

    with tr.role("convolve", warps=WARPS):
        own = slice(column * width, column * width + width)
        first = block * STEPS
        # Each step is a tile of its own, so the window slides through a Python list and no
        # element changes threads. All the loads are in flight at once, and those that lie
        # before the sequence give zeros.
        rows = [tr.load(x[b, first + i, own], layout=layout) for i in range(1 - taps, STEPS)]
        weights = [tr.load(weight[j, own]).to(tr.f32) for j in range(taps)]
        for i in range(STEPS):
            h = rows[i].to(tr.f32) * weights[0]
            for j in range(1, taps):
                h += rows[i + j].to(tr.f32) * weights[j]
            y[b, first + i, own] = (h * tr.rcp(1 + tr.exp(-h))).to(y.dtype)
