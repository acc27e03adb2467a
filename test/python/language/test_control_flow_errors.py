"""Mistakes with branches and loops. `refusals.py` says how the comments are read."""

import dataclasses
import types

import pytest
import truchet as tr
from refusals import SQUARE, Refusals, assert_refused

CASES = Refusals()


@CASES.refused
def a_stage_that_a_break_keeps(x, n):
    ring = tr.ring(2, a=SQUARE)
    with tr.role("load", warps=1):
        for i in range(n):
            stage = ring.produce()
            if i == 3:
                break
            stage.release()  # error: this stage ... is released in only one of its arms
    with tr.role("use", warps=1):
        ring.consume().release()


@CASES.in_role
def an_append_after_a_continue(x, n, s):
    kept = []
    for i in range(4):
        if n > i:  # error: 'kept' is changed under a run-time branch, ...
            continue
        kept.append(i)


@CASES.in_role
def return_under_a_branch(x, n, s):
    while n:
        if n > 1:  # note: the branch is here
            return  # error: `return` cannot leave a run-time branch; put the rest under an if


@CASES.in_role
def yield_in_a_loop(x, n, s):
    def counters():
        for i in range(n):  # note: the loop is here
            yield i + 1  # error: `yield` cannot leave a run-time loop; ...

    list(counters())  # note: called from here


@CASES.in_role
def exception_out_of_a_branch(x, n, s):
    for _ in range(n):  # error: a run-time branch was left by an exception, ...
        try:
            if n > 1:  # note: the branch is here
                raise KeyError
        except KeyError:
            pass


@CASES.in_role
def assigned_on_one_path(x, n, s):
    if n > 0:  # note: the branch is here
        y = n
    tr.print(y)  # error: 'y' is assigned on only one path of a run-time branch; give it a value ...


@CASES.in_role
def assigned_only_in_a_loop(x, n, s):
    def show():
        tr.print(y)  # error: 'y' is assigned only inside a run-time loop, which may not run...

    for i in range(n):  # note: the loop is here
        y = i
    show()  # note: called from here


@CASES.in_role
def types_differ_between_paths(x, n, s):
    if n > 0:  # note: the branch is here
        y = n
        n += 1
    else:
        y = tr.zeros(128)
    tr.print(y)  # error: 'y' is a run-time i32 on one path and a tile f32[128] on the other; ...


@CASES.in_role
def type_changes_in_a_loop(x, n, s):
    total = 0
    for _ in range(n):
        # error: 'total' is 0 before the loop and a run-time f32 after an iteration; write tr.f32(0)
        total = total.to(tr.f32) + 1


@CASES.in_role
def scalar_becomes_a_tile(x, n, s):
    state = (1, 0.0)
    for _ in range(n):
        # error: 'state[1]' is 0.0 ... f32[8] after an iteration; write tr.full((8,), 0.0, ...
        state = (1, state[1] + tr.zeros(8))


@CASES.in_role
def structure_changes(x, n, s):
    items = ()
    for i in range(n):  # error: 'items' is a tuple of 0 before the loop and a tuple of 1 after ...
        items += (i,)


@CASES.in_role
def carried_view(x, n, s):
    for _ in range(n):  # error: 'x' is a global view f16[?, ?] before the loop and another ...
        x = x[1:]


@CASES.in_role
def carried_accumulator(x, n, s):
    acc = tr.mma(s, s)
    for _ in range(n):  # error: 'acc' is an accumulator ...; an accumulator is changed in place...
        acc = acc * 2


@CASES.in_role
def chosen_view(x, n, s):
    tr.load(s if n else s.T)  # error: the result is a shared view ... but its indices can


@CASES.in_role
def chosen_string(x, n, s):
    tr.print("a" if n else "b")  # error: the result is 'a' on one path and 'b' on the other; ...


@CASES.in_role
def deleted_while_carried(x, n, s):
    y = 0
    for _ in range(n):  # error: 'y' is read by the next iteration, so it cannot be deleted
        tr.print(y)
        del y


@CASES.in_role
def list_grows(x, n, s):
    items = []
    for i in range(n):  # error: 'items' is changed under a run-time loop, whose body Python ...
        items.append(i)


