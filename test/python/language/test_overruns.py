"""The emulator reports a run-time index that leaves its buffer or its static slice."""

from types import SimpleNamespace

import numpy as np
import pytest
import truchet as tr
from truchet import raw

TILE = tr.tile(tr.f16, 2, 64, 64)


def run(act, index, arch="sm_90a"):
    """Calls `act` with memory of each kind, and with a run-time index."""

    @tr.kernel(static={"x": [1], "fixed": [0, 1]})
    def kernel(x, fixed, out, i):
        before = tr.shared(TILE)
        a = tr.shared(TILE)
        after = tr.shared(TILE)
        over = tr.shared(tr.tile(tr.f16, 2, 64).over(after))
        ring = tr.ring(2, f=tr.tile(tr.f16, 2, 64))
        bars = raw.mbarriers(2, arrivals=1)
        memory = SimpleNamespace(x=x, fixed=fixed, a=a, over=over, bars=bars)
        if arch == "sm_100a":
            sums = tr.tensor_memory(tr.tile(tr.f32, 2, 128, 32))
            memory.sums = sums
        with tr.role("fill", warps=1):
            ring.send(1)
        with tr.role("all"):
            before[...], a[...], after[...], over[...] = 1, 1, 1, 1
            with ring.consume() as stage:
                result = act(SimpleNamespace(f=stage.f, **vars(memory)), i)
                if isinstance(result, tr.Tensor):
                    result = tr.load(result)
                if result is not None:
                    out[0] = (result.sum() if result.shape else result).to(tr.f32)

    x, fixed = np.ones((2, 256, 64), np.float16)
    with tr.emulate(arch, strict=True):
        kernel(x, fixed, np.zeros(1, np.float32), index)


def expect_overrun(act, index, name, **options):
    *_, (_, _, line) = act.__code__.co_lines()
    with pytest.raises(tr.CheckError, match=f"py:\\d+:.*out of bounds.*'{name}'") as caught:
        run(act, index, **options)
    assert f"test_overruns.py:{line}:" in str(caught.value).splitlines()[0]


# Each with the last index that is in bounds.
ACCESSES = {
    "load": (lambda m, i: tr.load(m.a[i]), 1, "a"),
    "scalar": (lambda m, i: tr.load(m.a[0, 0, i]), 63, "a"),
    "store": (lambda m, i: tr.copy(2, m.a[0, i]), 63, "a"),
    "atomic": (lambda m, i: tr.atomic("add", m.a[0, i, 0], 1), 63, "a"),
    "slice": (lambda m, i: tr.load(m.a[0, i : i + 8]), 56, "a"),
    "slice of a slice": (lambda m, i: tr.load(m.a[0, 8:16][i]), 7, "a"),
    "transposed": (lambda m, i: tr.load(m.a[0, :8].T[:, i]), 7, "a"),
    "tiled": (lambda m, i: tr.load(m.a.tiled(16, 16)[0, 0, i]), 3, "a"),
    "beside a tile": (lambda m, i: tr.load(m.a[i, tr.arange(64)]), 1, "a"),
    "tma load": (lambda m, i: tr.copy(m.x[:64], m.a[i]), 1, "a"),
    "tma store": (lambda m, i: tr.copy(m.a[i], m.x[:64]), 1, "a"),
    "cp.async": (lambda m, i: tr.copy(m.x[tr.arange(64)], m.a[i]), 1, "a"),
    "mma": (lambda m, i: tr.mma(m.a[0], m.a[i]), 1, "a"),
    "field": (lambda m, i: tr.load(m.f[i]), 1, "ring.f"),
    "overlay": (lambda m, i: tr.load(m.over[i]), 1, "over"),
    "barrier": (lambda m, i: m.bars[i].arrive("role"), 1, "bars"),
    "barrier's wait": (lambda m, i: m.bars[i].wait(1), 1, "bars"),
    "global slice": (lambda m, i: tr.load(m.x[:64][i]), 63, "x"),
    "tile of a global slice": (lambda m, i: tr.load(m.fixed[:64].tiled(16, 64)[i, 0]), 3, "fixed"),
    "composed": (lambda m, i: tr.load(m.fixed[:, 0].compose("(8,32):(1,8)")[i]), 7, "fixed"),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ACCESSES)
def test_an_overrun_is_reported_at_its_line(kind):
    act, last, name = ACCESSES[kind]
    run(act, 0)
    run(act, last)
    for index in last + 1, -1, -(2**31), 2**31 - 1:
        expect_overrun(act, index, name)


def test_each_thread_is_checked():
    def act(m, i):
        raw.store(0, m.a[0][divmod(raw.thread_id() + i, 2)])

    run(act, 0)
    expect_overrun(act, 1, "a")


def test_tensor_memory_is_checked():
    def act(m, i):
        tr.copy(0, m.sums[i])

    run(act, 1, arch="sm_100a")
    expect_overrun(act, 2, "sums", arch="sm_100a")


@pytest.mark.parametrize(
    "act",
    [lambda m, i: tr.load(m.a.in_peer(0)[i + 1]), lambda m, i: tr.load(m.a.in_peer(i))],
)
def test_a_peer_and_its_buffer_are_checked(act):
    run(act, 0)
    expect_overrun(act, 1, "a")


def test_a_slice_of_run_time_size_must_lie_in_a_static_slice():
    def act(m, i):
        return tr.load(m.x[:64][8 : 8 + i][:8])

    for size in -1, 0, 56:
        run(act, size)
    expect_overrun(act, 57, "x")


def use_if_within(m, i):
    view = m.a[i]
    if i < 2:
        view[...] = 0


@pytest.mark.parametrize(
    "act",
    [
        lambda m, i: m.x[i],
        lambda m, i: m.fixed[i],
        lambda m, i: m.fixed[:, :8].T[:, i],
        lambda m, i: m.fixed[:, 0].compose("(8,32):(1,8)")[:, i],
        lambda m, i: m.x[:50].tiled(16, 64)[i, 0],
        lambda m, i: m.x[: i // 8][i],
        lambda m, i: m.a[0, tr.arange(64) + i],
        lambda m, i: m.bars[i].arrive("role", when=i < 2),
        use_if_within,
    ],
)
def test_edges_and_unused_views_are_no_overruns(act):
    run(act, 300)


def test_code_for_a_gpu_has_no_checks():
    @tr.kernel
    def kernel(out, i):
        a = tr.shared(tr.tile(tr.i32, 4, 32))
        with tr.role("all", warps=1):
            a[...] = 1
            out[:32] = tr.load(a[i])

    arguments = np.zeros(32, np.int32), 4
    assert "__assertfail" not in kernel.compile(*arguments).ptx
    with pytest.raises(tr.CheckError, match=r"in mode 0 of a \[4, 32\] view of 'a'"):
        kernel(*arguments)
