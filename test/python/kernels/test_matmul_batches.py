"""ops.matmul's batches, vectors and `out`, and ops.precompile."""

import ml_dtypes
import numpy as np
import pytest
import truchet as tr
from truchet import _kernel, kernels, ops

F16 = np.float16


@pytest.fixture(autouse=True)
def emulator(request):
    with tr.emulate(getattr(request, "param", "sm_90a"), strict=True, sms=4):
        yield


@pytest.fixture
def launches(monkeypatch):
    """The shape of c in each launch of a GEMM, and None for any other launch."""
    shapes = []
    call = tr.Kernel.__call__

    def record(kernel, *arguments, **constants):
        shapes.append(None if kernel is kernels.repack else tr._arrays.describe(arguments[2]).shape)
        call(kernel, *arguments, **constants)

    monkeypatch.setattr(tr.Kernel, "__call__", record)
    return shapes


def integers(*shape, dtype=F16):
    """Their products' sums are exact."""
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(dtype)


def check(a, b, **options):
    c = ops.matmul(a, b, **options)
    np.testing.assert_array_equal(c, a.astype(np.float64) @ b.astype(np.float64), strict=False)
    assert c.shape == np.matmul(a.astype(np.float32), b.astype(np.float32)).shape
    return c


@pytest.mark.parametrize(
    ("a", "b", "launched"),
    [
        ((2, 5, 24), (24, 16), (10, 16)),
        ((2, 3, 1, 24), (1, 1, 24, 16), (6, 16)),
        ((3, 5, 24), (3, 24, 16), (3, 5, 16)),
        ((2, 3, 5, 24), (2, 3, 24, 16), (6, 5, 16)),
        ((2, 3, 5, 24), (2, 1, 24, 16), (2, 15, 16)),
        ((2, 1, 5, 24), (3, 24, 16), (2, 3, 5, 16)),
        ((5, 24), (3, 24, 16), (3, 5, 16)),
        ((24,), (3, 24, 16), (3, 1, 16)),
        ((3, 5, 24), (24,), (15, 1)),
        ((24,), (24,), (1, 1)),
    ],
)
def test_a_batch_is_one_launch_with_few_modes(a, b, launched, launches):
    check(integers(*a), integers(*b))
    assert launches == [launched]


@pytest.mark.slow
@pytest.mark.parametrize("emulator", ["sm_90a", "sm_100a", "sm_120a"], indirect=True)
@pytest.mark.parametrize("options", [{"split_k": 1}, {"split_k": 3, "reduction": "serial"}])
def test_entries_of_several_ragged_tiles(options):
    check(integers(3, 130, 200), integers(3, 200, 264), **options)


@pytest.mark.slow
def test_batches_in_other_strides():
    heads = integers(2, 5, 3, 24).swapaxes(1, 2)
    check(heads, integers(24, 16))
    check(heads, heads.swapaxes(-2, -1))
    check(integers(5, 24, 8).transpose(2, 0, 1), integers(8, 24, 16)[::-1])
    check(np.broadcast_to(integers(5, 21), (3, 5, 21)), integers(3, 21, 7))
    check(integers(48)[::2], integers(24, 16))


def test_more_modes_than_a_tensor_map_has():
    check(integers(2, 1, 2, 1, 3, 8), integers(1, 2, 1, 2, 8, 8))


@pytest.mark.parametrize(
    ("a", "b"),
    [((0, 5, 8), (8, 16)), ((2, 5, 8), (2, 8, 0)), ((2, 5, 0), (2, 0, 16)), ((0,), (0,))],
)
def test_empty_modes(a, b):
    check(integers(*a), integers(*b))


@pytest.mark.parametrize(
    "cut",
    [
        lambda x: x[:2, :5, :16],
        lambda x: x[1:3, 1:6, 1:17],
        lambda x: x[:2, :16, :5].swapaxes(1, 2),
        lambda x: x[:2, 4::-1, :32:2],
        lambda x: x[:2, :5, :13],
    ],
)
def test_out_is_written_and_nothing_round_it(cut):
    frame = np.full((3, 16, 32), 99, np.float32)
    out = cut(frame)
    assert check(integers(2, 5, 24), integers(24, out.shape[-1]), out=out) is out
    out[:] = 99
    assert (frame == 99).all()


@pytest.mark.parametrize(
    ("emulator", "m", "copies"),
    [("sm_90a", 16, 0), ("sm_90a", 130, 1), ("sm_100a", 130, 0), ("sm_120a", 16, 0)],
    indirect=["emulator"],
)
def test_fp8_that_is_contiguous_along_n_is_read_in_place_where_that_is_quicker(m, copies, launches):
    a, b = (integers(*shape, dtype=ml_dtypes.float8_e4m3fn) for shape in [(m, 144), (144, 160)])
    check(a, b, out_dtype="f32")
    assert launches.count(None) == copies


SQUARE = integers(8, 8)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"a": integers(2, 8, 8), "b": integers(3, 8, 8)}, ValueError, "batches must broadcast"),
        ({"a": np.ones((), F16)}, ValueError, "must be a vector, a matrix or a batch"),
        ({"out": integers(8, 9)}, ValueError, r"'out' has shape \(8, 9\), but the result has"),
        ({"out": integers(8, 8), "out_dtype": "f32"}, TypeError, "'out' is f16, but must be f32"),
        ({"out": np.broadcast_to(integers(8), (8, 8))}, ValueError, "its elements overlap"),
        ({"a": SQUARE, "out": SQUARE}, ValueError, "'out' shares its memory with 'a'"),
    ],
)
def test_bad_arguments(changes, error, message):
    with pytest.raises(error, match=message):
        ops.matmul(**{"a": integers(8, 8), "b": integers(8, 8)} | changes)


@pytest.mark.slow
def test_after_precompile_no_call_in_the_range_compiles(monkeypatch):
    x, w, out = integers(80, 24), integers(40, 24), np.full((80, 40), 99, F16)

    def negate(sums):  # No other test has compiled this.
        return -sums

    def linear(m):
        return ops.matmul(x[:m], w.T, activation=negate, out=out[:m])

    ops.precompile(linear, range(81))
    assert (out == 99).all()
    monkeypatch.setattr(_kernel.Kernel, "_trace", lambda *_: pytest.fail("a kernel was traced"))
    for m in 1, 16, 17, 40, 65, 80:
        np.testing.assert_array_equal(linear(m), -x[:m].astype(np.float64) @ w.T)
