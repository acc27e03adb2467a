"""The examples, as scripts and on sizes that their own checks leave out."""

import runpy

import numpy as np
import pytest


def load(root, name):
    return runpy.run_path(str(root / "examples" / f"{name}.py"))[name]


@pytest.mark.parametrize(("name", "output"), [("transpose", "x.T"), ("plain_gemm", "error")])
def test_as_a_script(root, capsys, name, output):
    runpy.run_path(str(root / "examples" / f"{name}.py"), run_name="__main__")
    assert output in capsys.readouterr().out


@pytest.mark.parametrize("name", ["transpose", "plain_gemm"])
def test_with_the_command(root, command, name):
    command("check", root / "examples" / f"{name}.py", "--strict")


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("shape", [(8, 8), (64, 128), (136, 72)])
def test_transpose(root, shape, dtype):
    x = np.random.default_rng(0).standard_normal(shape).astype(dtype)
    y = np.zeros(shape[::-1], dtype)
    load(root, "transpose")(x, y)
    np.testing.assert_array_equal(y, x.T)


@pytest.mark.parametrize(("m", "n", "k"), [(8, 8, 8), (128, 128, 128), (130, 264, 136)])
def test_plain_gemm(root, m, n, k):
    random = np.random.default_rng(0)
    a, b = (random.standard_normal((rows, k)).astype(np.float16) for rows in (m, n))
    c = np.zeros((m, n), np.float16)
    load(root, "plain_gemm")(a, b, c)
    np.testing.assert_allclose(c, a.astype(np.float64) @ b.T.astype(np.float64), 1e-3, 1e-3)


def test_plain_gemm_fits_99_kib(root):
    report = load(root, "plain_gemm").report()
    assert 96 * 1024 <= report["ptxas"]["entries"][0]["shared_bytes"] <= 99 * 1024
