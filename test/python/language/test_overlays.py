"""Buffers that share storage, and rings with copies, on the strict checker."""

import numpy as np
import pytest
import truchet as tr


def integers(*shape, dtype=np.float16):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize("stages", [1, 2])
def test_the_output_leaves_from_the_stage_that_brought_the_input(stages):
    @tr.kernel
    def multiply(a, b, c):
        a, c = a.tiled(64, 64), c.tiled(64, 32)
        ring = tr.ring(stages, copies=2, a=a.tile, out=c.tile.over("a"))
        weights = tr.ring(1, b=tr.tile(b.dtype, 64, 32))
        with tr.role("load", warps=1):
            with weights.produce() as stage:
                tr.copy(b[:64, :32], stage.b)
            for m in range(0, a.grid[0], 2):
                for i, own in enumerate(ring):
                    with own.produce() as stage:
                        tr.copy(a[m + i, 0], stage.a)
        with tr.role("math", copies=2) as me, weights.consume() as held:
            for m in range(0, a.grid[0], 2):
                with ring[me].consume() as stage:
                    tr.copy(tr.mma(stage.a, held.b), stage.out)
                    tr.copy(stage.out, c[m + me, 0])

    a, b, c = integers(640, 64), integers(64, 32), np.empty((640, 32), np.float32)
    multiply(a, b, c)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b)


def test_small_matrices_are_carved_from_a_field():
    @tr.kernel
    def carve(g, y):
        g, y = g.tiled(64, 64), y.tiled(64, 64)
        square = tr.tile(tr.f16, 64, 64)
        path = ("load", "prepare", "math")
        ring = tr.ring(2, path=path, g=g.tile, t=square.over("g"), m=square.over("g", offset=8192))
        with tr.role("load", warps=1):
            for n in range(g.grid[0]):
                with ring.produce() as stage:
                    tr.copy(g[n, 0], stage.g)
        with tr.role("prepare"):
            for _ in range(g.grid[0]):
                with ring.consume() as stage:
                    x = tr.load(stage.g).to(tr.f16)
                    stage.t[:] = x
                    stage.m[:] = x + 1
        with tr.role("math"):
            for n in range(g.grid[0]):
                with ring.consume() as stage:
                    y[n, 0] = tr.mma(stage.t, stage.m.T)

    g, y = integers(5, 64, 64, dtype=np.float32), np.empty((5, 64, 64), np.float32)
    carve(g.reshape(-1, 64), y.reshape(-1, 64))
    np.testing.assert_array_equal(y, g @ (g + 1).mT)


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
def test_a_role_orders_an_overlay_and_its_base(arch):
    @tr.kernel
    def widen(x, y):
        x, y = x.tiled(64, 64), y.tiled(64, 64)
        wide = tr.shared(y.tile)
        narrow = tr.shared(x.tile.over(wide, offset=256))
        with tr.role("all"):
            for n in range(x.grid[0]):
                tr.copy(x[n, 0], narrow)
                tr.copy(tr.load(narrow).to(y.dtype), wide)
                tr.copy(wide, y[n, 0])

    x, y = integers(192, 64), np.empty((192, 64), np.float32)
    with tr.emulate(arch, strict=True):
        widen(x, y)
    np.testing.assert_array_equal(y, x)


@pytest.mark.parametrize("held", [True, False])
def test_a_buffer_over_a_ring_is_the_authors_claim(held):
    @tr.kernel
    def widen(x, y):
        x, y = x.tiled(32, 64), y.tiled(32, 64)
        ring = tr.ring(1, x=tr.tile(x.dtype, 64, 64))
        out = tr.shared(y.tile.over(ring.field("x")))
        with tr.role("load", warps=1):
            for n in range(x.grid[0]):
                with ring.produce() as stage:
                    tr.copy(x[n, 0], stage.x[:32])
        with tr.role("math"):
            for n in range(x.grid[0]):
                stage = ring.consume()
                value = tr.load(stage.x[:32]).to(y.dtype)
                if not held:
                    stage.release()
                tr.copy(value, out)
                tr.copy(out, y[n, 0])
                if held:
                    stage.release()

    x, y = integers(96, 64), np.empty((96, 64), np.float32)
    if held:
        widen(x, y)
        np.testing.assert_array_equal(y, x)
    else:
        with pytest.raises(tr.CheckError, match="race"):
            widen(x, y)


