"""A ring runs with as few stages as its holders need, and is refused with one fewer."""

import re

import numpy as np
import pytest
import truchet as tr

TRIPS = 12
CASES = []


def needs(stages, **options):
    """A kernel of `ring`'s stages, whose last role counts what it takes in `out[0]`."""

    def add(function):
        name = "-".join([function.__name__, *map(str, options.values())])
        CASES.append(pytest.param(function, options, stages, id=name))
        return function

    return add


def run(function, stages, **options):
    def kernel(out, n):
        function(out, n, stages, **options)

    out = np.zeros(1, np.int32)
    with tr.emulate(strict=True):
        tr.kernel(kernel)(out, TRIPS)
    return out[0]


def hold(take, trips, lag=0):
    for _ in tr.range(trips):
        take(lag=lag).release()


@needs(4, lags=(2, 1))
@needs(3, lags=(1, 1))
@needs(4, lags=(1, 1, 1))
@needs(6, lags=(2, 0, 1, 2))
def chain(out, n, stages, lags):
    names = [f"r{i}" for i in range(len(lags))]
    ring = tr.ring(stages, path=names)
    for name, lag in zip(names, lags, strict=True):
        with tr.role(name, warps=1):
            hold(ring.produce if name == "r0" else ring.consume, n, lag)
            if name == names[-1]:
                out[0] = n


@needs(4)
def only_the_slowest_consumer_counts(out, n, stages):
    ring = tr.ring(stages)
    with tr.role("load", warps=1):
        hold(ring.produce, n, 1)
    with tr.role("quick", warps=1, copies=2):
        hold(ring.consume, n, 1)
    with tr.role("slow", warps=1):
        hold(ring.consume, n, 2)
        out[0] = n


@needs(3)
def copies_of_a_ring(out, n, stages):
    ring = tr.ring(stages, copies=2)
    with tr.role("load", warps=1):
        for _ in range(n):
            ring[0].produce().release()
            ring[1].produce(lag=1).release()
    with tr.role("use", warps=1, copies=2) as me:
        hold(ring[me].consume, n, 1)
        if me == 0:
            out[0] = n


@needs(3)
def a_carried_stage(out, n, stages):
    ring = tr.ring(stages)
    with tr.role("load", warps=1):
        hold(ring.produce, n, 1)
    with tr.role("use", warps=1):
        before = ring.consume()
        for _ in range(n - 1):
            stage = ring.consume()
            before.release()
            before = stage
        before.release()
        out[0] = n


def hold_several(take, trips, count):
    for _ in tr.range(trips):
        for stage in [take() for _ in range(count)]:
            stage.release()


@needs(3, made=1, used=3)
@needs(2, made=2, used=2)
@needs(4, made=2, used=3)
def several_at_once(out, n, stages, made, used):
    ring = tr.ring(stages)
    with tr.role("load", warps=1):
        hold_several(ring.produce, n // made, made)
    with tr.role("use", warps=1):
        hold_several(ring.consume, n // used, used)
        out[0] = n


@needs(4)
def the_first_stage_is_kept(out, n, stages):
    ring = tr.ring(stages)
    with tr.role("load", warps=1):
        hold(ring.produce, 4)
    with tr.role("use", warps=1):
        with ring.consume():
            hold(ring.consume, 3)
        out[0] = n


@needs(4)
def lags_in_a_later_loop(out, n, stages):
    ring = tr.ring(stages)
    with tr.role("load", warps=1):
        hold(ring.produce, 2 * n, 2)
    with tr.role("use", warps=1):
        hold(ring.consume, n)
        hold(ring.consume, n, 1)
        out[0] = n


@needs(3)
def pairs_in_a_later_loop(out, n, stages):
    ring = tr.ring(stages)
    with tr.role("load", warps=1):
        hold(ring.produce, n)
        hold_several(ring.produce, n // 2, 2)
    with tr.role("use", warps=1):
        hold(ring.consume, n, 1)
        hold(ring.consume, n, 1)
        out[0] = n


@needs(3)
def lags_that_never_meet(out, n, stages):
    ring = tr.ring(stages)
    with tr.role("load", warps=1):
        hold(ring.produce, n, 2)
        hold(ring.produce, n)
    with tr.role("use", warps=1):
        hold(ring.consume, n)
        hold(ring.consume, n, 2)
        out[0] = n


@needs(3)
def short_loops(out, n, stages):
    ring = tr.ring(stages)
    for name, take in (("load", ring.produce), ("use", ring.consume)):
        with tr.role(name, warps=1):
            for _ in range(n):
                hold(take, 3, 2)
            if name == "use":
                out[0] = n


@needs(3)
def under_a_branch_and_a_while(out, n, stages):
    ring = tr.ring(stages)
    with tr.role("load", warps=1):
        if n > 0:
            hold(ring.produce, n, 1)
    with tr.role("use", warps=1):
        left = n
        while left > 0:
            ring.consume(lag=1).release()
            left -= 1
        out[0] = n


@needs(3)
def a_role_that_runs_ahead_of_itself(out, n, stages):
    ring = tr.ring(stages)
    with tr.role("both", warps=1):
        hold(ring.produce, 2)
        for _ in range(n):
            ring.produce().release()
            ring.consume().release()
        hold(ring.consume, 2)
        out[0] = n


@pytest.mark.parametrize(("function", "options", "stages"), CASES)
def test_enough_stages_run(function, options, stages):
    assert run(function, stages, **options) == TRIPS


@pytest.mark.parametrize(("function", "options", "stages"), CASES)
def test_one_fewer_is_refused(function, options, stages):
    with pytest.raises(tr.CompileError, match=f"ring 'ring' has {stages - 1}"):
        run(function, stages - 1, **options)


def ask_and_wait(out, n, stages, lag, head_start):
    questions, answers = tr.ring(stages), tr.ring(stages)
    with tr.role("ask", warps=1):
        hold(questions.produce, head_start)
        for _ in range(n):
            questions.produce(lag=lag).release()
            answers.consume().release()
        hold(answers.consume, head_start)
    with tr.role("answer", warps=1):
        for _ in range(n + head_start):
            questions.consume().release()
            answers.produce().release()
        out[0] = n


@pytest.mark.parametrize("lag", [1, 2])
def test_a_lag_on_one_ring_may_hold_up_another(lag):
    assert run(ask_and_wait, 4, lag=lag, head_start=lag) == TRIPS
    waits = "'ask' waits for ring 'answers' while role 'answer' waits for ring 'questions'"
    with pytest.raises(tr.CompileError, match=f"(?s){waits}.*'ask' has a lag of {lag}"):
        run(ask_and_wait, 4, lag=lag, head_start=lag - 1)


def test_the_error_names_each_lag_at_its_line():
    with pytest.raises(tr.CompileError) as caught:
        run(chain, 5, lags=(2, 0, 1, 2))
    line = hold.__code__.co_firstlineno + 2
    named = re.findall(rf":{line}:\d+: note: role '(\w+)' has a lag of (\d)", str(caught.value))
    assert named == [("r0", "2"), ("r2", "1"), ("r3", "2")]
