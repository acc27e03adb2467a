"""A GEMM with one role, which fetches the next tiles while it multiplies these.

Its 96 KiB of shared memory fit every target. Run this file, or: truchet run examples/plain_gemm.py
"""

import truchet as tr


@tr.kernel(example={"a": "f16[200,328]", "b": "f16[136,328]", "c": "f16[200,136]"})
def plain_gemm(
    a: tr.Tensor, b: tr.Tensor, c: tr.Tensor, *, bm: int = 128, bn: int = 128, bk: int = 64
) -> None:
    """c[M,N] = a[M,K] @ b[N,K].T"""
    tr.require(a.shape[1] == b.shape[1], "a and b must have the same K")
    tr.require(c.shape[0] == a.shape[0] and c.shape[1] == b.shape[0], "c must be M by N")
    a_tiles, b_tiles, c_tiles = a.tiled(bm, bk), b.tiled(bn, bk), c.tiled(bm, bn)
    m, n = tr.grid(c_tiles.grid)
    sa = [tr.shared(a_tiles.tile) for _ in range(2)]
    sb = [tr.shared(b_tiles.tile) for _ in range(2)]
    out = tr.shared(c_tiles.tile)

    def fetch(k: tr.Int, slot: int) -> None:
        tr.copy(a_tiles[m, k], sa[slot])
        tr.copy(b_tiles[n, k], sb[slot])

    with tr.role("gemm", warps=8):
        acc = tr.accumulator(tr.f32, (bm, bn))
        fetch(0, 0)
        for k in range(0, a_tiles.grid[1], 2):
            for slot in range(2):  # A tile beyond the edge of K is zeros, and adds nothing.
                fetch(k + slot + 1, 1 - slot)
                tr.mma(sa[slot], sb[slot].T, acc)
        tr.copy(acc.to(c.dtype), out)
        tr.copy(out, c_tiles[m, n])


if __name__ == "__main__":
    import numpy as np

    random = np.random.default_rng(0)
    a = random.standard_normal((200, 328)).astype(np.float16)
    b = random.standard_normal((136, 328)).astype(np.float16)
    c = np.empty((200, 136), np.float16)
    plain_gemm(a, b, c)
    exact = a.astype(np.float64) @ b.astype(np.float64).T
    np.testing.assert_allclose(c, exact, rtol=1e-3, atol=1e-3)
    print(f"largest error: {np.abs(c - exact).max():.3g}")
