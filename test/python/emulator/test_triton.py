"""Triton's PTX gives the right results on the emulator, and no error from the checker."""

import json

import ml_dtypes
import numpy as np
import pytest
import triton_kernels as kernels
from triton_kernels import Descriptor, Pointer

DTYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "i32": np.int32,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}
MODES = [("run", "--emulate"), ("check",), ("check", "--seed", 5, "--sms", 1)]
MMA = {90: "wgmma.mma_async", 100: "tcgen05.mma"}


@pytest.fixture
def matrix(tmp_path):
    """Saves a random matrix that the type holds exactly, and returns it with its argument."""

    def make(name, dtype, shape):
        values = np.random.default_rng(ord(name)).standard_normal(shape)
        if dtype in ("e4m3", "e5m2"):
            # Hopper's short sums are exact for these.
            values = np.round(4 * values) / 4
        # An MMA reads only the leading 11 bits of an f32.
        values = values.astype(np.float16 if dtype == "f32" else DTYPES[dtype])
        np.save(tmp_path / f"{name}.npy", values.astype(np.float32))
        return values.astype(np.float64), Pointer(dtype, shape, f"{name}.npy")

    return make


@pytest.fixture
def expect(command, tmp_path):
    def run(words, name, dtype, expected, tolerance, instructions, warnings=()):
        ptx = (tmp_path / "kernel.ptx").read_text()
        assert [each for each in instructions if each not in ptx] == []
        for mode in MODES:
            told = command(*mode, *words, "--save", f"{name}=result.npy").stderr
            if mode[0] == "check":
                assert [each for each in warnings if each not in told] == []
            result = np.load(tmp_path / "result.npy").view(DTYPES[dtype]).astype(np.float64)
            np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance)

    return run


