"""Python's own errors, and where errors point. `refusals.py` says how the comments are read."""

import re

import pytest
import truchet as tr
from refusals import Refusals, assert_refused, error_of

CASES = Refusals()


@CASES.in_role
def exception_in_a_helper(x, n, s):
    def size(d):
        return {64: 1}[d]  # error: KeyError: 96

    size(96)  # note: called from here


@CASES.in_role
def exception_in_a_library(x, n, s):
    re.compile("(")  # error: ...: missing ), unterminated subpattern at position 0


@CASES.in_role
def constant_assertion(x, n, s):
    assert s.shape[0] == 32  # error: assertion failed: s.shape[0] == 32


@CASES.refused
def misspelt_option(x, n):
    tr.role("main", warp=4)  # error: tr.role has no parameter 'warp'; did you mean 'warps'?


@pytest.mark.parametrize(("function", "kernel"), CASES)
def test_is_refused(function, kernel):
    assert_refused(function, kernel)


def test_a_kernel_returns_nothing():
    assert "error: a kernel cannot return a run-time i32" in error_of(lambda x, n: n)


def test_the_column_is_the_expression_s():
    def kernel(x, n):
        return 1 + n / 2

    line = kernel.__code__.co_firstlineno + 1
    assert error_of(kernel).startswith(f"{__file__}:{line}:20: error: ")


def test_a_value_cannot_outlive_its_compilation():
    kept = []

    def kernel(x, n):
        kept.append(n)
        with tr.role("main"):
            kept[0] + 1

    tr.kernel(kernel).compile("f16[64,64]", 1)
    assert "a run-time i32 belongs to another kernel, or to another" in error_of(kernel)