def test_a_ring_without_fields_orders_ordinary_accesses():
    @tr.kernel
    def relay(x, y):
        x, y = x.tiled(128), y.tiled(128)
        slots, signal = tr.shared(tr.tile(x.dtype, 2, 128)), tr.ring(1, copies=2)
        with tr.role("write", copies=2) as me:
            for n in range(me, x.grid[0], 2):
                with signal[me].produce():
                    slots[me] = tr.load(x[n])
        with tr.role("read", warps=2):
            for n in range(0, x.grid[0], 2):
                for i in range(2):
                    with signal[i].consume():
                        y[n + i] = tr.load(slots[i])

    x, y = integers(768), np.empty(768, np.float16)
    relay(x, y)
    np.testing.assert_array_equal(y, x)


SQUARE = tr.tile(tr.f16, 64, 64)
SUMS = tr.tile(tr.f32, 128, 64).in_tensor_memory()
HALVES = tr.tile(tr.f16, 128, 64)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda x: tr.ring(2, a=SQUARE, b=SQUARE.over("a", offset=128)), "'ring.a' has only 8192"),
        (lambda x: tr.ring(2, a=SUMS, b=HALVES.over("a", offset=40)), "32 columns from offset 40"),
        (lambda x: tr.ring(2, a=SQUARE, b=SQUARE.over("a", offset=2)), "multiple of 128 bytes"),
        (lambda x: tr.ring(2, a=SQUARE, b=SQUARE.over("c")), "no field 'c'"),
        (lambda x: tr.ring(2, a=SQUARE, b=SUMS.over("a")), "different kinds of memory"),
        (lambda x: tr.ring(2, a=SQUARE, b=SQUARE.over("a"), c=SQUARE.over("b")), "itself an over"),
        (lambda x: tr.ring(2, b=SQUARE.over(tr.ring(3, a=SQUARE).field("a"))), "as many stages"),
        (lambda x: tr.shared(SQUARE.over("a")), "only a ring's field"),
        (lambda x: tr.shared(SQUARE.over(x)), "over a whole buffer"),
        (lambda x: tr.shared(SQUARE.over(tr.shared(SQUARE)[:32])), "over a whole buffer"),
        (lambda x: tr.shared(HALVES.over(tr.tensor_memory(SUMS))), "tr.tensor_memory"),
        (lambda x: tr.ring(2, copies=2)[2], "at most 1, not 2"),
    ],
)
def test_a_bad_declaration_is_refused(declare, message):
    @tr.kernel
    def wrong(x):
        declare(x)
        with tr.role("all"):
            x[0] = 0

    with tr.emulate("sm_100a"), pytest.raises(tr.CompileError, match=message):
        wrong(integers(8))


@pytest.mark.parametrize(
    ("copies", "pick", "message"),
    [
        (2, lambda ring, me: ring, "pick one by a constant"),
        (2, lambda ring, me: ring[me * me], "pick one by a constant"),
        (2, lambda ring, me: ring[2 - me], "pick one by a constant"),
        (3, lambda ring, me: ring[me], "has 3 replicas, but ring 'ring' has 2"),
        (2, lambda ring, me: ring[0], "must be held alike"),
    ],
)
def test_a_bad_choice_of_a_copy_is_refused(copies, pick, message):
    @tr.kernel
    def wrong(x):
        ring = tr.ring(1, copies=2)
        with tr.role("first", copies=2) as me:
            ring[me].produce().release()
        with tr.role("second", copies=copies) as me:
            pick(ring, me).consume().release()

    with pytest.raises(tr.CompileError, match=message):
        wrong(integers(8))


def test_copies_swap_their_stages_on_a_second_visit():
    @tr.kernel
    def mirror(x, y):
        x, y = x.tiled(128), y.tiled(128)
        ring = tr.ring(2, copies=3, path=("load", "math", "math"), x=x.tile)
        with tr.role("load", warps=1):
            for n in range(0, x.grid[0], 3):
                for i in range(3):
                    ring[i].send(x[n + i])
        with tr.role("math", warps=1, copies=3) as me:
            for n in range(me, x.grid[0], 3):
                with ring[me].consume(visit=0) as stage:
                    stage.x[:] = tr.load(stage.x) + me.to(x.dtype)
                with ring[2 - me].consume(visit=1) as stage:
                    y[n] = tr.load(stage.x)

    x, y = integers(5, 3, 128), np.empty((5, 3, 128), np.float16)
    mirror(x.reshape(-1), y.reshape(-1))
    np.testing.assert_array_equal(y, (x + np.arange(3)[:, None])[:, ::-1])


