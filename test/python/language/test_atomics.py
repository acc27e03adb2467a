"""Workspaces, atomics, semaphores, tickets, TMA reductions and a peer's shared memory."""

import re

import ml_dtypes
import numpy as np
import pytest
import truchet as tr

OPERATIONS = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def integers(*shape, dtype=np.int32):
    return np.random.default_rng(shape).integers(-9, 10, shape).astype(dtype)


@tr.kernel
def combine(x, total, *, operation, by):
    """Each CTA combines one slab of `x` with `total`."""
    slab, buffer = tr.grid(x.shape[0]), tr.shared(tr.tile(x.dtype, 16, 64))
    with tr.role("all"):
        tile = tr.load(x[slab, :16, :64])
        if by == "tma":
            tr.copy(tile, buffer)
            tr.copy(buffer, total[:16, :64], reduce=operation)
        else:
            tr.atomic(operation, total[:16, :64], tile)


@pytest.mark.parametrize("by", ["threads", "tma"])
@pytest.mark.parametrize(
    ("operation", "dtype"),
    [(name, np.int32) for name in OPERATIONS]
    + [("add", dtype) for dtype in (np.float32, np.float16, ml_dtypes.bfloat16)],
)
def test_tiles_are_combined_up_to_the_edge(operation, dtype, by):
    for rows, columns in (16, 64), (13, 40):
        x, whole = integers(5, rows, columns, dtype=dtype), integers(16, 64, dtype=dtype)
        expected = whole.copy()
        for slab in x:
            expected[:rows, :columns] = OPERATIONS[operation](expected[:rows, :columns], slab)
        combine(x, whole[:rows, :columns], operation=operation, by=by)
        np.testing.assert_array_equal(whole, expected)


def test_floats_are_added_in_vectors():
    ptx = combine.compile("f32[2,16,64]", "f32[16,64]", operation="add", by="threads").ptx
    assert "red.relaxed.gpu.global.add.v4.f32" in ptx and "atom." not in ptx


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32, np.float16])
@pytest.mark.parametrize("space", ["global", "shared"])
def test_a_tile_gets_the_old_values(space, dtype):
    @tr.kernel
    def kernel(x, old):
        buffer = tr.shared(tr.tile(x.dtype, 512))
        with tr.role("all"):
            view = x[:512] if space == "global" else buffer
            tr.copy(tr.load(x[:512]), view)
            old[:512] = tr.atomic("add", view, 3)
            x[:512] = tr.load(view)

    x = integers(512, dtype=dtype)
    before, old = x.copy(), np.zeros_like(x)
    kernel(x, old)
    np.testing.assert_array_equal([old, x], [before, before + 3])


def test_a_scalar_is_applied_once_and_all_get_the_result():
    @tr.kernel
    def kernel(by_role, by_warp, by_thread):
        tr.grid(3)
        counts = tr.workspace(tr.i32, 3, zeroed=True)
        with tr.role("all", warps=2, copies=2):
            for _ in tr.range(2):
                by_role[tr.atomic("add", counts[0], 1), :64] = tr.arange(64)
            with tr.each_warp():
                by_warp[tr.atomic("add", counts[1], 1), :64] = tr.arange(64)
            tr.raw.store(1, by_thread[tr.raw.atomic("add", counts[2], 1)])

    by_role, by_warp = np.zeros((2, 13, 64), np.int32)
    by_thread = np.zeros(400, np.int32)
    kernel(by_role, by_warp, by_thread)
    for rows in by_role, by_warp:
        np.testing.assert_array_equal(rows, [np.arange(64)] * 12 + [np.zeros(64)])
    np.testing.assert_array_equal(by_thread, np.arange(400) < 384)


