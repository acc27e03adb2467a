"""A race that nearly always works: 32 lanes store, and one of them announces it.

See the report with: truchet check examples/handoff.py
"""

import truchet as tr


@tr.kernel(example={"x": "f32[32]", "y": "f32[32]"})
def handoff(x: tr.Tensor, y: tr.Tensor, *, cured: bool = False) -> None:
    weights = tr.shared(tr.tile(tr.f32, 32))
    loaded = tr.raw.mbarriers(1, arrivals=1)

    with tr.role("load", warps=1):
        tr.copy(tr.load(x[:32]), weights)
        if cured:
            tr.raw.sync("warp")
        loaded[0].arrive(by="warp")

    with tr.role("math", warps=1):
        loaded[0].wait(0)
        tr.copy(tr.load(weights), y[:32])
