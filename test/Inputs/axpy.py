"""A small kernel for the tests of the host side."""

import truchet as tr


@tr.kernel(example={"x": "f32[300]", "y": "f32[300]=0"})
def axpy(x, y, alpha=2.0, z=None, *, block=128, then=None):
    """y = then(alpha * x + z)"""
    tr.require(x.shape[0] == y.shape[0], "x and y must be equally long")
    index = tr.grid(x.tiled(block).grid[0])
    with tr.role("all", warps=4):
        value = tr.load(x.tiled(block)[index]).to(tr.f32) * alpha
        if z is not None:
            value += tr.load(z.tiled(block)[index])
        tr.copy((then(value) if then else value).to(y.dtype), y.tiled(block)[index])
