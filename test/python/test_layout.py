"""truchet.layout, `truchet layout`, and the examples in their manual page."""

import copy
import doctest
import json
import pickle
import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import truchet
from truchet import layout
from truchet.layout import Layout, Swizzle

ROOT = Path(__file__).parents[2]
GOLDEN = ROOT.parent / "shared/golden/layouts/layouts.jsonl"
COMMAND = Path(truchet.__file__).parent / "bin/truchet"


def run(*words, cwd=None):
    return subprocess.run([COMMAND, "layout", *words], capture_output=True, text=True, cwd=cwd)


def read_operand(text):
    """A golden argument: a tiler, a swizzle, a layout or a coordinate."""
    if text.startswith("<"):
        # Entries are separated by the commas outside all parentheses.
        depth, entries = 0, [""]
        for character in text[1:-1]:
            depth += (character == "(") - (character == ")")
            if character == "," and depth == 0:
                entries.append("")
            else:
                entries[-1] += character
        return tuple(map(Layout.parse, entries))
    if text.startswith("Sw"):
        return Swizzle.parse(text)
    if ":" in text:
        return Layout.parse(text)
    return json.loads(text.replace("(", "[").replace(")", "]"))


@pytest.mark.skipif(not GOLDEN.exists(), reason="the golden data in ../shared is absent")
def test_agrees_with_cute():
    functions = {**vars(layout), "eval": lambda a, c: a(c), "swizzle_eval": lambda s, a, c: s(a(c))}
    cases = [json.loads(line) for line in GOLDEN.read_text().splitlines()]
    assert len(cases) >= 1500
    for case in cases:
        assert str(functions[case["op"]](*map(read_operand, case["args"]))) == case["result"], case


@pytest.mark.parametrize(
    ("name", "operands", "expected"),
    [
        ("size", ["(3,(2,5)):(1,(0,9))"], "30"),
        ("cosize", ["(3,(2,5)):(1,(0,9))"], "39"),
        ("coalesce", ["(2,(1,6)):(1,(6,2))"], "12:1"),
        ("complement", ["4:2"], "2:1"),
        ("complement", ["4:2", "40"], "(2,5):(1,8)"),
        ("right_inverse", ["(5,16):(16,1)"], "(16,5):(5,1)"),
        ("left_inverse", ["5:3"], "(3,5):(0,1)"),
        ("composition", ["(4,4):(4,1)", "8:2"], "(2,4):(8,1)"),
        ("composition", ["(8,6):(6,1)", "<4:2,3:1>"], "(4,3):(12,1)"),
        ("logical_divide", ["80:1", "16:1"], "(16,5):(1,16)"),
        ("logical_divide", ["(8,6):(6,1)", "<4:1,3:1>"], "((4,2),(3,2)):((6,24),(1,3))"),
        ("zipped_divide", ["80:1", "16:1"], "(16,5):(1,16)"),
        ("zipped_divide", ["(8,6):(6,1)", "<4:1,3:1>"], "((4,3),(2,2)):((6,1),(24,3))"),
        ("logical_product", ["16:1", "11:1"], "(16,11):(1,16)"),
        ("logical_product", ["(2,5):(1,2)", "<3:5>"], "((2,3),5):((1,10),2)"),
    ],
)
def test_function_in_the_module_and_the_command(name, operands, expected):
    assert str(getattr(layout, name)(*map(read_operand, operands))) == expected
    assert run(f"{name}({', '.join(operands)})").stdout.splitlines()[0] == expected


def test_takes_every_form_of_coordinate():
    a = Layout((4, (2, 2)), (2, (1, 8)))
    assert a(11) == a(3, 2) == a((3, 2)) == a(3, (0, 1)) == a([3, [0, 1]]) == a(np.int32(11)) == 14


@pytest.mark.parametrize(
    "value", [Layout(8, 2), Layout((8,), (2,)), Layout((4, (2, 2)), (2, (1, 8))), Swizzle(2, 0, -4)]
)
def test_is_a_value(value):
    copies = [
        type(value).parse(str(value)),
        eval(repr(value)),
        copy.deepcopy(value),
        pickle.loads(pickle.dumps(value)),
    ]
    assert {value, *copies} == {value}
    assert value not in (None, str(value), Layout(8, 1), Swizzle(2, 0, 4))


def test_row_major_has_numpys_order():
    offsets = np.arange(3 * 1 * 5 * 2).reshape(3, 1, 5, 2)
    made = layout.row_major(*offsets.shape)
    assert all(made(coordinate) == offset for coordinate, offset in np.ndenumerate(offsets))


