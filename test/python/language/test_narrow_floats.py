"""e2m1 and e8m0: their conversions against ml_dtypes, and memory with two elements in a byte."""

import ml_dtypes
import numpy as np
import pytest
import truchet as tr
from truchet import _arrays

E2M1, E8M0 = ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e8m0fnu
PAIRS = [("float4_e2m1fn_x2", "u1")]
WIDER = np.float16, ml_dtypes.bfloat16, np.float32, np.float64
FP8 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
each_way = pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
"""Without and with the instructions."""
pytestmark = pytest.mark.filterwarnings("ignore:(invalid value|overflow) encountered")


def draw_pairs(*shape):
    data = _arrays.empty(shape, "e2m1", np.empty(0))
    data.view("u1")[...] = np.random.default_rng(0).integers(0, 256, data.shape)
    return data


def get_codes(pairs):
    data = pairs.view("u1")
    return np.stack([data & 15, data >> 4], -1).reshape(*data.shape[:-1], -1)


def get_values(pairs):
    return get_codes(pairs).view(E2M1).astype("f4")


def assert_same(result, expected):
    """Bit for bit, but for the bits of a NaN."""
    result, expected = result.astype("f8"), expected.astype("f8")
    np.testing.assert_array_equal(result, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(result[numbers]), np.signbit(expected[numbers]))


def list_floats(dtype=np.float32):
    """Every bf16, which has all the ties, and both neighbours of each in `dtype`."""
    exact = np.arange(2**16, dtype="u2").view(ml_dtypes.bfloat16).astype(dtype)
    return np.concatenate([exact, *(np.nextafter(exact, dtype(end)) for end in ("inf", "-inf"))])


def round_to_e2m1(x):
    return np.where(np.isnan(x), 6, np.clip(x, -6, 6)).astype(E2M1)


def round_to_e8m0(x, rounding):
    fraction, exponent = np.frexp(np.clip(abs(x.astype("f8")), 2.0**-127, 2.0**127))
    goes_up = {"nearest": fraction >= 0.75, "up": fraction > 0.5, "down": False}[rounding]
    return np.where(np.isnan(x), 255, exponent + 126 + goes_up).astype("u1")


@tr.kernel
def convert(x, y, *, size=1024, rounding="nearest"):
    n = tr.grid(x.tiled(size).grid[0])
    with tr.role("all"):
        y.tiled(size)[n] = tr.load(x.tiled(size)[n]).to(y.dtype, rounding=rounding)


@each_way
@pytest.mark.parametrize("dtype", [*WIDER, *FP8, np.int32])
def test_e2m1_widens_exactly(arch, dtype):
    x, y = draw_pairs(3002), np.zeros(3002, dtype)
    with tr.emulate(arch):
        convert(x, y)
    assert_same(y, get_values(x).astype(dtype))


@each_way
@pytest.mark.parametrize("dtype", WIDER)
def test_e8m0_widens(arch, dtype):
    x, y = np.arange(256, dtype="u1").view(E8M0), np.zeros(256, dtype)
    with tr.emulate(arch):
        convert(x, y)
    assert_same(y, x.astype("f8").astype(dtype))


