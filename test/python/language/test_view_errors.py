"""Mistakes with views, copies and MMAs. `refusals.py` says how the comments are read."""

import pytest
import truchet as tr
from refusals import Refusals, assert_refused

CASES = Refusals()


@CASES.in_role
def too_many_indices(x, n, s):
    x[0, 0, 0]  # error: 3 indices are too many for 2 axes


@CASES.in_role
def index_out_of_range(x, n, s):
    s[64]  # error: the index 64 is outside an extent of 64


@CASES.in_role
def slice_beyond_a_buffer(x, n, s):
    tr.load(s[32:96])  # error: the slice 32:96 of mode 0 of 's' lies outside its extent of 64


@CASES.in_role
def run_time_size_of_a_buffer(x, n, s):
    s[:n]  # error: ...run-time...


@CASES.in_role
def empty_slice(x, n, s):
    x[n + 1 : n]  # error: a slice must not be empty, but this one has size -1


@CASES.in_role
def slice_with_a_step(x, n, s):
    x[::2]  # error: a view's slice cannot have a step; use .compose


@CASES.in_role
def wide_index(x, n, s):
    x[tr.i64(n)]  # error: an index must be ..., not a run-time i64; convert it with .to(tr.i32)


@CASES.in_role
def new_axis_on_a_view(x, n, s):
    x[None]  # error: a view cannot take a new axis; add it to the tile that tr.load gives


@CASES.in_role
def iterated_view(x, n, s):
    list(x)  # error: cannot iterate over a global view f16[?, ?]; loop over range(x.shape[0])


@CASES.in_role
def wrong_order(x, n, s):
    x.permute(0, 0)  # error: [0, 0] is not an order of 2 axes


@CASES.in_role
def layout_reaches_outside(x, n, s):
    s.compose("128:64")  # error: layout 128:64 reaches outside the 4096 elements of a view ...


@CASES.in_role
def tiles_of_another_rank(x, n, s):
    x.tiled(1, 2, 3)
    # error: cannot cut a ... f16[?, ?] into tiles of shape [1, 2, 3]; argument 'x' has rank 2


@CASES.in_role
def ragged_buffer(x, n, s):
    s.tiled(48, 64)  # error: tiles of shape [48, 64] do not divide a shared view f16[64, 64]


@CASES.in_role
def tile_needs_all_indices(x, n, s):
    x.tiled(64, 64)[0]  # error: a tile of this view takes 2 indices, not 1; argument 'x' has rank 2


@CASES.in_role
def copy_of_a_whole_tensor(x, n, s):
    tr.copy(x, s)  # error: the source is a global view f16[?, ?], with a run-time extent; take ...


@CASES.in_role
def copy_of_all_tiles(x, n, s):
    tr.copy(s, x.tiled(64, 64))  # error: the destination is a whole grid of tiles; pick one, ...


@CASES.in_role
def copy_of_another_shape(x, n, s):
    tr.copy(x[:64, :32], s)  # error: cannot copy a global view f16[64, 32] to ... shapes differ


@CASES.in_role
def store_of_another_type(x, n, s):
    tr.copy(tr.mma(s, s), s)  # error: cannot store a tile f32[64, 64] in ... with .to(tr.f16)


@CASES.in_role
def store_of_another_shape(x, n, s):
    s[0] = tr.load(s)  # error: cannot store a tile f16[64, 64] in a shared view f16[64]; ...


@CASES.in_role
def multicast_of_a_tile(x, n, s):
    tr.copy(0, s, multicast=0)  # error: only a copy from global to shared memory can multicast


@CASES.in_role
def untransposed_operand(x, n, s):
    tr.mma(s[:, :32], s[:, :32])  # error: ... b[K, N], not [64, 32] and [64, 32]; pass b.T


@CASES.in_role
def operand_in_global_memory(x, n, s):
    tr.mma(s, x[:64, :64])  # error: b of tr.mma must be in shared memory or a tile, not ...


@CASES.in_role
def tile_as_an_accumulator(x, n, s):
    tr.mma(s, s, tr.zeros((64, 64)))  # error: ... or to tensor memory, not to a tile ...


@CASES.in_role
def part_of_an_accumulator(x, n, s):
    tr.mma(s, s)[:, ::2] = 0  # error: an accumulator is written in blocks of ...


@CASES.in_role
def verifier_names_the_callers(x, n, s):
    def multiply():
        tr.mma(s[:, :8], s[:8])  # error: an MMA on 'f16' needs K to be a multiple of 16, not 8

    multiply()  # note: called from here


@CASES.in_role
def a_row_of_run_time_length(x, n, s):
    tr.copy(x[:, :n].tiled(64, 64)[0, 0], s)
    # error: TMA cannot copy this part of 'x': along the contiguous mode it is sliced at run time...


@CASES.in_role
def a_stored_row_that_ends_between_chunks(x, n, s):
    tr.copy(s, x[:, :20].tiled(64, 64)[0, 0])  # error: ... its rows end after 40 bytes, ...


@pytest.mark.parametrize(("function", "kernel"), CASES)
def test_is_refused(function, kernel):
    assert_refused(function, kernel)
