"""The site builds as `make docs` builds it, and documents every public name."""

import importlib
import inspect
import re
import sys
import types

import pytest
from pages import ROOT

pytestmark = pytest.mark.slow

MODULES = "", ".raw", ".layout", ".library", ".ops", ".kernels", ".torch", ".testing"


def read(path):
    return (ROOT / path).read_text()


def find_absent(names, text):
    return [name for name in names if not re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text)]


def test_a_longer_name_does_not_stand_for_a_shorter():
    assert find_absent(["-o", "--sms", "load"], "`--order`, `--sms N`, `loadData`") == [
        "-o",
        "load",
    ]


def build(root, **options):
    # Not at the top, since the GPU kit collects these tests without MkDocs.
    from mkdocs.commands.build import build
    from mkdocs.config import load_config

    build(load_config(str(root / "mkdocs.yml"), **options))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    build(ROOT, site_dir=str(folder))
    return folder


def get_headings(page):
    return set(re.findall(r"<h\d[^>]*><code>(.*?)</code>", page.read_text()))


def test_the_reference_has_every_python_name(site):
    names = set()
    for module in (importlib.import_module(f"truchet{name}") for name in MODULES):
        for name in module.__all__:
            names.add(f"{module.__name__}.{name}")
            item = getattr(module, name)
            if inspect.isclass(item):
                methods = inspect.getmembers(item, inspect.isfunction)
                names |= {f"{module.__name__}.{name}.{m}" for m, _ in methods if m[0] != "_"}
    assert {"truchet.Tile.sum", "truchet.kernels.gemm"} < names
    assert names - get_headings(site / "python-api.html") == set()


def test_the_reference_has_every_op_and_pass(site):
    text = "".join(path.read_text() for path in ROOT.glob("include/**/*.td"))
    ops = {
        f"truchet.{name}" for name in re.findall(r'def Truchet_\w+Op\s*:\s*\w+<\s*"(\w+)"', text)
    }
    passes = {f"-{name}" for name in re.findall(r'<\s*"(truchet-[\w-]+)"', text)}
    assert len(ops) > 40 and len(passes) > 25
    assert ops - get_headings(site / "dialect.html") == set()
    assert passes - get_headings(site / "passes.html") == set()


def test_linked_sources_are_published(site):
    place = "source/include/truchet-c/Runtime.h.txt"
    assert f'href="{place}"' in (site / "c-api.html").read_text()
    assert (site / place).read_text() == read("include/truchet-c/Runtime.h")


def test_every_command_and_flag_is_on_its_page(command):
    text = command("--help").stdout
    commands = re.findall(r"^  (\w+)", text.split("COMMANDS:")[1].split("\n\n")[0], re.MULTILINE)
    text += "".join(command(name, "--help").stdout for name in commands)
    names = {*re.findall(r"(?<=[ `])--?[A-Za-z][\w-]*", text), *(f"truchet {x}" for x in commands)}
    assert {"truchet layout", "--prefix", "--svg", "-D"} < names
    assert find_absent(names, read("docs/command-line.md")) == []


def test_every_c_name_is_on_its_page():
    text = "".join(path.read_text() for path in ROOT.glob("include/truchet-c/*.h"))
    code = re.sub(r"(//|#).*", "", text)
    names = set(re.findall(r"\b(?:[tT]ruchet[A-Z]|TRUCHET_)\w+", code))
    assert {"truchetLaunch", "TruchetType", "TRUCHET_SCALAR"} < names
    assert find_absent(names, read("docs/c-api.md")) == []


UNDOCUMENTED = '''"""A module."""
import dataclasses
__all__ = ["Bare", "Half", "bare"]
def bare(): pass
@dataclasses.dataclass
class Bare:
    x: int
class Half:
    """A class."""
    def method(self): pass
'''
BROKEN = [
    ("docs/page.md", "[x](other.md)", "no 'other.md'"),
    ("docs/page.md", "[x](../lib/x.cpp)", "no '../lib/x.cpp'"),
    ("docs/page.md", "[x](../mkdocs.yml#nav)", "no anchor '#nav'"),
    ("docs/page.md", "![x](x.svg)", "no 'x.svg'"),
    ("docs/page.md", '<img src="x.svg">', "HTML links are not checked"),
    ("docs/page.md", "[x](#nothing)", "no such anchor"),
    ("docs/page.md", "[x](../README.md#nothing)", "anchor '#nothing'"),
    ("docs/other.md", "# Other", "other.md"),
    ("README.md", "[x](docs/other.md)", "no 'docs/other.md'"),
    ("README.md", "[x](docs/page.md#nothing)", "anchor '#nothing'"),
    ("docs/page.md", "<!-- generate module undocumented -->", "undocumented.bare has no docstring"),
    ("docs/page.md", "<!-- generate module undocumented -->", "undocumented.Bare has no docstring"),
    ("docs/page.md", "<!-- generate module undocumented -->", "Half.method has no docstring"),
    ("docs/page.md", "<!-- generate passes Passes.td -->", "the pass quiet has no summary"),
]


@pytest.mark.parametrize(("file", "text", "warning"), BROKEN, ids=range(len(BROKEN)))
def test_a_broken_site_fails(file, text, warning, tmp_path, caplog, monkeypatch):
    from mkdocs.exceptions import Abort

    settings = read("mkdocs.yml").split("\nnav:")[0].replace("- docs/", f"- {ROOT}/docs/")
    for name, content in {
        "mkdocs.yml": settings + "\nnav: [overview.md, page.md]\nplugins: []",
        "README.md": "# Read me\n\n[x](docs/page.md#a-page)\n\n",
        "docs/page.md": "# A page\n\n[x](../README.md#read-me) [y](../mkdocs.yml) `[z](z)`\n\n",
        "include/Passes.td": 'include "mlir/Pass/PassBase.td"\ndef Quiet : Pass<"quiet">;',
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setitem(sys.modules, "undocumented", types.ModuleType("undocumented"))
    exec(UNDOCUMENTED, vars(sys.modules["undocumented"]))

    build(tmp_path)
    with open(tmp_path / file, "a") as stream:
        stream.write(text)
    with pytest.raises(Abort):
        build(tmp_path)
    assert warning in caplog.text
