"""What a type checker makes of kernels: users', the examples and the shipped ones."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

INPUTS = Path(__file__).parent / "Inputs"
MISTAKES = INPUTS / "type_mistakes.py"


@pytest.mark.slow
def test_mypy_finds_each_mistake_and_nothing_else(root, tmp_path):
    # PyTorch's own types are slow to read, so its example is left to `make lint`.
    examples = [it for it in (root / "examples").glob("*.py") if "torch" not in it.read_text()]
    config = tmp_path / "mypy.ini"
    config.write_text(
        f"[mypy]\nstrict = True\nfollow_imports = silent\nmypy_path = {root / 'python'}\n"
        "[mypy-torch.*]\nfollow_imports = skip\n"
    )
    files = [MISTAKES, INPUTS / "inferred_types.py", *examples]
    words = [sys.executable, "-m", "mypy", "--config-file", config, *files]
    result = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)

    found = re.findall(r"(?m)^.*?(\w+\.py):(\d+): error: .*\[([\w-]+)\]$", result.stdout)
    expected = {
        (MISTAKES.name, str(number), code)
        for number, line in enumerate(MISTAKES.read_text().splitlines(), 1)
        for code in re.findall(r"# error: ([\w-]+)", line)
    }
    assert len(examples) > 5 and len(expected) > 20
    assert set(found) == expected, result.stdout + result.stderr


def mentions_any(annotation, aliases):
    if isinstance(annotation, ast.Constant) and isinstance(annotation.value, str):
        return not aliases.isdisjoint(re.findall(r"\w+", annotation.value))
    names = (getattr(node, "id", getattr(node, "attr", None)) for node in ast.walk(annotation))
    return not aliases.isdisjoint(names)


def list_parameters(sources):
    """For each annotated parameter and field, its name and whether `Any` is in its type."""
    trees = [ast.parse(source) for source in sources]
    aliases = {"Any"}
    assignments = [
        (node.targets[0] if isinstance(node, ast.Assign) else node.target, node.value)
        for tree in trees
        for node in tree.body
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value
    ]
    while more := {
        target.id
        for target, value in assignments
        if isinstance(target, ast.Name) and target.id not in aliases
        if not isinstance(value, ast.Constant) and mentions_any(value, aliases)
    }:
        aliases |= more

    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.arg) and node.annotation:
            yield node.arg, mentions_any(node.annotation, aliases)
        for field in node.body if isinstance(node, ast.ClassDef) else ():
            if isinstance(field, ast.AnnAssign):
                yield field.target.id, mentions_any(field.annotation, aliases)


def test_any_is_counted_under_every_name():
    source = """
Span = tuple[Any, int]
Spans: TypeAlias = list[Span]
class Job:
    m: typing.Any
    def f(self, a: Spans, b: "Span | None", c: tr.Tile): ...
"""
    assert dict(list_parameters([source])) == {"m": True, "a": True, "b": True, "c": False}


@pytest.mark.slow
def test_few_of_the_shipped_kernels_parameters_are_any(root):
    folders = [root / "python/truchet" / name for name in ("kernels", "library")]
    sources = [path.read_text() for folder in folders for path in folder.rglob("*.py")]
    parameters = list(list_parameters(sources))
    untyped = [name for name, is_any in parameters if is_any]
    assert len(parameters) > 500
    assert len(untyped) < 0.05 * len(parameters)
