"""Triton's `dot_scaled` gives the float64 product, and no error from the checker."""

import json
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
import triton_kernels as kernels
from triton_kernels import Pointer

ELEMENTS = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e2m1": ml_dtypes.float4_e2m1fn,
}


class Format(NamedTuple):
    a: str
    b: str
    block: int
    """The elements that share a scale, which is e4m3 for 16 of them and e8m0 for 32."""
    kind: str


FORMATS = {
    "mxfp8": Format("e4m3", "e5m2", 32, "mxf8f6f4"),
    "mxfp4": Format("e2m1", "e2m1", 32, "mxf4"),
    "nvfp4": Format("e2m1", "e2m1", 16, "mxf4nvf4"),
    "fp8 x fp4": Format("e4m3", "e2m1", 32, "mxf8f6f4"),
    "fp4 x fp8": Format("e2m1", "e4m3", 32, "mxf8f6f4"),
}
KNOWN_WARNINGS = "_thread_sync", "no fence since its init", "no proxy fence since 'cp.async'"
"""Triton's products without scales get these too."""


def to_blocked(scales):
    """Rearranges scales into tiles of 128 rows by 4, each of them 32 rows of 16 bytes."""
    rows, columns = scales.shape
    tiles = scales.reshape(rows // 128, 4, 32, columns // 4, 4).transpose(0, 3, 2, 1, 4)
    return tiles.reshape(rows, columns)


def make_operand(folder, name, element, block, shape, *, blocked, exponent=0):
    """Saves an operand and its scales. Returns their product, and the two arguments."""
    random = np.random.default_rng(ord(name))
    values = (random.standard_normal(shape) * 2).astype(ELEMENTS[element])
    codes = values.view(np.uint8)
    if element == "e2m1":
        codes = codes[:, ::2] | codes[:, 1::2] << 4
    counts = shape[0], shape[1] // block
    if block == 16:
        scales = random.uniform(0.25, 4, counts).astype(ml_dtypes.float8_e4m3fn)
    else:
        scales = (2.0 ** (random.integers(-2, 3, counts) + exponent)).astype(
            ml_dtypes.float8_e8m0fnu
        )
    stored = to_blocked(scales) if blocked else scales
    np.save(folder / f"{name}.npy", codes)
    np.save(
        folder / f"{name}_scales.npy",
        stored.astype(np.float32) if block == 16 else stored.view(np.uint8),
    )
    arguments = {
        name: Pointer("u8", codes.shape, f"{name}.npy"),
        f"{name}_scales": Pointer("e4m3" if block == 16 else "u8", counts, f"{name}_scales.npy"),
    }
    return values.astype(np.float64) * scales.astype(np.float64).repeat(block, 1), arguments


@pytest.fixture
def multiply(tmp_path, command):
    """Checks a product, and returns the words that launch it."""

    def run(name, sm, *, by_tma, width=128, exponent=0):
        form, (m, n, k) = FORMATS[name], (128, 256, 768)
        (a, a_arguments), (b, b_arguments) = (
            make_operand(tmp_path, side, element, form.block, (rows, k), blocked=by_tma, exponent=e)
            for side, element, rows, e in [("a", form.a, m, exponent), ("b", form.b, n, -exponent)]
        )
        arguments = a_arguments | b_arguments | {"c": Pointer("f32", (m, n))}
        arguments |= {"size_m": m, "size_n": n, "size_k": k}
        constants = {"a_type": form.a, "b_type": form.b, "block": form.block, "bn": width}
        constants |= {"bk": 256 if form.a == form.b else 128, "by_tma": by_tma}
        words = kernels.prepare(
            tmp_path, kernels.scaled_matmul, (1, n // width), arguments, constants, sm, num_stages=2
        )
        told = command("check", *words, "--save", "c=result.npy").stderr
        warnings = [line for line in told.splitlines() if ": warning: " in line]
        assert [line for line in warnings if not any(x in line for x in KNOWN_WARNINGS)] == []
        # Every product is exact, so only the sums in f32 round.
        error = abs(np.load(tmp_path / "result.npy") - a @ b.T)
        assert (error <= 2**-20 * (abs(a) @ abs(b).T)).all()
        return words

    return run


@pytest.mark.parametrize("by_tma", [False, True])
@pytest.mark.parametrize("name", FORMATS)
def test_tensor_cores_scale_blocks(multiply, name, by_tma):
    ptx = Path(multiply(name, 100, by_tma=by_tma, width=256 if by_tma else 128)[0]).read_text()
    assert f"tcgen05.mma.cta_group::1.kind::{FORMATS[name].kind}.block_scale" in ptx
    assert ("tcgen05.cp" in ptx) == by_tma


@pytest.mark.parametrize("by_tma", [False, True])
@pytest.mark.parametrize("name", ["mxfp8", "mxfp4", "nvfp4"])
def test_warps_scale_blocks(multiply, name, by_tma):
    """Triton widens the operands of a mixed product to bf16 here, so that shows nothing new."""
    assert ".block_scale" in Path(multiply(name, 120, by_tma=by_tma)[0]).read_text()


@pytest.mark.parametrize("sm", [100, 120])
@pytest.mark.parametrize("exponent", [125, -125])
def test_extreme_scales_cancel(multiply, sm, exponent):
    multiply("mxfp8", sm, by_tma=False, exponent=exponent)


@pytest.mark.slow
def test_dense_fp4_has_twice_the_peak_of_fp8(multiply, command):
    cycles = {}
    for name in ("mxfp8", "fp8 x fp4", "nvfp4"):
        words = multiply(name, 100, by_tma=True, width=256)
        (launch,) = json.loads(command("report", *words, "--json").stdout)["launches"]
        assert launch["roles"][0]["tensor_flops"] == 2 * 128 * 256 * 768
        cycles[name] = launch["roles"][0]["estimated_cycles"]["tensor"]
    assert cycles["mxfp8"] == cycles["fp8 x fp4"] == 2 * cycles["nvfp4"]
    assert "predicted for the B200" in command("profile", *words, "--gpu", "b200").stdout
