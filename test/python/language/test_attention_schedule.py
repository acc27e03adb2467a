"""The schedule of FlashAttention-4, without masks or tuning, as a test of rings and overlays."""

import re
from pathlib import Path

import numpy as np
import pytest
import truchet as tr


@tr.kernel
def attention(q, k, v, o, *, d=64, bn=128, early=96):
    """o = softmax(q @ k.T) @ v in base 2. One CTA takes all the query tiles, two at a time."""
    q, k, v, o = q.tiled(128, d), k.tiled(bn, d), v.tiled(bn, d), o.tiled(128, d)
    pairs, blocks = q.grid[0] // 2, k.grid[0]
    qs = tr.ring(1, copies=2, x=q.tile)
    kv = tr.ring(3, x=k.tile)
    # The weights overwrite the upper half of the scores, and go back to the MMAs in two parts.
    scores = tr.tile(tr.f32, 128, bn).in_tensor_memory()
    head = tr.tile(v.dtype, 128, early).over("s", offset=bn // 2)
    sp = tr.ring(1, copies=2, path=("mma", "softmax", "mma"), s=scores, p=head)
    rest = tr.tile(v.dtype, 128, bn - early).over(sp.field("s"), offset=(bn + early) // 2)
    tail = tr.ring(1, copies=2, p=rest)
    sums = tr.ring(1, copies=2, o=tr.tile(tr.f32, 128, d).in_tensor_memory())
    factors = tr.ring(1, copies=2, x=tr.tile(tr.f32, 128))

    def send(ring, x):
        with ring.produce() as stage:
            tr.copy(x, stage.x)

    with tr.role("softmax", copies=2, registers=192) as me:
        for _ in range(pairs):
            top, total = tr.full((128,), -np.inf, tr.f32), tr.zeros((128,))
            for n in range(blocks):
                with sp[me].consume() as stage:
                    s = tr.load(stage.s)
                    higher = tr.max(top, s.max(1))
                    factor, top = tr.exp2(top - higher), higher
                    if n > 0:
                        send(factors[me], factor)
                    e = tr.exp2(s - top[:, None])
                    stage.p[:] = e[:, :early].to(v.dtype)
                with tail[me].produce() as stage:
                    stage.p[:] = e[:, early:].to(v.dtype)
                total = total * factor + e.sum(1)
            send(factors[me], 1 / total)

    with tr.role("correct", registers=72):

        def rescale(t, destination):
            with factors[t].consume() as stage:
                factor = tr.load(stage.x)[:, None]
            with sums[t].consume() as stage:
                to = stage.o if destination is None else destination
                for c in range(0, d, 32):
                    to[:, c : c + 32] = (tr.load(stage.o[:, c : c + 32]) * factor).to(to.dtype)

        for m in range(pairs):
            for _ in range(blocks - 1):
                for t in range(2):
                    rescale(t, None)
            for t in range(2):
                rescale(t, o[2 * m + t, 0])

    with tr.role("mma", warps=1, registers=56):

        def qk(t, queries, keys):
            with sp[t].produce() as stage:
                tr.mma(queries[t].x, keys.x.T, stage.s, accumulate=False)

        def pv(t, values, accumulate):
            with sums[t].produce() as out:
                with sp[t].consume() as stage:
                    tr.mma(stage.p, values.x[:early], out.o, accumulate=accumulate)
                with tail[t].consume() as stage:
                    tr.mma(stage.p, values.x[early:], out.o)

        for _ in range(pairs):
            queries = [ring.consume() for ring in qs]
            with kv.consume() as keys:
                for t in range(2):
                    qk(t, queries, keys)
            for n in range(blocks - 1):
                values = kv.consume()
                pv(0, values, n > 0)
                with kv.consume() as keys:
                    qk(0, queries, keys)
                    pv(1, values, n > 0)
                    values.release()
                    qk(1, queries, keys)
            for stage in queries:
                stage.release()
            with kv.consume() as values:
                for t in range(2):
                    pv(t, values, blocks > 1)

    with tr.role("load", warps=1, registers=56):
        for m in range(pairs):
            for t in range(2):
                send(qs[t], q[2 * m + t, 0])
            for n in range(blocks):
                send(kv, k[n, 0])
                send(kv, v[n, 0])


def operands(queries, keys):
    random = np.random.default_rng(keys)
    return [
        random.normal(0, 0.7, (n, 64)).astype(np.float16) for n in (queries, keys, keys, queries)
    ]


@pytest.mark.parametrize(("queries", "keys"), [(256, 128), (512, 384), (256, 512)])
def test_it_matches_numpy(queries, keys):
    q, k, v, o = operands(queries, keys)
    with tr.emulate("sm_100a", strict=True, seed=keys):
        attention(q, k, v, o)
    weights = np.exp2(q.astype(np.float64) @ k.T.astype(np.float64))
    np.testing.assert_allclose(o, weights @ v / weights.sum(1, keepdims=True), atol=2e-3)


@pytest.mark.slow
def test_the_mma_warp_never_waits_for_its_own_mmas():
    with tr.emulate("sm_100a"):
        ptx = attention.compile(*operands(256, 128)).ptx
    source = Path(__file__).read_text().splitlines()
    waits, line = set(), 0
    for number in re.findall(r"\.loc\s+\d+ (\d+)|mbarrier\.try_wait", ptx):
        if number:
            line = int(number) - 1
        else:
            waits.add(line)
    first, last = (
        source.index(f'    with tr.role("{name}", warps=1, registers=56):')
        for name in ("mma", "load")
    )
    # Each of these waits is for another role. Producing new scores takes none.
    assert {re.search(r"\w+(\[t\])?\.\w+", source[n])[0] for n in waits if first <= n < last} == {
        "ring.consume",
        "kv.consume",
        "sums[t].produce",
        "sp[t].consume",
        "tail[t].consume",
    }
    assert "bar.sync" not in ptx[ptx.index("tcgen05.ld") : ptx.rindex("tcgen05.st")]