@dataclasses.dataclass(slots=True)
class Counter:
    counts: dict

    def bump(self):
        self.counts["all"] += 1


@CASES.in_role
def method_changes_its_object(x, n, s):
    state = types.SimpleNamespace(counters=[Counter({"all": 0})])
    if n:  # error: 'state.counters[0].counts['all']' is changed under a run-time branch, ...
        state.counters[0].bump()


@CASES.in_role
def helper_assigns_a_nonlocal(x, n, s):
    calls = 0

    def bump():
        nonlocal calls
        calls += 1

    while n:  # error: 'calls' is changed under a run-time loop, ...
        bump()


TALLY = 0


@CASES.in_role
def global_is_assigned(x, n, s):
    global TALLY
    if n:  # error: 'TALLY' is changed under a run-time branch, ...
        TALLY += 1


@CASES.in_role
def iterator_advances(x, n, s):
    slots = iter([1, 2, 3])
    for _ in range(n):  # error: 'slots' is changed under a run-time loop, ...
        next(slots)


@CASES.in_role
def list_grows_in_an_expression(x, n, s):
    items = []
    n and (items.append(1) or n)  # error: 'items' is changed under a run-time branch, ...


@CASES.in_role
def tile_as_a_condition(x, n, s):
    if tr.arange(8) > 0:  # error: a tile i1[8] is not one condition; use tr.where, ...
        pass


@CASES.in_role
def comprehension_over_a_range(x, n, s):
    [i for i in range(n)]  # error: only a for statement can loop over a run-time range, ...


@CASES.in_role
def python_needs_a_truth(x, n, s):
    any([n > 0])  # error: Python cannot decide on a run-time i1 here; ...


@CASES.in_role
def python_needs_a_number(x, n, s):
    (1, 2)[n]  # error: Python needs a compile-time number here, not a run-time i32; ...


@CASES.in_role
def python_needs_an_extent(x, n, s):
    int(x.shape[1])  # error: ..., or compile it in with @tr.kernel(static={"x": [1]})


@CASES.in_role
def item_of_many_elements(x, n, s):
    tr.arange(4).item()  # error: a tile i32[4] has more than one element; index it or reduce it


@CASES.in_role
def layout_of_a_run_time_extent(x, n, s):
    s.compose(tr.layout.row_major(n, 4))  # error: the layout (?,4):(4,1) has run-time values, ...


@CASES.in_role
def scalar_as_a_key(x, n, s):
    {1: 2}.get(n)  # error: a run-time i32 cannot be a key, since Python cannot compare it; ...


@CASES.in_role
def read_before_the_first_trip_assigns(x, n, s):
    for i in range(n):  # note: the loop is here
        if i:
            tr.print(last)  # noqa: F821 # error: 'last' has no value yet; give it one before ...
        last = i  # noqa: F841


@CASES.in_role
def type_changes_on_some_trips(x, n, s):
    y = 0
    for i in range(n):  # note: the loop is here
        if i:
            y = tr.zeros(8)
    tr.print(y)  # error: 'y' is a tile f32[8] on one path and a run-time i32 on the other; ...


@CASES.in_role
def zero_step(x, n, s):
    range(0, n, 0)  # error: a range's step must not be zero


@CASES.in_role
def float_bound(x, n, s):
    range(n.to(tr.f32))  # error: a range's bound must be an integer or ..., not a run-time f32


@CASES.refused
def loop_outside_roles(x, n):
    for _ in range(n):  # error: a run-time loop needs threads to run on; put it under `with ...
        pass


@CASES.refused
def value_leaves_its_role(x, n):
    with tr.role("one"):  # note: the role is here
        y = n + 1
    with tr.role("two"):
        tr.print(y)  # error: a run-time i32 is used outside the role that made it; hand it over ...


@CASES.in_role
def endless_unrolling(x, n, s):
    while True:
        n += 1  # error: the kernel has more than 200000 operations; ... use tr.range for a long one


@pytest.mark.parametrize(("function", "kernel"), CASES)
def test_is_refused(function, kernel):
    assert_refused(function, kernel)
