"""Generates Python functions of two integers, from templates that cover the whole grammar.

In a template, E is a number, C a condition, V a variable, L a list's name, and a line that is only
B a block. A J is a block within a loop, which may jump.
"""

import re
import sys

from hypothesis import strategies as st

HEADER = """\
import contextlib, dataclasses, functools, itertools

@dataclasses.dataclass
class Box:
    value: object

    def __matmul__(self, other):
        return self.value + other

class Later:
    async def __aenter__(self):
        return 2

    async def __aexit__(self, *error):
        pass

async def numbers():
    yield 1
    yield 2

async def same(value):
    return value

def finish(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value

def function(a, b):
    global count
    x, y, z, count = a, b, 1, 0
    p, q, box = [a, 1], [2, b], Box(3)
    r, items = p, itertools.cycle([1, 5, 2])
"""
FOOTER = "    return x, y, z, p[0], q[0], r[0], box.value, count\n"

ATOMS = ["x", "y", "z", "a", "b", "0", "1", "3", "-2"]
NUMBERS = [
    *("(E + E)", "(E - E)", "(E % 9 * E % 50)", "(E // 3)", "(E % (E | 1))", "((E % 5) ** 2)"),
    *("(E & E)", "(E | E)", "(E ^ E)", "(E << 1)", "(E >> 1)", "(-E)", "(+E)", "(~E)"),
    *("(E if C else E)", "(E and E)", "(E or E)", "(V := E)", "int(6 / 2)", "(Box(E) @ E)"),
    *("min(E, E)", "max([E, E])", "abs(E)", "L[0]", "L[-1]", "len(L)", "box.value", "next(items)"),
    *(
        "sum(L[:1])",
        "sum([*L, E])",
        "sum(k + E for k in (1, 2))",
        "[k + E for k in (1, 2) if k][1]",
    ),
    *("{k: E for k in 'uv'}['v']", "len({k % 2 for k in (1, 2, 3)})", "len({1, E})"),
    *("len(f'{E}')", "len(f'{7:>3}')", "len(str(E))", "sorted([E, E])[0]", "(lambda k=E: k + E)()"),
    "({'u': E, 'v': E} if C else {'v': E, 'u': E})['u']",
    "[*({'u': E, 'v': E} if C else {'v': E, 'u': E}).values()][0]",
    "(lambda u, v: u - v)(**({'u': E, 'v': E} if C else {'v': E, 'u': E}))",
]
SIMPLE_CONDITIONS = ["a > 1", "b < 2", "x % 2 == 0", "y != z", "True", "False"]
CONDITIONS = [
    *("(E < E)", "(E <= E)", "(E > E)", "(E >= E)", "(E == E)", "(E != E)", "(E < E <= E)"),
    *("(E < E < (V := E))", "(not C)", "(C and C)", "(C or C)", "(not E)", "(not range(E))"),
    *("(C is True)", "(C is not False)", "(C is C)", "(L is L)", "(V is None)", "(L == L)"),
    *("(E in (1, E))", "(E not in [0, 3])", "any([C, C])", "bool(E)"),
]
SIMPLE_STATEMENTS = ["V = E", "V += E", "V, V = E, E", "V: int = E", "pass"]
STATEMENTS = [
    *("L = L", "L = [E, E]", "L = L if C else L", "L[0] = E", "L += [E]", "L.append(E)"),
    *(
        "box = Box(E)",
        "box.value += E",
        "count += 1",
        "V, *_ = L",
        "del V\nV = E",
        "assert E < 9999",
    ),
    *("import math\nV += math.floor(2.5)", "from operator import add as plus\nV = plus(E, E)"),
    *("if C:\n B", "if C:\n B\nelse:\n B", "if C:\n B\nelif C:\n B\nelse:\n B"),
    "if C:\n return x, y, z, 0, 0, 0, 0, 0",
    *("for _ in range(E % 4):\n J", "for V in range(E % 4):\n J\nelse:\n B"),
    *("for V in (1, 2, 4):\n J\nelse:\n B", "for V, V in enumerate(reversed(range(E % 3))):\n J"),
    "rest# = iter([1, 2, 3])\nfor V in rest#:\n J\nV += sum(rest#)",
    "left# = E % 4\nwhile left# > 0:\n left# -= 1\n J\nelse:\n B",
    *("try:\n B\nfinally:\n B", "try:\n B\nexcept Exception:\n B\nelse:\n B"),
    "try:\n B\n raise KeyError\nexcept KeyError as error:\n B\nfinally:\n B",
    "try:\n V = E // E\nexcept ZeroDivisionError:\n B",
    "try:\n if C:\n  raise KeyError\nexcept KeyError:\n B",
    "try:\n raise ExceptionGroup('', [KeyError()])\nexcept* KeyError:\n V = E",
    *("with contextlib.nullcontext(E) as V:\n B", "with contextlib.suppress(Exception):\n B"),
    "with contextlib.suppress(KeyError):\n V = {}[0]\n B",
    "match C:\n case True:\n  B\n case _:\n  B",
    "match E:\n case 0 | 1:\n  B\n case int(V) if C:\n  B",
    "match [E, E, E]:\n case [V, *_]:\n  B",
    "match {'u': E}:\n case {'w': _}:\n  B\n case {'u': V}:\n  B",
    "match Box(E):\n case Box(value=V):\n  B",
    "def inner#(k, *, step=E):\n nonlocal x, y, z\n V += k + step\ninner#(E)",
    "@functools.partial\ndef inner#():\n return V\nB\nV = inner#()",
    "def inner#():\n yield E\n yield from (E, 2)\nfor V in inner#():\n J",
    "class Inner#:\n flag = C\n def get(self):\n  return E if self.flag else E\nV = Inner#().get()",
    "async def inner#(k):\n async with Later() as m:\n  async for n in numbers():\n"
    "   k += await same(m) if k > n else n\n return k\nV = finish(inner#(E))",
]
if sys.version_info >= (3, 12):
    STATEMENTS.append("type Alias#[t, *ts, **ps] = t\nV += len(Alias#.__type_params__)")
