"""Launches that start before the previous one has ended, under the strict checker."""

import inspect
import json
import pickle

import numpy as np
import pytest
import truchet as tr
from truchet import kernels

X = np.arange(256, dtype=np.float32)


@tr.kernel(dependent_launch=True)
def double_and_scale(x, weights, y, *, wait="placed", middle=False):
    doubled = tr.workspace(tr.f32, 256)

    def double():
        with tr.role("double"):
            tr.launch_dependents()
            doubled[:] = 2 * tr.load(x[:256])  # writes

    def idle():
        with tr.role("idle"):
            pass

    def scale():
        with tr.role("scale"):
            w = tr.load(weights[:256])
            if wait == "between":
                tr.wait_for_previous_launch()
            result = tr.load(doubled) * w  # reads
            if wait == "late":
                tr.wait_for_previous_launch()
            y[:256] = result

    tr.launches(double, *[idle] * middle, scale)


def find_line(comment):
    lines, first = inspect.getsourcelines(double_and_scale.function)
    return first + next(n for n, line in enumerate(lines) if line.endswith(f"# {comment}\n"))


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a", "sm_120a"])
@pytest.mark.parametrize("wait", ["placed", "between"])
def test_what_follows_the_wait_sees_the_previous_launch(arch, wait):
    y = np.zeros_like(X)
    with tr.emulate(arch, strict=True):
        double_and_scale(X, X + 1, y, wait=wait)
    np.testing.assert_array_equal(y, 2 * X * (X + 1))


def test_a_load_above_the_wait_races_at_both_lines():
    lines = rf"(?s)py:{find_line('reads')}:.*previous launch.*py:{find_line('writes')}:"
    with tr.emulate(), pytest.raises(tr.CheckError, match=lines):
        double_and_scale(X, X, np.zeros_like(X), wait="late")


def test_a_launch_that_needs_no_wait_still_ends_after_the_previous():
    with tr.emulate(strict=True):
        double_and_scale(X, X, np.zeros_like(X), wait="late", middle=True)


def test_a_bundle_keeps_the_option():
    compiled = pickle.loads(pickle.dumps(double_and_scale.compile(X, X, X.copy(), wait="late")))
    with tr.emulate(), pytest.raises(tr.CheckError, match="previous launch"):
        compiled(X, X, np.zeros_like(X))


def test_the_report_gives_each_wait_its_reason():
    report = json.dumps(double_and_scale.report(X, X, np.zeros_like(X)))
    assert "lets the next launch start" in report
    assert "uses global memory" in report


def test_a_measured_launch_overlaps_no_other():
    arguments = X, X, np.zeros_like(X)
    with tr.emulate():
        assert len(double_and_scale._measure(arguments, {"wait": "late"}).launches) == 2


def test_tickets_may_be_drawn_before_the_wait():
    @tr.kernel(dependent_launch=True)
    def count(x, y):
        def add_one(source, target):
            work = tr.persistent(2, order="ticket", fetched_by="all")
            with tr.role("all"):
                for n in work:
                    tr.wait_for_previous_launch()
                    tr.launch_dependents()
                    target.tiled(128)[n] = tr.load(source.tiled(128)[n]) + 1

        tr.launches(lambda: add_one(x, y), lambda: add_one(y, x))

    x = X.copy()
    with tr.emulate(strict=True):
        count(x, np.zeros_like(X))
    np.testing.assert_array_equal(x, X + 2)


def test_misuse_names_its_cure():
    @tr.kernel
    def ordinary():
        with tr.role("all"):
            tr.wait_for_previous_launch()

    @tr.kernel(dependent_launch=True)
    def outside():
        tr.launch_dependents()

    with pytest.raises(tr.CompileError, match=r"@tr.kernel\(dependent_launch=True\)"):
        ordinary()
    with pytest.raises(tr.CompileError, match="launch_dependents needs threads to run on"):
        outside()
    with pytest.raises(TypeError, match="dependent_launch= takes True or False, not 1"):
        tr.kernel(dependent_launch=1)(ordinary.function)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["delta_net", "attention_backward"])
def test_a_shipped_chain_depends_on_its_waits(name, monkeypatch):
    kernel = getattr(kernels, name)
    arguments, _ = kernel._bind((), {}, with_examples=True)
    with tr.emulate(strict=True, sms=4):
        kernel(*arguments)
        # The main launch's loading role then waits only after its last load.
        monkeypatch.setattr(tr, "launch_dependents", tr.wait_for_previous_launch)
        monkeypatch.setattr(kernel, "_versions", {})
        with pytest.raises(tr.CheckError, match="of the previous launch"):
            kernel(*arguments)
