"""Each kernel here is refused with the error, and the notes, in its comments.

A comment stands on the line that its message names, or just below. `...` stands for any text.
"""

import dataclasses
import inspect
import re
import types

import pytest
import truchet as tr
from truchet import raw

CASES = []
SQUARE = tr.tile(tr.f16, 64, 64)


def refused(function):
    """A kernel of `x`, a matrix of f16, and `n`, an i32."""
    CASES.append((function, function))
    return function


def in_role(function):
    """The body of a role, which also gets a shared buffer `s`."""

    def kernel(x, n):
        s = tr.shared(SQUARE)
        with tr.role("main"):
            function(x, n, s)

    CASES.append((function, kernel))
    return function


# Control flow


@refused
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


@in_role
def an_append_after_a_continue(x, n, s):
    kept = []
    for i in range(4):
        if n > i:  # error: 'kept' is changed under a run-time branch, ...
            continue
        kept.append(i)


@in_role
def a_row_of_run_time_length(x, n, s):
    tr.copy(x[:, :n].tiled(64, 64)[0, 0], s)
    # error: TMA cannot copy this part of 'x': along the contiguous mode it is sliced at run time...


@in_role
def a_stored_row_that_ends_between_chunks(x, n, s):
    tr.copy(s, x[:, :20].tiled(64, 64)[0, 0])  # error: ... its rows end after 40 bytes, ...


@in_role
def return_under_a_branch(x, n, s):
    while n:
        if n > 1:  # note: the branch is here
            return  # error: `return` cannot leave a run-time branch; put the rest under an if


@in_role
def yield_in_a_loop(x, n, s):
    def counters():
        for i in range(n):  # note: the loop is here
            yield i + 1  # error: `yield` cannot leave a run-time loop; ...

    list(counters())  # note: called from here


@in_role
def exception_out_of_a_branch(x, n, s):
    for _ in range(n):  # error: a run-time branch was left by an exception, ...
        try:
            if n > 1:  # note: the branch is here
                raise KeyError
        except KeyError:
            pass


@in_role
def assigned_on_one_path(x, n, s):
    if n > 0:  # note: the branch is here
        y = n
    tr.print(y)  # error: 'y' is assigned on only one path of a run-time branch; give it a value ...


@in_role
def assigned_only_in_a_loop(x, n, s):
    def show():
        tr.print(y)  # error: 'y' is assigned only inside a run-time loop, which may make no trip...

    for i in range(n):  # note: the loop is here
        y = i
    show()  # note: called from here


@in_role
def types_differ_between_paths(x, n, s):
    if n > 0:  # note: the branch is here
        y = n
        n += 1
    else:
        y = tr.zeros(128)
    tr.print(y)  # error: 'y' is a run-time i32 on one path and a tile f32[128] on the other; ...


@in_role
def type_changes_in_a_loop(x, n, s):
    total = 0
    for _ in range(n):
        # error: 'total' is 0 before the loop and a run-time f32 after a trip; write tr.f32(0)
        total = total.to(tr.f32) + 1


@in_role
def scalar_becomes_a_tile(x, n, s):
    state = (1, 0.0)
    for _ in range(n):
        # error: 'state[1]' is 0.0 before ... tile f32[8] after a trip; write tr.full((8,), 0.0, ...
        state = (1, state[1] + tr.zeros(8))


@in_role
def structure_changes(x, n, s):
    items = ()
    for i in range(n):  # error: 'items' is a tuple of 0 before the loop and a tuple of 1 after ...
        items += (i,)


@in_role
def carried_view(x, n, s):
    for _ in range(n):  # error: 'x' is a global view f16[?, ?] before the loop and another ...
        x = x[1:]


@in_role
def carried_accumulator(x, n, s):
    acc = tr.mma(s, s)
    for _ in range(n):  # error: 'acc' is an accumulator ...; an accumulator is changed in place...
        acc = acc * 2


