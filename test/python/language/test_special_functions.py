"""Sine, cosine, the error function and rounding, against float64, with the manual's bounds."""

import math

import numpy as np
import pytest
import truchet as tr
from elementwise import assert_computes, compute, get_refusal

RANDOM = np.random.default_rng(0)
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, np.finfo(np.float32).max, 1e-30]


def over(values, **functions):
    @tr.kernel
    def apply(x, out):
        block = tr.grid(x.tiled(128).grid[0])
        with tr.role("main", warps=4):
            for row, function in enumerate(functions.values()):
                out.tiled(128)[row, block] = function(tr.load(x.tiled(128)[block]))

    x = np.array([*SPECIAL, *values], np.float32)
    out = np.zeros((len(functions), len(x)), np.float32)
    apply(x, out)
    return x.astype(float), out


def test_sine_and_cosine_of_any_angle():
    every_size = np.ldexp(RANDOM.uniform(-2, 2, 4096), RANDOM.integers(-20, 127, 4096))
    near_zeros = [*np.arange(1, 2048) * np.pi / 2, 16367173 * 2.0**72]  # The last is f32's nearest.
    x, (sin, cos, precise_sin, precise_cos) = over(
        [*every_size, *near_zeros, *RANDOM.uniform(-2, 2, 1024), *RANDOM.uniform(0, 1e6, 1024)],
        sin=tr.sin,
        cos=tr.cos,
        precise_sin=lambda x: tr.sin(x, precise=True),
        precise_cos=lambda x: tr.cos(x, precise=True),
    )
    with np.errstate(invalid="ignore"):
        exact = [np.sin(x), np.cos(x)]
    # The emulator's instructions are exact, and the PTX ISA allows a GPU's this error.
    np.testing.assert_allclose([sin, cos], exact, rtol=0, atol=1e-6 - 2**-20.5)
    np.testing.assert_allclose([precise_sin, precise_cos], exact, rtol=3e-7, atol=0)
    assert np.signbit([sin[:2], precise_sin[:2]]).tolist() == [[False, True]] * 2


def test_erf():
    x, (erf,) = over(
        [*RANDOM.uniform(-4.5, 4.5, 8192), *np.geomspace(1e-30, 1e30, 120)], erf=tr.erf
    )
    np.testing.assert_allclose(erf, np.vectorize(math.erf)(x), rtol=2e-7, atol=0)
    assert np.signbit(erf[:2]).tolist() == [False, True]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int32"])
def test_round(dtype):
    x = (np.arange(-32, 32) / 4).astype(dtype)
    assert_computes(lambda x: [tr.round(x)], [x], [np.round(x.astype(float)).astype(dtype)])


def test_constants_and_scalars_are_as_tiles():
    functions, value = (tr.sin, tr.cos, tr.erf, tr.round), 100_000.5

    def function(x):
        forms = (x, tr.full(32, value), x.max())
        return [tr.full(32, apply(it)) for apply in functions for it in forms]

    x = np.full(32, value, np.float32)
    results = np.reshape(compute(function, [x], [x] * 12), (4, -1))
    assert (results == results[:, :1]).all()
    np.testing.assert_allclose(results[:, 0], [apply(value) for apply in functions], atol=1e-6)


def test_python_numbers():
    assert [tr.sin(2), tr.cos(2.0), tr.erf(0.5)] == [math.sin(2), math.cos(2), math.erf(0.5)]
    rounded = [tr.round(x) for x in (0.5, 1.5, -0.25, 7, math.inf)]
    assert list(map(repr, rounded)) == ["0.0", "2.0", "-0.0", "7", "inf"]


def test_misuse():
    assert "tr.sin needs floats, not i32" in get_refusal(lambda x: tr.sin(x), tr.i32)
    assert "tr.erf has no f64 form" in get_refusal(lambda x: tr.erf(x), tr.f64)
