"""Each case runs on Python's integers and on the device's, and must agree with itself."""

import contextlib
import dataclasses
import functools
import itertools
from typing import NamedTuple

import numpy as np
import pytest
import truchet as tr

CASES = []
INPUTS = list(itertools.product((-7, -1, 0, 1, 4, 9), (-3, 0, 2, 5)))


def case(function):
    CASES.append(function)
    return function


@tr.kernel
def evaluate(inputs, outputs, *, function):
    row = tr.grid(inputs.shape[0])
    with tr.role("main", warps=1):
        results = function(tr.load(inputs[row, 0]), tr.load(inputs[row, 1]))
        for column, result in enumerate(results):
            outputs[row, column] = tr.i32(result)


@case
def branches(a, b):
    kept, count = 3, 0
    if a < b:
        size = b - a
        count += 1
    elif a == b:
        size = 100
    else:
        size = a * b
        if b:
            kept = a
    return size, count, kept


@case
def ranges(a, b):
    results = []
    for bounds in (
        (a,),
        (a, b),
        (b, a, 2),
        (a, b, -1),
        (a, b, -3),
        (a, 7, b * b + 1),
        (a, b, b | 1),
    ):
        total, last = 0, -99
        for i in range(*bounds):
            total = total * 3 + i // 3 + i % 3
            last = i
        results += [total, last]
    return results


@case
def reversed_ranges(a, b):
    total = 0
    for step in (1, -1, 3, -2):
        for count, i in enumerate(reversed(range(a, b, step)), 2):
            total = total * 3 % 1000 + i * count
    return (total,)


@case
def loop_variable_survives_if_it_had_a_value(a, b):
    i = 50
    for i in range(a):
        b += i
    else:
        b += 1000
    return i, b


@case
def a_name_that_only_some_trips_assign(a, b):
    found, inner, _text = -1, -1, "not carried"
    for i in range(a):
        if i == b:
            found, _text = i, None
        for j in range(i, b):
            inner = i + j
    return found, inner


@dataclasses.dataclass
class Doubling:
    n: int

    def __post_init__(self):
        self.twice = 2 * self.n


@case
def attributes_beside_the_fields_are_carried(a, b):
    state = Doubling(b)
    for _ in range(a):
        state = Doubling(state.twice + 1)
    return state.n, state.twice


@case
def membership(a, b):
    return a in (1, 4, b), a not in {0, 9}, a in [b], "b" in "abc"


@case
def nested_loops_swap(a, b):
    x, y = 0, 1
    for i in range(a):
        for _ in range(i, b):
            x, y = y, x + y
        if x > 3:
            x -= 2
    return x, y


@case
def whiles(a, b):
    n, steps = abs(a) + 1, 0
    while n != 1 and steps < 12 + b:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return n, steps


@case
def while_that_starts_at_compile_time(a, b):
    total = 0
    while (rest := 20 - total) > 0:
        total += abs(a) + 1
    return total, rest


@case
def short_circuits(a, b):
    return (
        b != 0 and a // b > 1,
        b == 0 or a % b == 1,
        a and b,
        a or b,
        a or 7,
        0 or b,
        not a,
        not (a and b > 0),
        1 if (a and b > 0) or not b else 2,
    )


@case
def conditional_expressions(a, b):
    low, high = (a, b) if a < b else (b, a)
    return low, high, a // b if b else -1, 1 if a < 0 else 2 if b < 0 else 3, a if True else None


@case
def chained_comparisons(a, b):
    return 0 <= a < b, -2 < b <= a != 4, 0 != b < 20 // b, 1 < 2 < a, 2 < 1 < a


@case
def builtins(a, b):
    quotient, remainder = divmod(a, 4)
    extremes = min(a, b), max(a, b, 1), min([a, 3]), max(x for x in (a, b)), min(3, -4, key=abs)
    return *extremes, abs(a), quotient, remainder, sum([a, b]), a**3, *divmod(11, b | 1)