@in_role
def chosen_view(x, n, s):
    tr.load(s if n else s.T)  # error: the result is a shared view ... but its indices can


@in_role
def chosen_string(x, n, s):
    tr.print("a" if n else "b")  # error: the result is 'a' on one path and 'b' on the other; ...


@in_role
def deleted_while_carried(x, n, s):
    y = 0
    for _ in range(n):  # error: 'y' is read by the next trip, so it cannot be deleted
        tr.print(y)
        del y


@in_role
def list_grows(x, n, s):
    items = []
    for i in range(n):  # error: 'items' is changed under a run-time loop, whose body Python ...
        items.append(i)


@dataclasses.dataclass(slots=True)
class Counter:
    counts: dict

    def bump(self):
        self.counts["all"] += 1


@in_role
def method_changes_its_object(x, n, s):
    state = types.SimpleNamespace(counters=[Counter({"all": 0})])
    if n:  # error: 'state.counters[0].counts['all']' is changed under a run-time branch, ...
        state.counters[0].bump()


@in_role
def helper_assigns_a_nonlocal(x, n, s):
    calls = 0

    def bump():
        nonlocal calls
        calls += 1

    while n:  # error: 'calls' is changed under a run-time loop, ...
        bump()


TALLY = 0


@in_role
def global_is_assigned(x, n, s):
    global TALLY
    if n:  # error: 'TALLY' is changed under a run-time branch, ...
        TALLY += 1


@in_role
def iterator_advances(x, n, s):
    slots = iter([1, 2, 3])
    for _ in range(n):  # error: 'slots' is changed under a run-time loop, ...
        next(slots)


@in_role
def list_grows_in_an_expression(x, n, s):
    items = []
    n and (items.append(1) or n)  # error: 'items' is changed under a run-time branch, ...


@in_role
def tile_as_a_condition(x, n, s):
    if tr.arange(8) > 0:  # error: a tile i1[8] is not one condition; use tr.where, ...
        pass


@in_role
def comprehension_over_a_range(x, n, s):
    [i for i in range(n)]  # error: only a for statement can loop over a run-time range, ...


@in_role
def python_needs_a_truth(x, n, s):
    any([n > 0])  # error: Python cannot decide on a run-time i1 here; ...


@in_role
def python_needs_a_number(x, n, s):
    (1, 2)[n]  # error: Python needs a compile-time number here, not a run-time i32; ...


@in_role
def python_needs_an_extent(x, n, s):
    int(x.shape[1])  # error: ..., or compile it in with @tr.kernel(static={"x": [1]})


@in_role
def item_of_many_elements(x, n, s):
    tr.arange(4).item()  # error: a tile i32[4] has more than one element; index it or reduce it


@in_role
def layout_of_a_run_time_extent(x, n, s):
    s.compose(tr.layout.row_major(n, 4))  # error: the layout (?,4):(4,1) has run-time values, ...


@in_role
def scalar_as_a_key(x, n, s):
    {1: 2}.get(n)  # error: a run-time i32 cannot be a key, since Python cannot compare it; ...


@in_role
def read_before_the_first_trip_assigns(x, n, s):
    for i in range(n):  # note: the loop is here
        if i:
            tr.print(last)  # noqa: F821 # error: 'last' has no value yet; give it one before ...
        last = i  # noqa: F841


@in_role
def type_changes_on_some_trips(x, n, s):
    y = 0
    for i in range(n):  # note: the loop is here
        if i:
            y = tr.zeros(8)
    tr.print(y)  # error: 'y' is a tile f32[8] on one path and a run-time i32 on the other; ...


@in_role
def zero_step(x, n, s):
    range(0, n, 0)  # error: a range's step must not be zero


@in_role
def float_bound(x, n, s):
    range(n.to(tr.f32))  # error: a range's bound must be an integer or ..., not a run-time f32