if sys.version_info >= (3, 14):
    NUMBERS.append("t'{E}'.values[0]")
JUMPS = ["if C:\n break", "if C:\n continue", "if C:\n B\n break", "break", "continue"]

TEMPLATES = {"E": NUMBERS, "C": CONDITIONS}
LEAVES = {"E": ATOMS, "C": SIMPLE_CONDITIONS, "V": ["x", "y", "z"], "L": ["p", "q", "r"]}


class Writer:
    """`choose` picks an item of a list."""

    def __init__(self, choose):
        self.choose, self.names = choose, 0

    def fill(self, text, depth):
        def expand(hole):
            kind = hole[0]
            if kind in TEMPLATES and depth > 0 and self.choose([False, False, True]):
                return self.fill(self.choose(TEMPLATES[kind]), depth - 1)
            leaf = self.choose(LEAVES[kind])
            return f"({leaf})" if kind == "C" or leaf[0] == "-" else leaf

        return re.sub(r"\b[ECVL]\b", expand, text)

    def statement(self, template, depth, in_loop=False):
        self.names += 1
        lines = []
        for line in template.replace("#", str(self.names)).split("\n"):
            text = line.lstrip()
            indent = "    " * (len(line) - len(text))
            if text in ("B", "J"):
                lines += [indent + it for it in self.block(depth - 1, in_loop or text == "J")]
            else:
                lines.append(indent + self.fill(text, min(depth + 1, 2)))
        return lines

    def block(self, depth, in_loop=False):
        kinds = [
            SIMPLE_STATEMENTS,
            *[STATEMENTS] * (depth > 0),
            *[JUMPS] * (in_loop and depth >= 0),
        ]
        lines = []
        for _ in range(self.choose([1, 2])):
            lines += self.statement(self.choose(self.choose(kinds)), max(depth, 0), in_loop)
        return lines


def write_source(lines):
    return HEADER + "".join(f"    {line}\n" for line in lines) + FOOTER


@st.composite
def sources(draw):
    writer = Writer(lambda items: draw(st.sampled_from(items)))
    lines = []
    for _ in range(draw(st.integers(1, 2))):
        lines += writer.statement(writer.choose(STATEMENTS), 2)
    return write_source(lines)
