"""Transposes a matrix through TMA and shared memory.

Run this file, or: truchet run examples/transpose.py
"""

import truchet as tr


@tr.kernel(example={"x": "f16[200,136]", "y": "f16[136,200]"})
def transpose(x: tr.Tensor, y: tr.Tensor, *, size: int = 64) -> None:
    """y[N,M] = x[M,N].T"""
    tr.require(
        y.shape[0] == x.shape[1] and y.shape[1] == x.shape[0], "y must have the shape of x.T"
    )
    x_tiles, y_tiles = x.tiled(size, size), y.tiled(size, size)
    m, n = tr.grid(x_tiles.grid)
    before, after = tr.shared(x_tiles.tile), tr.shared(y_tiles.tile)

    with tr.role("transpose", warps=4):
        tr.copy(x_tiles[m, n], before)  # TMA; beyond the edge it reads zeros
        tr.copy(before.T, after)  # through registers
        tr.copy(after, y_tiles[n, m])  # TMA; beyond the edge it writes nothing


if __name__ == "__main__":
    import numpy as np

    x = np.random.default_rng(0).standard_normal((200, 136)).astype(np.float16)
    y = np.empty((136, 200), np.float16)
    transpose(x, y)
    np.testing.assert_array_equal(y, x.T)
    print("y is x.T")