@refused
def loop_outside_roles(x, n):
    for _ in range(n):  # error: a run-time loop needs threads to run on; put it under `with ...
        pass


@refused
def value_leaves_its_role(x, n):
    with tr.role("one"):  # note: the role is here
        y = n + 1
    with tr.role("two"):
        tr.print(y)  # error: a run-time i32 is used outside the role that made it; hand it over ...


@in_role
def endless_unrolling(x, n, s):
    while True:
        n += 1  # error: the kernel has more than 200000 operations; ... use tr.range for a long one


# Python's own exceptions


@in_role
def exception_in_a_helper(x, n, s):
    def size(d):
        return {64: 1}[d]  # error: KeyError: 96

    size(96)  # note: called from here


@in_role
def exception_in_a_library(x, n, s):
    re.compile("(")  # error: ...: missing ), unterminated subpattern at position 0


@in_role
def constant_assertion(x, n, s):
    assert s.shape[0] == 32  # error: assertion failed: s.shape[0] == 32


@refused
def misspelt_option(x, n):
    tr.role("main", warp=4)  # error: tr.role has no parameter 'warp'; did you mean 'warps'?


# Tiles


@in_role
def mixed_types(x, n, s):
    tr.load(s) * tr.zeros(64)  # error: the operands of * are f16 and f32; convert one with .to


@in_role
def no_broadcast(x, n, s):
    tr.zeros((8, 64)) + tr.zeros(8)  # error: the shapes [8, 64] and [8] do not broadcast; add ...


@in_role
def float_with_an_integer(x, n, s):
    n * 0.5  # error: 0.5 is no i32; convert the other operand with .to(tr.f32)


@in_role
def number_too_large(x, n, s):
    n + 2**31  # error: 2147483648 does not fit i32; convert to a wider type with .to


@in_role
def true_division(x, n, s):
    n / 2  # error: / needs floats, not i32; use // or convert with .to(tr.f32)


@in_role
def float_remainder(x, n, s):
    tr.zeros(8) % 2  # error: % needs integers, not f32


@in_role
def division_by_zero(x, n, s):
    n // 0  # error: division by zero


@in_role
def long_shift(x, n, s):
    n << 32  # error: a shift of i32 must be at most 31, not 32


@in_role
def sum_of_conditions(x, n, s):
    (n > 0) + 1  # error: i1 has no +; convert with .to(tr.i32)


@in_role
def fp8_arithmetic(x, n, s):
    tr.zeros(8, tr.e4m3) * 2  # error: e4m3 has no *; convert with .to(tr.f32)


@in_role
def function_of_integers(x, n, s):
    tr.exp2(n)  # error: tr.exp2 needs floats, not i32; convert with .to(tr.f32)


@in_role
def function_of_f64(x, n, s):
    tr.tanh(tr.f64(n))  # error: tr.tanh has no f64 form; convert with .to(tr.f32)


@in_role
def bits_of_another_width(x, n, s):
    n.bits(tr.f16)  # error: i32 has 32 bits and f16 has 16; convert with .to


@in_role
def not_a_type(x, n, s):
    n.to("f32")  # error: expected an element type such as tr.f32, not 'f32'; write tr.f32


@in_role
def view_in_arithmetic(x, n, s):
    n + s  # error: expected a tile, ..., not a shared view f16[64, 64]; read it with tr.load


@in_role
def where_without_a_condition(x, n, s):
    tr.where(n, 1, 2)  # error: the condition of tr.where is a run-time i32; compare it with ...


@in_role
def maximum_of_one(x, n, s):
    max(tr.zeros(8))  # error: tr.max needs two or more values; x.max(axis) reduces a tile


@in_role
def tile_is_changed(x, n, s):
    tr.zeros(8)[0] = 1  # error: a tile cannot be changed; make a new one, ...


@in_role
def run_time_index_into_a_tile(x, n, s):
    tr.zeros(8)[n]  # error: an index into a tile's axis of 8 must be a compile-time integer, ...


