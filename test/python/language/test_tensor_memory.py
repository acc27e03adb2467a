"""Tensor memory, pairs of CTAs and stolen work, on the strict checker."""

import itertools
import re

import numpy as np
import pytest
import truchet as tr
from truchet.layout import Layout, make_layout


@pytest.fixture(autouse=True)
def blackwell():
    with tr.emulate("sm_100a", strict=True, sms=2):
        yield


def integers(*shape, dtype=np.float16):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def product(a, b):
    return a.astype(np.float32) @ b.astype(np.float32)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8])
@pytest.mark.parametrize(("rows", "columns", "warps"), [(128, 80, 4), (64, 192, 8), (256, 32, 8)])
def test_a_tile_comes_back(dtype, rows, columns, warps):
    @tr.kernel(static={"x": [0, 1], "y": [0, 1]})
    def round_trip(x, y):
        buffers = tr.tensor_memory(tr.tile(x.dtype, 2, rows, columns))
        with tr.role("all", warps=warps):
            tr.copy(tr.load(x), buffers[1])
            tr.copy(0, buffers[0])
            tr.copy(buffers[1], y)

    x = integers(rows, columns, dtype=dtype)
    y = np.empty_like(x)
    round_trip(x, y)
    np.testing.assert_array_equal(y, x)


