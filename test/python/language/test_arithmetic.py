"""Every operator and conversion gives its stated result, however its operands arrive."""

import functools
import itertools
import math
import operator

import arithmetic_model as model
import hypothesis
import ml_dtypes
import numpy as np
import pytest
import truchet as tr
from hypothesis import strategies as st

CONSTANTS = 4
"""How many operands are compiled into one kernel. Every edge value arrives at run time."""

WAYS = (
    "tiles",
    "scalars",
    "constants",
    "late constants",
    "a constant on the right",
    "known bounds",
)
STORAGE = {
    tr.i1: np.int8,
    tr.e4m3: ml_dtypes.float8_e4m3fn,
    tr.e5m2: ml_dtypes.float8_e5m2,
    tr.bf16: ml_dtypes.bfloat16,
    **{dtype: np.dtype(f"f{dtype.bits // 8}") for dtype in (tr.f16, tr.f32, tr.f64)},
    **{dtype: np.dtype(f"i{dtype.bits // 8}") for dtype in model.INTEGERS},
}
OPERATORS = {
    "cdiv": tr.cdiv,
    "max": tr.max,
    "min": tr.min,
    "neg": lambda a, b: -a,
    "abs": lambda a, b: abs(a),
    "invert": lambda a, b: ~a,
    "cube": lambda a, b: a**3,
    "floor": lambda a, b: tr.floor(a),
}
FUNCTIONS = (tr.exp2, tr.log2, tr.exp, tr.log, tr.rcp, tr.sqrt, tr.rsqrt, tr.tanh)


def operation(name):
    return OPERATORS.get(name) or getattr(operator, name)


def bits_of(number, dtype):
    stored = np.array(number, np.float64 if dtype.is_float else np.int64).astype(STORAGE[dtype])
    return stored.view(f"i{stored.itemsize}")


def number_of(bits, dtype):
    storage = np.dtype(STORAGE[dtype])
    number = np.int64(bits).astype(f"i{storage.itemsize}").view(storage)
    return float(number) if dtype.is_float else int(number)


def typed(bits, dtype):
    return bits.to(tr.i1) if dtype is tr.i1 else bits.bits(dtype)


def literal(number, dtype):
    """A constant of exactly this value. No conversion gives an infinite e5m2."""
    if dtype is tr.e5m2 and math.isinf(number):
        return tr.i8(int(bits_of(number, dtype))).bits(dtype)
    return dtype(number)


def values_of(dtype, edges):
    if dtype is tr.i1:
        return st.sampled_from(edges)
    anything = st.integers(*model.ends(dtype)).map(lambda bits: number_of(bits, dtype))
    return st.sampled_from(edges) | anything


