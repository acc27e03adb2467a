"""The mistakes that a newcomer from Triton or CuTe DSL makes, and what each is told.

Each is an edit of one right program. The message must start at the first line that is edited, or
else at the one that holds `at`. In a message, `...` stands for any text.
"""

import re
import runpy
from typing import NamedTuple

import numpy as np
import pytest
import truchet as tr

PROGRAM = """\
import math

import numpy as np
import truchet as tr


@tr.kernel
def gemm(a: tr.Tensor, b: tr.Tensor, c: tr.Tensor, *, bm=128, bn=64, bk=32, stages=2):
    tr.require_shape(c, (None, None))
    a, b, c = a.tiled(bm, bk), b.tiled(bn, bk), c.tiled(bm, bn)
    m, n = tr.grid(c.grid)
    ring = tr.ring(stages, a=a.tile, b=b.tile)
    out = tr.shared(c.tile)

    with tr.role("load", warps=1, registers=40):
        for k in range(a.grid[1]):
            with ring.produce() as stage:
                tr.copy(a[m, k], stage.a)
                tr.copy(b[n, k], stage.b)

    with tr.role("math", warps=8, registers=232):
        acc = tr.accumulator(tr.f32, (bm, bn))
        for step in range(a.grid[1]):
            with ring.consume() as stage:
                tr.mma(stage.a, stage.b.T, acc)
        y = tr.tanh(acc)
        tr.copy(y.to(c.dtype), out)
        tr.copy(out, c[m, n])


x, w, z = (np.ones(shape, np.float16) for shape in [(128, 160), (64, 160), (128, 64)])
z[:] = 0
gemm(x, w, z)
"""


CALL = "gemm(x, w, z)"
EPILOGUE = "tr.tanh(acc)"
TRIPS = "step in range(a.grid[1])"
EQUAL_TRIPS = "likely cure: in a ring, produce and consume equally many stages"


class Mistake(NamedTuple):
    right: str
    wrong: str
    message: str
    at: str | None = None
    error: type[Exception] = tr.CompileError