@in_role
def empty_slice_of_a_tile(x, n, s):
    tr.zeros(8)[4:4]  # error: the slice 4:4 is empty


@in_role
def wrong_reshape(x, n, s):
    tr.zeros(8).reshape(3, -1)  # error: cannot reshape a tile f32[8] to [3, -1]


@in_role
def wrong_axis(x, n, s):
    tr.zeros(8).sum(1)  # error: an axis of a tile f32[8] must be at most 0, not 1


@in_role
def wrong_fill(x, n, s):
    tr.full(8, tr.zeros((2, 8)))  # error: cannot broadcast a tile f32[2, 8] to [8]


@in_role
def run_time_shape(x, n, s):
    tr.zeros(x.shape)
    # error: an extent must be a ... not a run-time i32; compile it in with ...{"x": [0]})


@in_role
def huge_tile(x, n, s):
    tr.zeros((2**20, 2**20))  # error: the shape [1048576, 1048576] has ... no CTA can hold


@in_role
def layout_for_other_threads(x, n, s):
    tr.load(s, layout="(64,64):(1,64)")  # error: ... 64 threads, but role 'main' has 128


@refused
def tile_outside_roles(x, n):
    tr.zeros(8)  # error: a tile needs threads to run on; put it under `with tr.role(...)`


# Views


@in_role
def too_many_indices(x, n, s):
    x[0, 0, 0]  # error: 3 indices are too many for 2 axes


@in_role
def index_out_of_range(x, n, s):
    s[64]  # error: the index 64 is outside an extent of 64


@in_role
def slice_beyond_a_buffer(x, n, s):
    tr.load(s[32:96])  # error: the slice 32:96 of mode 0 of 's' lies outside its extent of 64


@in_role
def run_time_size_of_a_buffer(x, n, s):
    s[:n]  # error: ...run-time...


@in_role
def empty_slice(x, n, s):
    x[n + 1 : n]  # error: a slice must not be empty, but this one has size -1


@in_role
def slice_with_a_step(x, n, s):
    x[::2]  # error: a view's slice cannot have a step; use .compose


@in_role
def wide_index(x, n, s):
    x[tr.i64(n)]  # error: an index must be ..., not a run-time i64; convert it with .to(tr.i32)


@in_role
def new_axis_on_a_view(x, n, s):
    x[None]  # error: a view cannot take a new axis; add it to the tile that tr.load gives


@in_role
def iterated_view(x, n, s):
    list(x)  # error: cannot iterate over a global view f16[?, ?]; loop over range(x.shape[0])


@in_role
def wrong_order(x, n, s):
    x.permute(0, 0)  # error: [0, 0] is not an order of 2 axes


@in_role
def layout_reaches_outside(x, n, s):
    s.compose("128:64")  # error: layout 128:64 reaches outside the 4096 elements of a view ...


@in_role
def tiles_of_another_rank(x, n, s):
    x.tiled(1, 2, 3)
    # error: cannot cut a ... f16[?, ?] into tiles of shape [1, 2, 3]; argument 'x' has rank 2


@in_role
def ragged_buffer(x, n, s):
    s.tiled(48, 64)  # error: tiles of shape [48, 64] do not divide a shared view f16[64, 64]


@in_role
def tile_needs_all_indices(x, n, s):
    x.tiled(64, 64)[0]  # error: a tile of this view takes 2 indices, not 1; argument 'x' has rank 2


@in_role
def copy_of_a_whole_tensor(x, n, s):
    tr.copy(x, s)  # error: the source is a global view f16[?, ?], with a run-time extent; take ...


@in_role
def copy_of_all_tiles(x, n, s):
    tr.copy(s, x.tiled(64, 64))  # error: the destination is a whole grid of tiles; pick one, ...