def evaluate(function, dtype, constants, others):
    """Yields each way of computing, the operands, and the dictionary that `function` gave."""
    rows = [*constants, *others]
    rows += rows[:1] * (-len(rows) % 32)
    arity, types, bounds = len(rows[0]), {}, {}

    def variants(loaded, row, never):
        known = [literal(number, dtype) for number in row]
        yield "constants", known
        # Only LLVM sees that these are constants.
        yield "late constants", [tr.where(never, x, k) for x, k in zip(loaded, known, strict=True)]
        if arity == 2:
            yield "a constant on the right", [loaded[0], known[1]]
        if not dtype.is_float and dtype is not tr.i1:
            near = [sorted((number, number // 3)) for number in row]
            yield "known bounds", [tr.clamp(x, *ends) for x, ends in zip(loaded, near, strict=True)]

    @tr.kernel(static={"operands": [0, 1], "out": [0, 1, 2]})
    def compute(operands, out):
        def store(way, key, arguments):
            for column, (name, result) in enumerate(function(*arguments).items()):
                if isinstance(key, int):
                    types[name] = result.dtype
                    bounds[way, key, name] = result._facts
                bits = result if result.dtype is tr.i1 else result.bits()
                out[WAYS.index(way), column, key] = bits.to(tr.i64)

        def load(key):
            return [typed(tr.load(operands[side, key]), dtype) for side in range(arity)]

        with tr.role("main", warps=1):
            store("tiles", slice(None), load(slice(None)))
            for index in tr.range(len(rows)):
                store("scalars", index, load(index))
            never = (tr.load(operands[0, 0]) | 1) == 0
            for index, row in enumerate(constants):
                for way, arguments in variants(load(index), row, never):
                    store(way, index, arguments)

    out = np.zeros((len(WAYS), 32, len(rows)), np.int64)
    compute(np.ascontiguousarray(bits_of(rows, dtype).T), out)
    traced = {way for way, _, _ in bounds}
    for way, columns in zip(WAYS, out, strict=True):
        given = rows if way in ("tiles", "scalars") else constants if way in traced else []
        for index, row in enumerate(given):
            results = {}
            for (name, to), column in zip(types.items(), columns, strict=False):
                results[name] = number_of(column[index], to)
                if not to.is_float and (facts := bounds.get((way, index, name))):
                    assert facts.low <= results[name] <= facts.high, (way, row, name)
            yield way, row, results


def assert_same(got, wanted, *context):
    """By their text, in which NaN equals NaN and the zeros differ."""
    wrong = {name: (got[name], x) for name, x in wanted.items() if repr(got[name]) != repr(x)}
    assert not wrong, context


def check_property(settings, strategy, check):
    # Hypothesis's first example is its simplest, and shrinking would compile hundreds of kernels.
    phases = [hypothesis.Phase.generate]
    rows = st.lists(strategy, min_size=CONSTANTS, max_size=CONSTANTS, unique_by=repr)
    hypothesis.settings(settings, phases=phases)(hypothesis.given(rows)(lambda x: check(x)))()


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [*model.INTEGERS, tr.f16, tr.bf16, tr.f32, tr.f64], ids=str)
def test_operators(property_settings, dtype):
    stated = model.float_results if dtype.is_float else model.integer_results
    edges = model.operand_edges(dtype)
    names = list(stated(edges[1], edges[1], dtype))

    def everything(a, b):
        return {name: operation(name)(a, b) for name in names}

    def check(pairs, others=()):
        for way, row, got in evaluate(everything, dtype, pairs, others):
            assert_same(got, stated(*row, dtype), way, row)

    values = values_of(dtype, edges)
    check_property(property_settings(2), st.tuples(values, values), check)
    low, bits = model.ends(dtype)[0], dtype.bits
    if dtype.is_float:
        hardest = [(0.0, -0.0), (-0.0, 0.0), (math.nan, 1.0), (1.0, math.nan), (-math.inf, 0.0)]
    else:
        hardest = [(low, -1), (7, 0), (-7, 0), (-7, bits), (7, low), (100, 2)]
    check(hardest, itertools.product(edges, edges))


@pytest.mark.slow
@pytest.mark.parametrize("source", model.TYPES, ids=str)
def test_conversions(property_settings, source):
    edges = model.conversion_edges(source)

    def everything(x):
        direct = {to.name: x.to(to) for to in model.TYPES}
        return direct | {f"f32, {to}": x.to(tr.f32).to(to) for to in model.FORMATS}

    @functools.cache
    def stated(text):
        x = float(text) if source.is_float else int(text)
        direct = {to.name: x if to is source else model.converted(x, to) for to in model.TYPES}
        return direct | {f"f32, {to}": model.rounded(direct["f32"], to) for to in model.FORMATS}

    def check(rows, others=()):
        for way, (x,), got in evaluate(everything, source, rows, others):
            assert_same(got, stated(repr(x)), way, x)

    if source is not tr.i1:
        check_property(property_settings(2), st.tuples(values_of(source, edges)), check)
    special = [x for x in edges if not math.isfinite(x)]
    check([(x,) for x in (*special, *edges[-2:])], zip(edges))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [tr.f16, tr.f32], ids=str)
def test_a_constant_is_approximated_as_any_value_is(property_settings, dtype):
    def everything(x):
        cases = itertools.product(FUNCTIONS, (False, True))
        return {(f.__name__, precise): f(x, precise=precise) for f, precise in cases}

    def check(rows):
        first = {}
        for way, row, got in evaluate(everything, dtype, rows, []):
            assert_same(got, first.setdefault(repr(row), got), way, row)

    values = values_of(dtype, model.operand_edges(dtype))
    check_property(property_settings(2), st.tuples(values), check)
    check([(model.rounded(x, dtype),) for x in (0.3, 0.7, 3.0, -130.0, 1e-40, -1.0)])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", model.TYPES[1:], ids=str)
def test_python_numbers_convert_as_run_time_ones_do(dtype):
    numbers = model.conversion_edges(tr.f64)
    if dtype.is_float:
        numbers += [*model.conversion_edges(tr.i64), 10**400]

    @tr.kernel
    def constants(out):
        with tr.role("main", warps=1):
            for index, number in enumerate(numbers):
                out[index] = dtype(number).bits()

    out = bits_of([0] * len(numbers), dtype)
    constants(out)
    got = {repr(x): number_of(bits, dtype) for x, bits in zip(numbers, out, strict=True)}
    assert_same(got, {repr(x): model.converted(x, dtype) for x in numbers})


@pytest.mark.parametrize("dtype", model.FORMATS, ids=str)
@pytest.mark.parametrize("number", [-1e9, math.inf, 1.0625 + 2**-40, 2**62 + 2**38 + 1])
def test_a_number_converts_alike_wherever_it_is_given(dtype, number):
    @tr.kernel
    def places(out, argument: dtype):
        with tr.role("main", warps=1):
            out[0] = argument
            out[1] = number
            out[2] = tr.where(argument.bits() == 1, argument, number)
            out[32:64] = tr.full((32,), number, dtype)

    out = np.zeros(64, STORAGE[dtype])
    places(out, number)
    assert out[[0, 1, 2, 32]].astype(float).tolist() == [model.rounded(number, dtype)] * 4


def test_functions_of_python_numbers_keep_nan_and_zeros():
    for a, b in itertools.product((math.nan, 0.0, -0.0, math.inf), repeat=2):
        stated = model.float_results(a, b, tr.f64)
        names = ("max", "min", "floor")
        got = {name: operation(name)(a, b) for name in names}
        assert_same(got, {name: stated[name] for name in names}, a, b)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [tr.i8, tr.i32, tr.i64], ids=str)
