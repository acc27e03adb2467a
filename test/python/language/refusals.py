"""Collects kernels that must be refused with the error, and the notes, in their comments.

A comment stands on the line that its message names, or just below. `...` stands for any text.
"""

import inspect
import re

import pytest
import truchet as tr

SQUARE = tr.tile(tr.f16, 64, 64)


class Refusals(list):
    """The cases of one file, as pytest's parameters."""

    def refused(self, function):
        """A kernel of `x`, a matrix of f16, and `n`, an i32."""
        self.append(pytest.param(function, function, id=function.__name__))
        return function

    def in_role(self, function):
        """The body of a role, which also gets a shared buffer `s`."""

        def kernel(x, n):
            s = tr.shared(SQUARE)
            with tr.role("main"):
                function(x, n, s)

        self.append(pytest.param(function, kernel, id=function.__name__))
        return function


def expected_lines(function):
    lines, first = inspect.getsourcelines(function)
    for number, line in enumerate(lines, first):
        if found := re.search(r"# ((?:error|note): .*)", line):
            pattern = ".*".join(map(re.escape, found[1].split("...")))
            yield number - line.lstrip().startswith("#"), pattern


def error_of(kernel):
    with pytest.raises(tr.CompileError) as caught:
        tr.kernel(kernel).compile("f16[64,64]", 1)
    assert caught.value.__context__ is None
    return str(caught.value)


def assert_refused(function, kernel):
    """The lines of this file, which wraps a role's body, do not count."""
    text = error_of(kernel)
    own = [line for line in text.split("\n") if not line.startswith(f"{__file__}:")]
    file = re.escape(function.__code__.co_filename)
    found = [re.fullmatch(file + r":(\d+):\d+: (.*)", line) for line in own]
    assert all(found), text
    actual = sorted((int(it[1]), it[2]) for it in found)
    expected = list(expected_lines(function))
    assert len(actual) == len(expected), text
    for (line, message), (wanted, pattern) in zip(actual, expected, strict=True):
        assert line == wanted and re.fullmatch(pattern, message), text
