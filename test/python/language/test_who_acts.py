"""What one thread does for others happens as written, or is refused at its line."""

import inspect

import numpy as np
import pytest
import truchet as tr
from truchet import raw

RIGHT, REFUSED = [], []
FLAGGED = 100  # In the last of four warps.


def right(expected, **role):
    """The body of a role, which leaves `expected` at the start of `out`."""
    return lambda body: RIGHT.append(pytest.param(body, expected, role, id=body.__name__))


def refused(message, **role):
    """The body of a role, with an error at the line that is marked."""
    return lambda body: REFUSED.append(pytest.param(body, message, role, id=body.__name__))


def run(body, **role):
    def kernel(x, out):
        buffer = tr.shared(tr.tile(tr.i32, 128))
        barriers = raw.mbarriers(2, arrivals=1)
        with tr.role("all", **role):
            extras = {"buffer": buffer, "barriers": barriers}
            body(x, out, **{name: extras[name] for name in names})

    names = list(inspect.signature(body).parameters)[2:]
    x, out = np.zeros(128, np.int32), np.zeros(128, np.int32)
    x[FLAGGED] = 1
    with tr.emulate(strict=True):
        tr.kernel(kernel)(x, out)
    return out


def vote(x):
    return tr.warp_any(tr.load(x[:128]) > 0)


ABSENT = "one thread does this for all of .*, but it may not get here"
DIFFERENT = "one thread does this for all of .*, but they may differ"
REPLICATED = "several threads hold each element"


@refused(ABSENT)
def store_under_a_vote(x, out):
    if vote(x):
        out[0] = 1  # here


@refused(ABSENT, manual=True)
def atomic_in_a_manual_role(x, out):
    if vote(x):
        tr.atomic("add", out[0], 1)  # here


@refused("needs a barrier", manual=True)
def shared_result_in_a_manual_role(x, out):
    if raw.warp_id() == 0:
        out[1] = tr.atomic("add", out[0], 1)  # here


@refused(ABSENT)
def store_by_another_warp(x, out):
    if raw.warp_id() == 1:
        out[0] = 1  # here


@refused(ABSENT)
def store_in_the_other_arm(x, out):
    if raw.elect():
        out[0] = 1
    else:
        out[1] = 1  # here


@refused(ABSENT, warps=1)
def store_by_a_lane_that_ptx_names(x, out):
    if raw.ptx("mov.u32 $0, %laneid;", results=tr.i32) == 5:
        out[0] = 1  # here


@refused(ABSENT)
def store_by_another_lane_of_each_warp(x, out):
    with tr.each_warp() as w:
        if raw.thread_id() % 32 == 3:
            out[w] = 1  # here


@refused(ABSENT)
def store_in_a_loop_of_a_warp_s_own(x, out):
    for i in range(raw.warp_id()):
        out[i] = 1  # here


@refused(ABSENT)
def store_after_a_break(x, out):
    for i in tr.range(4):
        if not vote(x):
            break
        out[i] = 1  # here


@refused(ABSENT)
def store_under_a_carried_vote(x, out):
    seen = tr.i32(0)
    for i in tr.range(4):
        if seen > 0:
            out[i] = 1  # here
        if vote(x):
            seen = tr.i32(1)


@refused(ABSENT)
def store_by_the_first_warp_or_a_vote(x, out):
    if (raw.warp_id() == 0 and tr.load(x[0]) > 0) or vote(x):
        out[0] = 1  # here


@refused(DIFFERENT)
def store_of_a_vote(x, out):
    out[0] = vote(x).to(tr.i32)  # here


@refused(DIFFERENT)
def store_at_a_thread_s_index(x, out):
    out[raw.thread_id()] = 1  # here


@refused(DIFFERENT)
def atomic_of_a_vote(x, out):
    tr.atomic("add", out[0], vote(x).to(tr.i32))  # here


@refused(DIFFERENT)
def store_of_a_thread_s_ticket(x, out):
    out[1] = raw.atomic("add", out[0], 1)  # here


@refused(REPLICATED)
def small_tile_under_a_vote(x, out):
    if vote(x):
        out[:8] = tr.load(x[:8]) + 1  # here


@refused(REPLICATED)
def small_tile_changed_under_a_vote(x, out):
    small = tr.load(x[:8])
    if vote(x):
        small = small + 1
    out[:8] = small  # here


@refused(REPLICATED)
def small_atomic_under_a_vote(x, out):
    if vote(x):
        tr.atomic("add", out[:8], tr.load(x[:8]) + 1)  # here


@refused(REPLICATED, warps=1)
def small_tile_that_differs_by_lane(x, out):
    out[:4] = tr.load(x[:4]) + raw.thread_id()  # here


@refused(ABSENT, manual=True)
def tma_by_another_warp(x, out, buffer):
    if raw.warp_id() == 1:
        tr.copy(buffer, out[:128])  # here


