"""Grids, work iterators, roles, rings and the raw layer."""

import math
import re

import numpy as np
import pytest
import truchet as tr
from truchet import raw


@tr.kernel
def visit(counts, owners, *, cluster, group, rank):
    work = tr.persistent(counts.shape[:rank], cluster=cluster, group=group)
    with tr.role("main", warps=1):
        for trip, place in enumerate(work):
            counts[place] = tr.load(counts[place]) + 1
            owners[place] = trip * raw.grid_size(0) + raw.block_id(0)


@pytest.mark.parametrize(
    ("shape", "cluster", "group"),
    [
        ((7,), None, 8),
        ((7,), (2,), 8),
        ((5, 3), (2, 1), 2),
        ((5, 3), (1, 2), 1),
        ((3, 5), (2, 2), 8),
        ((5, 2, 3), (1, 1, 2), 3),
        ((3, 2, 2, 3), (2,), 2),
        ((0, 3), None, 8),
    ],
)
def test_persistent_visits_each_tile_once(shape, cluster, group):
    counts, owners = np.zeros((2, *shape), np.int32)
    visit(counts, owners, cluster=cluster, group=group, rank=len(shape))
    np.testing.assert_array_equal(counts, np.ones(shape))


def test_persistent_goes_down_the_columns_of_a_band():
    counts, owners = np.zeros((2, 5, 3), np.int32)
    visit(counts, owners, cluster=None, group=2, rank=2)
    assert owners.tolist() == [[0, 2, 4], [1, 3, 5], [6, 8, 10], [7, 9, 11], [12, 13, 14]]


def test_persistent_makes_several_trips_with_two_divisions():
    counts, owners = np.zeros((2, 20, 20), np.int32)
    visit(counts, owners, cluster=None, group=8, rank=2)
    assert sorted(owners.ravel()) == list(range(400))
    ptx = visit.compile(counts, owners, cluster=None, group=8, rank=2).ptx
    assert len(re.findall(r"\b(?:div|rem)\.[su]32", ptx)) == 2


def test_a_grid_is_rounded_up_to_whole_clusters():
    @tr.kernel
    def mark(out):
        m, n = tr.grid(3, 2, cluster=2)
        with tr.role("main", warps=1):
            out[m, n] = 10 * m + n

    out = np.full((5, 2), -1, np.int32)
    mark(out)
    assert out.tolist() == [[0, 1], [10, 11], [20, 21], [30, 31], [-1, -1]]


def test_the_host_checks_requirements():
    @tr.kernel
    def picky(x, n):
        tr.require(0 < n <= x.shape[0] and n % 2 == 0, "n must be even and within x")
        assert n != 4, "n must not be 4"
        with tr.role("main", warps=1):
            x[0] = n

    x = np.zeros(6, np.int32)
    picky(x, 6)
    for n, message in ((0, "even and"), (3, "even and"), (8, "even and"), (4, "not be 4")):
        with pytest.raises(ValueError, match=message):
            picky(x, n)
    assert x[0] == 6


@pytest.mark.parametrize("trips", [0, 1, 5])
def test_a_ring_passes_three_holders(trips):
    @tr.kernel
    def relay(x, out, trips):
        x, out = x.tiled(8, 64), out.tiled(8, 64)
        ring = tr.ring(2, path=("load", "double", "store"), x=x.tile)
        with tr.role("load", warps=1):
            for i in range(trips):
                with ring.produce() as stage:
                    tr.copy(x[i, 0], stage.x)
        with tr.role("double", warps=2, copies=2) as me:
            for _ in range(trips):
                with ring.consume() as stage:
                    mine = stage["x"].tiled(4, 64)[me, 0]
                    tr.copy(tr.load(mine) * 2, mine)
        with tr.role("store", warps=1):
            for i in range(trips):
                stage = ring.consume()
                tr.copy(stage.x, out[i, 0])
                stage.release()

    x = np.arange(40 * 64, dtype=np.float32).reshape(40, 64)
    out = np.zeros_like(x)
    relay(x, out, trips)
    np.testing.assert_array_equal(out[: 8 * trips], 2 * x[: 8 * trips])
    assert not out[8 * trips :].any()


@pytest.mark.parametrize("trips", [1, 2, 5])
def test_a_stage_is_carried(trips):
    @tr.kernel
    def differences(x, out, trips):
        x, out = x.tiled(128), out.tiled(128)
        ring = tr.ring(2, x=x.tile)
        with tr.role("load", warps=1):
            for i in range(trips):
                with ring.produce() as stage:
                    tr.copy(x[i], stage.x)
        with tr.role("math"):
            previous = ring.consume()
            for i in range(1, trips):
                stage = ring.consume()
                out[i] = tr.load(stage.x) - tr.load(previous.x)
                previous.release()
                previous = stage
            previous.release()

    x = np.random.default_rng(0).standard_normal((5, 128), np.float32)
    out = np.zeros_like(x)
    differences(x.ravel(), out.ravel(), trips)
    np.testing.assert_array_equal(out[1:trips], np.diff(x[:trips], axis=0))


