"""A kernel runs the code for the present state of its constants and globals."""

import collections
import dataclasses
import enum
import functools
import gc
import importlib
import math
import sys
import threading
import types
import weakref

import numpy as np
import pytest
import torch
import truchet as tr
import truchet.torch
from truchet import library, ops
from truchet._native import compiler
from truchet._watch.survey import Survey
from truchet.layout import Layout

SCALE = 2
COUNT = 0
THIS = sys.modules[__name__]


@pytest.fixture
def counts(monkeypatch):
    """Of traces and compilations."""
    counts = collections.Counter()

    def count(owner, name):
        original = getattr(owner, name)

        def counted(*arguments):
            counts[name.strip("_")] += 1
            return original(*arguments)

        monkeypatch.setattr(owner, name, counted)

    count(tr.Kernel, "_trace")
    count(compiler, "compile")
    return counts


def run(kernel, offset=0, **constants):
    out = np.zeros(8, np.float32)[offset:]
    kernel(out, **constants)
    return out[0]


def store(read):
    @tr.kernel
    def kernel(out):
        with tr.role("all", warps=1):
            out[0] = float(read())

    return kernel


@tr.kernel
def call(out, *, read):
    with tr.role("all", warps=1):
        out[0] = float(read())


def attribute(owner, name):
    return functools.partial(setattr, owner, name)


def item(owner, key):
    return functools.partial(owner.__setitem__, key)


class Plain:
    def __init__(self, scale=2):
        self.scale = scale

    def get(self):
        return self.scale

    @property
    def alias(self):
        return self.scale


class Slotted:
    __slots__ = ("scale",)


@dataclasses.dataclass
class Record:
    scale: int = 2
    step: int = 0


@dataclasses.dataclass(frozen=True)
class Frozen:
    scale: object

    def __call__(self):
        return describe(self.scale)


def describe(value):
    return [int, float, bool, np.float32].index(type(value)) + math.copysign(0.25, value)


def read_global():
    return SCALE


# Each gives a function that reads 2, and one that sets what it reads.
CASES = []


@CASES.append
def instance():
    it = Plain()
    return lambda: it.scale, attribute(it, "scale")


@CASES.append
def local_to_a_thread():
    it = threading.local()
    it.scale = 2
    return lambda: it.scale, attribute(it, "scale")


@CASES.append
def behind_a_proxy():
    it = Plain()
    proxy = weakref.proxy(it)
    return lambda: proxy.scale, attribute(it, "scale")


@CASES.append
def inherited():
    base = type("Base", (), {"scale": 2})
    it = type("Derived", (base,), {})()
    return lambda: it.scale, attribute(base, "scale")


@CASES.append
def hidden_by_instance():
    it = type("Config", (), {"scale": 2})()
    return lambda: it.scale, lambda x: delattr(it, "scale") if x == 2 else setattr(it, "scale", x)


@CASES.append
def absent():
    it = Plain()

    def put(x):
        return delattr(it, "extra") if x == 2 else setattr(it, "extra", x)

    return lambda: getattr(it, "ex" + "tra".lower(), 2), put


@CASES.append
def slot():
    it = Slotted()
    it.scale = 2
    return lambda: it.scale, attribute(it, "scale")


@CASES.append
def bound_method():
    it = Plain()
    return it.get, attribute(it, "scale")


@CASES.append
def by_property():
    it = Plain()
    return lambda: it.alias, attribute(it, "scale")


@CASES.append
def nested():
    it = Plain({"a": [0, (Plain([2]),)]})
    return lambda: it.scale["a"][1][0].scale[0], item(it.scale["a"][1][0].scale, 0)


@CASES.append
def replaced_by_equal():
    it = Plain([Record(2)])
    return lambda: it.get()[0].scale, lambda x: setattr(it, "scale", [Record(x)])


@CASES.append
def length():
    it = [0, 0]
    return lambda: len(it), lambda x: it.__setitem__(slice(None), [0] * x)


@CASES.append
def members():
    it = {2}
    return lambda: sum(it), lambda x: (it.clear(), it.add(x))


@CASES.append
def keys():
    it = {2: None}
    return lambda: sum(it), lambda x: (it.clear(), it.update({x: None}))


@CASES.append
def library_container():
    it = collections.ChainMap(collections.UserDict(a=collections.deque([2])))
    return lambda: it["a"][0], item(it["a"], 0)


