"""Unsigned integers and tensors of conditions, against NumPy and Python's integers."""

import itertools

import numpy as np
import pytest
import truchet as tr
from elementwise import NUMPY_NAMES, assert_computes, get_refusal
from ml_dtypes import bfloat16

UNSIGNED = [tr.u8, tr.u16, tr.u32, tr.u64]
RANDOM = np.random.default_rng(0)


def draw(dtype, *shape):
    name = NUMPY_NAMES[dtype]
    return RANDOM.integers(np.iinfo(name).min, np.iinfo(name).max, shape, name, endpoint=True)


def corners(dtype):
    """Every pair of eight values."""
    top = 2**dtype.bits
    values = (0, 1, 3, dtype.bits, top // 2 - 1, top // 2, top - 2, top - 1)
    pairs = np.array(list(itertools.product(values, repeat=2)), f"uint{dtype.bits}")
    return pairs.T.copy().view(NUMPY_NAMES[dtype])


def model(function, dtype, *arrays):
    """A function of Python's integers, wrapped."""
    rows = zip(*(x.tolist() for x in arrays), strict=True)
    exact = [function(*row) % 2**dtype.bits for row in rows]
    return np.array(exact, f"uint{dtype.bits}").view(NUMPY_NAMES[dtype])


def operate(a, b):
    return a + b, a - b, a * b, a // b, a % b, a << b, a >> b, a < b, a <= b, a > b, a >= b, -a, ~a


@pytest.mark.parametrize("dtype", UNSIGNED, ids=str)
def test_operators(dtype):
    a, b = corners(dtype)
    with np.errstate(all="ignore"):
        results = [*operate(a, b), np.maximum(a, b), np.minimum(a, b), a, a // 4, a - a % 4]
    results.append(model(lambda a, b: -(-a // b) if b else 0, dtype, a, b))

    def function(a, b):
        return *operate(a, b), tr.max(a, b), tr.min(a, b), abs(a), a // 4, a & ~3, tr.cdiv(a, b)

    assert_computes(function, [a, b], results)


@pytest.mark.parametrize("dtype", [tr.u8, tr.u64], ids=str)
def test_constants_fold_to_what_the_device_computes(dtype):
    top = 2**dtype.bits - 1
    pairs = [(top, 0), (top, 1), (top - 1, top), (top, dtype.bits), (0, top)]

    def everything(a, b):
        values = (*operate(a, b), tr.max(a, b), tr.cdiv(a, b), tr.mulhi(a, b), a.to(tr.bf16))
        return [x.to(dtype) for x in values]

    @tr.kernel
    def both(given, folded, computed):
        with tr.role("main", warps=1):
            for row, pair in enumerate(pairs):
                for column, x in enumerate(everything(*map(dtype, pair))):
                    folded[row, column] = x
            for row in tr.range(len(pairs)):
                for column, x in enumerate(everything(*(tr.load(given[row, i]) for i in (0, 1)))):
                    computed[row, column] = x

    folded, computed = np.zeros((2, len(pairs), 17), NUMPY_NAMES[dtype])
    both(np.array(pairs, folded.dtype), folded, computed)
    assert computed.any()
    np.testing.assert_array_equal(folded, computed)


@pytest.mark.parametrize("dtype", [tr.u8, tr.i16, tr.u32, tr.i32, tr.u64, tr.i64], ids=str)
def test_high_product_and_logical_shift(dtype):
    a, b = corners(dtype)
    top = 2**dtype.bits
    results = [
        model(lambda a, b: a * b >> dtype.bits, dtype, a, b),
        model(lambda a, b: a % top >> min(b % top, 64), dtype, a, b),
        model(lambda a: a % top >> 1, dtype, a),
    ]

    def function(a, b):
        return tr.mulhi(a, b), tr.shift_right_logical(a, b), tr.shift_right_logical(a, 1)

    assert_computes(function, [a, b], results)


@pytest.mark.parametrize("dtype", UNSIGNED, ids=str)
def test_conversions(dtype):
    top = 2**dtype.bits
    reals = [np.nan, -np.inf, -1, -0.5, 2.75, top / 2, top, np.inf]
    whole = [top // 2 if dtype is tr.u64 else 0, 0, 0, 0, 2, top // 2, top - 1, top - 1]
    a, others = corners(dtype)[1], (tr.i8, tr.i32, tr.i64, tr.u16, tr.u64, tr.f16, tr.f32, tr.f64)
    with np.errstate(over="ignore"):
        results = [a.astype(NUMPY_NAMES[other]) for other in others]
    results += [np.array(whole * 8, a.dtype)] * 3 + [a.astype(np.int8).astype(a.dtype)]

    def function(a, x):
        folded = tr.concat([tr.full(1, tr.f32(real).to(dtype)) for real in reals] * 8)
        from_reals = x.to(dtype), x.to(tr.f64).to(dtype), folded
        return *(a.to(other) for other in others), *from_reals, a.to(tr.i8).to(dtype)

    assert_computes(function, [a, np.array(reals * 8, np.float32)], results)


@pytest.mark.parametrize("dtype", UNSIGNED, ids=str)
def test_reductions_and_scans(dtype):
    x = draw(dtype, 2, 250)
    results = [
        x.max(1),
        x.min(1),
        x.sum(1, x.dtype),
        x.cumsum(1, x.dtype),
        x.argmax(1).astype("i4"),
    ]

    def function(x):
        return x.max(1), x.min(1), x.sum(1), x.cumsum(1), x.argmax(1)

    assert_computes(function, [x], results, warps=4)


def test_scalars_and_the_host():
    @tr.kernel
    def scalars(out, a: tr.u8, b: tr.u32, c: tr.u64, flag: tr.i1):
        tr.require(b > 2**31, "b is large")
        block = tr.grid((b >> 30).to(tr.i32))
        with tr.role("main", warps=1):
            out[block] = tr.where(flag, a.to(tr.u64) + b.to(tr.u64) + (c >> 1), 2**64 - 1)

    out = np.zeros(4, np.uint64)
    scalars(out, 255, 2**32 - 1, 2**64 - 1, True)
    assert out.tolist() == [255 + 2**32 - 1 + 2**63 - 1] * 3 + [0]
    scalars(out, 0, 2**31 + 1, 0, False)
    assert out[0] == 2**64 - 1
    for arguments, message in [
        ((0, 5, 0, True), "b is large"),
        ((256, 2**31, 0, True), "'a' is 256, but must fit in u8"),
        ((0, 2**31, -1, True), "'c' is -1, but must fit in u64"),
        ((0, 2**31, 2**64, True), "must fit in u64"),
        ((0, 2**31, 0, 2), "'flag' is 2, but must fit in i1"),
    ]:
        with pytest.raises(ValueError, match=message):
            scalars(out, *arguments)


@pytest.mark.parametrize("dtype", [tr.u32, tr.u64], ids=str)
def test_atomics_and_tma_reductions(dtype):
    @tr.kernel
    def combine(x, atomically, by_tma):
        buffer = tr.shared(tr.tile(dtype, 64))
        scratch = tr.workspace(dtype, 64, zeroed=True)
        with tr.role("main", warps=1):
            tr.copy(x[:64], buffer)
            for row, operation in enumerate(("min", "max", "add")):
                tr.atomic(operation, atomically[row, :64], tr.load(buffer))
                tr.copy(buffer, by_tma[row, :64], reduce=operation)
            tr.copy(buffer, scratch, reduce="max")
            by_tma[3, :64] = scratch

    x, before = draw(dtype, 64), draw(dtype, 4, 64)
    atomically, by_tma = before.copy(), before.copy()
    combine(x, atomically, by_tma)
    expected = [np.minimum(before[0], x), np.maximum(before[1], x), before[2] + x]
    np.testing.assert_array_equal(atomically[:3], expected)
    np.testing.assert_array_equal(by_tma, [*expected, x])


@pytest.mark.parametrize("dtype", UNSIGNED, ids=str)
def test_indices(dtype):
    @tr.kernel
    def look_up(table, indices, out):
        with tr.role("main", warps=1):
            out[0, :32] = table[tr.load(indices[:32])]
            for i in range(2):
                out[1, i] = tr.load(table[tr.load(indices[i])])
            if dtype.bits >= 32:
                start = tr.load(indices[0])
                out[2, :32] = table[start : start + 32]

    table, out = np.arange(1, 241, dtype=np.int32), np.zeros((3, 32), np.int32)
    beyond = 2 ** (dtype.bits - 1) + (0 if dtype.bits > 8 else 120)
    look_up(table, np.array([200, beyond] * 16, NUMPY_NAMES[dtype]), out)
    assert out[0].tolist() == [201, 0] * 16
    assert out[1, :2].tolist() == [201, 0]
    assert dtype.bits < 32 or (out[2] == table[200:232]).all()


def test_printing(capfd):
    @tr.kernel
    def show(a: tr.u8, b: tr.u64, c: tr.i8):
        with tr.role("main", warps=1):
            tr.print("scalars", a, b, c)
            tr.print("tile", (tr.arange(2) - 1).to(tr.u32))

    show(200, 2**64 - 1, -3)
    text = capfd.readouterr().out
    assert f"scalars 200 {2**64 - 1} -3" in text
    assert f"tile[0] = {2**32 - 1}" in text


def test_tensors_of_conditions():
    @tr.kernel
    def masked(mask, x, out, inverse):
        assert mask.dtype is tr.i1
        buffer = tr.shared(tr.tile(mask.dtype, 16, 64))
        with tr.role("main", warps=1):
            tr.copy(mask[:16, :64], buffer)
            out[:16, :64] = tr.where(tr.load(buffer), tr.load(x[:16, :64]), 0)
            buffer[:] = ~tr.load(mask[:16, :64])
            tr.copy(buffer, inverse[:16, :64])
            if tr.load(mask[0, 0]):
                inverse[0, 0] = True

    raw = RANDOM.choice(np.array([0, 1, 2, 128], np.uint8), (10, 48))
    raw[0, 0] = 2
    x = RANDOM.standard_normal(raw.shape).astype(bfloat16)
    out, inverse = np.zeros_like(x), np.zeros(raw.shape, bool)
    masked(raw.view(bool), x, out, inverse)
    np.testing.assert_array_equal(out, np.where(raw != 0, x, 0))
    raw[0, 0] = 0
    np.testing.assert_array_equal(inverse.view(np.uint8), raw == 0)


def test_a_bundle_keeps_the_types(tmp_path):
    @tr.kernel
    def exceeds(x, out, limit: tr.u32):
        with tr.role("main", warps=1):
            out[:32] = tr.load(x[:32]) > limit

    x, out = draw(tr.u32, 32), np.zeros(32, bool)
    exceeds.compile(x, out, 0).save(tmp_path / "exceeds.bundle")
    loaded = tr.load_bundle(tmp_path / "exceeds.bundle")
    loaded(x, out, 3 * 2**30)
    np.testing.assert_array_equal(out, x > 3 * 2**30)
    with pytest.raises(TypeError, match="has type i32, but must have type u32"):
        loaded(x.view(np.int32), out, 0)


@pytest.mark.parametrize(
    ("function", "dtype", "message"),
    [
        (lambda x: x + -1, tr.u8, "-1 does not fit u8; convert to a signed type with .to"),
        (lambda x: x < x.to(tr.i32), tr.u32, "the operands of < are u32 and i32"),
        (lambda x: tr.mma(x, x.T), tr.u16, "signed integers and operands of u8, not u16"),
        (lambda x: tr.mulhi(x, x), tr.f32, "tr.mulhi needs integers, not f32"),
        (lambda x: tr.mulhi(3, 5), tr.u32, "depends on a width, which Python's integers lack"),
        (lambda x: tr.shift_right_logical(x, 32), tr.i32, "a shift of i32 must be at most 31"),
    ],
)
def test_misuse(function, dtype, message):
    assert message in get_refusal(function, dtype)


def test_the_command_names_the_types(command, tmp_path):
    source = tmp_path / "exceeds.py"
    source.write_text(
        "import truchet as tr\n"
        "@tr.kernel\n"
        "def exceeds(x, out, limit):\n"
        "    with tr.role('main', warps=1):\n"
        "        out[:2] = tr.load(x[:2]) > limit\n"
    )
    arguments = ["x=u32[2]=5,0xffffffff", "out=bool[2]=1,0", "limit=u32:0x80000000"]
    options = [word for argument in arguments for word in ("--arg", argument)]
    saved = tmp_path / "out.npy"
    command("run", source, *options, "--save", f"out={saved}")
    np.testing.assert_array_equal(np.load(saved), [False, True], strict=True)