def test_make_layout_joins_modes():
    whole = Layout.parse("((4,8),2,(2,3)):((64,1),0,(8,16))")
    assert layout.make_layout(*whole.modes) == whole
    with pytest.raises(TypeError, match=r"joins layouts, not \(4, 8\); Layout\(shape, stride\)"):
        layout.make_layout((4, 8), (8, 1))


def test_shows_its_parts():
    a = Layout.parse("(4,(2,2)):(2,(1,8))")
    assert (a.shape, a.stride) == ((4, (2, 2)), (2, (1, 8)))
    assert a.modes == (Layout(4, 2), Layout((2, 2), (1, 8)))
    swizzle = Swizzle(b=2, m=4, s=3)
    assert (swizzle.b, swizzle.m, swizzle.s, swizzle(0b1_1001_0000)) == (2, 4, 3, 0b1_1010_0000)
    with pytest.raises(AttributeError):
        a.shape = 8


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Layout.parse("(4,4"), ValueError, "expected ',' or"),
        (lambda: Layout((4, 4), 1), ValueError, "nest differently"),
        (lambda: Layout(2**64, 1), ValueError, "overflows 64 bits"),
        (lambda: Layout(4.0, 1), TypeError, "integer"),
        (lambda: Layout(4, 1)(4), IndexError, "range 0 to 3"),
        (lambda: Layout(4, 1)(0, 0), IndexError, "has rank 2"),
        (lambda: Swizzle(3, 4, 2), ValueError, "overlap"),
        (lambda: layout.composition(Layout((4, 6), (6, 1)), Layout(6, 1)), ValueError, "with 6:1"),
        (lambda: layout.composition(Layout(4, 1), (None,)), TypeError, "incompatible"),
        (lambda: layout.size("8:1"), TypeError, "incompatible"),
    ],
)
def test_refuses(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_nesting_is_bounded():
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="at most 32 deep"):
        Layout(endless, endless)
    a = Layout(1, 0)
    with pytest.raises(ValueError, match="at most 32 deep"):
        for _ in range(100):
            a = layout.logical_product(a, Layout(1, 0))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(" * 4000, "at most 32 deep"),
        ("<" * 4000, "at most 32 deep"),
        ("8:1 o " * 600 + "8:1", "at most 32 deep"),
        ("coalesce(" * 400 + "8:1" + ")" * 400, "at most 32 deep"),
        ("1" * 100_000, "the limit is 4096"),
    ],
    ids=["tuples", "tilers", "compositions", "calls", "length"],
)
def test_command_refuses_huge_input(text, message):
    result = run(text)
    assert (result.returncode, result.stdout) == (2, "")
    assert re.match(rf"<expression>:1:\d+: error: .*{message}", result.stderr)


def draw(expression, path):
    """The SVG's title, and its cells in row-major order as (colour, label, detail)."""
    assert run(expression, "--svg", path).returncode == 0
    _background, title, *elements = ElementTree.parse(path).getroot()
    return title.text, [
        (element.get("fill"), elements[i + 1].text, elements[i + 2].text)
        for i, element in enumerate(elements)
        if element.tag.endswith("rect")
    ]


def test_draws_who_holds_each_element(tmp_path):
    _, cells = draw("wgmma_accumulator(80)", tmp_path / "a.svg")
    assert [cell[1:] for cell in cells] == [
        (f"T{m // 16 * 32 + m % 8 * 4 + n % 8 // 2}", f"V{n % 2 + m % 16 // 8 * 2 + n // 8 * 4}")
        for m in range(64)
        for n in range(80)
    ]


def test_draws_a_swizzles_banks(tmp_path):
    title, cells = draw("Sw<3,4,3>", tmp_path / "a.svg")
    assert title == "Sw<3,4,3>"
    assert [cell[1:] for cell in cells] == [
        (str(128 * row + 16 * (row ^ chunk)), f"b{4 * (row ^ chunk)}")
        for row in range(8)
        for chunk in range(8)
    ]
    assert len({colour for colour, _, _ in cells[::8]}) == 8


@pytest.mark.parametrize("owner", [layout, layout.make_layout, layout.row_major])
def test_the_docstring(owner):
    parser = doctest.DocTestParser()
    examples = parser.get_doctest(owner.__doc__, dict(vars(layout)), "layout", None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted and not failed