MISTAKES = {
    # Shapes and types
    "no transpose": Mistake("stage.b.T", "stage.b", "not [128, 32] and [64, 32]; pass b.T"),
    "mixed operands": Mistake(
        CALL, "gemm(x, np.float32(w), z)", "multiply 'f16' by 'f32'; both must be f16", at="tr.mma"
    ),
    "no conversion": Mistake(
        "y.to(c.dtype)", "y", "store a tile f32[128, 64] in ...; convert with .to(tr.f16)"
    ),
    "100 rows": Mistake(
        CALL, "gemm(x, w, z, bm=100)", "multiple of 16 rows ... [100, 64]; round it up", at="acc ="
    ),
    "swapped arguments": Mistake(
        "tr.f32, (bm, bn)", "(bm, bn), tr.f32", "tr.accumulator takes the type first"
    ),
    "a tile to add to": Mistake(
        "accumulator(tr.f32, ",
        "zeros(",
        "start with acc = tr.accumulator(tr.f32, (128, 64))",
        at="tr.mma",
    ),
    "an operand in global memory": Mistake(
        "mma(stage.a,", "mma(a[m, step],", "copy it to a tr.shared buffer or a ring's stage"
    ),
    "no load": Mistake(EPILOGUE, "c[m, n].to(tr.f32)", "read it into a tile first, with tr.load"),
    "no tiles": Mistake(
        "c.tiled(bm, bn)", "c", "no attribute 'grid'; cut it into tiles first", at="tr.grid"
    ),
    "a run-time width": Mistake(
        "    a, b, c = ",
        "    with tr.role('norm'): tr.load(a[0])\n    a, b, c = ",
        'or compile it in with @tr.kernel(static={"a": [1]})',
    ),
    "a run-time tile size": Mistake(
        "*, bm", "bm", "put 'bm' after a * in the kernel's parameters", at="a.tiled"
    ),
    # Resources
    "too much shared memory": Mistake(
        CALL,
        "gemm(x, w, z, stages=24)",
        "ring.a: 196608, ... allows a CTA 232448; use fewer stages",
        at="tr.ring",
    ),
    "too many registers": Mistake(
        "registers=232",
        "registers=256",
        "math: 256 x 256, ... has 64512; lower a count, such as that of 'math' to 232",
    ),
    "too large an accumulator": Mistake(
        CALL,
        "gemm(x, w, z, bm=256, bn=256, stages=1)",
        "takes 256 registers ... has 232",
        at="acc =",
    ),
    # Roles and rings
    "a skipped stage": Mistake(
        "k in range(a.grid[1])",
        "k in range(1, a.grid[1])",
        f"deadlock: ... 'ring.full[0]'...{EQUAL_TRIPS}",
        at="consume",
        error=tr.CheckError,
    ),
    "too few trips": Mistake(
        TRIPS,
        "step in range(2)",
        f"deadlock: ... 'ring.empty[0]'...{EQUAL_TRIPS}",
        at="produce",
        error=tr.CheckError,
    ),
    "one trip too few": Mistake(
        TRIPS,
        "step in range(a.grid[1] - 1)",
        "in a ring, consume every stage that is produced",
        at="tr.copy(b[",
        error=tr.CheckError,
    ),
    "consuming in the producer": Mistake(
        "ring.produce",
        "ring.consume",
        "no role produces ... role 'load' consumes them here",
        at="tr.ring",
    ),
    "a tile of another role": Mistake(
        "        tr.copy(y.to",
        "    with tr.role('store'):\n        tr.copy(y.to",
        "outside the role that made it; hand it over through a ring",
        at="y.to",
    ),
    "a role without with": Mistake(
        'with tr.role("load", warps=1, registers=40):',
        'tr.role("load")\n    if True:',
        "needs threads to run on...this role lacks its `with`",
        at="for k",
    ),
    "a stage without with": Mistake(
        "with ring.consume() as stage:",
        "stage = ring.consume()\n            if True:",
        "release it, or take it in a 'with'",
    ),
    "no parentheses": Mistake("ring.consume()", "ring.consume", "add the parentheses"),
    "a misspelt field": Mistake("stage.b)", "stage.w)", "no field 'w'; its fields are a, b"),
    "a field of the ring": Mistake("stage.b)", "ring.b)", "a field is reached through a stage"),
    # The habits of other languages
    "math": Mistake("tr.tanh", "math.exp", "math's exp runs at compile time...; write tr.exp"),
    "a ufunc": Mistake(
        "tr.tanh", "np.tanh", "cannot take an accumulator f32[128, 64]; write tr.tanh"
    ),
    "a reduction of NumPy": Mistake(EPILOGUE, "acc / np.sum(acc)", "write x.sum(axis)"),
    "a method": Mistake(EPILOGUE, "acc.tanh()", "write tr.tanh(x)"),
    "astype": Mistake("y.to(", "y.astype(", "no attribute 'astype'; convert with x.to(dtype)"),
    "a foreign type": Mistake("to(c.dtype)", "to(np.float16)", "not numpy.float16; write tr.f16"),
    "a long name": Mistake("to(c.dtype)", "to(tr.bfloat16)", "'bfloat16'; write tr.bf16"),
    "dot": Mistake("tr.mma", "tr.dot", "no attribute 'dot'; multiply with tr.mma(a, b, acc)"),
    "the operator @": Mistake(
        "tr.mma(stage.a, stage.b.T, acc)",
        "acc += stage.a @ stage.b.T",
        "no @; multiply with tr.mma",
    ),
    "program_id": Mistake(
        "tr.grid(c.grid)", "tr.program_id(0), 0", "tr.grid(...) declares the grid"
    ),
    "store": Mistake(
        "tr.copy(out, c[m, n])", "tr.store(c[m, n], out)", "store with tr.copy(tile, view)"
    ),
    "a pointer and offsets": Mistake(
        EPILOGUE, "tr.load(out + tr.arange(64))", "is no pointer; index it"
    ),
    "a pointer and a number": Mistake(EPILOGUE, "tr.load(out + 64)", "a view of memory has no +"),
    "a mask": Mistake(EPILOGUE, "tr.load(out, mask=acc > 0)", "'mask'; edges need no mask"),
    "a start for arange": Mistake(EPILOGUE, "tr.arange(0, 64)", "call it as tr.arange(extent)"),
    "an axis for max": Mistake(EPILOGUE, "tr.max(acc, axis=1)", "x.max(axis) reduces a tile"),
    "a misspelt keyword": Mistake(
        "warps=8", "num_warps=8", "tr.role has no parameter 'num_warps'; did you mean 'warps'?"
    ),
    "a misspelt function": Mistake("tr.shared", "tr.sharde", "did you mean 'shared'?"),
    # Arguments
    "a strided argument": Mistake(
        CALL,
        "gemm(x[:, ::2], w, z)",
        "'a': none of its modes has stride 1; make the tensor contiguous",
        at="tr.copy(a[",
    ),
    "too many modes": Mistake(
        CALL, "gemm(x[None], w, z)", "3 indices, not 2; argument 'a' has rank 3", at="tr.copy(a["
    ),
    "too few modes": Mistake(CALL, "gemm(x[0], w, z)", "argument 'a' has rank 1", at="a.tiled"),
    "no decorator": Mistake(
        "@tr.kernel\n", "", "@tr.kernel; decorate 'gemm'", at="require_shape", error=RuntimeError
    ),
}

