"""Kernels whose source is in unusual places and encodings."""

import importlib.util
import linecache
import os
import subprocess
import sys

import numpy as np
import pytest
import truchet as tr

SOURCE = """\
from __future__ import annotations
import truchet as tr

if True:
    @tr.kernel
    def größe(out: Unknown, n):
        '''A string
that is not indented.'''
        with tr.role("main", warps=1):
            text = "é"; zähler = 0
            for i in range(n):
                zähler += i if i % 2 else len(text)
            out[0] = zähler
"""


def import_file(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def count(kernel):
    out = np.zeros(1, np.int32)
    kernel(out, 6)
    return out[0]


@pytest.mark.parametrize(
    "data",
    [
        SOURCE.encode(),
        SOURCE.replace("\n", "\r\n").encode("utf-8-sig"),
        ("# coding: latin-1\n\f\n" + SOURCE).encode("latin-1"),
        SOURCE.replace("    ", "\t").rstrip().encode(),
    ],
    ids=["UTF-8", "CRLF and BOM", "Latin-1", "tabs"],
)
def test_encodings(tmp_path, data):
    path = tmp_path / 'a "käse" \\ file.py'
    path.write_bytes(data)
    assert count(import_file(path).größe) == 12


def test_a_notebook_cell(monkeypatch):
    name, scope = "<cell 3>", {}
    monkeypatch.setitem(linecache.cache, name, (len(SOURCE), None, SOURCE.splitlines(True), name))
    exec(compile(SOURCE, name, "exec"), scope)
    assert count(scope["größe"]) == 12


def test_without_a_source_only_control_flow_is_refused():
    scope = {}
    exec(SOURCE, scope)
    with pytest.raises(tr.CompileError, match=r"^<string>:11:\d+: error: .*has a source"):
        count(scope["größe"])
    exec(SOURCE.replace("range(n)", "range(6)"), scope)
    assert count(scope["größe"]) == 12


@pytest.mark.parametrize(
    "edit", [("if True", "\nif True"), ("i % 2", "i % 3"), ("+= i", "-= i"), ("n):\n", "n:\n")]
)
def test_an_edited_file_is_refused_until_it_is_imported_again(tmp_path, monkeypatch, edit):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    path = tmp_path / "edited.py"
    path.write_text(SOURCE)
    old = import_file(path)
    path.write_text(SOURCE.replace(*edit))
    with pytest.raises(tr.CompileError, match="has changed since größe was defined"):
        count(old.größe)
    path.write_text(SOURCE.replace("zähler = 0", "zähler = 100"))
    assert count(import_file(path).größe) == 112


def test_compiling_imports_neither_numpy_nor_torch(root):
    script = (
        "import runpy, sys; runpy.run_path(sys.argv[1])['plain_gemm'].compile().ptx;"
        "print(*sorted({'numpy', 'torch', 'ml_dtypes', 'truchet'} & set(sys.modules)))"
    )
    result = subprocess.run(
        [sys.executable, "-c", script, root / "examples/plain_gemm.py"],
        env=os.environ | {"PYTHONPATH": os.path.dirname(tr.__path__[0])},
        capture_output=True,
        text=True,
    )
    assert result.stdout == "truchet\n", result.stderr


def test_the_language_needs_a_kernel():
    with pytest.raises(RuntimeError, match="only inside a function decorated with"):
        tr.zeros(8)


MISLEADING_ENDS = {
    "a string": "text = '''\n'''\n        out[0] = total",
    "a string at the end": "out[0] = total\n        '''\nno code'''",
    "brackets": "out[0] = total\n        pass; (\n0\n)",
    "a comment": "out[0] = total\n# The end.\n\n        return\n        out = None",
    "a private name": "out[0] = total + self.__zero",
}


@pytest.mark.parametrize("end", MISLEADING_ENDS.values(), ids=MISLEADING_ENDS)
def test_a_method_is_found_whole(tmp_path, end):
    path = tmp_path / "methods.py"
    path.write_text(
        "import truchet as tr\n"
        "class Counter:\n"
        "    __zero = 0\n"
        "    def count(self, out, n):\n"
        "        total = 12 if n > 1 else 0\n"
        f"        {end}\n"
        "@tr.kernel\n"
        "def kernel(out, n):\n"
        "    with tr.role('main', warps=1):\n"
        "        Counter().count(out, n)\n"
    )
    assert count(import_file(path).kernel) == 12
