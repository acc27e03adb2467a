"""The examples that are layers of a language model: right against NumPy, and clean."""

import runpy

import numpy as np
import pytest
import truchet as tr
from ml_dtypes import bfloat16
from truchet.testing import assert_clean

TARGETS = ["sm_90a", "sm_100a"]
ROUNDING = 2**-8
"""Half the distance between two numbers in bf16, at most, relative to either."""


@pytest.fixture(scope="module")
def example(root):
    names = ("rmsnorm", "rope", "layernorm_backward", "cross_entropy", "grouped_gemm", "dual_gemm")
    names += ("causal_conv",)
    return {name: runpy.run_path(str(root / "examples" / f"{name}.py"))[name] for name in names}


def normal(*shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape).astype(bfloat16) for shape in shapes]


def assert_rounds(actual, exact, atol):
    np.testing.assert_allclose(actual.astype(float), exact, rtol=1.01 * ROUNDING, atol=atol)


@pytest.mark.parametrize("width", [1001, 1024, 2880, 8192])
def test_rmsnorm(example, width):
    x, residual, weight, y = normal((3, width), (3, width), width, (3, width))
    h = x.astype(float) + residual.astype(float)
    example["rmsnorm"](x, residual, weight, y, 0.25)
    assert_rounds(residual, h, 0)
    assert_rounds(y, h / np.sqrt((h * h).mean(1)[:, None] + 0.25) * weight.astype(float), 0)


def rows(width):
    return dict.fromkeys(("x", "residual", "y"), f"bf16[2,{width}]") | {"weight": f"bf16[{width}]"}


@pytest.mark.parametrize("width", [1024, 2880, 8192])
def test_rmsnorm_moves_each_element_once_in_16_bytes(example, width):
    (launch,) = example["rmsnorm"].report(**rows(width))["launches"]
    traffic = [line for line in launch["lines"] if line["global_bytes"]]
    # Each row reads x, the residual and the weights, and writes the residual and y.
    assert sum(line["global_bytes"] for line in traffic) == 2 * 5 * width * 2
    assert {line[f"{end}_access_bytes"] for end in ("min", "max") for line in traffic} == {16}


@pytest.mark.slow
def test_rmsnorm_is_clean(example):
    assert_clean(example["rmsnorm"], [rows(8192)], full_tiles=rows(2880), targets=TARGETS)


@pytest.mark.parametrize(("count", "width"), [(3, 2880), (259, 99)])
def test_layernorm_backward(example, count, width):
    dy, x, weight, dx = normal((count, width), (count, width), width, (count, width))
    mean, rstd = x.astype(np.float32).mean(1), 1 / x.astype(np.float32).std(1)
    dw, db = np.zeros(width, np.float32), np.zeros(width, np.float32)
    example["layernorm_backward"](dy, x, weight, mean, rstd, dx, dw, db)
    dy, h = dy.astype(float), (x.astype(float) - mean[:, None]) * rstd[:, None]
    g = dy * weight.astype(float)
    exact = (g - h * (g * h).mean(1)[:, None] - g.mean(1)[:, None]) * rstd[:, None]
    assert_rounds(dx, exact, 1e-5)
    np.testing.assert_allclose([dw, db], [(dy * h).sum(0), dy.sum(0)], atol=1e-4)


@pytest.mark.slow
def test_layernorm_backward_is_clean(example):
    assert_clean(example["layernorm_backward"], [], full_tiles={}, targets=TARGETS)