@pytest.mark.parametrize(
    ("path", "visit", "message"),
    [
        (("first", "second", "second"), None, "not 2 times"),
        (("first", "second", "second"), 2, "at most 1, not 2"),
        (None, 0, "has none"),
    ],
)
def test_a_bad_visit_is_refused(path, visit, message):
    @tr.kernel
    def wrong(x):
        ring = tr.ring(1, path=path)
        with tr.role("first"):
            ring.produce().release()
        with tr.role("second"):
            ring.consume(visit=visit).release()

    with pytest.raises(tr.CompileError, match=message):
        wrong(integers(8))


def test_copies_take_turns_with_one_buffer():
    @tr.kernel
    def double(x, y):
        x, y = x.tiled(32, 64), y.tiled(32, 64)
        out = tr.shared(y.tile)
        with tr.role("math", copies=2) as me:
            for n in range(me, x.grid[0], 2):
                with tr.turn():
                    tr.copy(tr.load(x[n, 0]) * 2, out)
                    tr.copy(out, y[n, 0])

    x, y = integers(192, 64), np.empty((192, 64), np.float16)
    double(x, y)
    np.testing.assert_array_equal(y, 2 * x)


@pytest.mark.parametrize(("stages", "pair", "warps"), [(1, True, 4), (2, False, 8), (3, True, 8)])
def test_a_stage_returns_to_the_mmas_as_their_operand(stages, pair, warps):
    @tr.kernel
    def cube(a, b, c, *, trips=5):
        half = 32 if pair else 64
        rank = tr.grid(2, cluster=2 if pair else None)
        a, b, c = a.tiled(128, 64), b.tiled(half, 64), c.tiled(128, 64)
        inputs = tr.ring(1, a=a.tile, b=b.tile)
        path = ("mma", "narrow", "mma")
        ring = tr.ring(stages, path=path, s=SUMS, p=HALVES.over("s", offset=16))
        sums = tr.ring(1, c=SUMS)
        with tr.role("load", warps=1), inputs.produce() as stage:
            tr.copy(a[rank, 0], stage.a)
            tr.copy(b[rank if pair else 0, 0], stage.b)
        with tr.role("mma", warps=1, pair=pair), inputs.consume() as x, sums.produce() as out:
            for n in tr.range(trips):
                with ring.produce() as stage:
                    tr.mma(x.a, x.b.T, stage.s, accumulate=False)
                with ring.consume() as stage:
                    tr.mma(stage.p, x.b.T, out.c, accumulate=n > 0)
        with tr.role("narrow", warps=warps):
            for _ in tr.range(trips):
                with ring.consume() as stage:
                    stage.p[:] = tr.load(stage.s).to(tr.f16)
            with sums.consume() as out:
                tr.copy(out.c, c[rank, 0])

    a, b, c = integers(256, 64), integers(64, 64), np.empty((256, 64), np.float32)
    with tr.emulate("sm_100a", strict=True, seed=stages):
        cube(a, b, c)
    np.testing.assert_array_equal(c, 5 * (a.astype(np.float32) @ b.T @ b.T))


def test_the_mmas_of_two_copies_wait_for_each_other():
    @tr.kernel
    def add_up(a, b, c):
        a, b, c = a.tiled(128, 64), b.tiled(64, 64), c.tiled(128, 64)
        inputs = tr.ring(1, copies=2, a=a.tile, b=b.tile)
        sums = tr.ring(1, copies=2, path=("mma", "mma", "store"), c=SUMS)
        with tr.role("load", warps=1):
            for t in range(2):
                with inputs[t].produce() as stage:
                    tr.copy(a[t, 0], stage.a)
                    tr.copy(b[0, 0], stage.b)
        with tr.role("mma", warps=1, copies=2) as me, inputs[me].consume() as x:
            with sums[me].produce() as out:
                tr.mma(x.a, x.b.T, out.c, accumulate=False)
            with sums[1 - me].consume() as out:
                tr.mma(x.a, x.b.T, out.c)
        with tr.role("store"):
            for t in range(2):
                with sums[t].consume() as out:
                    tr.copy(out.c, c[t, 0])

    a, b, c = integers(256, 64), integers(64, 64), np.empty((256, 64), np.float32)
    with tr.emulate("sm_100a", strict=True):
        add_up(a, b, c)
    np.testing.assert_array_equal(c, np.tile((a[:128] + a[128:]).astype(np.float32) @ b.T, (2, 1)))
