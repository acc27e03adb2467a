"""A copy that gives a tensor the order, the alignment and the type that a kernel needs."""

import truchet as tr

SIDE = 64
"""Of a square tile. A row or a column of 16-bit elements is then one cache line of 128 bytes."""


@tr.kernel(example={"source": "bf16[100,77]", "target": "bf16[100,77]"}, dependent_launch=True)
def repack(
    source: tr.Tensor, target: tr.Tensor, scale: tr.Tensor | None = None, *, divides: bool = False
) -> None:
    """target[...,M,N] = source[...,M,N], whatever the strides, alignment and type of each

    With `scale`, of f32[1], it multiplies each element by that in f32, or else `divides` it.
    """
    tr.require_shape(target, source.shape)
    sources = source.tiled(SIDE, SIDE)
    targets = target.tiled(SIDE, SIDE)
    work = tr.persistent(sources.grid, group=1)
    # Going through shared memory lets each side be accessed along its own contiguous mode.
    buffer = tr.shared(targets.tile)

    with tr.role("copy", warps=8):
        tr.launch_dependents()
        factor = None if scale is None else tr.load(scale[0])
        if factor is not None and divides:
            factor = tr.rcp(factor, precise=True)
        for place in work:
            x = tr.load(sources[place])
            if factor is not None:
                x = x.to(tr.f32) * factor
            tr.copy(x.to(target.dtype), buffer)
            tr.copy(tr.load(buffer), targets[place])
