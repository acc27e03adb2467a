"""What requirements, grids and loops teach the compiler, and what they must not."""

import operator
import random
import re

import numpy as np
import pytest
import truchet as tr

MOST = 2**31 - 1


def integers(*shape, dtype=np.float16):
    return np.random.default_rng(shape).integers(-9, 10, shape).astype(dtype)


def padded(rows, columns):
    """A tensor with aligned rows, and the ones that surround it."""
    whole = np.ones((rows + 40, 1024), np.float16)
    return whole[:rows, :columns], whole


def count(pattern, kernel, *arguments, **constants):
    return len(re.findall(pattern, kernel.compile(*arguments, **constants).ptx))


def get_remarks(kind, kernel, *arguments, **constants):
    remarks = kernel.report(*arguments, **constants)["remarks"]
    return [remark["message"] for remark in remarks if remark["kind"] == kind]


NARROW = r"(?:ld|st)\.global\.[bu]16"
PREDICATED = r"@%p\d+ (?:ld|st)\.global"


def nothing(x, y):
    pass


def multiples(x, y):
    tr.require(x.shape[1] % 8 == 0 and y.shape[1] % 8 == 0, "whole vectors")


def asserted(x, y):
    assert y.shape[1] == x.shape[1]
    assert x.shape[1] & 7 == 0


def whole_tiles(x, y):
    tr.require_shape(y, x.shape)
    tr.require(x.shape[0] % 32 == 0 and x.shape[1] % 192 == 0, "whole tiles")


def larger(x, y):
    tr.require(x.shape[0] % 32 == 0 and x.shape[1] % 192 == 0, "whole tiles")
    tr.require(y.shape[0] >= x.shape[0] and y.shape[1] >= x.shape[1], "room")


def unrelated(x, y):
    for tensor in x, y:
        tr.require(tensor.shape[0] % 32 == 0 and tensor.shape[1] % 192 == 0, "whole tiles")


@tr.kernel
def triple(x, y, *, given, work="grid", cluster=None):
    given(x, y)
    x, y = x.tiled(32, 192), y.tiled(32, 192)
    if work == "grid":
        places = [tr.grid(x.grid, cluster=cluster)]
    elif work == "loop":
        row = tr.grid(x.grid[0])
    else:
        places = tr.persistent(x.grid, cluster=cluster)
    with tr.role("all"):
        if work == "loop":
            for n in range(x.grid[1]):
                y[row, n] = tr.load(x[row, n]) * 3
        else:
            for m, n in places:
                y[m, n] = tr.load(x[m, n]) * 3


def check_triple(x_shape, y_shape, **constants):
    (x, _), (y, whole) = padded(*x_shape), padded(*y_shape)
    x[:] = integers(*x_shape)
    expected = whole.copy()
    rows, columns = np.minimum(x_shape, y_shape)
    expected[:rows, :columns] = x[:rows, :columns] * 3
    triple(x, y, **constants)
    np.testing.assert_array_equal(whole, expected)
    return x, y


@pytest.mark.parametrize("given", [nothing, multiples, asserted])
def test_whole_vectors_need_no_narrow_path(given):
    x, y = check_triple((40, 200), (40, 200), given=given)
    remarks = get_remarks("edge", triple, x, y, given=given)
    assert bool(count(NARROW, triple, x, y, given=given)) == bool(remarks) == (given is nothing)
    assert given is not nothing or "tr.require(x.shape[1] % 8 == 0, ...)" in remarks[0]


@pytest.mark.parametrize(
    ("given", "work"),
    [(whole_tiles, "grid"), (whole_tiles, "loop"), (whole_tiles, "persistent"), (larger, "grid")],
)
def test_whole_tiles_need_no_predicates(given, work):
    x, y = check_triple((96, 384), (96, 384), given=given, work=work)
    assert count(PREDICATED, triple, x, y, given=given, work=work) == 0


@pytest.mark.parametrize("work", ["grid", "persistent"])
def test_a_cluster_may_overhang_whole_tiles(work):
    check_triple((96, 576), (96, 576), given=whole_tiles, work=work, cluster=(2, 2))


