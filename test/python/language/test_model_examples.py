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
    names = ("rmsnorm", "grouped_gemm", "dual_gemm")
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


def test_rmsnorm_is_clean(example):
    assert_clean(example["rmsnorm"], [rows(8192)], full_tiles=rows(2880), targets=TARGETS)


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


def test_dual_gemm_is_clean(example):
    assert_clean(
        example["dual_gemm"],
        [{}],
        full_tiles=dict.fromkeys(("x", "w1", "w2", "y"), "bf16[128,128]"),
        instructions=[r"wgmma\.mma_async|tcgen05\.mma", "multicast::cluster"],
        targets=TARGETS,
    )