def test_the_host_agrees_or_refuses(property_settings, dtype):
    """Each kernel requires one result to be its last argument, so refuses any other."""

    def make(name):
        @tr.kernel
        def host(a: dtype, b: dtype, expected: dtype):
            tr.require(operation(name)(a, b).to(dtype) == expected, "the host differs")
            with tr.role("main", warps=1):
                pass

        return host

    def refusal(kernel, *arguments):
        try:
            kernel(*arguments)
        except ValueError as error:
            return str(error)
        return None

    kernels = {}
    for name in model.integer_results(1, 1, dtype):
        try:
            kernel = make(name)
            assert refusal(kernel, 3, 2, model.integer_results(3, 2, dtype)[name]) is None
            kernels[name] = kernel
        except tr.CompileError as error:
            assert "the host must compute this" in str(error)
    assert {"add", "mul", "floordiv", "mod", "cdiv", "max", "lt"} <= set(kernels)

    def check(pairs):
        for (a, b), (name, kernel) in itertools.product(pairs, kernels.items()):
            stated = model.integer_results(a, b, dtype)[name]
            if message := refusal(kernel, a, b, stated):
                assert "must fit in" in message or "overflows or divides by zero" in message
            assert refusal(kernel, a, b, stated ^ 1), (name, a, b)

    edges = model.operand_edges(dtype)
    values = values_of(dtype, edges)
    check_property(property_settings(5), st.tuples(values, values), check)
    check(list(itertools.product(edges, edges)))


MLIR_CASES = [
    ("divsi", -7, 0, 0),
    ("divsi", -(2**31), -1, -(2**31)),
    ("remsi", -(2**31), -1, 0),
    ("remsi", -7, 0, 0),
    ("divui", -1, 0, 0),
    ("ceildivui", 7, 0, 0),
    ("remui", 7, 0, 0),
    ("shrui", -1, 32, 0),
    ("shrui", -1, -1, 0),
    ("addi overflow<nsw>", 2**31 - 1, 1, -(2**31)),
    ("divsi exact", 7, 2, 3),
]


def test_mlir_has_no_poison(command, tmp_path):
    lines = []
    for index, (op, a, b, _) in enumerate(MLIR_CASES):
        name, _, flag = op.partition(" ")
        lines += [
            f"%a{index} = arith.constant {a} : i32",
            f"%b{index} = arith.constant {b} : i32",
            f"%late{index} = arith.select %never, %zero, %b{index} : i32",
            f"%loaded{index} = arith.addi %zero, %b{index} : i32",
        ]
        for way in ("b", "late", "loaded"):
            result = f"%{way}_result{index}"
            lines += [
                f"{result} = arith.{name} %a{index}, %{way}{index} {flag} : i32",
                f"%{way}_wanted{index} = arith.constant {MLIR_CASES[index][3]} : i32",
                f"%{way}_ok{index} = arith.cmpi eq, {result}, %{way}_wanted{index} : i32",
                f'truchet.assert %{way}_ok{index}, "{op} {a} {b} {way}" : i1',
            ]
    body = "\n".join(lines)
    (tmp_path / "k.mlir").write_text(
        'truchet.kernel @k(%zero: i32) {\ntruchet.role "all" warps 1 {\n'
        "%none = arith.constant 0 : i32\n%one = arith.constant 1 : i32\n"
        "%odd = arith.ori %zero, %one : i32\n%never = arith.cmpi eq, %odd, %none : i32\n"
        f"{body}\n}}\n}}\n"
    )
    command("compile", "k.mlir", "--debug", "--emit", "bundle", "-o", "k.bundle")
    tr.load_bundle(tmp_path / "k.bundle")(0)