@CASES.append
def array():
    it = np.full((3, 3), 2.0).T
    return lambda: it[1, 2], item(it, (1, 2))


@CASES.append
def tensor():
    it = torch.full((2,), 2.0, dtype=torch.bfloat16)
    return lambda: it[1].item(), item(it, 1)


@CASES.append
def torch_module():
    it = torch.nn.Sequential(torch.nn.LeakyReLU(2))
    return lambda: it[0].negative_slope, attribute(it[0], "negative_slope")


@CASES.append
def member_of_enum():
    kind = enum.Enum("Kind", {"TWO": 2, "THREE": 3})
    it = Plain(kind.TWO)
    return lambda: it.scale.value, lambda x: setattr(it, "scale", kind(x))


@CASES.append
def global_of_helper():
    return lambda: read_global(), attribute(THIS, "SCALE")


@CASES.append
def by_globals():
    read = types.FunctionType((lambda: globals()["SCALE"]).__code__, {"SCALE": 2})
    return read, item(read.__globals__, "SCALE")


@CASES.append
def module_attribute():
    config = types.ModuleType("config")
    config.SCALE = 2
    return lambda: config.SCALE, attribute(config, "SCALE")


@CASES.append
def cell():
    scale = 2

    def put(x):
        nonlocal scale
        scale = x

    return lambda: scale, put


@CASES.append
def default():
    def read(scale=2):
        return scale

    return read, lambda x: setattr(read, "__defaults__", (x,))


@CASES.append
def keyword_default():
    def read(*, scale=2):
        return scale

    return read, item(read.__kwdefaults__, "scale")


@CASES.append
def partial():
    read = functools.partial(lambda scale: scale, scale=2)
    return read, item(read.keywords, "scale")


@CASES.append
def dispatched():
    it = Plain()
    read = functools.singledispatch(lambda x: 0)
    read.register(int, lambda x: it.scale)
    return lambda: read(1), attribute(it, "scale")


@CASES.append
def redefined_method():
    methods = {2: lambda self: 2, 3: lambda self: 3}
    it = type("Config", (), {"__call__": methods[2]})()
    return it, lambda x: setattr(type(it), "__call__", methods[x])


@CASES.append
def changed_class():
    kinds = {scale: type("Config", (), {"scale": scale}) for scale in (2, 3)}
    it = kinds[2]()
    return lambda: it.scale, lambda x: setattr(it, "__class__", kinds[x])


@CASES.append
def shadowed_builtin():
    def put(x):
        return delattr(THIS, "abs") if x == 2 else setattr(THIS, "abs", lambda _: x)

    return lambda: abs(-2), put


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
@pytest.mark.parametrize("as_constant", [False, True])
def test_a_change_compiles_again_and_its_undoing_does_not(case, as_constant, counts):
    read, put = case()
    kernel, constants = (call, {"read": read}) if as_constant else (store(read), {})
    assert run(kernel, **constants) == run(kernel, **constants) == 2
    put(3)
    try:
        assert run(kernel, **constants) == run(kernel, **constants) == 3
    finally:
        put(2)
    assert run(kernel, **constants) == 2
    assert counts == {"trace": 2, "compile": 2}


def test_an_assert_does_not_lead_into_pytest():
    def checked():
        assert SCALE == 2

    assert not any(
        reading.value is sys.modules["_pytest.assertion.rewrite"]
        for reading in Survey(checked, {}, {}).readings.values()
    )


def test_equal_values_that_differ(monkeypatch):
    kernel = store(lambda: describe(SCALE))
    for value in (1, 1.0, True, 0.0, -0.0, np.float32(0.0), np.float32(-0.0)):
        monkeypatch.setattr(THIS, "SCALE", value)
        assert run(kernel) == run(call, read=Frozen(value)) == describe(value)


def test_an_equal_constant_stands_in_for_one_that_has_changed():
    @dataclasses.dataclass(frozen=True)
    class Config:
        scales: list = dataclasses.field(compare=False)

        def __call__(self):
            return self.scales[0]

    first = Config([2])
    assert run(call, read=first) == 2
    first.scales[0] = 3
    assert run(call, offset=1, read=Config([2])) == 2
    assert run(call, read=first) == 3


def test_a_new_but_equal_constant_is_not_traced(counts):
    class Config(Plain):
        def __eq__(self, other):
            return self.scale == other.scale

        def __hash__(self):
            return 0

        def __call__(self):
            return self.scale[0]

    for _ in range(3):
        assert run(call, read=Config((2, Layout(4, 1), frozenset("ab"), 1j))) == 2
    assert counts["trace"] == 1