def test_all_the_ctas_of_a_cluster_get_each_selected_job():
    @tr.kernel
    def count(wanted, counts):
        def locate(tile):
            return tr.load(wanted[tile // 2]) > 0, tile

        tiles = tr.persistent(2 * wanted.shape[0], cluster=2, order="ticket", fetched_by="all")
        work = tiles.select(locate)
        with tr.role("all", warps=1):
            for first in work:
                tr.atomic("add", counts[first + tr.raw.block_id(0) % 2], 1)

    wanted, counts = np.array([0, 1, 1, 0, 0, 1, 1, 1, 0], np.int32), np.zeros(18, np.int32)
    with tr.emulate(sms=4, strict=True, seed=3):
        count(wanted, counts)
    np.testing.assert_array_equal(counts, wanted.repeat(2))


@pytest.mark.parametrize("by", ["threads", "tma"])
@pytest.mark.parametrize("cluster", [1, 2])
def test_tickets_and_semaphores_make_a_chain(cluster, by):
    @tr.kernel
    def running_sums(x, sums):
        work = tr.persistent(x.shape[0], cluster=cluster, order="ticket", fetched_by="fetch")
        done, totals = tr.semaphores(1), tr.workspace(tr.i32, x.shape[0], 256)
        buffer = tr.shared(tr.tile(tr.i32, 256))
        with tr.role("fetch", warps=1):
            for _ in work:
                pass
        with tr.role("add"):
            for i in work:
                done[0].wait(i)
                before = totals[tr.where(i > 0, i - 1, x.shape[0])]
                if by == "tma":
                    tr.copy(before, buffer)
                total = tr.load(buffer if by == "tma" else before) + tr.load(x[i, :256])
                sums[i, :256] = total
                if by == "tma":
                    tr.copy(total, buffer)
                tr.copy(buffer if by == "tma" else total, totals[i])
                done[0].post()

    x = integers(10, 256)
    for schedule in {"seed": 3}, {"resident": 1, "order": "reverse"}:
        sums = np.zeros_like(x)
        with tr.emulate(sms=4, strict=True, **schedule):
            running_sums(x, sums)
        np.testing.assert_array_equal(sums, x.cumsum(0))


@pytest.mark.parametrize("way", ["push", "pull"])
def test_a_ring_spans_a_cluster(way):
    @tr.kernel
    def rotate(x, y):
        _, rank = tr.grid(1, 3, cluster=(1, 3))
        ring = tr.ring(2, x=tr.tile(tr.i32, 512))
        with tr.role("send"):
            for i in range(x.shape[0]):
                with ring.produce() as stage:
                    target = stage.x.in_peer((rank + 1) % 3, 1) if way == "push" else stage.x
                    tr.copy(tr.load(x[i, rank, :512]), target)
        with tr.role("receive"):
            for i in range(x.shape[0]):
                with ring.consume() as stage:
                    source = stage.x.in_peer((rank + 2) % 3, 1) if way == "pull" else stage.x
                    y[i, rank, :512] = tr.load(source)

    for trips in 1, 5:
        x, y = integers(trips, 3, 512), np.zeros((trips, 3, 512), np.int32)
        with tr.emulate(strict=True, seed=trips):
            rotate(x, y)
        np.testing.assert_array_equal(y, np.roll(x, 1, axis=1))


def test_stripes_are_read_back_in_the_layout_that_wrote_them():
    @tr.kernel
    def kernel(x, y):
        room = tr.workspace(tr.i32, 32 * 32)
        with tr.role("all"):
            tr.copy(tr.load(x[:32, :32], layout="((32,4),8):((1,256),32)"), room.striped(32, 32))
            y[:32, :32] = tr.load(room.striped(32, 32))

    x, y = integers(32, 32), np.zeros((32, 32), np.int32)
    kernel(x, y)
    np.testing.assert_array_equal(y, x)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda x, s: tr.atomic("mul", x[0], 1), "the operation must be one of 'add'"),
        (lambda x, s: tr.atomic("add", x[0], 1, order="seq_cst"), "the order must be one of"),
        (lambda x, s: tr.atomic("max", x[0], 1), "there is no atomic max of 'f32'"),
        (lambda x, s: tr.copy(x[:256], s, reduce="add"), "only a copy into global memory can"),
        (lambda x, s: tr.copy(s, x[:256], reduce="max"), "TMA cannot reduce 'f32' by max"),
        (lambda x, s: tr.copy(1.0, x[:256], reduce="add"), "use tr.atomic"),
        (lambda x, s: tr.copy(x[:256], s.in_peer(0)), "is in another CTA, so only loads"),
        (lambda x, s: tr.load(s.in_peer(1)), "has 1 CTAs along axis 0, so none is at 1"),
        (lambda x, s: x.in_peer(0), "only shared memory differs between CTAs"),
        (lambda x, s: tr.load(s.striped(16, 16)[:8]), "a striped view has no parts"),
        (lambda x, s: s.striped(16, 32), "need a view of one mode and as many elements"),
        (lambda x, s: tr.workspace(tr.f32, 4), "tr.workspace belongs to the whole kernel"),
    ],
)
def test_misuse_is_an_error_at_its_line(act, message):
    @tr.kernel
    def kernel(x):
        buffer = tr.shared(tr.tile(tr.f32, 256))
        with tr.role("all"):
            act(x, buffer)

    with pytest.raises(tr.CompileError, match=f"py:{act.__code__.co_firstlineno}:.*{message}"):
        kernel.compile("f32[256]")


