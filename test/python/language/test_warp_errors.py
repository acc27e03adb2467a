"""What only some threads cannot do. `refusals.py` says how the comments are read."""

import pytest
import truchet as tr
from refusals import Refusals, assert_refused
from truchet import raw

CASES = Refusals()


@CASES.in_role
def barrier_under_a_vote(x, n, s):
    tile = tr.load(x[:64, :64])
    if tr.warp_any(tile > 0):  # note: only some warps may enter here
        s[:] = tile
        x[:32, :64] = tr.load(s[32:])  # error: this needs a barrier of role 'main', because ...


@CASES.in_role
def tma_under_a_vote(x, n, s):
    if tr.warp_any(tr.load(s) > 0):  # note: only some threads may enter here
        tr.copy(x[:64, :64], s)  # error: all the threads of role 'main' must do this together...


@CASES.in_role
def tile_under_a_thread_s_condition(x, n, s):
    if raw.thread_id() < 7:  # note: only some threads may enter here
        s[:] = 0  # error: all the threads of a warp must do this together; ...


@CASES.in_role
def too_many_warps(x, n, s):
    with tr.each_warp(5):  # error: each_warp asks for 5 warps, but role 'main' has 4
        pass


@CASES.in_role
def warps_within_warps(x, n, s):
    with tr.each_warp(), tr.each_warp():  # error: this is already within each_warp
        pass


@CASES.in_role
def tile_into_a_warp(x, n, s):
    tile = tr.load(s)  # note: the tile is made here
    with tr.each_warp():
        s[:] = tile  # error: one warp cannot use a tile that is spread over its role; ...


@CASES.in_role
def tile_out_of_a_warp(x, n, s):
    with tr.each_warp():  # note: the each_warp is here
        tile = tr.load(s)
    s[:] = tile  # error: ... is used outside the each_warp that made it; ... shared memory


@CASES.in_role
def tma_in_a_warp(x, n, s):
    with tr.each_warp():  # note: each warp is on its own from here
        tr.copy(x[:64, :64], s)  # error: one warp cannot start a TMA copy; ...


@CASES.in_role
def accumulator_into_a_warp(x, n, s):
    acc = tr.accumulator(tr.f32, (64, 64))
    with tr.each_warp():  # note: each warp is on its own from here
        tr.mma(s, s, acc)  # error: one warp cannot use the role's accumulator; ...


@pytest.mark.parametrize(("function", "kernel"), CASES)
def test_is_refused(function, kernel):
    assert_refused(function, kernel)
