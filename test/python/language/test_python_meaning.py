"""A function gives in a kernel what it gives in CPython, or it is refused at one of its lines."""

import ast
import collections
import itertools
import linecache
import os
import random
import re
import subprocess
import sys
import textwrap
import zlib

import hypothesis
import numpy as np
import pytest
import python_functions as grammar
import truchet as tr

pytestmark = pytest.mark.filterwarnings("ignore::SyntaxWarning")

INPUTS = list(itertools.product((-1, 0, 2, 3, 7), (0, 1, 5)))
NOT_IN_A_FUNCTION = {
    "Interactive": "the root of a statement at the prompt",
    "Expression": "the root of what eval takes",
    "FunctionType": "the root of a type comment",
    "TypeIgnore": "a comment, which is parsed only on request",
}


def define(source):
    name, scope = f"<function {zlib.crc32(source.encode())}>", {"__name__": __name__}
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    exec(compile(source, name, "exec"), scope)
    return scope["function"]


def is_accepted(source):
    """Fails unless the kernel agrees with Python on each input for which Python has an answer."""
    function, answers = define(source), {}
    for pair in INPUTS:
        try:
            answers[pair] = np.ravel(function(*pair))
        except (ArithmeticError, AssertionError, NameError):
            continue
    if not answers or max(abs(it).max() for it in answers.values()) > 2**24:
        return None

    @tr.kernel
    def evaluate(inputs, outputs):
        row = tr.grid(inputs.shape[0])
        with tr.role("main", warps=1):
            results = function(tr.load(inputs[row, 0]), tr.load(inputs[row, 1]))
            for column, result in enumerate(results if type(results) is tuple else [results]):
                outputs[row, column] = tr.i32(result)

    expected = np.array(list(answers.values()), np.int32)
    outputs = np.full_like(expected, 12345)
    try:
        evaluate(np.array(list(answers), np.int32), outputs)
    except tr.CompileError as error:
        assert re.search(r"^<function \d+>:\d+:\d+: ", str(error), re.MULTILINE), (source, error)
        return False
    np.testing.assert_array_equal(outputs, expected, source)
    return True


@pytest.mark.slow
def test_generated_functions(property_settings):
    verdicts = collections.Counter()

    @property_settings(120)
    @hypothesis.given(grammar.sources())
    def check(source):
        verdicts[is_accepted(source)] += 1

    check()
    print(verdicts)
    assert verdicts[True] > verdicts.total() / 3


def list_node_types(base=ast.AST):
    """Those that the parser makes. The docstring of such a class is its rule of the grammar."""
    for kind in base.__subclasses__():
        if kind.__module__ == "ast" and re.fullmatch(rf"{kind.__name__}(\(.*\))?", kind.__doc__):
            yield kind.__name__
        yield from list_node_types(kind)


@pytest.mark.slow
def test_every_node_type_is_generated_and_accepted():
    writer, seen = grammar.Writer(random.Random(0).choice), set()
    templates = [
        *grammar.SIMPLE_STATEMENTS,
        *grammar.STATEMENTS,
        *(f"V = {it}" for it in grammar.NUMBERS),
        *(f"V = 1 if {it} else 2" for it in grammar.CONDITIONS),
        *(f"for _ in range(a):\n {it}" for it in ("break", "continue")),
    ]
    for template, _ in itertools.product(templates, range(8)):
        source = grammar.write_source(writer.statement(template, -1 if "B" not in template else 0))
        kinds = {type(node).__name__ for node in ast.walk(ast.parse(source))}
        if not kinds <= seen and is_accepted(source):
            seen |= kinds
    assert set(list_node_types()) - seen == NOT_IN_A_FUNCTION.keys()


def source_of(body):
    lines = textwrap.indent(body.replace("; ", "\n"), "    ")
    modules = "collections, contextvars, enum, ml_dtypes, numpy, operator, random"
    return f"import {modules}\n{grammar.HEADER}{lines}\n"


def advancing(start, trip="next(it)"):
    return f"it = {start}; for _ in range(a):;  x += {trip}; return x"


CHOOSE = "r = p if a > 1 else q; "
CHOOSE_BY_IDENTITY = (
    "Job = dataclasses.make_dataclass('Job', ['n'], eq=False); u, v = Job(1), Job(2);"
    " r = u if a > 1 else v; "
)
CHOOSE_MEMBER = "Mode = enum.IntEnum('Mode', 'ON OFF'); r = Mode.ON if a > 1 else Mode.OFF; "
REORDER = "d = {'u': a, 'v': b} if a > 1 else {'v': a, 'u': b}; "

