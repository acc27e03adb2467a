"""Cache hints and prefetches, which change the instructions and never the values."""

import re

import numpy as np
import pytest
import truchet as tr

X = np.arange(40 * 64, dtype=np.float32).reshape(40, 64)


@tr.kernel
def stream(x, out, *, cache):
    buffer = tr.shared(tr.tile(tr.f32, 16, 32))
    gathered = tr.shared(tr.tile(tr.f32, 16, 32))
    with tr.role("all", warps=1):
        tr.copy(tr.load(x[32:48, :32], cache=cache), out[0, :16, :32], cache=cache)
        tr.copy(x[:16, :32], buffer, cache=cache)
        tr.copy(buffer, out[1, :16, :32], cache=cache)
        tr.copy(buffer, out[2, :16, :32], cache=cache, reduce="add")
        tr.copy(x[2 * tr.arange(16), :32], gathered, cache=cache)
        tr.copy(tr.load(gathered), out[3, :16, :32], cache=cache)


@pytest.mark.parametrize("cache", ["evict_first", "evict_last", "no_allocate"])
def test_every_access_carries_its_hint(cache):
    out = np.zeros((4, 16, 32), np.float32)
    stream(X, out, cache=cache)
    edge = np.pad(X[32:, :32], [(0, 8), (0, 0)])
    np.testing.assert_array_equal(out, [edge, X[:16, :32], X[:16, :32], X[:32:2, :32]])

    ptx = stream.compile(X, out, cache=cache).ptx
    by_threads = re.findall(r"\b(?:ld|st)\.global\S*", ptx)
    copies = re.findall(r"\bcp\.\S*global\S*", ptx)
    assert by_threads
    assert len(set(copies)) == 4
    if cache == "no_allocate":
        assert all(".L1::no_allocate" in name for name in by_threads)
    else:
        assert all(".L2::cache_hint" in name for name in by_threads + copies)
        assert set(re.findall(r"createpolicy\.fractional\.L2::(\w+)", ptx)) == {cache}


@tr.kernel
def ahead(x, out, *, cache=None):
    x, out = x.tiled(16, 32), out.tiled(16, 32)
    with tr.role("all", warps=1):
        for i in range(x.grid[0]):
            tr.prefetch(x[i + 1, 0], cache=cache)
            out[i, 0] = x[i, 0]


@pytest.mark.parametrize(
    ("x", "cache", "instruction"),
    [
        (X, None, "cp.async.bulk.prefetch.tensor.2d.L2.global.tile "),
        (X, "evict_last", "cp.async.bulk.prefetch.tensor.2d.L2.global.tile.L2::cache_hint"),
        (X[:, 1:], None, "prefetch.global.L2 "),
        (X[:, 1:], "evict_last", "prefetch.global.L2::evict_last"),
    ],
)
def test_prefetches(x, cache, instruction):
    out = np.zeros((40, 32), np.float32)
    ahead(x, out, cache=cache)
    np.testing.assert_array_equal(out, x[:, :32])
    assert instruction in ahead.compile(x, out, cache=cache).ptx


MISTAKES = {
    "the cache hint must be one of": lambda x, s: tr.load(x[:8], cache="stream"),
    "only global memory is cached": lambda x, s: tr.load(s, cache="evict_last"),
    "only global memory can be prefetched": lambda x, s: tr.prefetch(s),
    "with a run-time extent": lambda x, s: tr.prefetch(x),
    "index it by scalars": lambda x, s: tr.prefetch(x[tr.arange(32)]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes(message):
    @tr.kernel(example={"x": "f32[64]"})
    def wrong(x):
        buffer = tr.shared(tr.tile(tr.f32, 32))
        with tr.role("all", warps=1):
            MISTAKES[message](x, buffer)

    with pytest.raises(tr.CompileError, match=rf"test_cache_hints.py:\d+:\d+: .*{message}"):
        wrong.compile()