@refused(DIFFERENT)
def tma_from_a_warp_s_index(x, out, buffer):
    tr.copy(x[raw.warp_id() * 4 :][:128], buffer)  # here


@refused(ABSENT)
def expectation_under_a_vote(x, out, barriers):
    if vote(x):
        barriers[0].expect(16)  # here


@refused("arrive by a smaller group")
def arrival_when_a_warp_votes(x, out, barriers):
    barriers[0].arrive("role", when=vote(x))  # here


@refused("all of its warp")
def arrival_by_another_lane(x, out, barriers):
    if raw.thread_id() == 1:
        barriers[0].arrive("warp")  # here


@right([1, 2, 3, 4, 5, 6])
def stores_by_the_first_thread(x, out):
    if raw.elect():
        out[0] = 1
    if raw.thread_id() == 0:
        out[1] = raw.thread_id() + 2
    if raw.warp_id() == 0 and tr.load(x[FLAGGED]) > 0:
        out[2] = 3
    if raw.thread_id() < tr.load(x[FLAGGED]):
        out[3] = 4
    if raw.ptx("mov.u32 $0, %laneid;", results=tr.i32) == 0:
        out[4] = 5
    if not raw.elect("warp"):
        pass
    else:
        out[5] = 6


@right([1, 2])
def the_first_thread_under_other_conditions(x, out):
    if tr.load(x[FLAGGED]) > 0 and raw.thread_id() == 0:
        out[0] = 1
    if tr.load(x[0]) > 0 or raw.elect():
        out[1] = 2


@right([8, 7])
def one_thread_keeps_its_order(x, out):
    out[1] = 7
    if raw.elect():
        out[0] = tr.load(out[1])
        out[0] = tr.load(out[0]) + 1
    raw.sync()


@right([1], warps=1)
def a_role_of_one_warp_votes(x, out):
    if vote(x):
        out[0] = 1


@right([1])
def a_reduction_decides(x, out):
    if (tr.load(x[:128]) > 0).any():
        out[0] = 1


@right([0, 0, 0, 1, 1])
def each_warp_acts_on_its_vote(x, out):
    found = vote(x)
    with tr.each_warp() as w:
        if found:
            out[w] = 1
            tr.atomic("add", out[4], 1)


@right([0, 0, 0, 0, 2])
def replicas_vote_alike(x, out):
    small = tr.load(x[96:104])
    if tr.warp_any(small > 0):
        out[:8] = small * 2


@right([1] * 8)
def the_first_warp_stores_a_small_tile(x, out):
    if raw.warp_id() == 0:
        out[:8] = tr.load(x[:8]) + 1


@right([1])
def ptx_of_common_inputs(x, out):
    for i in range(raw.ptx("popc.b32 $0, $1;", tr.load(x[FLAGGED]), results=tr.i32)):
        out[i] = 1


@right([0] * FLAGGED + [1], manual=True)
def the_elected_thread_copies(x, out, buffer, barriers):
    if raw.elect():
        barriers[0].expect(512)
        raw.copy(x[:128], buffer, barriers[0])
        barriers[0].arrive("role")
    barriers[0].wait(0)
    out[:128] = tr.load(buffer)


@right([1], warps=8)
def each_warpgroup_arrives_at_its_own(x, out, barriers):
    barriers[raw.warp_id() // 4].arrive("warpgroup")
    barriers[0].wait(0)
    barriers[1].wait(0)
    out[0] = 1


@pytest.mark.parametrize(("body", "expected", "role"), RIGHT)
def test_it_happens(body, expected, role):
    np.testing.assert_array_equal(run(body, **role), np.pad(expected, (0, 128 - len(expected))))


@pytest.mark.parametrize(("body", "message", "role"), REFUSED)
def test_it_is_refused_at_its_line(body, message, role):
    lines, first = inspect.getsourcelines(body)
    (line,) = [first + i for i, text in enumerate(lines) if text.endswith("# here\n")]
    with pytest.raises(tr.CompileError, match=rf"\.py:{line}:\d+: error: .*{message}"):
        run(body, **role)


def test_those_who_differ_each_print(capfd):
    def body(x, out):
        tr.print("once")
        if vote(x):
            tr.print("warp", raw.warp_id())
        if raw.thread_id() % 64 == 5:
            tr.print("thread", raw.thread_id())

    run(body)
    printed = sorted(capfd.readouterr().out.splitlines())
    assert printed == ["once", "thread 5", "thread 69", "warp 3"]


def test_any_warp_can_fail_an_assertion():
    def body(x, out):
        if vote(x):
            assert tr.load(x[0]) == 1, "seen by the last warp"

    with pytest.raises(tr.CheckError, match="seen by the last warp"):
        run(body)