@in_role
def copy_of_another_shape(x, n, s):
    tr.copy(x[:64, :32], s)  # error: cannot copy a global view f16[64, 32] to ... shapes differ


@in_role
def store_of_another_type(x, n, s):
    tr.copy(tr.mma(s, s), s)  # error: cannot store a tile f32[64, 64] in ... with .to(tr.f16)


@in_role
def store_of_another_shape(x, n, s):
    s[0] = tr.load(s)  # error: cannot store a tile f16[64, 64] in a shared view f16[64]; ...


@in_role
def multicast_of_a_tile(x, n, s):
    tr.copy(0, s, multicast=0)  # error: only a copy from global to shared memory can multicast


@in_role
def untransposed_operand(x, n, s):
    tr.mma(s[:, :32], s[:, :32])  # error: ... b[K, N], not [64, 32] and [64, 32]; pass b.T


@in_role
def operand_in_global_memory(x, n, s):
    tr.mma(s, x[:64, :64])  # error: b of tr.mma must be in shared memory or a tile, not ...


@in_role
def tile_as_an_accumulator(x, n, s):
    tr.mma(s, s, tr.zeros((64, 64)))  # error: ... or to tensor memory, not to a tile ...


@in_role
def part_of_an_accumulator(x, n, s):
    tr.mma(s, s)[:, ::2] = 0  # error: an accumulator is written in blocks of ...


@in_role
def verifier_names_the_callers(x, n, s):
    def multiply():
        tr.mma(s[:, :8], s[:8])  # error: an MMA on 'f16' needs K to be a multiple of 16, not 8

    multiply()  # note: called from here


# Schedules


@refused
def buffer_in_a_role(x, n):
    with tr.role("main"):  # note: the role is here
        tr.shared(SQUARE)  # error: tr.shared belongs to the whole kernel; move it out of the role


@refused
def buffer_without_a_type(x, n):
    tr.shared((64, 64))  # error: a buffer must be tr.tile(dtype, *shape) or x.tile, not a tuple ...


@refused
def second_grid(x, n):
    tr.grid(n)  # note: the first is here
    tr.persistent(n)  # error: a kernel has only one grid


@refused
def four_axes(x, n):
    tr.grid(1, 2, 3, 4)  # error: a grid has 1 to 3 axes, not 4; tr.persistent takes more


@refused
def cluster_of_another_rank(x, n):
    tr.grid(n, cluster=(2, 2))  # error: the cluster [2, 2] has more axes than the grid's 1


@refused
def run_time_warps(x, n):
    tr.role("main", warps=n)
    # error: warps must be a compile-time integer, not a run-time i32; put 'n' after a * ...


@refused
def constant_requirement(x, n):
    tr.require(x.dtype is tr.f32, "x must hold f32")  # error: x must hold f32


@refused
def requirement_without_a_comparison(x, n):
    tr.require(n, "n")  # error: tr.require needs a comparison, not a run-time i32


@refused
def field_with_a_method_name(x, n):
    tr.ring(2, release=SQUARE)  # error: a stage cannot have a field called 'release'; rename it


@refused
def misspelt_field(x, n):
    keys = tr.ring(2, k=SQUARE, v=SQUARE)
    with tr.role("load"), keys.produce() as stage:
        tr.load(stage.q)  # error: the ring 'keys' has no field 'q'; its fields are k, v


@refused
def stage_after_its_release(x, n):
    keys = tr.ring(2, k=SQUARE)
    with tr.role("load"):
        with keys.produce() as stage:
            pass
        tr.load(stage.k)  # error: this stage of the ring 'keys' has been released


@refused
def producer_off_the_path(x, n):
    keys = tr.ring(2, path=("load", "math"))
    with tr.role("math"):
        keys.produce()  # error: the path of the ring 'keys' starts at 'load', so 'math' cannot ...


@refused
def consumer_off_the_path(x, n):
    keys = tr.ring(2, path=("load", "math"))
    with tr.role("store"):
        keys.consume()  # error: to consume, 'store' must stand once in the path ..., not 0 times