def test_copies_take_turns_in_order():
    @tr.kernel
    def digits(out):
        with tr.role("main", warps=4, copies=3) as me:
            for _ in tr.range(2):
                with tr.turn():
                    out[0] = tr.load(out[0]) * 10 + me + 1

    out = np.zeros(1, np.int32)
    digits(out)
    assert out[0] == 123123


def test_storage_is_named_after_its_variable(command, tmp_path):
    (tmp_path / "named.py").write_text("""
import truchet as tr

@tr.kernel
def named():
    left, right = tr.shared(tr.tile(tr.f32, 8)), tr.shared(tr.tile(tr.f32, 8))
    slots = [tr.shared(tr.tile(tr.f32, 8)) for _ in range(2)]
    keys = tr.ring(3, k=tr.tile(tr.f16, 8, 64))
    full = tr.raw.mbarriers(2, arrivals=1)
""")
    text = command("compile", "named.py", "--emit", "mlir").stdout
    names = ["left", "right", "slots", "slots2", "keys.k", "keys", "full"]
    assert re.findall(r'truchet\.\w+ "([\w.]+)"', text) == names
    assert "3x8x64xf16" in text


def test_the_raw_layer_feeds_a_manual_role():
    @tr.kernel
    def by_hand(x, out):
        x, out = x.tiled(128), out.tiled(128)
        buffer, result = tr.shared(x.tile), tr.shared(x.tile)
        full, empty = raw.mbarriers(1, arrivals=1), raw.mbarriers(1, arrivals=128)
        with tr.role("load", warps=1, manual=True):
            for i in range(x.grid[0]):
                empty[0].wait(i % 2 ^ 1)
                full[0].expect(512)
                raw.copy(x[i], buffer, full[0])
                full[0].arrive("role")
        with tr.role("math", warps=4, manual=True):
            thread = raw.thread_id()
            for i in range(x.grid[0]):
                full[0].wait(i % 2)
                value = tr.load(buffer[127 - thread])
                raw.fence_proxy()
                empty[0].arrive()
                ones = raw.ptx("popc.b32 $0, $1;", value, results=tr.i32)
                raw.store(
                    ones + 100 * raw.warp_id() + 1000 * raw.elect("warp").to(tr.i32), result[thread]
                )
                raw.fence_proxy()
                raw.sync()
                tr.copy(result, out[i])
                raw.wait("store")
                raw.named_barrier(3, 128)

    x = np.arange(3 * 128, dtype=np.int32).reshape(3, 128)
    out = np.zeros_like(x)
    by_hand(x.ravel(), out.ravel())
    expected = np.bitwise_count(x[:, ::-1]) + 100 * (np.arange(128) // 32)
    np.testing.assert_array_equal(out % 1000, expected)
    assert ((out // 1000).reshape(-1, 32).sum(1) == 1).all()


def test_an_arrival_across_a_cluster():
    @tr.kernel
    def exchange(slots, out):
        block = tr.grid(2, cluster=2)
        ready = raw.mbarriers(1, arrivals=2)
        with tr.role("main", warps=1, manual=True):
            slots[block] = block + 5
            raw.sync()
            ready[0].arrive("role", across=0, cluster_scope=True, when=block < 2)
            ready[0].wait(0, cluster_scope=True)
            out[block] = slots[1 - block]
            raw.cluster_sync()

    slots, out = np.zeros(2, np.int32), np.zeros(2, np.int32)
    exchange(slots, out)
    assert out.tolist() == [6, 5]


@tr.kernel
def talkative(x, limit: tr.f32):
    with tr.role("main", warps=1):
        values = tr.load(x[:2])
        tr.print("50% of", x.shape[0], 7)
        tr.print("tile", values)
        assert values < limit, "too large"


def test_print_and_assert_on_the_emulator(capfd):
    x = np.float32([1.5, math.e])
    talkative(x, 3)
    printed = capfd.readouterr().out
    assert "50% of 2 7" in printed
    assert re.search(r"tile.*1\.5.*\n.*tile.*2\.718", printed)
    with pytest.raises(tr.CheckError, match="too large"):
        talkative(x, 2)


def test_print_and_assert_cost_a_gpu_nothing():
    assert not re.search("vprintf|assertfail|trap", talkative.compile("f32[2]", 3).ptx)


@pytest.mark.parametrize("last", [0, 1, 4, 9])
def test_stages_are_held_across_jumps(last):
    @tr.kernel
    def some(x, out, last):
        x = x.tiled(64, 64)
        ring = tr.ring(2, a=x.tile)
        with tr.role("load", warps=1):
            for k in range(x.grid[1]):
                stage = ring.produce()
                tr.copy(x[0, k], stage.a)
                if k == last:
                    stage.release()
                    break
                stage.release()
        with tr.role("math"):
            acc = tr.accumulator(tr.f32, (64, 64))
            for k in range(x.grid[1]):
                with ring.consume(lag=1) as stage:
                    if k == 2:
                        continue
                    tr.mma(stage.a, stage.a.T, acc)
                    if k == last:
                        break
            out[:64, :64] = acc

    x = np.random.default_rng(0).integers(-1, 2, (64, 6, 64))
    out = np.zeros((64, 64), np.float32)
    some(x.reshape(64, -1).astype(np.float16), out, last)
    used = x[:, [k for k in range(6) if k <= last and k != 2]].reshape(64, -1)
    np.testing.assert_array_equal(out, used @ used.T)


@pytest.mark.parametrize(("step", "is_awaited"), [(64, False), (32, True), (0, True)])
def test_stores_of_successive_trips_are_awaited_only_if_they_may_overlap(step, is_awaited):
    @tr.kernel
    def fill(x, trips):
        buffer = tr.shared(tr.tile(tr.i32, 64))
        with tr.role("all", warps=1):
            for i in range(trips):
                buffer[:] = i
                tr.copy(buffer, x[i * step : i * step + 64])

    x, expected = np.zeros((2, 192), np.int32)
    for i in range(3):
        expected[i * step : i * step + 64] = i
    fill(x, 3)
    np.testing.assert_array_equal(x, expected)
    assert (
        "cp.async.bulk.wait_group \t0" in fill.compile(x, 3).ptx.replace("  ", " ")
    ) == is_awaited


PLACES = {
    "its tile": (lambda tile, trip: (tile * 5) % 7, False),
    "its CTA": (lambda tile, trip: raw.block_id(), True),
    "the grid's size": (lambda tile, trip: tile % raw.grid_size(), True),
    "the CTA's earlier tiles": (lambda tile, trip: (tile - trip * 2) % 7, True),
}


@pytest.mark.parametrize("order", ["static", "ticket"])
@pytest.mark.parametrize("place", PLACES)
def test_the_stores_of_two_tiles_are_awaited_only_if_they_depend_on_the_cta(place, order):
    find_row, is_awaited = PLACES[place]

    @tr.kernel
    def fill(x):
        work = tr.persistent(
            x.shape[0], order=order, fetched_by=None if order == "static" else "all"
        )
        buffer = tr.shared(tr.tile(tr.i32, 64))
        with tr.role("all", warps=1):
            for trip, tile in enumerate(work):
                buffer[:] = tile
                tr.copy(buffer, x[find_row(tile, trip), :64])

    x = np.zeros((7, 64), np.int32)
    with tr.emulate(strict=True, sms=1, resident=1):
        if not is_awaited:
            fill(x)
            np.testing.assert_array_equal(x[np.arange(7) * 5 % 7, 0], np.arange(7))
        assert bool(re.search(r"bulk\.wait_group\s", fill.compile(x).ptx)) == is_awaited


def test_a_store_that_only_one_cta_makes_keeps_its_order():
    @tr.kernel
    def note_last(x, tiles):
        work = tr.persistent(tiles)
        buffer = tr.shared(tr.tile(tr.i32, 64))
        with tr.role("all", warps=1):
            for tile in work:
                if raw.block_id() == 0:
                    buffer[:] = tile
                    tr.copy(buffer, x[:64])

    with tr.emulate(strict=True, sms=1):
        note_last(np.zeros(64, np.int32), 500)


@pytest.mark.parametrize("through_global", [False, True])
def test_a_ring_fences_the_gpu_only_if_the_ctas_may_talk_through_global_memory(through_global):
    @tr.kernel
    def swap(x, scratch):
        me = tr.grid(2, cluster=2)
        ring = tr.ring(1, x=tr.tile(tr.i32, 32))
        with tr.role("all", warps=1):
            with ring.produce() as stage:
                stage.x[:] = me + 1
                if through_global:
                    scratch[me, :32] = me + 1
            with ring.consume() as stage:
                theirs = tr.load(stage.x.in_peer(1 - me))
                x[me, :32] = theirs + tr.load(scratch[1 - me, :32]) if through_global else theirs

    x, scratch = np.zeros((2, 2, 32), np.int32)
    with tr.emulate(strict=True):
        swap(x, scratch)
        ptx = swap.compile(x, scratch).ptx
    np.testing.assert_array_equal(x[:, 0], np.array([2, 1]) * (1 + through_global))
    # The consumer has read its peer's memory, so its own release is always the full one.
    assert ptx.count("mbarrier.arrive.release.cluster") == 1 + through_global
    assert ("sync_restrict" in ptx) != through_global