@pytest.mark.parametrize("classes", [128256, 1001, 7])
def test_cross_entropy(example, classes):
    logits, grad = normal((3, classes), (3, classes))
    logits[1, : classes // 2] = -np.inf
    labels, loss = np.int32([0, classes - 1, -100]), np.ones(3, np.float32)
    example["cross_entropy"](logits, labels, loss, grad)
    x, is_label = logits.astype(float), np.arange(classes) == labels[:, None]
    logsumexp = np.log(np.exp(x).sum(1))
    np.testing.assert_allclose(loss, [*(logsumexp[:2] - x[is_label]), 0], rtol=1e-5)
    assert_rounds(grad, (np.exp(x - logsumexp[:, None]) - is_label) * (labels >= 0)[:, None], 0)


@pytest.mark.slow
def test_cross_entropy_is_clean(example):
    assert_clean(example["cross_entropy"], [], full_tiles={}, targets=TARGETS)


@pytest.mark.parametrize(("heads", "width", "half"), [(32, 128, 32), (5, 64, 32)])
def test_rope(example, heads, width, half):
    x, weight, y = normal((3, heads, width), width, (3, heads, width))
    positions = np.array([0, 100_000, 10_000_000], np.int32)
    frequencies = (1e6 ** (-np.arange(half) / half)).astype(np.float32)
    example["rope"](x, weight, positions, frequencies, y, 0.25)
    h = x.astype(float)
    h = h / np.sqrt((h * h).mean(2, keepdims=True) + 0.25) * weight.astype(float)
    angles = (positions.astype(np.float32)[:, None, None] * frequencies).astype(float)
    turned = (h[..., :half] + 1j * h[..., half : 2 * half]) * np.exp(1j * angles)
    assert_rounds(y, np.concatenate([turned.real, turned.imag, h[..., 2 * half :]], 2), 1e-5)


@pytest.mark.slow
def test_rope_is_clean_and_moves_no_tile(example):
    assert_clean(example["rope"], [], full_tiles={}, targets=TARGETS)
    assert not example["rope"].report()["remarks"]


def test_causal_conv(example):
    for shape in (2, 37, 520), (1, 2, 8):
        x, weight, y = normal(shape, (4, shape[2]), shape)
        example["causal_conv"](x, weight, y)
        padded = np.pad(x.astype(float), [(0, 0), (3, 0), (0, 0)])
        h = sum(padded[:, j : j + shape[1]] * weight[j].astype(float) for j in range(4))
        assert_rounds(y, h / (1 + np.exp(-h)), 1e-5)


@pytest.mark.slow
def test_causal_conv_is_clean_and_moves_whole_vectors(example):
    assert_clean(example["causal_conv"], [], full_tiles={}, targets=TARGETS)
    assert not example["causal_conv"].report()["remarks"]


@pytest.mark.parametrize("arch", TARGETS)
@pytest.mark.parametrize("offsets", [(0, 0, 130, 130, 137, 400, 400), (0, 0), (0, 128, 256, 257)])
def test_grouped_gemm(example, arch, offsets):
    tokens, experts = offsets[-1], len(offsets) - 1
    x, w, y = normal((tokens + 8, 136), (experts, 264, 136), (tokens + 8, 264))
    exact = y.astype(float)  # The rows of no expert stay as they are.
    for e in range(experts):
        own = slice(offsets[e], offsets[e + 1])
        exact[own] = x[own].astype(float) @ w[e].astype(float).T
    with tr.emulate(arch=arch, sms=2):
        example["grouped_gemm"](x, w, np.array(offsets, np.int32), y)
    assert_rounds(y, exact, 1e-4)


@pytest.mark.slow
def test_grouped_gemm_is_clean(example):
    full = {"x": "bf16[256,64]", "w": "bf16[2,256,64]", "y": "bf16[256,256]"}
    assert_clean(
        example["grouped_gemm"],
        [{}],
        full_tiles=full | {"offsets": "i32[3]=0,128,256"},
        instructions=[r"wgmma\.mma_async|tcgen05\.mma", r"cp\.async\.bulk\.tensor"],
        targets=TARGETS,
    )


@pytest.mark.parametrize("arch", TARGETS)
@pytest.mark.parametrize(("m", "n", "k"), [(8, 8, 8), (300, 136, 328)])
def test_dual_gemm(example, arch, m, n, k):
    x, w1, w2, y = normal((m, k), (n, k), (n, k), (m, n))
    gate, up = (x.astype(float) @ w.astype(float).T for w in (w1, w2))
    with tr.emulate(arch=arch, sms=2):
        example["dual_gemm"](x, w1, w2, y)
    assert_rounds(y, gate / (1 + np.exp(-gate)) * up, 2e-3)


@pytest.mark.slow
def test_dual_gemm_is_clean(example):
    assert_clean(
        example["dual_gemm"],
        [{}],
        full_tiles=dict.fromkeys(("x", "w1", "w2", "y"), "bf16[128,128]"),
        instructions=[r"wgmma\.mma_async|tcgen05\.mma", "multicast::cluster"],
        targets=TARGETS,
    )