ACCEPTED = [
    "return 1 if (a > 2) is True else 2, (a > 2) is not (b > 2), a is None, a is True",
    "return operator.is_(a > 2, True), operator.is_not(a > 2, True), operator.contains([2], a)",
    CHOOSE_MEMBER + "return r == Mode.ON",
    CHOOSE_BY_IDENTITY + "return r.n, [u, v].index(v), (u, 0) == (v, 0)",
    "return 1 if range(a - 3) else 2, not range(a, b, -1)",
    CHOOSE + "r[0] += 1; return r[0]",
    CHOOSE + "return r[0] + p[0], r is box",
    "for i in range(a):;  p, q = [p[0] + i, 0], [q[0] - i, 0]; p.append(1); q.append(2);"
    " return p[0], q[0]",
    REORDER + "return d['u'], sum(d.values()), len(sorted(d)), (lambda u, v: u - v)(**d)",
    "for i, k in enumerate(k * a for k in (1, 2, 3)):;  if k > b:;   break; return i",
    "for _ in range(3):;  try:;   x += 1;   break;  finally:;   continue; return x",
    "for i in range(a):;  try:;   if i == b:;    break;  finally:;   if i == 1:;    continue;"
    "   x += 10; return x",
    "for _ in range(3):;  try:;   try:;    break;   finally:;    {}[0];  except KeyError:;"
    "   x += 1; return x",
    "0 < 1 < (z := 5); return z",
    "try:;  x = len(a); except TypeError:;  x = b // 2; return x",
    "try:;  x = a // b;  assert b > 0; except Exception as error:;  error.add_note('here');"
    "  raise; return x",
    "match a > 1, 2:;  case None, _:;   x = 0;  case c, int(k):;   x = k if c else 0; return x",
    "return sum(map(lambda k: k if k > 1 else 0, (a, b)))",
    "print(f'{a}' + '!', str(b)); return a",
]
REFUSED = [
    CHOOSE + "r[0] += 1; return p[0]",
    CHOOSE + "p[0] += 1; return r[0]",
    CHOOSE + "return r.pop() + len(p)",
    CHOOSE + "return r is p",
    CHOOSE_MEMBER + "return r is Mode.ON",
    CHOOSE_BY_IDENTITY + "return (r, 0) == (u, 0)",
    CHOOSE_BY_IDENTITY + "return [u, v].count(r)",
    CHOOSE_BY_IDENTITY + "return {u: 1}.get(r, 0)",
    "v = numpy.zeros(1, ml_dtypes.bfloat16); if a > 1:;  v[0] = 1; return int(v[0])",
    "v = numpy.array([[], None], object); if a > 1:;  v[0].append(1); return len(v[0])",
    "v = contextvars.ContextVar('v'); if a > 1:;  v.set(1); return v.get(0)",
    "p, q = [], []; " + CHOOSE + "r.append(1); return len(p)",
    "for _ in range(a):;  r, p, q = q, r, p; r[0] = 9; return q[0]",
    "if a > 1:;  p = q = [b, b]; p[0] = 9; return q[0]",
    REORDER + "return [*d.values()][0]",
    "d = {'u': 1, 'v': 2}; for _ in range(a):;  x += [*d.values()][0];  d = {'v': 2, 'u': 1};"
    " return x",
    advancing("itertools.cycle([1, 2])"),
    advancing("map(abs, itertools.chain(range(9)))"),
    advancing("itertools.product((1, 2), repeat=4)", "next(it)[3]"),
    advancing("(1 for _ in range(9))"),
    advancing("random.Random(0)", "it.randrange(9)"),
    advancing("collections.UserList(range(9))", "it.pop()"),
    advancing("functools.partial(list(range(9)).pop)", "it()"),
    "it = iter([1, 2, 3]); for k in it:;  if k > a:;   break; return sum(it)",
    "it = reversed(range(a)); for k in it:;  x += k; for k in it:;  x += k; return x",
    "match a > 1, 0:;  case True, _:;   x = 0; return x",
    "match a:;  case int():;   x = 0; return x",
    "match range(a):;  case [_, _]:;   x = 0; return x",
    "return (True if a > 1 else 5) is True",
    "return range(a) == range(b)",
    "return len(f'{a}')",
    "return str(a) == '3'",
    "form = '%s'; return len(form % a)",
    "return len(str.format('{}', a))",
    "return len(str(range(a)))",
    "try:;  x = operator.mod(a, b); except ZeroDivisionError:;  x = 9; return x",
    "try:;  x = int(a); except Exception:;  x = 0; return x",
    "try:;  x = a.bit_length(); except AttributeError:;  x = 0; return x",
    "try:;  x = a // b; except ZeroDivisionError:;  x = 0; return x",
    "try:;  try:;   x = a // b;  except Exception:;   raise KeyError; except KeyError:;  x = 9;"
    " return x",
    "try:;  assert a > 1; except AssertionError:;  x = 0; return x",
    "if a > 1:;  w = 1; try:;  x = w; except NameError:;  x = 0; return x",
    "for i in range(a):;  with contextlib.suppress(KeyError):;   y = {}[0];  x += y;  y = i;"
    " return x",
    "for _ in range(2):;  try:;   return 1;  finally:;   continue; return 2",
]


@pytest.mark.parametrize("body", ACCEPTED)
def test_keeps_its_meaning(body):
    assert is_accepted(source_of(body))


@pytest.mark.parametrize("body", REFUSED)
def test_is_refused(body):
    assert is_accepted(source_of(body)) is False


def test_lambdas_on_one_line_stay_apart_without_columns(tmp_path):
    script = tmp_path / "lambdas.py"
    script.write_text(
        "import numpy as np, truchet as tr\n"
        "f, g, h = lambda v: v + 1, lambda v: v + 2, lambda v: (lambda: v if v > 5 else -v)()\n"
        "@tr.kernel\n"
        "def each(out, n):\n"
        "    with tr.role('all', warps=1):\n"
        "        out[0], out[1], out[2] = f(n), g(n), h(n)\n"
        "each(out := np.zeros(3, np.int32), 3)\n"
        "print(*out)\n"
    )
    environment = {"PYTHONNODEBUGRANGES": "1", "PYTHONPATH": os.path.dirname(tr.__path__[0])}
    result = subprocess.run(
        [sys.executable, script], env=os.environ | environment, capture_output=True, text=True
    )
    assert result.stdout == "4 5 -3\n", result.stderr