@case
def division_rounds_as_in_python(a, b):
    divisors = (1, 2, 8, 3, -1, -4, -5, b | 1, max(b, 1))
    return [f(n, d) for f in (tr.cdiv, lambda n, d: n // d, lambda n, d: n % d)
            for n in (a, max(a, 0)) for d in divisors]  # fmt: skip


@case
def bit_operations(a, b):
    return a & b, a | b, a ^ 5, ~a, -a, a << 3, a >> 1, 1 << (b & 7), tr.clamp(a, 0, 4)


@dataclasses.dataclass(frozen=True)
class Running:
    label: str
    total: int
    extremes: tuple

    def add(self, x):
        low, high = self.extremes
        if x < low:
            low = x
        return Running(self.label, self.total + x, (low, max(high, x)))


class Pair(NamedTuple):
    left: int
    right: int


@case
def structures_are_carried(a, b):
    state, pair, items, named = Running("x", 0, (0, 0)), Pair(a, b), [1, 2], {"n": 0}
    for i in range(b, a):
        state = state.add(i)
        items = [item + i for item in items]
        if i % 2:
            pair = Pair(pair.right, pair.left + 1)
            named = {"n": named["n"] + 1}
    assert state.label == "x"
    return state.total, *state.extremes, pair.left, pair.right, *items, named["n"]


@case
def closures_see_carried_names(a, b):
    def scaled():
        return 2 * current

    current, total = 1, 0
    for i in range(a):
        total += scaled()
        current = i + b
    return total, scaled()


@case
def a_helper_carries_its_nonlocals(a, b):
    total = 0

    def add(count):
        nonlocal total
        for i in range(count):
            total += i

    add(a)
    add(b)
    return (total,)


@case
def temporaries_may_change_type(a, b):
    scratch, total = "text", 0
    for i in range(a):
        scratch = [i]
        scratch.append(b)
        total += sum(scratch)
    if b > 0:
        scratch = None
    return (total,)


@case
def constant_loops_may_break(a, b):
    total = 0
    for i in range(10):
        if i == 1:
            continue
        if i == 4:
            break
        if a > i:
            total += b
    for _ in range(a):
        for j in range(3):
            if j == 2:
                break
            total += j
    return (total,)


@case
def breaks_and_continues(a, b):
    results = []
    for bounds in ((a,), (b, a, 2), (a, b, -1), (a, b, b | 1)):
        total, i = 0, -99
        for i in range(*bounds):
            if i == 1:
                continue
            total = total * 3 + i
            if i == b + 1:
                break
        else:
            total += 1000
        results += [total, i]
    return results


@case
def jumps_in_a_while(a, b):
    total, trips = 0, 0
    while a > 0:
        a -= 1
        if a % 2:
            step = a
        elif a == b:
            break
        else:
            continue
        total += step
    while True:
        trips += 1
        last = trips * 2
        if trips > b:
            break
    return a, total, last


@case
def a_run_time_break_in_an_unrolled_loop(a, b):
    total = 0
    for i, weight in enumerate([3, 5, 7, 11]):
        if i == b:
            continue
        if a < i:
            break
        total += weight * [1, 10, 100, 1000][i]
    else:
        total = -total
    return total, i


@case
def deep_jumps(a, b):
    total = 0
    for i in range(a):
        with contextlib.nullcontext():
            if i > 1:
                if i == b:
                    continue
                total += 1
        try:
            if i == 7:
                break
        except KeyError:
            pass
        else:
            total += 10
        finally:
            total += 100
        for j in range(b):
            if j == i:
                break
        else:
            continue
        total *= 2
    for _ in range(a):
        total += 5
        break
    return (total,)


@case
def a_break_leaves_the_rest_of_an_iterator(a, b):
    numbers = itertools.count()
    for number in numbers:
        if number == 2:
            break
    return (a + next(numbers),)


class Base:
    def __init__(self, a):
        self.__size = a if a > 0 else -a

    def size(self):
        return self.__size if self.__size < 5 else 5


class Derived(Base):
    def __init__(self, a):
        super().__init__(a + 1 if a else a)

    def __call__(self, b):
        return super().size() if b > 0 else self.sign(b)

    @staticmethod
    def sign(b):
        return -1 if b < 0 else 0

    @classmethod
    def make(cls, a):
        return cls(a or 3)


def doubled(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return 2 * function(*arguments)

    return wrapper


@doubled
def larger(a, b):
    return a if a > b else b


def triangle(n, depth=2, *, step=1):
    total = 0
    for i in range(0, n, step):
        total += triangle(i, depth - 1) if depth else 1
    return total


LAMBDAS = (lambda a: a if a > 0 else 0, lambda a: (lambda x: 1 if x else 2)(a))


@case
def every_kind_of_callable(a, b):
    partial = functools.partial(triangle, step=2)
    return Derived(a)(b), Derived.make(a).size(), larger(a, b), partial(a), *(f(a) for f in LAMBDAS)


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_agrees_with_python(function):
    expected = np.array([function(a, b) for a, b in INPUTS], np.int32)
    outputs = np.full_like(expected, 12345)
    evaluate(np.array(INPUTS, np.int32), outputs, function=function)
    np.testing.assert_array_equal(outputs, expected)


def test_a_sum_that_may_wrap_is_not_taken_to_be_positive():
    def hashed(a, b):
        mixed = max(a, 0) * 1000003007 + 12345
        return mixed % 7, mixed // 7

    outputs = np.zeros((len(INPUTS), 2), np.int32)
    evaluate(np.array(INPUTS, np.int32), outputs, function=hashed)
    mixed = np.maximum(np.array(INPUTS, np.int32)[:, 0], 0) * np.int32(1000003007) + np.int32(12345)
    assert mixed.min() < 0
    np.testing.assert_array_equal(outputs, np.stack([mixed % 7, mixed // 7], 1))


def test_a_constant_range_unrolls_and_tr_range_does_not():
    counters = []

    @tr.kernel
    def loops(out):
        with tr.role("main", warps=1):
            for i in range(3):
                counters.append(i)
            total = 0
            for j in tr.range(3):
                assert isinstance(j, tr.Scalar)
                total += j
            out[0] = total

    out = np.zeros(1, np.int32)
    loops(out)
    assert counters == [0, 1, 2]
    assert out[0] == 3


@pytest.mark.parametrize("trips", [0, 1, 3])
def test_tiles_are_carried(trips):
    @tr.kernel
    def running(x, out, trips):
        x = x.tiled(256)
        with tr.role("main"):
            top, total = tr.full(256, float("-inf")), tr.zeros(256)
            for i in range(trips):
                row = tr.load(x[i])
                top = tr.max(top, row)
                if i % 2 == 0:
                    row = 1.0
                total += row
            out[0, :256], out[1, :256] = top, total

    x = np.random.default_rng(0).standard_normal((3, 256), np.float32)
    out = np.empty((2, 256), np.float32)
    running(x.ravel(), out, trips)
    np.testing.assert_array_equal(out[0], x[:trips].max(0, initial=-np.inf))
    rows = [x[i] if i % 2 else np.ones(256, np.float32) for i in range(trips)]
    np.testing.assert_array_equal(out[1], sum(rows, np.zeros(256, np.float32)))


@pytest.mark.parametrize(("n", "blocks"), [(1, 1), (3, 6)])
def test_the_host_follows_a_branch_outside_roles(n, blocks):
    @tr.kernel
    def launch(out, n):
        if n > 2:
            n *= 2
        block = tr.grid(n)
        with tr.role("main", warps=1):
            out[block] = 1

    out = np.zeros(8, np.int32)
    launch(out, n)
    assert out.tolist() == [1] * blocks + [0] * (8 - blocks)