# These are exceptions of the user's own call, which Python's traceback shows.
CALLS = {
    "a list": Mistake(
        CALL,
        "gemm([[1.0]], w, z)",
        "'a' is of type list...; convert it with numpy.array",
        error=TypeError,
    ),
    "a grid": Mistake(
        CALL, "gemm[1, 1](x, w, z)", "takes no [grid]: call gemm(...)", error=TypeError
    ),
    "a misspelt parameter": Mistake(
        CALL, "gemm(x, w, z, num_stages=3)", "did you mean 'stages'?", error=TypeError
    ),
    "constexpr": Mistake(
        "bm=128", "bm=tr.constexpr(128)", "one that follows a *", error=AttributeError
    ),
}


def run(source, folder):
    (folder / "kernel.py").write_text(source)
    return runpy.run_path(str(folder / "kernel.py"))


def make(mistake, folder):
    """The edited program, and the message that it gets."""
    assert PROGRAM.count(mistake.right) == 1
    source = PROGRAM.replace(mistake.right, mistake.wrong)
    pattern = "(?s)" + ".*".join(map(re.escape, mistake.message.split("...")))
    with pytest.raises(mistake.error, match=pattern) as caught:
        run(source, folder)
    return source, str(caught.value)


def test_the_program_is_right(tmp_path):
    np.testing.assert_array_equal(run(PROGRAM, tmp_path)["z"], np.tanh(np.float16(160)))


@pytest.mark.parametrize("mistake", MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_explained_at_its_line(mistake, tmp_path):
    source, message = make(mistake, tmp_path)
    place = source.index(mistake.at) if mistake.at else PROGRAM.index(mistake.right)
    line = source.count("\n", 0, place) + 1
    assert message.startswith(f"{tmp_path / 'kernel.py'}:{line}:")
    assert all(it.startswith(str(tmp_path)) for it in message.splitlines())
    assert not re.search(r"error: \w+Error", message)


@pytest.mark.parametrize("mistake", CALLS.values(), ids=CALLS)
def test_a_wrong_call_is_explained(mistake, tmp_path):
    make(mistake, tmp_path)


def test_a_type_of_pytorch_is_translated(tmp_path):
    make(Mistake("c.dtype", "__import__('torch').half", "torch.float16; write tr.f16"), tmp_path)


def test_the_host_s_libraries_still_take_compile_time_numbers(tmp_path):
    source = PROGRAM.replace(EPILOGUE, "acc * math.sqrt(4) * float(np.exp2(-3))")
    np.testing.assert_array_equal(run(source, tmp_path)["z"], 40)
