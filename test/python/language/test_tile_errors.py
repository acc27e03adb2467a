"""Mistakes with tiles and scalars. `refusals.py` says how the comments are read."""

import pytest
import truchet as tr
from refusals import Refusals, assert_refused

CASES = Refusals()


@CASES.in_role
def mixed_types(x, n, s):
    tr.load(s) * tr.zeros(64)  # error: the operands of * are f16 and f32; convert one with .to


@CASES.in_role
def no_broadcast(x, n, s):
    tr.zeros((8, 64)) + tr.zeros(8)  # error: the shapes [8, 64] and [8] do not broadcast; add ...


@CASES.in_role
def float_with_an_integer(x, n, s):
    n * 0.5  # error: 0.5 is no i32; convert the other operand with .to(tr.f32)


@CASES.in_role
def number_too_large(x, n, s):
    n + 2**31  # error: 2147483648 does not fit i32; convert to a wider type with .to


@CASES.in_role
def true_division(x, n, s):
    n / 2  # error: / needs floats, not i32; use // or convert with .to(tr.f32)


@CASES.in_role
def float_remainder(x, n, s):
    tr.zeros(8) % 2  # error: % needs integers, not f32


@CASES.in_role
def division_by_zero(x, n, s):
    n // 0  # error: division by zero


@CASES.in_role
def long_shift(x, n, s):
    n << 32  # error: a shift of i32 must be at most 31, not 32


@CASES.in_role
def sum_of_conditions(x, n, s):
    (n > 0) + 1  # error: i1 has no +; convert with .to(tr.i32)


@CASES.in_role
def fp8_arithmetic(x, n, s):
    tr.zeros(8, tr.e4m3) * 2  # error: e4m3 has no *; convert with .to(tr.f32)


@CASES.in_role
def function_of_integers(x, n, s):
    tr.exp2(n)  # error: tr.exp2 needs floats, not i32; convert with .to(tr.f32)


@CASES.in_role
def function_of_f64(x, n, s):
    tr.tanh(tr.f64(n))  # error: tr.tanh has no f64 form; convert with .to(tr.f32)


@CASES.in_role
def bits_of_another_width(x, n, s):
    n.bits(tr.f16)  # error: i32 has 32 bits and f16 has 16; convert with .to


@CASES.in_role
def not_a_type(x, n, s):
    n.to("f32")  # error: expected an element type such as tr.f32, not 'f32'; write tr.f32


@CASES.in_role
def view_in_arithmetic(x, n, s):
    n + s  # error: expected a tile, ..., not a shared view f16[64, 64]; read it with tr.load


@CASES.in_role
def where_without_a_condition(x, n, s):
    tr.where(n, 1, 2)  # error: the condition of tr.where is a run-time i32; compare it with ...


@CASES.in_role
def maximum_of_one(x, n, s):
    max(tr.zeros(8))  # error: tr.max needs two or more values; x.max(axis) reduces a tile


@CASES.in_role
def tile_is_changed(x, n, s):
    tr.zeros(8)[0] = 1  # error: a tile cannot be changed; make a new one, ...


@CASES.in_role
def run_time_index_into_a_tile(x, n, s):
    tr.zeros(8)[n]  # error: an index into a tile's axis of 8 must be a compile-time integer, ...


@CASES.in_role
def empty_slice_of_a_tile(x, n, s):
    tr.zeros(8)[4:4]  # error: the slice 4:4 is empty


@CASES.in_role
def wrong_reshape(x, n, s):
    tr.zeros(8).reshape(3, -1)  # error: cannot reshape a tile f32[8] to [3, -1]


@CASES.in_role
def wrong_axis(x, n, s):
    tr.zeros(8).sum(1)  # error: an axis of a tile f32[8] must be at most 0, not 1


@CASES.in_role
def wrong_fill(x, n, s):
    tr.full(8, tr.zeros((2, 8)))  # error: cannot broadcast a tile f32[2, 8] to [8]


@CASES.in_role
def run_time_shape(x, n, s):
    tr.zeros(x.shape)
    # error: an extent must be a ... not a run-time i32; compile it in with ...{"x": [0]})


@CASES.in_role
def huge_tile(x, n, s):
    tr.zeros((2**20, 2**20))  # error: the shape [1048576, 1048576] has ... no CTA can hold


@CASES.in_role
def layout_for_other_threads(x, n, s):
    tr.load(s, layout="(64,64):(1,64)")  # error: ... 64 threads, but role 'main' has 128


@CASES.refused
def tile_outside_roles(x, n):
    tr.zeros(8)  # error: a tile needs threads to run on; put it under `with tr.role(...)`


@CASES.in_role
def join_of_other_shapes(x, n, s):
    tr.concat([tr.load(s), tr.load(s[:8])], 1)  # error: cannot join ... f16[8, 64] along axis 1


@pytest.mark.parametrize(("function", "kernel"), CASES)
def test_is_refused(function, kernel):
    assert_refused(function, kernel)