@pytest.mark.parametrize(
    ("dtype", "run", "groups"), [(np.float32, 2, 2), (np.float16, 2, 1), (np.int8, 4, 1)]
)
def test_four_threads_can_share_each_of_128_rows(dtype, run, groups):
    """What is written in one layout is read in the other, so neither can be wrong by itself."""
    rows, width = 128, 48
    threads = Layout((4, 8, 4, groups), (run * rows, 1, 32, width * rows))
    values = Layout((run, 4, width // (4 * run)), (rows, 8, 4 * run * rows))
    shared_rows = make_layout(threads, values)

    @tr.kernel(static={name: [0, 1] for name in "xyz"}, convert_layouts=False)
    def both_ways(x, y, z):
        first, second = (tr.tensor_memory(tr.tile(x.dtype, x.shape)) for _ in range(2))
        with tr.role("all", warps=4 * groups):
            tr.copy(tr.load(x, layout=shared_rows), first)
            tr.copy(tr.load(first), y)
            tr.copy(tr.load(x), second)
            tr.copy(tr.load(second, layout=shared_rows), z)

    x = integers(rows, width * groups, dtype=dtype)
    y, z = np.empty_like(x), np.empty_like(x)
    both_ways(x, y, z)
    np.testing.assert_array_equal(y, x)
    np.testing.assert_array_equal(z, x)


@pytest.mark.parametrize("rows", [64, 128, 256])
@pytest.mark.parametrize("order", "CF")
def test_a_product_becomes_a_where_it_lay(rows, order):
    @tr.kernel(static={name: [0, 1] for name in "abc"})
    def twice(a, b, c):
        sa, sb = tr.shared(tr.tile(a.dtype, *a.shape)), tr.shared(tr.tile(b.dtype, *b.shape))
        first = tr.tensor_memory(tr.tile(tr.f32, *a.shape))
        halved = tr.tensor_memory(tr.tile(a.dtype, *a.shape).over(first))
        second = tr.tensor_memory(tr.tile(tr.f32, *a.shape))
        with tr.role("all", warps=4):
            tr.copy(a, sa)
            tr.copy(b, sb)
            tr.mma(sa, sb, first, accumulate=False)
            tr.copy(tr.load(first).to(a.dtype), halved)
            tr.mma(halved, sb, second, accumulate=False)
            tr.mma(sa, sb, second)
            tr.copy(second, c)

    a, b = (np.asarray(integers(n, 64), order=order) for n in (rows, 64))
    c = np.empty((rows, 64), np.float32)
    twice(a, b, c)
    np.testing.assert_array_equal(c, product(product(a, b), b) + product(a, b))


@pytest.mark.parametrize("cluster", [1, 2])
@pytest.mark.parametrize("seed", [0, 1])
def test_stolen_work_is_done_once(cluster, seed):
    @tr.kernel
    def count(visits, owners):
        work = tr.persistent(visits.shape[0], cluster=cluster, order="stolen", fetched_by="count")
        first = tr.raw.block_id()
        with tr.role("count", warps=2):
            for i in work:
                tr.copy(tr.load(visits[i]) + 1, visits[i])
        with tr.role("sign", warps=1):
            for i in work:
                tr.copy(first, owners[i])

    visits, owners = np.zeros(301, np.int32), np.full(301, -1, np.int32)
    with tr.emulate("sm_100a", strict=True, sms=2, seed=seed):
        count(visits, owners)
    assert (visits == 1).all()
    assert (owners >= 0).all() and (owners != np.arange(301)).any()


@pytest.mark.parametrize(
    ("dtype", "half", "is_transposed"), [(np.float16, 24, False), (np.int8, 128, True)]
)
def test_a_pair_with_64_rows_each_folds_its_product(dtype, half, is_transposed):
    @tr.kernel
    def multiply(a, b, c):
        rank = tr.grid(2, cluster=2)
        a, c = a.tiled(64, 64), c.tiled(128, half)
        b = b.tiled(64, half)[0, rank] if is_transposed else b.tiled(half, 64)[rank, 0]
        ring = tr.ring(1, a=a.tile, b=tr.tile(b.dtype, *b.shape))
        sums = tr.ring(1, acc=c.tile.in_tensor_memory())
        with tr.role("load", warps=1):
            ring.send(a[rank, 0], b)
        with tr.role("mma", warps=1, pair=True), ring.consume() as x, sums.produce() as held:
            for again in False, True:
                tr.mma(x.a, x.b if is_transposed else x.b.T, held.acc, accumulate=again)
        with tr.role("store", warps=4):
            c[rank, 0] = sums.receive()

    a, b = integers(128, 64, dtype=dtype), integers(64, 2 * half, dtype=dtype)
    c = np.zeros((256, half), np.int32 if dtype == np.int8 else np.float32)
    multiply(a, b if is_transposed else b.T.copy(), c)
    by_cta_and_half = 2 * product(a, b).reshape(2, 64, 2, half).swapaxes(1, 2)
    np.testing.assert_array_equal(c, by_cta_and_half.reshape(256, half))


@pytest.mark.parametrize(
    ("path", "uses_tma"),
    [
        (("load", ("read", "pair")), True),
        (("load", ("pair", "read"), "last"), False),
        ((("load", "pair"), "read"), False),
        (("load", ("read", "pair"), "last pair"), True),
    ],
)
def test_a_pair_shares_a_ring_with_other_roles(path, uses_tma):
    """The pair's role releases the odd CTA's stages too, so it must not get ahead of that CTA."""
    steps = 6
    holders = [[names] if isinstance(names, str) else names for names in path]
    readers = [name for names in holders[1:] for name in names]

    @tr.kernel
    def relay(x, y):
        rank = tr.grid(2, cluster=2)
        x = x[rank].tiled(1, 64)
        ring = tr.ring(2, path=path, x=x.tile)
        for name in holders[0]:
            with tr.role(name, warps=1, pair="pair" in name):
                for n in range(steps):
                    with ring.produce() as stage:
                        if name == "load":
                            tr.copy(x[n, 0] if uses_tma else tr.load(x[n, 0]), stage.x)
        for place, name in enumerate(readers):
            with tr.role(name, warps=2, pair="pair" in name):
                for n in range(steps):
                    y[place, rank].tiled(1, 64)[n, 0] = ring.receive()

    x = integers(2, steps, 64, dtype=np.float32)
    for seed in range(3):
        y = np.zeros((len(readers), *x.shape), x.dtype)
        with tr.emulate("sm_100a", strict=True, seed=seed):
            relay(x, y)
        for name, (even, odd) in zip(readers, y, strict=True):
            np.testing.assert_array_equal(even, x[0])
            np.testing.assert_array_equal(odd, 0 if "pair" in name else x[1])


def too_many_columns():
    tr.tensor_memory(tr.tile(tr.f32, 3, 128, 256))  # 768 columns of tensor memory from column 0


def too_many_together():
    one = tr.tensor_memory(tr.tile(tr.f32, 128, 384))
    two = tr.tensor_memory(tr.tile(tr.f32, 128, 256))  # needs 256 columns of tensor memory, but
    with tr.role("all", warps=4):
        tr.copy(0, one[:, :8])
        tr.copy(0, two[:, :8])


def lanes_of_other_warps():
    buffer = tr.tensor_memory(tr.tile(tr.f32, 128, 32))
    with tr.role("all", warps=4):
        tr.load(buffer[64:])  # each warp reaches only its own quarter


def too_few_warps():
    buffer = tr.tensor_memory(tr.tile(tr.f32, 128, 32))
    with tr.role("all", warps=1):
        tr.load(buffer)  # needs a multiple of 4 warps, not 1


def no_such_mma():
    x, acc = tr.shared(tr.tile(tr.f16, 128, 32)), tr.tensor_memory(tr.tile(tr.f32, 128, 24))
    with tr.role("mma", warps=1):
        tr.mma(x, x[:24].T, acc)  # there is no MMA for an accumulator of shape [128, 24]


def pair_that_is_not_folded():
    tr.grid(2, cluster=2)
    x, acc = tr.shared(tr.tile(tr.f16, 64, 32)), tr.tensor_memory(tr.tile(tr.f32, 64, 128))
    with tr.role("mma", warps=1, pair=True):
        tr.mma(x, x.T, acc)  # the accumulator must have shape [128, 64], not [64, 128]


def no_such_folded_mma():
    tr.grid(2, cluster=2)
    x, acc = tr.shared(tr.tile(tr.f16, 64, 32)), tr.tensor_memory(tr.tile(tr.f32, 128, 12))
    with tr.role("mma", warps=1, pair=True):
        tr.mma(x, x[:12].T, acc)  # there is no MMA for a product of shape [64, 24] in each CTA


def folded_with_a_in_tensor_memory():
    tr.grid(2, cluster=2)
    a, b = tr.tensor_memory(tr.tile(tr.f16, 64, 32)), tr.shared(tr.tile(tr.f16, 32, 64))
    acc = tr.tensor_memory(tr.tile(tr.f32, 128, 64))
    with tr.role("mma", warps=1, pair=True):
        tr.mma(a, b, acc)  # with 64 rows in each CTA, a pair's MMA cannot read a in tensor memory


def folded_with_scales():
    tr.grid(2, cluster=2)
    x, acc = tr.shared(tr.tile(tr.e4m3, 64, 128)), tr.tensor_memory(tr.tile(tr.f32, 128, 64))
    s = tr.shared(tr.tile(tr.e8m0, 128, 4))
    with tr.role("mma", warps=1, pair=True):
        tr.mma(x, x.T, acc, scale_a=s[:64], scale_b=s.T)  # a pair's MMA takes no scales


def pair_alone_on_a_replica():
    tr.grid(2, cluster=2)
    ring = tr.ring(1, copies=2, x=tr.tile(tr.f32, 32))
    with tr.role("fill", warps=1, copies=2) as me:
        ring[me].send(tr.zeros((32,)))
    with tr.role("read", warps=1):
        ring[0].receive()
    with tr.role("mma", warps=1, pair=True):
        ring[1].receive()  # a pair's role holds replica 1 of ring 'ring' alone


def pair_without_a_cluster():
    tr.grid(2)
    with tr.role("mma", warps=1, pair=True):  # the cluster must have extent 2 along axis 0, not 1
        tr.raw.sync()


def pair_without_a_grid():
    with tr.role("mma", warps=1, pair=True):  # the cluster must have extent 2 along axis 0, not 1
        tr.raw.sync()


@pytest.mark.parametrize(
    "body",
    [
        too_many_columns,
        too_many_together,
        lanes_of_other_warps,
        too_few_warps,
        no_such_mma,
        pair_that_is_not_folded,
        no_such_folded_mma,
        folded_with_a_in_tensor_memory,
        folded_with_scales,
        pair_alone_on_a_replica,
        pair_without_a_cluster,
        pair_without_a_grid,
    ],
)
def test_refused_at_the_line_that_says_why(body):
    with pytest.raises(tr.CompileError) as error:
        tr.kernel(body).compile()
    place, message = str(error.value).splitlines()[0].split(": error: ")
    with open(__file__) as source:
        line = source.readlines()[int(place.split(":")[-2]) - 1]
    assert line.split("  # ")[1].strip() in message


def test_hopper_has_no_tensor_memory():
    with tr.emulate("sm_90a"), pytest.raises(tr.CompileError, match="sm_90a has no tensor memory"):
        tr.kernel(too_few_warps).compile()


@pytest.mark.parametrize(("copies", "seed"), [(1, 0), (2, 1)])
def test_a_younger_mma_stays_in_flight(copies, seed):
    @tr.kernel
    def two_products(a, b, c):
        a, c = a.tiled(64, 64), c.tiled(64, 64)
        ring = tr.ring(2, a=a.tile, b=a.tile)
        with tr.role("load", warps=1):
            for n in range(a.grid[0]):
                with ring.produce() as stage:
                    tr.copy(a[n, 0], stage.a)
                    tr.copy(b[:64, :64], stage.b)
        with tr.role("math", copies=copies) as me:
            for n in range(a.grid[0]):
                with ring.consume() as stage:
                    first, second = tr.mma(stage.a, stage.b), tr.mma(stage.a, stage.b.T)
                    doubled = first * 2
                    c[n, me] = doubled + second

    a, b, c = integers(320, 64), integers(64, 64), np.empty((320, 64 * copies), np.float32)
    with tr.emulate("sm_100a", strict=True, seed=seed):
        two_products(a, b, c)
        ptx = two_products.compile(a, b, c).ptx
    np.testing.assert_array_equal(c, np.tile(2 * product(a, b) + product(a, b.T), copies))
    steps = [step for step, _ in itertools.groupby(re.findall(r"tcgen05\.(mma|commit|ld)", ptx))]
    assert steps[:6] == ["mma", "commit", "mma", "ld", "commit", "ld"]


def test_stores_are_awaited_only_before_their_columns_are_touched():
    @tr.kernel
    def strips(x, y):
        buffer = tr.tensor_memory(tr.tile(x.dtype, 128, 64))
        with tr.role("all"):
            for c in range(0, 64, 16):
                tr.copy(x[:128, c : c + 16], buffer[:, c : c + 16])
            tr.copy(buffer, y[:128, :64])

    x, y = integers(128, 64), np.empty((128, 64), np.float16)
    strips(x, y)
    np.testing.assert_array_equal(y, x)
    assert strips.compile(x, y).ptx.count("tcgen05.wait::st") == 1