def test_what_is_not_read_is_free_to_change(counts):
    plain, record, table = Plain(), Record(), {"scale": 2, "step": 0}
    plain.unread = 0
    kernel = store(lambda: plain.get() + record.scale + table["scale"])
    for step in range(3):
        plain.unread = record.step = table["step"] = step
        assert run(kernel) == 6
    assert counts["trace"] == 1


def test_a_kernel_that_counts_its_traces(monkeypatch):
    log, tally, it = [], collections.Counter(), Plain()
    it.calls = 0
    monkeypatch.setattr(THIS, "COUNT", 0)

    def read():
        global COUNT
        COUNT += 1
        it.calls += 1
        tally["traces"] += 1
        log.append(object())
        return it.scale

    kernels = store(read), store(read)
    for it.scale in (2, 3, 2, 3):
        for offset in (0, 1, 0):
            assert [run(kernel, offset) for kernel in kernels] == [it.scale] * 2
    assert len(log) == COUNT == 8


def test_a_value_that_the_trace_caches_is_watched():
    class Config:
        @functools.cached_property
        def scale(self):
            return 2

    it = Config()
    kernel = store(lambda: it.scale)
    assert run(kernel) == 2
    it.scale = 3
    assert run(kernel) == 3


def test_a_module_that_is_imported_in_the_kernel_and_reloaded(tmp_path, monkeypatch):
    source = tmp_path / "watched_helpers.py"
    source.write_text("SCALE = 2\ndef get():\n    return SCALE\n")
    monkeypatch.syspath_prepend(tmp_path)

    def read():
        from watched_helpers import get

        return get()

    kernel = store(read)
    assert run(kernel) == 2
    sys.modules["watched_helpers"].SCALE = 3
    assert run(kernel) == 3
    source.write_text("def get():\n    return 4\n")
    importlib.reload(sys.modules["watched_helpers"])
    assert run(kernel) == 4
    del sys.modules["watched_helpers"]


def test_a_change_mends_an_error():
    it = Plain("two")
    kernel = store(it.get)
    with pytest.raises(tr.CompileError):
        run(kernel)
    it.scale = 2
    assert run(kernel) == 2


def test_futile_traces_compile_nothing_and_are_reported(counts):
    table = [2, 0]
    kernel = store(lambda: next(iter(table)))
    with pytest.warns(RuntimeWarning, match="is traced at each change"):
        for table[1] in range(70):
            assert run(kernel) == 2
    assert counts["compile"] == 1


def test_a_compiled_kernel_stays_as_it_was():
    it = Plain()
    compiled = store(it.get).compile(np.zeros(8, np.float32))
    it.scale = 3
    assert run(compiled) == 2


def test_guards_do_not_keep_a_kernel_alive():
    it = Plain()
    it.kernel = store(it.get)
    run(it.kernel)
    reference = weakref.ref(it.kernel)
    del it
    gc.collect()
    assert reference() is None


def test_a_custom_op():
    it, out = Plain(), torch.zeros(8)
    op = truchet.torch.register(call, "watch::call", mutates=["out"], constants={"read": it.get})
    for it.scale in (2, 3):
        op(out)
        assert out[0] == it.scale


def test_a_stored_tuning(tmp_path):
    it, out = Plain(), np.zeros(8, np.float32)
    options = {"check": False, "store": tmp_path, "timer": lambda *_: 1.0, "progress": False}
    for it.scale, reused in ((2, False), (3, False), (2, True)):
        assert tr.tune(call, [{"read": it.get}], out, **options).reused == reused
        assert out[0] == it.scale or reused


def test_an_activation():
    it, a = Plain(), torch.ones(16, 16, dtype=torch.float16)

    def activation(x):
        return x * it.scale

    for it.scale in (2, 3):
        assert (ops.matmul(a, a, activation=activation) == 16 * it.scale).all()


@pytest.mark.slow
def test_a_mask():
    class Prefix(library.Mask):
        def keep(self, sequence, i, j):
            return j < self.count

    mask, q = Prefix(), torch.zeros(1, 8, 1, 64, dtype=torch.float16)
    v = q + torch.arange(8).view(8, 1, 1)
    for mask.count in (3, 5):
        assert (ops.flash_attn_func(q, q, v, mask=mask) == (mask.count - 1) / 2).all()