@pytest.mark.slow
@pytest.mark.parametrize("sm", MMA)
@pytest.mark.parametrize(
    ("dtype", "a_is_km", "b_is_kn", "tile"),
    [
        ("bf16", False, False, (128, 128, 64)),
        ("bf16", True, True, (64, 256, 64)),
        ("f16", False, True, (64, 32, 32)),
        ("f16", True, False, (64, 64, 16)),
        ("f32", False, False, (64, 64, 32)),
        ("e4m3", False, False, (128, 64, 128)),
        ("e5m2", False, False, (64, 64, 64)),
    ],
)
def test_matmul_by_tma(tmp_path, matrix, expect, sm, dtype, a_is_km, b_is_kn, tile):
    (m, n, k), (bm, bn, bk) = (200, 264, 336), tile
    a, a_file = matrix("a", dtype, (k, m) if a_is_km else (m, k))
    b, b_file = matrix("b", dtype, (k, n) if b_is_kn else (n, k))
    arguments = {
        "a": Descriptor(a_file, (bk, bm) if a_is_km else (bm, bk)),
        "b": Descriptor(b_file, (bk, bn) if b_is_kn else (bn, bk)),
        "c": Descriptor(Pointer("f32", (m, n)), (bm, bn)),
        "size_k": k,
    }
    words = kernels.prepare(
        tmp_path,
        kernels.matmul,
        (-(-m // bm), -(-n // bn)),
        arguments,
        {"a_is_km": a_is_km, "b_is_kn": b_is_kn},
        sm=sm,
        num_warps=8 if bm == 128 else 4,
    )
    product = (a.T if a_is_km else a) @ (b if b_is_kn else b.T)
    expect(words, "c", "f32", product, 1e-4, [MMA[sm], "cp.async.bulk.tensor"])


@pytest.mark.parametrize("specialize", [False, True])
def test_matmul_with_maps_built_on_the_device(tmp_path, matrix, expect, specialize):
    m, n, k = 200, 256, 448
    (a, a_file), (b, b_file) = matrix("a", "bf16", (m, k)), matrix("b", "bf16", (n, k))
    arguments = {"a": a_file, "b": b_file, "c": Pointer("bf16", (m, n))}
    arguments |= {"size_m": m, "size_n": n, "size_k": k}
    words = kernels.prepare(
        tmp_path, kernels.matmul_with_device_maps, (2, 2), arguments, {"specialize": specialize}
    )
    instructions = ["tensormap.replace", "stmatrix"] + ["setmaxnreg"] * specialize
    warnings = ["store of the same value", "still valid", "no fence since"] * specialize
    expect(words, "c", "bf16", a @ b.T, 2**-8, instructions, warnings)


@pytest.mark.parametrize(("sm", "instruction"), [(90, "k32.s32.s8.s8"), (120, "s32.s8.s8.s32")])
def test_matmul_of_integers(tmp_path, expect, sm, instruction):
    """Triton does not use tcgen05 for these."""
    a, b = np.random.default_rng(0).integers(-128, 128, (2, 128, 128), np.int8)
    np.save(tmp_path / "a.npy", a)
    np.save(tmp_path / "b.npy", b)
    arguments = {name: Pointer("i8", (128, 128), f"{name}.npy") for name in "ab"}
    arguments["c"] = Pointer("i32", (128, 128))
    words = kernels.prepare(tmp_path, kernels.multiply_integers, (1, 1), arguments, sm=sm)
    expect(words, "c", "i32", a.astype(int) @ b.astype(int).T, 0, [instruction])


def test_rows_are_gathered_and_scattered(tmp_path, matrix, expect):
    x, x_file = matrix("x", "bf16", (50, 256))
    arguments = {"x": x_file, "out": Pointer("bf16", (32, 128)), "rows": 50}
    words = kernels.prepare(tmp_path, kernels.move_rows, (1, 1), arguments, {"size": 128}, sm=100)
    gathered = np.pad(x, [(0, 3), (0, 0)])[np.arange(32) * 7 % 53, 128:]
    expect(words, "out", "bf16", gathered[::-1], 0, ["tile::gather4", "tile::scatter4"])


def test_a_maximum_of_floats_by_redux(tmp_path, matrix, expect):
    x, x_file = matrix("x", "f32", (3, 256))
    arguments = {"x": x_file, "out": Pointer("f32", (1, 3))}
    words = kernels.prepare(tmp_path, kernels.row_maxima, (3, 1), arguments, {"size": 256}, sm=100)
    expect(words, "out", "f32", [x.max(axis=1)], 0, ["redux.sync.max.f32"])


def test_a_ragged_map_wraps_round_the_addresses(tmp_path, matrix, expect):
    x, x_file = matrix("x", "f16", (50, 64))
    arguments = {"x": x_file, "out": Pointer("f16", (32, 64)), "start": 5, "length": 20}
    words = kernels.prepare(tmp_path, kernels.copy_a_sequence, (1, 1), arguments, {})
    expect(words, "out", "f16", np.pad(x[5:25], [(0, 12), (0, 0)]), 0, ["cp.async.bulk.tensor.4d"])


@pytest.mark.parametrize("specialize", [False, True])
def test_persistent_matmul_in_tensor_memory(tmp_path, matrix, expect, specialize):
    m, n, k = 300, 384, 320
    (a, a_file), (b, b_file) = matrix("a", "bf16", (m, k)), matrix("b", "bf16", (n, k))
    arguments = {
        "a": Descriptor(a_file, (128, 64)),
        "b": Descriptor(b_file, (128, 64)),
        "c": Descriptor(Pointer("bf16", (m, n)), (128, 128)),
    }
    arguments |= {"size_m": m, "size_n": n, "size_k": k}
    words = kernels.prepare(
        tmp_path, kernels.persistent_matmul, (2, 1), arguments, {"specialize": specialize}, sm=100
    )
    instructions = ["tcgen05.mma", "tcgen05.ld"] + ["setmaxnreg"] * specialize
    warnings = ["before_thread_sync", "after_thread_sync", "held an address of tensor memory"]
    expect(words, "c", "bf16", a @ b.T, 2**-8, instructions, warnings)


def test_report_counts_tensor_memory(tmp_path, command):
    arguments = {name: Descriptor(Pointer("bf16", (128, 128)), (128, 128)) for name in "abc"}
    orders = {"a_is_km": False, "b_is_kn": False}
    arguments["size_k"] = 128
    words = kernels.prepare(tmp_path, kernels.matmul, (1, 1), arguments, orders, sm=100)
    (launch,) = json.loads(command("report", *words, "--json").stdout)["launches"]
    assert launch["tensor_memory_columns"] == 128
    # Triton stores zeros in the accumulator first.
    assert launch["roles"][0]["tensor_memory_bytes"] == 2 * 128 * 128 * 4
    assert launch["roles"][0]["tensor_flops"] == 2 * 128**3
    assert "Tensor memory, 128 columns" in command("report", *words).stdout


@pytest.mark.parametrize(
    ("dtype", "tile", "instruction"),
    [("f16", 64, "wgmma"), ("bf16", 32, "mma.sync"), ("f32", 32, "mma.sync")],
)
def test_matmul_by_cp_async(tmp_path, matrix, expect, dtype, tile, instruction):
    m, n, k = 72, 80, 144
    (a, a_file), (b, b_file) = matrix("a", dtype, (m, k)), matrix("b", dtype, (n, k))
    arguments = {"a": a_file, "b": b_file, "c": Pointer("f32", (m, n))}
    arguments |= {"size_m": m, "size_n": n, "size_k": k}
    grid = (-(-m // tile), -(-n // tile))
    words = kernels.prepare(tmp_path, kernels.matmul_with_pointers, grid, arguments, {"tile": tile})
    warnings = ["no proxy fence since 'cp.async'"] * (instruction == "wgmma")
    expect(words, "c", "f32", a @ b.T, 1e-4, ["cp.async.cg", instruction], warnings)


@pytest.mark.parametrize("sm", MMA)
@pytest.mark.parametrize(("rows", "warps"), [(64, 4), (128, 8)])
def test_attention(tmp_path, matrix, expect, sm, rows, warps):
    length, width, scale = 300, 64, 0.125
    (q, q_file), (k, k_file), (v, v_file) = (matrix(x, "f16", (length, width)) for x in "qkv")
    arguments = {
        "q": Descriptor(q_file, (rows, width)),
        "k": Descriptor(k_file, (64, width)),
        "v": Descriptor(v_file, (64, width)),
        "out": Descriptor(Pointer("f16", (length, width)), (rows, width)),
        "length": length,
        "scale": scale,
    }
    grid = (-(-length // rows), 1)
    words = kernels.prepare(tmp_path, kernels.attention, grid, arguments, sm=sm, num_warps=warps)
    weights = np.tril(np.exp(q @ k.T * scale))
    expected = weights @ v / weights.sum(1, keepdims=True)
    expect(words, "out", "f16", expected, 2e-3, [MMA[sm], "ex2.approx", "shfl.sync.bfly"])