@refused
def stages_of_two_rings(x, n):
    keys, values = tr.ring(2), tr.ring(2)
    with tr.role("load"):
        stage = keys.produce()
        for _ in range(n):  # error: 'stage' is a stage of the ring 'keys' before ... 'values' ...
            stage.release()
            stage = values.produce()


@in_role
def unknown_group(x, n, s):
    raw.sync("block")  # error: the group must be one of 'thread', 'warp', ..., not 'block'


@refused
def barrier_out_of_range(x, n):
    full = raw.mbarriers(2, arrivals=1)
    full[2]  # error: an index into the mbarriers 'full' must be at most 1, not 2


# Scans, joins and warps


@in_role
def join_of_other_shapes(x, n, s):
    tr.concat([tr.load(s), tr.load(s[:8])], 1)  # error: cannot join ... f16[8, 64] along axis 1


@in_role
def barrier_under_a_vote(x, n, s):
    tile = tr.load(x[:64, :64])
    if tr.warp_any(tile > 0):  # note: only some warps may enter here
        s[:] = tile
        x[:32, :64] = tr.load(s[32:])  # error: this needs a barrier of role 'main', because ...


@in_role
def tma_under_a_vote(x, n, s):
    if tr.warp_any(tr.load(s) > 0):  # note: only some threads may enter here
        tr.copy(x[:64, :64], s)  # error: all the threads of role 'main' must do this together...


@in_role
def tile_under_a_thread_s_condition(x, n, s):
    if raw.thread_id() < 7:  # note: only some threads may enter here
        s[:] = 0  # error: all the threads of a warp must do this together; ...


@in_role
def too_many_warps(x, n, s):
    with tr.each_warp(5):  # error: each_warp asks for 5 warps, but role 'main' has 4
        pass


@in_role
def warps_within_warps(x, n, s):
    with tr.each_warp(), tr.each_warp():  # error: this is already within each_warp
        pass


@in_role
def tile_into_a_warp(x, n, s):
    tile = tr.load(s)  # note: the tile is made here
    with tr.each_warp():
        s[:] = tile  # error: one warp cannot use a tile that is spread over its role; ...


@in_role
def tile_out_of_a_warp(x, n, s):
    with tr.each_warp():  # note: the each_warp is here
        tile = tr.load(s)
    s[:] = tile  # error: ... is used outside the each_warp that made it; ... shared memory


@in_role
def tma_in_a_warp(x, n, s):
    with tr.each_warp():  # note: each warp is on its own from here
        tr.copy(x[:64, :64], s)  # error: one warp cannot start a TMA copy; ...


@in_role
def accumulator_into_a_warp(x, n, s):
    acc = tr.accumulator(tr.f32, (64, 64))
    with tr.each_warp():  # note: each warp is on its own from here
        tr.mma(s, s, acc)  # error: one warp cannot use the role's accumulator; ...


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


@pytest.mark.parametrize(
    ("function", "kernel"),
    [pytest.param(*case, id=case[0].__name__) for case in CASES],
)
def test_is_refused(function, kernel):
    text = error_of(kernel)
    wrapper = {line for _, _, line in kernel.__code__.co_lines()} if kernel is not function else ()
    found = [re.fullmatch(re.escape(__file__) + r":(\d+):\d+: (.*)", it) for it in text.split("\n")]
    assert all(found), text
    actual = sorted((int(it[1]), it[2]) for it in found if int(it[1]) not in wrapper)
    expected = list(expected_lines(function))
    assert len(actual) == len(expected), text
    for (line, message), (wanted, pattern) in zip(actual, expected, strict=True):
        assert line == wanted and re.fullmatch(pattern, message), text


def test_a_kernel_returns_nothing():
    assert "error: a kernel cannot return a run-time i32" in error_of(lambda x, n: n)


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
