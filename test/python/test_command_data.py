"""The data that the `truchet` command reads, makes and saves."""

import ml_dtypes
import numpy as np
import pytest
import truchet as tr


@pytest.fixture
def copy(command, root, tmp_path):
    """Gives a SPEC to a PTX kernel that copies bytes, and returns what the kernel saw."""

    def run(spec, dtype, shape, name="x"):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        command(
            *("run", "--emulate", root / "test/Inputs/copy.ptx", "--block", 256),
            *("--grid", size // 256 + 1, "--arg", f"{name}={spec}", "--arg", f"y=u8[{size}]=0"),
            *("--arg", f"n={size}", "--save", "y=y.npy", "--save", f"{name}=saved.npy"),
        )
        return np.load(tmp_path / "y.npy").view(dtype).reshape(shape)

    return run


@pytest.mark.parametrize(
    "dtype",
    ["f2", "f4", "f8", "i1", "i4", "i8", "u2", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn],
)
def test_npy_files_go_in_and_come_back(copy, tmp_path, dtype):
    x = np.arange(12).reshape(3, 4).astype(dtype)
    np.save(tmp_path / "größe 1.npy", x)
    np.testing.assert_array_equal(copy("größe 1.npy", dtype, x.shape), x)
    saved = np.load(tmp_path / "saved.npy")
    assert saved.dtype == np.load(tmp_path / "größe 1.npy").dtype
    np.testing.assert_array_equal(saved.view(dtype), x)


@pytest.mark.parametrize("store", [np.asfortranarray, lambda x: x.astype(">i4")])
def test_a_files_order_and_byte_order_change_nothing(copy, tmp_path, store):
    x = np.arange(24, dtype=np.int32).reshape(2, 3, 4)
    np.save(tmp_path / "x.npy", store(x))
    np.testing.assert_array_equal(copy("x.npy", np.int32, x.shape), x)


def test_a_transposed_view_shares_the_memory(copy, tmp_path):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.save(tmp_path / "x.npy", x)
    np.testing.assert_array_equal(copy("x.npy.T", np.float32, x.shape), x)
    np.testing.assert_array_equal(np.load(tmp_path / "saved.npy"), x.T)


def test_a_type_prefix_converts_values(copy, tmp_path):
    x = np.random.default_rng(0).standard_normal(50, np.float32)
    np.save(tmp_path / "x.npy", x)
    expected = x.astype(ml_dtypes.bfloat16)
    np.testing.assert_array_equal(copy("bf16:x.npy", expected.dtype, 50), expected)


def test_listed_values(copy):
    assert copy("i16[3]=-1,0x10,7", np.int16, 3).tolist() == [-1, 16, 7]
    assert copy("f16[2]=-inf", np.float16, 2).tolist() == [-np.inf] * 2


def test_random_data_is_normal_and_seeded_by_the_name(copy):
    x = copy("f32[4000]", np.float32, 4000)
    assert abs(x.mean()) < 0.05
    assert abs(x.std() - 1) < 0.05
    np.testing.assert_array_equal(copy("f32[4000]", np.float32, 4000), x)
    assert not np.array_equal(copy("f32[4000]", np.float32, 4000, name="other"), x)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "it is not a .npy file"),
        (lambda data: data[:40], "it ends inside its header"),
        (lambda data: data[:-1], "it has 23 bytes of data, but f32[2,3] needs 24"),
        (lambda data: data.replace(b"<f4", b"<c8"), "'<c8' is neither an integer nor a real"),
        (lambda data: data.replace(b"(2, 3)", b"(2,-3)"), "the extent -3 is negative"),
        (lambda data: data.replace(b"(2, 3)", b"(2, x)"), "its header gives no shape"),
        (lambda data: data.replace(b"(2, 3)", b"(%d, %d)" % (2**40, 2**40)), "is too large"),
    ],
)
def test_a_damaged_npy_file_is_refused(command, root, tmp_path, damage, message):
    path = tmp_path / "x.npy"
    np.save(path, np.zeros((2, 3), np.float32))
    path.write_bytes(damage(path.read_bytes()))
    result = command("run", root / "test/Inputs/copy.ptx", "--arg", "x=x.npy", status=2)
    assert "argument 'x': cannot read 'x.npy': " in result.stderr
    assert message in result.stderr


def test_bare_ptx_takes_a_tensor_map(command, root, tmp_path):
    (tmp_path / "scale.ptx").write_text(tr.load_bundle(root / "test/Inputs/scale-v1.bundle").ptx)
    command(
        *("check", "scale.ptx:scale", "--grid", 3, "--smem", 136),
        *("--arg", "x=tensormap:1x32:0:f32[3,8]", "--arg", "y=f32[3,8]=0", "--arg", "alpha=2"),
        *("--arg", "columns=8", "--arg", "pitch=i64:8", "--arg", "tickets=u32[1]=0"),
        *("--save", "x=x.npy", "--save", "y=y.npy"),
    )
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), 2 * np.load(tmp_path / "x.npy"))


def test_a_bundle_runs_without_python(command, root, tmp_path):
    result = command(
        *("run", "--emulate", root / "test/Inputs/scale-v1.bundle", "--save", "y=y.npy"),
        *("--arg", "alpha=0.5", "--arg", "y=f32[2,4].T", "--arg", "x=f32[4,4]=6"),
        TRUCHET_PYTHON="/nonexistent",
    )
    assert "y: f32[4,2], min 3, mean 3, max 3" in result.stdout
    assert np.load(tmp_path / "y.npy").tolist() == [[3, 3]] * 4


@pytest.mark.slow
def test_source_may_have_a_bom_crlf_tabs_and_any_names(command, root, tmp_path):
    source = (root / "test/Inputs/axpy.py").read_text()
    for old, new in ("axpy", "größe"), ("alpha", "λ"), ("    ", "\t"), ("\n", "\r\n"):
        source = source.replace(old, new)
    path = tmp_path / "ядра 'a: b'; $(c)" / "größe.py"
    path.parent.mkdir()
    path.write_bytes(source.encode("utf-8-sig"))
    arguments = "--arg", "x=f32[300]=1", "--arg", "λ=3.0"
    assert "min 3, mean 3, max 3" in command("run", f"{path}:größe", *arguments).stdout
    command("compile", path, "--emit", "cubin", "-o", "out.cubin")
    assert (tmp_path / "out.cubin").read_bytes().startswith(b"\x7fELF")
    assert f"{path}:12" in command("report", path).stdout
    error = command("run", path, "--arg", "y=f32[4]", status=2).stderr
    assert error.startswith(f"{path}:9:")
