"""One source on every target: right on the emulator, and clean to ptxas."""

import dataclasses
import runpy

import ml_dtypes
import numpy as np
import pytest
import truchet as tr
from truchet import kernels
from truchet._language.targets import BY_NAME
from truchet.testing import assert_clean

TARGETS = {
    "sm_90a": ("wgmma", 232448, True, False),
    "sm_100a": ("tcgen05", 232448, True, True),
    "sm_100f": ("tcgen05", 232448, True, True),
    "sm_103a": ("tcgen05", 232448, True, True),
    "sm_107": ("tcgen05", 232448, True, True),
    "sm_120a": ("mma.sync", 101376, False, True),
}


@pytest.fixture(params=TARGETS)
def arch(request):
    with tr.emulate(request.param, sms=2, strict=True):
        yield request.param


def load(root, name):
    return runpy.run_path(str(root / "examples" / f"{name}.py"))[name]


def test_the_shipped_kernels_are_offered_for_every_target_that_has_their_mma():
    assert {*kernels.gemm.targets} == {*kernels.attention.targets} == {*BY_NAME}
    asynchronous = {name for name, target in BY_NAME.items() if target.mma != "mma.sync"}
    assert {*kernels.attention_backward.targets} == asynchronous


def test_a_kernel_is_told_its_target(arch):
    seen = []

    @tr.kernel
    def ask():
        with tr.role("all", warps=1):
            seen.append(tr.target())

    ask.compile()
    assert [dataclasses.astuple(target) for target in seen] == [(arch, *TARGETS[arch])]


def test_a_family_target_serves_later_gpus(arch):
    @tr.kernel(targets=("sm_100f",))
    def fill(x: tr.Tensor):
        with tr.role("all", warps=1):
            x[0] = 7

    x = np.zeros(1, np.int32)
    if arch in ("sm_90a", "sm_120a"):
        with pytest.raises(ValueError, match=f"written for sm_100f, but the device is {arch}"):
            fill(x)
    else:
        fill(x)
        assert x[0] == 7


def test_arithmetic_rounds_alike_in_pairs(arch):
    @tr.kernel
    def blend(x: tr.Tensor, y: tr.Tensor):
        with tr.role("all", warps=1):
            t, u = tr.load(x[0, :256]), tr.load(x[1, :256])
            y[0, :256], y[1, :256], y[2, :256] = (t + u) * (t - u), t * u + 1, t + 0.5

    x = np.random.default_rng(0).standard_normal((2, 256)).astype(np.float32)
    y = np.zeros((3, 256), np.float32)
    assert ("f32x2" in blend.compile(x, y).ptx) == (TARGETS[arch][0] == "tcgen05")
    blend(x, y)
    t, u = x
    fused = (t.astype(np.float64) * u + 1).astype(np.float32)
    np.testing.assert_array_equal(y, [(t + u) * (t - u), fused, t + np.float32(0.5)])


@pytest.mark.slow
def test_plain_gemm(root, arch):
    gemm = load(root, "plain_gemm")
    random = np.random.default_rng(0)
    a, b = (random.standard_normal((rows, 136)).astype(np.float16) for rows in (130, 72))
    c = np.zeros((130, 72), np.float16)
    gemm(a, b, c)
    np.testing.assert_allclose(c, a.astype(np.float64) @ b.T.astype(np.float64), 1e-3, 1e-3)
    whole = dict.fromkeys("abc", "f16[128,128]")
    assert_clean(gemm, [], full_tiles=whole, instructions=[TARGETS[arch][0]], seeds=[1])


@pytest.mark.slow
def test_attention(root, arch):
    random = np.random.default_rng(0)
    q, k, v = (random.standard_normal((n, 64)).astype(ml_dtypes.bfloat16) for n in (70, 300, 300))
    o = np.zeros_like(q)
    load(root, "attention")(q, k, v, o)
    weights = np.exp(q.astype(np.float64) @ k.astype(np.float64).T / 8)
    exact = weights @ v.astype(np.float64) / weights.sum(1, keepdims=True)
    np.testing.assert_allclose(o.astype(np.float64), exact, atol=4e-3)
