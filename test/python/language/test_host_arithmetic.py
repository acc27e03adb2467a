"""What the host computes before a launch is what the device computes, or the launch is refused."""

import numpy as np
import pytest
import truchet as tr

LEAST, MOST = -(2**31), 2**31 - 1
PAIRS = [(3, 5), (-7, 2), (MOST, 1), (MOST, MOST), (LEAST, -1), (LEAST, 3), (2**16, 2**16 + 1)]
PAIRS += [(200, 100), (-1, MOST), (0, 9)]

FUNCTIONS = {
    "sum": lambda a, b: a + b,
    "negation": lambda a, b: -a,
    "abs": lambda a, b: abs(a),
    "quotient": lambda a, b: a * b // 3,
    "remainder": lambda a, b: (a - b) % 7,
    "cdiv": lambda a, b: tr.cdiv(a + b, 5),
    "unsigned cdiv": lambda a, b: tr.cdiv(max(a, 0), max(b, 1)),
    "shifts": lambda a, b: a << 4 >> 2,
    "max": lambda a, b: max(a * b, 0),
    "comparison": lambda a, b: (a + b > a).to(tr.i32),
    "equality": lambda a, b: (a * a == 0).to(tr.i32),
    "widened": lambda a, b: ((a * b).to(tr.i64) >> 32).to(tr.i32),
    "i8": lambda a, b: (a.to(tr.i8) * b.to(tr.i8) // 3).to(tr.i32),
    "i16": lambda a, b: (a.to(tr.i16) + b.to(tr.i16)).to(tr.i32),
}
# These wrap in ways that the host follows, or only in what they do not choose.
ALWAYS_RUN = {
    "cancelled": lambda a, b: (a + b) * 2 - b - b - a,
    "masked": lambda a, b: a * b & 255,
    "narrowed": lambda a, b: a.to(tr.i8).to(tr.i32),
    "wide product": lambda a, b: (a.to(tr.i64) * b.to(tr.i64)).to(tr.i32),
    "wide mask": lambda a, b: ((a.to(tr.i64) & (2**40 - 1)) >> 20).to(tr.i32),
    "not chosen": lambda a, b: a * a // 2 if -999 < a < 999 else b,
    "short circuit": lambda a, b: (a > 999 or a < -999 or a * a > 9).to(tr.i32),
}


def idle():
    with tr.role("all", warps=1):
        pass


@pytest.mark.parametrize("name", FUNCTIONS | ALWAYS_RUN)
def test_a_requirement_sees_the_devices_value(name):
    function = (FUNCTIONS | ALWAYS_RUN)[name]

    @tr.kernel
    def on_device(out, a, b):
        with tr.role("all", warps=1):
            out[0] = function(a, b)

    @tr.kernel
    def on_host(a, b, value):
        tr.require(function(a, b) == value, "differs")
        idle()

    out, refusals = np.zeros(1, np.int32), []
    for a, b in PAIRS:
        on_device(out, a, b)
        try:
            on_host(a, b, int(out[0]))
        except ValueError as error:
            refusals.append(str(error))
        with pytest.raises(ValueError, match="differs"):
            on_host(a, b, int(out[0]) ^ 1)
    assert all("but must fit in" in refusal for refusal in refusals)
    assert len(refusals) <= (0 if name in ALWAYS_RUN else len(PAIRS) // 2)


@pytest.mark.parametrize(
    "declare",
    [tr.grid, tr.persistent, lambda n: tr.workspace(tr.i8, n)],
    ids=["grid", "persistent", "workspace"],
)
def test_a_size_that_wraps_is_refused(declare):
    @tr.kernel
    def kernel(a, b):
        declare(tr.cdiv(a * b, 2**28))
        idle()

    kernel(2**15, 2**15)
    with pytest.raises(ValueError, match=r"a \* b is 3221225472, but must fit in 32 bits"):
        kernel(2**16, 3 * 2**14)


def test_an_extent_beyond_i32_is_refused_though_only_the_host_reads_it():
    @tr.kernel
    def kernel(x):
        tr.grid(x.tiled(2**30).grid[0])
        idle()

    with pytest.raises(ValueError, match=r"x.shape\[0\] is 2147483648, but must fit in 32 bits"):
        kernel(np.broadcast_to(np.int8(0), 2**31))


def test_a_requirement_counts_the_clusters_of_its_own_launch():
    @tr.kernel
    def kernel(out, expected):
        def paired():
            tr.grid(2, cluster=2)
            if expected is not None:
                tr.require(tr.resident_clusters() == expected, "differs")
            with tr.role("all", warps=1):
                tr.atomic("max", out[0], tr.resident_clusters())

        tr.launches(idle, paired)

    out = np.zeros(1, np.int32)
    kernel(out, None)
    kernel(out, int(out[0]))


@pytest.mark.parametrize(
    ("extents", "cluster", "message"),
    [
        ((-2, -2), None, "must not be negative"),
        ((2**16, 2**16), None, "must fit in 32 bits"),
        ((MOST, 1), (3, 1), "whole clusters must fit i32"),
    ],
)
def test_a_persistent_grid_is_refused(extents, cluster, message):
    @tr.kernel
    def kernel(rows, columns):
        tr.persistent((rows, columns), cluster=cluster)
        idle()

    with pytest.raises(ValueError, match=message):
        kernel(*extents)


@pytest.mark.parametrize(
    ("number", "rows", "columns", "group", "place"),
    [
        (7, 5, 4, 2**30, (2, 1)),
        (MOST - 2, 3, 2**29 + 2**28, 8, ((MOST - 2) % 3, (MOST - 2) // 3)),
        (2**29, 2, 2**29 + 1, 8, (0, 2**28)),
    ],
)
def test_a_band_may_have_more_tiles_than_i32_counts(number, rows, columns, group, place):
    @tr.kernel
    def kernel(out, number, rows, columns, group):
        with tr.role("all", warps=1):
            out[0], out[1] = tr.grouped(number, rows, columns, group)

    out = np.zeros(2, np.int32)
    kernel(out, number, rows, columns, group)
    assert tuple(out) == place


@pytest.mark.parametrize(("columns", "group"), [(3, 2), (0, 2**30), (3, -1), (2**30, 2**30)])
def test_no_row_exceeds_the_number_of_its_tile(columns, group):
    """The compiler relies on it to divide a row as an unsigned number."""

    @tr.kernel
    def kernel(out, columns, group):
        with tr.role("all", warps=1):
            out[:32], _ = tr.grouped(tr.arange(32), 100, columns, group)

    out = np.zeros(32, np.int32)
    kernel(out, columns, group)
    assert ((out >= 0) & (out <= np.arange(32))).all() and out.any()


@pytest.mark.parametrize("by_tma", [False, True])
@pytest.mark.parametrize("first", [None, 0, 8])
@pytest.mark.parametrize("rows", [16, 24])
def test_a_distant_tile_does_not_wrap_round_into_the_tensor(rows, first, by_tma):
    @tr.kernel
    def kernel(x, y, out, first, place):
        source, target = ((t if first is None else t[first:]).tiled(rows, 32) for t in (x, y))
        buffer = tr.shared(source.tile)
        with tr.role("all", warps=1):
            if by_tma:
                tr.copy(source[place, 0], buffer)
            out[:rows, :32] = tr.load(buffer if by_tma else source[place, 0])
            target[place, 0] = 1

    x, y = np.ones((64, 32), np.float32), np.zeros((64, 32), np.float32)
    for place in [2**32 // rows + 1, 2**28, 2**31 // rows, -(2**28), -1, LEAST, MOST]:
        out = np.ones((rows, 32), np.float32)
        kernel(x, y, out, first, place)
        assert not out.any(), place
        assert not y.any(), place
