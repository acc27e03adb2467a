"""Calls on each kind of tensor, through a bundle of the first format."""

import functools
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import truchet as tr
from truchet import _arrays, ops


class Foreign:
    """A tensor of a library that Truchet does not know."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


class Old(Foreign):
    """From before DLPack 1."""

    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__(stream=stream)


class Copying(Foreign):
    """It shares only copies of itself."""

    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = functools.partial(array.__dlpack__, copy=True)


class WithoutTable(torch.Tensor):
    """As in releases of PyTorch without DLPack's C exchange table."""

    __dlpack_c_exchange_api__ = None


@pytest.fixture(scope="module")
def scale(root):
    """y = alpha * x, in f32, for up to 32 columns."""
    return tr.load_bundle(root / "test/Inputs/scale-v1.bundle")


def make(rows=3, columns=8):
    x = np.arange(rows * columns, dtype=np.float32).reshape(rows, columns)
    return x, np.zeros_like(x)


@pytest.mark.parametrize(
    "wrap",
    [
        np.asarray,
        torch.from_numpy,
        lambda x: torch.nn.Parameter(torch.from_numpy(x)),
        lambda x: torch.from_numpy(x).as_subclass(WithoutTable),
        Foreign,
        Old,
    ],
)
def test_each_kind_of_tensor_is_used_in_place(scale, wrap):
    x, y = make()
    with tr.emulate(strict=True):
        scale(wrap(x), wrap(y), 2)
    np.testing.assert_array_equal(y, 2 * x)


def test_a_view_leaves_its_neighbours_alone(scale):
    x, y = make(4, 8)
    scale(x[::2, 4:], y[:2, 1:5], np.float32(-1))
    expected = np.zeros_like(y)
    expected[:2, 1:5] = -x[::2, 4:]
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
def test_empty_tensors(scale, wrap):
    scale(*map(wrap, make(0, 8)), 1.0)
    y = np.ones((3, 8), np.float32)
    scale(wrap(make(3, 0)[0]), wrap(y), 1.0)
    assert not y.any()


def test_threads_share_an_emulator(scale):
    pairs = [make(rows) for rows in range(1, 17)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda pair: scale(*pair, 3), pairs))
    assert all(np.array_equal(y, 3 * x) for x, y in pairs)


def test_a_compiled_kernel_can_be_saved_and_pickled(scale, tmp_path):
    scale.save(tmp_path / "copy.bundle")
    x, y = make()
    pickle.loads(pickle.dumps(tr.load_bundle(tmp_path / "copy.bundle")))(x, y, 2)
    np.testing.assert_array_equal(y, 2 * x)


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (np.zeros((3, 8), np.float64), TypeError, "has type f64, but must have type f32"),
        (np.zeros((3, 8), np.complex64), TypeError, "has the dtype complex64"),
        (np.zeros((3, 8), ">f4"), TypeError, "has the dtype >f4"),
        (torch.zeros(3, 8, dtype=torch.bool), TypeError, "has type i1, but must have type f32"),
        (torch.zeros(3, 8, dtype=torch.uint16), TypeError, "has type u16, but must have type f32"),
        ([[1.0]], TypeError, "is of type list"),
        (1.0, TypeError, "is a scalar, but must be a tensor"),
        (None, TypeError, "is None, but the kernel was compiled with it"),
        (np.zeros(8, np.float32), ValueError, "has rank 1, but must have rank 2"),
        (torch.zeros(8, 3).T, ValueError, "has stride 1 in mode 0"),
        (torch.zeros(3, 12)[:, 1:9], ValueError, "must be aligned to 16 bytes"),
        (np.zeros((3, 8), "f4,i1")["f0"], ValueError, "has the byte strides"),
        (torch.zeros(3, 8, device="meta"), ValueError, "on a CUDA GPU or the CPU"),
        (torch.zeros(3, 8).to_sparse(), ValueError, "must be a dense tensor"),
        (torch._neg_view(torch.ones(3, 8)), ValueError, "negation bit.*resolve_neg"),
        (torch._neg_view(torch.ones(3, 8)).as_subclass(WithoutTable), ValueError, "negation bit"),
        (torch.ones(3, 8, dtype=torch.cfloat).conj(), TypeError, "has the dtype torch.complex64"),
        (torch._efficientzerotensor(3, 8), ValueError, "has a null address"),
    ],
)
def test_a_bad_argument_is_named_before_anything_runs(scale, x, error, message):
    y = np.ones((3, 8), np.float32)
    with pytest.raises(error, match=f"argument 'x' .*{message}"):
        scale(x, y, 2)
    assert y.all()