@each_way
def test_floats_round_to_e2m1(arch):
    x = list_floats()
    y = np.zeros(len(x) // 2, PAIRS)
    with tr.emulate(arch, check=False):
        convert(x, y)
    np.testing.assert_array_equal(get_codes(y), round_to_e2m1(x).view("u1"))


@each_way
def test_f64_rounds_once(arch):
    x, y = np.array([2.5, 2.5 + 1e-12, 0.75 - 1e-12, 1e300]), np.zeros(2, PAIRS)
    scales = np.zeros(4, E8M0)
    with tr.emulate(arch):
        convert(x, y)
        convert(np.array([2, 2 + 1e-12, 1e-300, 1e300]), scales, rounding="up")
    assert get_values(y).tolist() == [2, 3, 0.5, 6]
    assert scales.view("u1").tolist() == [128, 129, 0, 254]


@each_way
@pytest.mark.parametrize("rounding", ["nearest", "up", "down"])
def test_floats_round_to_e8m0(arch, rounding):
    x = list_floats()
    y = np.zeros(len(x), E8M0)
    with tr.emulate(arch, check=False):
        convert(x, y, rounding=rounding)
    np.testing.assert_array_equal(y.view("u1"), round_to_e8m0(x, rounding))
    if rounding == "nearest":
        in_range = (x >= 2.0**-126) & (x <= 2.0**127)
        np.testing.assert_array_equal(y[in_range].view("u1"), x[in_range].astype(E8M0).view("u1"))


@each_way
def test_constants_and_scalars_round_as_tiles_do(arch):
    numbers = [0.0, -0.0, 0.25, 0.75, -2.5, 3.0, 5.0, 7.0, 1e-39, 1e-38, 3e38, -np.inf, np.nan]

    @tr.kernel
    def fold(x, out):
        with tr.role("all", warps=1):
            for i, number in enumerate(numbers):
                for j, form in enumerate([number, tr.f32(number), tr.load(x[i])]):
                    out[0, j, i] = tr.e2m1(form).to(tr.f32)
                    out[1, j, i] = tr.e8m0(form).to(tr.f32)

    x, out = np.array(numbers, "f4"), np.zeros((2, 3, len(numbers)), "f4")
    with tr.emulate(arch):
        fold(x, out)
    assert_same(out[0], np.tile(round_to_e2m1(x), (3, 1)))
    assert_same(out[1], np.tile(round_to_e8m0(x, "nearest").view(E8M0), (3, 1)))


def test_the_host_rounds_a_scale_as_the_device_does():
    @tr.kernel
    def put(out, scale: tr.e8m0):
        with tr.role("all", warps=1):
            out[0] = scale

    out = np.zeros(1, E8M0)
    for number in 0.0, -3.0, 2.9, 1e-38, 3e38, np.inf, np.nan:
        with tr.emulate():
            put(out, number)
        assert out.view("u1") == round_to_e8m0(np.array(number), "nearest")


@pytest.mark.parametrize(("dtype", "most"), [("bf16", 10), ("f16", 8), ("e4m3", 4)])
def test_hopper_widens_a_word_by_a_few_permutations(dtype, most):
    @tr.kernel
    def widen(x, y):
        tr.require(x.shape[0] % 1024 == 0, "x must be whole tiles")
        tr.require_shape(y, x.shape)
        with tr.role("all"):
            y[:1024] = tr.load(x[:1024]).to(y.dtype)

    with tr.emulate("sm_90a"):
        ptx = widen.compile(x="e2m1[1024]", y=f"{dtype}[1024]").ptx
    assert 0 < ptx.count("prmt.b32") <= most
    assert "bfe" not in ptx and ptx.count("shr.") <= 4


@pytest.mark.parametrize(("pairs", "permutes"), [("neighbours", 0), ("rows", 4)])
def test_8_bit_floats_are_widened_straight_from_their_words(pairs, permutes):
    @tr.kernel(static={"x": [0, 1], "y": [0, 1]})
    def widen(x, y):
        with tr.role("all", warps=1):
            values = ((4, 2), (2, 1)) if pairs == "neighbours" else ((2, 4), (1, 2))
            layout = tr.layout.Layout((32, values[0]), (8, values[1]))
            y[:, :] = tr.load(x, layout=layout).to(tr.f16)

    bits = np.random.default_rng(0).permutation(256).astype(np.uint8)
    x, y = bits.view(ml_dtypes.float8_e4m3fn).reshape(2, 128), np.zeros((2, 128), np.float16)
    with tr.emulate("sm_90a"):
        widen(x, y)
        ptx = widen.compile(x, y).ptx
    np.testing.assert_array_equal(y, x.astype(np.float16))
    assert ptx.count("cvt.rn.f16x2.e4m3x2") == 4
    assert "shl.b16" not in ptx and ptx.count("prmt.b32") <= 2 * permutes


@each_way
def test_tma_moves_ragged_tiles_through_a_ring(arch):
    @tr.kernel
    def relay(x, y, values):
        sources, targets = x.tiled(16, 256), y.tiled(16, 256)
        m = tr.grid(sources.grid[0])
        ring = tr.ring(2, x=sources.tile)
        out = tr.shared(sources.tile)
        with tr.role("load", warps=1):
            for n in range(sources.grid[1]):
                ring.send(sources[m, n])
        with tr.role("store"):
            for n in range(sources.grid[1]):
                tile = ring.receive()
                values.tiled(16, 256)[m, n] = tile.to(tr.bf16)
                tr.copy(tile, out)
                tr.copy(out, targets[m, n])

    x = draw_pairs(20, 608)
    y, values = np.zeros_like(x), np.zeros((20, 608), ml_dtypes.bfloat16)
    with tr.emulate(arch):
        relay(x, y, values)
    assert_same(values, get_values(x))
    np.testing.assert_array_equal(y, x)


def test_tma_takes_slices():
    @tr.kernel
    def cut(x, y, rows: int):
        buffer = tr.shared(tr.tile(tr.e2m1, 8, 128))
        with tr.role("all"):
            tr.copy(x[:rows, :166].tiled(8, 128)[0, 1], buffer)
            y[:8, :128] = tr.load(buffer).to(tr.f32)

    x, y, expected = draw_pairs(8, 256), np.ones((8, 128), "f4"), np.zeros((8, 128))
    with tr.emulate():
        cut(x, y, 5)
    expected[:5, :38] = get_values(x)[:5, 128:166]
    assert_same(y, expected)


REARRANGED = {
    "transposed": (lambda x: tr.load(x[:64, :64]).T, lambda x: x[:64, :64].T),
    "a transposed view": (lambda x: tr.load(x.T[:64, :32]), lambda x: x.T[:64, :32]),
    "odd slices": (lambda x: tr.load(x[:16, :64])[3:, 5:27], lambda x: x[3:16, 5:27]),
    "reversed": (lambda x: tr.load(x[:8, :64])[:, ::-1], lambda x: x[:8, 63::-1]),
    "padded": (lambda x: tr.load(x[:7, 2:52]), lambda x: x[:7, 2:52]),
    "one byte": (lambda x: tr.load(x[3:4, 6:8]), lambda x: x[3:4, 6:8]),
    "gathered": (lambda x: tr.load(x[tr.arange(8) * 3, :64]), lambda x: x[:24:3, :64]),
    "reshaped": (lambda x: tr.load(x.reshape(-1, 32)[4:12]), lambda x: x.reshape(-1, 32)[4:12]),
    "through bytes": (
        lambda x: (tr.load(x[:8, :64]).bits(tr.u8) ^ 0x88).bits(tr.e2m1),
        lambda x: x[:8, :64] ^ 8,
    ),
    "through words": (
        lambda x: (tr.load(x[:8, :64]).bits(tr.u32) >> 4).bits(tr.e2m1)[:, ::8],
        lambda x: x[:8, 1:64:8],
    ),
}


@pytest.mark.parametrize("name", REARRANGED)
def test_no_layout_parts_a_byte(name):
    read, model = REARRANGED[name]

    @tr.kernel
    def rearrange(x, y):
        with tr.role("all"):
            tile = read(x)
            y[: tile.shape[0], : tile.shape[1]] = tile

    x = draw_pairs(64, 128)
    expected = model(get_codes(x))
    y = np.zeros((64, 32), PAIRS)
    with tr.emulate():
        rearrange(x, y)
    np.testing.assert_array_equal(
        get_codes(y), np.pad(expected, [(0, 64 - n) for n in expected.shape])
    )


def test_pytorch_packs_along_the_contiguous_mode():
    import torch

    @tr.kernel
    def widen(x, scales, y):
        tr.require_shape(y, x.shape)
        with tr.role("all"):
            y[:32, :32] = tr.load(x[:32, :32]).to(tr.f32) * tr.load(scales[0]).to(tr.f32)

    x = draw_pairs(6, 20)
    pairs = torch.from_numpy(x.view("u1")).view(torch.float4_e2m1fn_x2)
    scales = torch.tensor([4.0]).to(torch.float8_e8m0fnu)
    y, transposed = torch.zeros(6, 20), torch.zeros(20, 6)
    with tr.emulate():
        widen(pairs, scales, y)
        widen(pairs.T, scales, transposed)
        with pytest.raises(ValueError, match="holds pairs of e2m1, so it must have a mode of str"):
            widen(pairs[:, ::2], scales, y)
    assert_same(y.numpy(), 4 * get_values(x))
    assert_same(transposed.numpy(), 4 * get_values(x).T)


def test_a_byte_an_element_is_refused():
    with tr.emulate(), pytest.raises(TypeError, match="gives each e2m1 a byte"):
        convert(np.zeros(8, E2M1), np.zeros(8, "f4"))


def test_a_file_has_a_byte_an_element(command, tmp_path):
    (tmp_path / "k.py").write_text(
        "import truchet as tr\n"
        "@tr.kernel(example={'y': 'e2m1[16]'})\n"
        "def negate(x, y):\n"
        "    with tr.role('all'):\n"
        "        y[:16] = (-tr.load(x[:16]).to(tr.f16)).to(tr.e2m1)\n"
    )
    np.save(tmp_path / "x.npy", np.arange(16, dtype="u1").view(E2M1))
    command("run", "k.py", "--emulate", "--arg", "x=e2m1:x.npy", "--save", "y=y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy").view("u1"), np.arange(16) ^ 8)