def test_a_tensor_may_be_smaller_than_the_grid():
    check_triple((96, 384), (64, 192), given=unrelated)


def test_what_the_code_relies_on_is_checked():
    x, y = padded(96, 200)[0], padded(96, 200)[0]
    with pytest.raises(ValueError, match="whole tiles"):
        triple(x, y, given=whole_tiles)


def test_a_required_offset_is_aligned():
    @tr.kernel
    def shift(x, y, start, *, is_known):
        multiples(x, y)
        if is_known:
            tr.require(start % 16 == 0, "aligned")
        with tr.role("all"):
            y[:32, :128] = tr.load(x[:32, start // 2 : start // 2 + 128])

    x, y = integers(32, 256), integers(32, 128)
    shift(x, y, 48, is_known=True)
    np.testing.assert_array_equal(y, x[:, 24:152])
    assert count(NARROW, shift, x, y, 48, is_known=True) == 0
    assert count(NARROW, shift, x, y, 48, is_known=False) > 0
    with pytest.raises(ValueError, match="aligned"):
        shift(x, y, 40, is_known=True)


def test_a_mask_that_is_always_true_goes():
    @tr.kernel
    def masked(x, *, is_known):
        if is_known:
            tr.require(x.shape[0] % 512 == 0, "whole tiles")
        tiles = x.tiled(512)
        i = tr.grid(tiles.grid[0])
        with tr.role("all"):
            inside = i * 512 + tr.arange(512) < x.shape[0]
            tiles[i] = tr.where(inside, tr.load(tiles[i]) + 1, 7)

    x = np.zeros(1024, np.int32)
    masked(x, is_known=True)
    assert (x == 1).all()
    assert count("selp", masked, x, is_known=True) == 0 < count("selp", masked, x, is_known=False)


def wrap(value):
    return (value + 2**31) % 2**32 - 2**31


# Each looks as if `0 <= a <= b` decided it. Beside it is what the device computes.
TRAPS = [
    (lambda a, b: b + 1 > a, lambda a, b: wrap(b + 1) > a),
    (lambda a, b: a * 2 <= b * 2, lambda a, b: wrap(a * 2) <= wrap(b * 2)),
    (lambda a, b: b * 3 % 3 == 0, lambda a, b: wrap(b * 3) % 3 == 0),
    (lambda a, b: (b + 5) // 4 >= a // 4, lambda a, b: wrap(b + 5) // 4 >= a // 4),
    (lambda a, b: tr.cdiv(b, 8) * 8 >= b, lambda a, b: wrap(-(-b // 8) * 8) >= b),
    (lambda a, b: 100 // tr.min(a, 5) >= 20, lambda a, b: a > 0),
    (lambda a, b: b % a < a, lambda a, b: a > 0),
    (lambda a, b: 1 << tr.min(a, 40) > 0, lambda a, b: a < 31),
]


def test_arithmetic_still_wraps():
    @tr.kernel
    def decide(out, a, b):
        tr.require(a >= 0 and a <= b, "in order")
        with tr.role("all", warps=1):
            for place, (question, _) in enumerate(TRAPS):
                out[place] = question(a, b).to(tr.i32)
            # Two elements of one tile are not one value.
            index = tr.arange(32)
            out[len(TRAPS)] = (index[:, None] <= index[None, :]).to(tr.i32).sum()

    out = np.zeros(len(TRAPS) + 1, np.int32)
    for a, b in [(0, 0), (0, MOST), (3, 2**30), (35, MOST - 2), (MOST, MOST), (7, 9)]:
        decide(out, a, b)
        assert out.tolist() == [answer(a, b) for _, answer in TRAPS] + [32 * 33 // 2]


OPERATORS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (operator.and_, operator.and_),
    (operator.xor, operator.xor),
    (operator.floordiv, lambda a, b: a // b if b else 0),
    (operator.mod, lambda a, b: a % b if b else 0),
    (tr.cdiv, lambda a, b: -(-a // b) if b else 0),
    (tr.min, min),
    (tr.max, max),
]
COMPARISONS = [operator.lt, operator.le, operator.eq, operator.ne]
NUMBERS = [1, 2, 3, 4, 7, 8, 24, 64, 2**16, 2**30]


def draw_term(rng, depth):
    """The place of a variable, or an operator's with its two operands."""
    if depth == 0:
        return rng.randrange(4)
    right = (rng.choice(NUMBERS),) if rng.random() < 0.7 else draw_term(rng, depth - 1)
    return rng.randrange(len(OPERATORS)), draw_term(rng, depth - 1), right


def evaluate(term, variables, on_device):
    if isinstance(term, int):
        return variables[term]
    if len(term) == 1:
        return term[0]
    device, host = OPERATORS[term[0]]
    operands = [evaluate(operand, variables, on_device) for operand in term[1:]]
    return device(*operands) if on_device else wrap(host(*operands))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_random_comparisons_keep_their_answers(seed):
    rng = random.Random(seed)
    questions = [
        (rng.randrange(4), draw_term(rng, rng.randrange(4)), draw_term(rng, rng.randrange(3)))
        for _ in range(150)
    ]

    def ask(variables, on_device):
        return [
            COMPARISONS[kind](*(evaluate(side, variables, on_device) for side in sides))
            for kind, *sides in questions
        ]

    @tr.kernel
    def decide(out, a, b, c):
        tr.require(a >= 0 and a % 24 == 0 and a <= b and c % 8 == 0, "as promised")
        with tr.role("all", warps=1):
            for i in range(a, b, 2**30):
                for place, answer in enumerate(ask([a, b, c, i], on_device=True)):
                    out[place] = answer.to(tr.i32)

    out = np.zeros(len(questions), np.int32)
    for a in 0, 24, 2**30 + 8, MOST - 7:
        for b in a + 1, a + 7, MOST:
            for c in 0, 64, -8, MOST - 7, -MOST - 1:
                decide(out, a, b, c)
                assert out.tolist() == ask([a, b, c, range(a, b, 2**30)[-1]], on_device=False)


def test_a_carried_value_is_not_its_loop_s_counter():
    @tr.kernel
    def walk(x, y, n):
        tr.require(n <= 64, "few trips")
        with tr.role("all", warps=1):
            start = 1
            for i in range(8, n, 8):
                y[i, :256] = tr.where(start < 8, tr.load(x[start : start + 256]), 0)
                start += 4

    x, y = integers(300), np.ones((32, 256), np.float16)
    walk(x, y, 32)
    np.testing.assert_array_equal(y[8::8], [x[1:257], x[5:261], np.zeros(256)])


@tr.kernel
def gather(x, rows, y, start, *, step):
    buffer = tr.shared(tr.tile(tr.f16, 64, 64))
    with tr.role("all"):
        tr.copy(x[tr.load(rows[:64]), start * step : start * step + 64], buffer)
        y[:64, :64] = tr.load(buffer)


@pytest.mark.parametrize(
    ("length", "pitch", "step", "moved"),
    [(77, 80, 8, 16), (76, 76, 8, 8), (77, 77, 8, 2), (77, 80, 2, 4), (77, 80, 1, 2)],
)
def test_a_gather_fills_with_zeros_beyond_a_row(length, pitch, step, moved):
    x = integers(40, pitch)[:, :length]
    rows = np.random.default_rng(0).integers(-2, 43, 64).astype(np.int32)
    surrounded = np.pad(x, [(2, 3), (64, 128)])
    y = np.ones((64, 64), np.float16)
    for start in 0, 3, -1, 11:
        gather(x, rows, y, start, step=step)
        np.testing.assert_array_equal(y, surrounded[rows + 2, 64 + start * step :][:, :64])
    sizes = re.findall(r"cp\.async\.c[ag].*\], (\d+)", gather.compile(x, rows, y, 0, step=step).ptx)
    assert set(sizes) == ({str(moved)} if moved > 2 else set())
    remarks = get_remarks("narrow_gather", gather, x, rows, y, 0, step=step)
    assert [f"moves {moved} bytes" in remark for remark in remarks] == [True] * (moved < 16)


def test_a_gather_refuses_columns():
    x, rows = integers(64, 64), np.zeros(64, np.int32)
    with pytest.raises(tr.CompileError, match="those of 'x' are not contiguous"):
        gather(x.T, rows, x, 0, step=8)