@pytest.mark.parametrize("wrap", [np.asarray, Foreign])
def test_a_read_only_array_may_be_read_but_not_written(scale, wrap):
    x, y = make()
    x.flags.writeable = False
    scale(wrap(x), y, 2)
    np.testing.assert_array_equal(y, 2 * x)
    with pytest.raises(ValueError, match="argument 'y' is read-only"):
        scale(y, wrap(x), 2)


def test_a_copy_may_be_read_but_not_written(scale):
    x, y = make()
    scale(Copying(x), y, 2)
    np.testing.assert_array_equal(y, 2 * x)
    with pytest.raises(ValueError, match="argument 'y' is read-only"):
        scale(x, Copying(y), 2)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_an_op_never_drops_a_lazy_sign():
    a = torch.ones(8, 8, dtype=torch.float16)
    b = torch.view_as_complex(torch.ones(8, 8, 2, dtype=torch.float16)).conj().imag
    with pytest.raises(ValueError, match="argument 'b' has PyTorch's negation bit"):
        ops.matmul(a, b)
    assert (ops.matmul(a, b.resolve_neg()) == -8).all()


def test_a_finding_raises_only_where_checks_are_on(scale):
    x, y = make()
    rows_overlap = np.lib.stride_tricks.as_strided(y, strides=(0, 4))
    with tr.emulate(check=False):
        scale(x, rows_overlap, 1)
    with tr.emulate(), pytest.raises(tr.CheckError, match=r"scale.ptx:\d+:\d+: error: .*race"):
        scale(x, rows_overlap, 1)


@pytest.mark.parametrize("options", [{"arch": "sm_80"}, {"sms": 0}, {"seed": -1}])
def test_emulate_refuses_bad_options(options):
    (value,) = options.values()
    with pytest.raises(ValueError, match=str(value)), tr.emulate(**options):
        pass


def test_a_host_tensor_belongs_to_the_innermost_emulator():
    info = _arrays.describe(np.zeros(1))
    with tr.emulate(sms=4):
        with tr.emulate(sms=2):
            assert (info.device.arch, info.device.sm_count) == ("sm_90a", 2)
        assert info.device.sm_count == 4


@pytest.mark.parametrize(
    ("tensor", "unit_stride", "alignment", "suits_tma"),
    [
        (torch.zeros(4, 8), 1, 16, True),
        (torch.zeros(4, 8).T, 0, 16, True),
        (torch.zeros(4, 6), 1, 8, False),
        (torch.zeros(1, 5), 1, 16, True),
        (torch.zeros(4, 8)[:, 1:], 1, 4, False),
        (torch.zeros(4, 8)[:, ::2], None, 8, False),
        (torch.zeros(4, 0), 1, 16, True),
        (np.zeros((4, 8))[::-1], 1, 16, False),
    ],
)
def test_describe(tensor, unit_stride, alignment, suits_tma):
    info = _arrays.describe(tensor)
    assert (info.unit_stride, info.alignment, info.suits_tma) == (unit_stride, alignment, suits_tma)


@pytest.mark.parametrize("like", [np.zeros(1), torch.zeros(1)])
@pytest.mark.parametrize("dtype", ["bf16", "e4m3", "e5m2", "f32", "i64"])
def test_a_result_is_of_the_inputs_kind(like, dtype):
    result = _arrays.empty((3, 16), dtype, like)
    assert type(result) is type(like)
    assert _arrays.describe(result)[:5] == (dtype, (3, 16), (16, 1), 1, 16)
    assert _arrays.get_dtype_name(result.dtype) == dtype


def test_importing_loads_no_array_library():
    code = "import sys, truchet; assert not {'numpy', 'torch'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)