REFUSED = {
    "one element is not a whole byte": lambda x, n: tr.load(x[0, 0]),
    "does not hold both halves": lambda x, n: tr.load(x[:8, 0]),
    "may start inside a byte": lambda x, n: tr.load(x[0, n : n + 8]),
    "ends inside a byte": lambda x, n: tr.load(x[0, :7]),
    "an edge may cut a byte": lambda x, n: tr.load(x[0, :n].tiled(8)[0]),
    "e2m1 has no \\+": lambda x, n: tr.load(x[0, :8]) + 1,
    "no integer is as narrow": lambda x, n: tr.load(x[0, :8]).bits(),
    "only a float converts to e8m0": lambda x, n: n.to(tr.e8m0),
    "only a conversion to e8m0 takes": lambda x, n: n.to(tr.f16, rounding="up"),
    "the rounding must be one of": lambda x, n: tr.f32(n).to(tr.e8m0, rounding="odd"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(message):
    read = REFUSED[message]

    @tr.kernel
    def misuse(x, y, n: int):
        with tr.role("all"):
            y[0] = (tr.zeros((1,)) + read(x, n).to(tr.f32)).sum()

    with tr.emulate(), pytest.raises(tr.CompileError, match=f"test_narrow_floats.py.*{message}"):
        misuse.compile(x="e2m1[8,64]", y="f32[1]", n=2)
