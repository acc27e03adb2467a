"""A copy that gives a tensor the order and the alignment that TMA needs."""

import truchet as tr

SIDE = 64
"""Of a square tile. A row or a column of 16-bit elements is then one cache line of 128 bytes."""


@tr.kernel(example={"source": "bf16[100,77]", "target": "bf16[100,77]"}, dependent_launch=True)
def repack(source: tr.Tensor, target: tr.Tensor) -> None:
    """target[...,M,N] = source[...,M,N], whatever the strides and alignment of each"""
    tr.require_shape(target, source.shape)
    sources = source.tiled(SIDE, SIDE)
    targets = target.tiled(SIDE, SIDE)
    work = tr.persistent(sources.grid, group=1)
    # Going through shared memory lets each side be accessed along its own contiguous mode.
    buffer = tr.shared(sources.tile)

    with tr.role("copy", warps=8):
        tr.launch_dependents()
        for place in work:
            tr.copy(tr.load(sources[place]), buffer)
            tr.copy(tr.load(buffer), targets[place])