def test_a_workspace_s_extent_must_be_known_to_the_host():
    @tr.kernel
    def kernel(x):
        tr.workspace(tr.f32, tr.grid(2))

    with pytest.raises(tr.CompileError, match="the host must compute this"):
        kernel.compile("f32[256]")


def test_launches_share_arguments_and_earlier_workspaces():
    @tr.kernel
    def reverse(x, y, z):
        rows = tr.workspace(tr.i32, x.shape[0], 128)

        def move(source, target, warps):
            # Each launch has its own counter of tickets.
            work = tr.persistent(x.shape[0], order="ticket", fetched_by="all")
            with tr.role("all", warps=warps):
                for i in work:
                    target[i, :128] = tr.load(source[x.shape[0] - 1 - i, :128]) + 1

        tr.launches(lambda: move(x, rows, 1), lambda: move(rows, y, 4), lambda: move(y, z, 2))

    x, (y, z) = integers(9, 128), np.zeros((2, 9, 128), np.int32)
    reverse(x, y, z)
    np.testing.assert_array_equal([y, z], [x + 2, x[::-1] + 3])
    assert [len(launch["roles"]) for launch in reverse.report(x, y, z)["launches"]] == [1, 1, 1]
    z.flags.writeable = False
    with pytest.raises(ValueError, match="'z'"):
        reverse(x, y, z)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda: (tr.grid(2), tr.launches(dict)), "takes all the kernel's grids and roles"),
        (lambda: tr.launches(lambda: tr.launches(dict)), "comes once"),
        (lambda: (tr.launches(dict), tr.workspace(tr.i32, 1)), "must come before tr.launches"),
        (lambda: tr.launches(dict, lambda: tr.workspace(tr.i32, tr.resident_clusters())), "first"),
    ],
)
def test_launches_are_refused(body, message):
    @tr.kernel
    def kernel():
        body()

    with pytest.raises(tr.CompileError, match=message):
        kernel.compile()


@pytest.mark.slow
@pytest.mark.parametrize("columns", [128, 200, 72])
def test_the_atomics_of_a_row_share_one_branch(columns):
    """ptxas would branch round each that has a predicate. With 72 columns, the edge cuts rows."""

    @tr.kernel
    def add_rows(sums, rows, x):
        with tr.role("all", warps=1):
            by_row = tr.layout.Layout(shape=((4, 8), (4, 8, 2)), stride=((64, 1), (16, 256, 8)))
            tile = tr.load(x[:16, :128], layout=by_row)
            tr.atomic("add", sums[tr.load(rows[:16]), :128], tile)

    rows = np.array([3, -1, 0, 3, 9, 5, 1, 2] * 2, np.int32)
    x, sums = integers(16, 128, dtype=np.float32), np.zeros((6, columns), np.float32)
    add_rows(sums, rows, x)
    expected, exists = np.zeros((6, max(columns, 128)), np.float32), (rows >= 0) & (rows < 6)
    np.add.at(expected[:, :128], rows[exists], x[exists])
    np.testing.assert_array_equal(sums, expected[:, :columns])

    blocks = re.split(r"\bBRA\b|\bEXIT\b", add_rows.compile(sums, rows, x).sass)
    assert max(block.count("RED") for block in blocks) == 8
