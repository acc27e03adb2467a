"""A loop on the device makes Python's trips, whatever its bounds within i32."""

import itertools

import numpy as np
import pytest
import truchet as tr

LEAST, MOST = -(2**31), 2**31 - 1
ENDS = [LEAST, LEAST + 2, -(2**30) - 1, -3, 0, 4, 2**30 + 1, MOST - 3, MOST]
STEPS = [1, -1, 2, -3, 2**30, -(2**29), MOST, LEAST]
SEEN = 6
"""How many trips are looked at."""

ORDERS = {"forwards": lambda items: items, "reversed": reversed}
# What the compiler knows of a bound decides how it counts.
KNOWN = {
    "nothing": lambda x: x,
    "not negative": lambda x: max(x, 0),
    "positive": lambda x: max(x, 1),
    "negative": lambda x: min(x, -1),
    "small": lambda x: min(max(x, -9), 9),
}


def summarize(items, breaks):
    """The number of trips, and the first and last items and their sum, modulo 2^32."""
    trips, first, last, total = 0, 0, 0, 0
    if breaks:
        for number, item in enumerate(items, 1):
            trips, last, total = number, item, total + item
            first = item if number == 1 else first
            if number == SEEN:
                break
    else:
        for number, item in enumerate(items, 1):
            trips, last, total = number, item, total + item
            first = item if number == 1 else first
    return trips, first, last, total


def check(cases, make, order, breaks):
    """`make(range, start, stop, step)` gives the range of a case."""

    @tr.kernel
    def kernel(bounds, out):
        with tr.role("all", warps=1):
            for case in range(bounds.shape[0]):
                items = make(tr.range, *[tr.load(bounds[case, i]) for i in range(3)])
                for i, value in enumerate(summarize(order(items), breaks)):
                    out[case, i] = value

    cases = [case for case in cases if breaks or len(make(range, *case)) < 20]
    out = np.zeros((len(cases), 4), np.int32)
    kernel(np.int32(cases), out)
    expected = [summarize(order(make(range, *case)), breaks) for case in cases]
    np.testing.assert_array_equal(out, np.int64(expected).astype(np.int32))


each_order = pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
each_exit = pytest.mark.parametrize("breaks", [False, True])


@each_exit
@each_order
@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("known", ["nothing", "not negative"])
def test_a_constant_step(known, step, order, breaks):
    def make(range, start, stop, _):
        return range(KNOWN[known](start), stop, step)

    check(list(itertools.product(ENDS, ENDS, [0])), make, order, breaks)


@each_exit
@each_order
@pytest.mark.parametrize(
    "known",
    [
        ("nothing", "nothing", "nothing"),
        ("nothing", "nothing", "positive"),
        ("not negative", "nothing", "positive"),
        ("not negative", "not negative", "negative"),
        ("small", "small", "small"),
        ("negative", "small", "positive"),
    ],
    ids=", ".join,
)
def test_a_run_time_step(known, order, breaks):
    def make(range, *bounds):
        return range(*[KNOWN[what](bound) for what, bound in zip(known, bounds, strict=True)])

    check(list(itertools.product(ENDS, ENDS, STEPS)), make, order, breaks)


@each_order
@pytest.mark.parametrize("step", [2**30, -(2**29), MOST, LEAST])
def test_constant_bounds(step, order):
    """The compiler counts these trips itself, and unrolls a single one."""
    cases = list(itertools.product([LEAST, -3, 4, MOST - 3], [LEAST, 0, 2**30 + 1, MOST]))

    @tr.kernel
    def kernel(out):
        with tr.role("all", warps=1):
            for case, ends in enumerate(cases):
                for i, value in enumerate(summarize(order(tr.range(*ends, step)), False)):
                    out[case, i] = value

    out = np.zeros((len(cases), 4), np.int32)
    kernel(out)
    expected = [summarize(order(range(*ends, step)), False) for ends in cases]
    np.testing.assert_array_equal(out, np.int64(expected).astype(np.int32))


@each_exit
@each_order
@pytest.mark.parametrize("known", ["nothing", "not negative"])
def test_a_step_of_zero_is_reported_or_makes_no_trip(known, order, breaks):
    @tr.kernel
    def kernel(out, start, stop, step):
        with tr.role("all", warps=1):
            out[0] = summarize(order(range(start, stop, KNOWN[known](step))), breaks)[0]

    for ends in [(0, 5), (5, 0)]:
        out = np.ones(1, np.int32)
        with pytest.raises(tr.CheckError, match="step must not be zero"):
            kernel(out, *ends, 0)
        kernel.compile(out, *ends, 0)(out, *ends, 0)  # As for a GPU, without assertions.
        assert out[0] == 0
