"""Mistakes with grids, roles and rings. `refusals.py` says how the comments are read."""

import pytest
import truchet as tr
from refusals import SQUARE, Refusals, assert_refused, error_of
from truchet import raw

CASES = Refusals()


@CASES.refused
def buffer_in_a_role(x, n):
    with tr.role("main"):  # note: the role is here
        tr.shared(SQUARE)  # error: tr.shared belongs to the whole kernel; move it out of the role


@CASES.refused
def buffer_without_a_type(x, n):
    tr.shared((64, 64))  # error: a buffer must be tr.tile(dtype, *shape) or x.tile, not a tuple ...


@CASES.refused
def second_grid(x, n):
    tr.grid(n)  # note: the first is here
    tr.persistent(n)  # error: a kernel has only one grid


@CASES.refused
def four_axes(x, n):
    tr.grid(1, 2, 3, 4)  # error: a grid has 1 to 3 axes, not 4; tr.persistent takes more


@CASES.refused
def cluster_of_another_rank(x, n):
    tr.grid(n, cluster=(2, 2))  # error: the cluster [2, 2] has more axes than the grid's 1


@CASES.refused
def run_time_warps(x, n):
    tr.role("main", warps=n)
    # error: warps must be a compile-time integer, not a run-time i32; put 'n' after a * ...


@CASES.refused
def constant_requirement(x, n):
    tr.require(x.dtype is tr.f32, "x must hold f32")  # error: x must hold f32


@CASES.refused
def requirement_without_a_comparison(x, n):
    tr.require(n, "n")  # error: tr.require needs a comparison, not a run-time i32


@CASES.refused
def field_with_a_method_name(x, n):
    tr.ring(2, release=SQUARE)  # error: a stage cannot have a field called 'release'; rename it


@CASES.refused
def misspelt_field(x, n):
    keys = tr.ring(2, k=SQUARE, v=SQUARE)
    with tr.role("load"), keys.produce() as stage:
        tr.load(stage.q)  # error: the ring 'keys' has no field 'q'; its fields are k, v


@CASES.refused
def stage_after_its_release(x, n):
    keys = tr.ring(2, k=SQUARE)
    with tr.role("load"):
        with keys.produce() as stage:
            pass
        tr.load(stage.k)  # error: this stage of the ring 'keys' has been released


@CASES.refused
def producer_off_the_path(x, n):
    keys = tr.ring(2, path=("load", "math"))
    with tr.role("math"):
        keys.produce()  # error: the path of the ring 'keys' starts at 'load', so 'math' cannot ...


@CASES.refused
def consumer_off_the_path(x, n):
    keys = tr.ring(2, path=("load", "math"))
    with tr.role("store"):
        keys.consume()  # error: to consume, 'store' must stand once in the path ..., not 0 times


@CASES.refused
def stages_of_two_rings(x, n):
    keys, values = tr.ring(2), tr.ring(2)
    with tr.role("load"):
        stage = keys.produce()
        for _ in range(n):  # error: 'stage' is a stage of the ring 'keys' before ... 'values' ...
            stage.release()
            stage = values.produce()


@CASES.in_role
def unknown_group(x, n, s):
    raw.sync("block")  # error: the group must be one of 'thread', 'warp', ..., not 'block'


@CASES.refused
def barrier_out_of_range(x, n):
    full = raw.mbarriers(2, arrivals=1)
    full[2]  # error: an index into the mbarriers 'full' must be at most 1, not 2


@pytest.mark.parametrize(("function", "kernel"), CASES)
def test_is_refused(function, kernel):
    assert_refused(function, kernel)


def test_a_thief_must_be_a_role():
    def kernel(x, n):
        tr.persistent(n, order="stolen", fetched_by="laod")
        with tr.role("load"):
            pass

    assert "error: the kernel has no role called 'laod'; its roles are 'load'" in error_of(kernel)


def test_a_break_cannot_leave_stolen_work():
    def kernel(x, n):
        work = tr.persistent(n, order="stolen", fetched_by="load")
        with tr.role("load", warps=1):
            for i in work:
                if i == 3:
                    break

    with tr.emulate(arch="sm_100a"):
        assert "error: `break` cannot leave a loop over work that is" in error_of(kernel)
