"""Split-K: right, repeatable, unable to hang, and coalesced."""

import linecache

import ml_dtypes
import numpy as np
import pytest
import truchet as tr
from reading import replace_ptx
from truchet import _devices, kernels, library, ops
from truchet.kernels._matmul import split_k
from truchet.ops import _matmul
from truchet.ops._matmul_plan import Plan, choose, plan_launch
from truchet.testing import assert_clean

BF16 = ml_dtypes.bfloat16
ARCHS = ["sm_90a", "sm_100a"]
REDUCTIONS = list(split_k.REDUCTIONS)
TILES = {"square": {}, "skinny": {"swap": True, "bn": 16}}


def random(*shape, dtype=BF16):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def size(m, n, k):
    return {"a": f"bf16[{m},{k}]", "b": f"bf16[{n},{k}]", "c": f"bf16[{m},{n}]"}


def assert_sums_in_f32(c, expected, depth):
    """Allows the result's own rounding. Partials in 16 bits would be hundreds of times worse."""
    rtol = float(ml_dtypes.finfo(c.dtype).eps) / 2
    np.testing.assert_allclose(c.astype(np.float64), expected, rtol=rtol, atol=2**-21 * depth)


def multiply(m, n, k, dtype=BF16, **options):
    """With a bias and an activation, either of which would show if it were applied twice."""
    a, b, bias = random(m, k), random(n, k), random(n, dtype=np.float32)
    c = np.full((m, n), np.nan, dtype)
    kernels.split_k(a, b, c, bias, activation=halve, **options)
    assert_sums_in_f32(c, (a.astype(np.float64) @ b.astype(np.float64).T + bias) / 2, max(k, 1))
    return c.tobytes()


def halve(x):
    return x * 0.5


@pytest.mark.slow
@pytest.mark.parametrize("tile", TILES)
@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("arch", ARCHS)
def test_results_do_not_depend_on_the_schedule(arch, reduction, tile):
    m = 150 if tile == "square" else 19
    options = {"splits": 3, "reduction": reduction, "dtype": np.float32} | TILES[tile]
    schedules = [{}, {"seed": 1}, {"seed": 2, "resident": 1}, {"resident": 1, "order": "reverse"}]
    results = set()
    for schedule in schedules:
        with tr.emulate(arch, strict=True, sms=7, **schedule):
            results.add(multiply(m, 136, 456, **options))
    assert len(results) == 1
    with tr.emulate(arch, strict=True, sms=7):
        multiply(m, 136, 72, **options)  # Fewer steps than parts.


@pytest.mark.slow
@pytest.mark.parametrize("arch", ARCHS)
def test_stream_k_is_right_for_any_last_wave(arch):
    # Three clusters, and 4, 5 and 6 tiles for them.
    for columns in 1000, 1280, 1536:
        with tr.emulate(arch, strict=True, sms=6, seed=columns):
            multiply(136, columns, 328, reduction="stream", bn=256)


@tr.kernel
def count_steps(totals: tr.Tensor, by_cta: tr.Tensor, steps: int, *, reduction, splits):
    """A kernel of one's own, with no role called "load". A step adds 1 to its tile's sums."""
    sums = library.Sums(copies=1, strips=1, rows=16, columns=32)
    tiles = totals.tiled(sums.rows, sums.columns)
    parts = reduction(tiles.grid, steps, splits, sums, fetched_by="count")

    with tr.role("count", warps=4):
        for job in parts.work:
            taken = tr.i32(0)
            for _ in job.steps:
                taken += 1
            tr.atomic("add", by_cta[tr.raw.block_id()], taken)
            own = tr.full((sums.rows, sums.columns), tr.f32(taken))

            def finish(x, j, piece, job=job):
                pieces = tiles[job.m, job.n].tiled(x.shape)
                tr.copy(x, pieces[piece, j])

            parts.reduce(job, 0, lambda _, own=own: own, finish)


def run_count_steps(reduction, tiles, steps, splits, sms):
    """Checks that each tile gets each step once, and returns the steps of each CTA."""
    totals, by_cta = np.zeros((16, 32 * tiles), np.float32), np.zeros(64, np.int32)
    with tr.emulate("sm_90a", strict=True, sms=sms):
        count_steps(totals, by_cta, steps, reduction=split_k.REDUCTIONS[reduction], splits=splits)
    assert (totals == steps).all()
    assert by_cta.sum() == tiles * steps
    return by_cta[by_cta > 0].tolist()


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_a_reduction_serves_roles_of_any_name(reduction):
    run_count_steps(reduction, tiles=3, steps=7, splits=2, sms=4)


def test_stream_k_evens_out_the_last_wave():
    wave = len(run_count_steps("stream", tiles=200, steps=1, splits=8, sms=1))
    assert wave >= 4
    # With as many steps in a tile as there are CTAs, an even share is one step for each tile.
    for tiles in wave + wave // 4, 2 * wave - 1, 2 * wave:
        by_cta = run_count_steps("stream", tiles=tiles, steps=wave, splits=8, sms=1)
        assert by_cta == [tiles] * wave


@pytest.mark.slow
@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize(
    ("arch", "tile"),
    [
        ("sm_90a", {}),
        ("sm_100a", {}),
        *(
            (arch, tile)
            for arch in ARCHS
            for tile in (
                {"swap": True, "bn": 16},
                {"swap": True, "bn": 64},
                {"bn": 256, "stages": 3},
            )
        ),
        ("sm_120a", {"stages": 3}),
    ],
    ids=str,
)
def test_is_clean(arch, tile, reduction):
    options = {"reduction": reduction, "splits": 2} | tile
    cases = [size(100, 72, 0), size(16, 128, 64), size(260, 264, 648)]
    assert_clean(
        kernels.split_k,
        [case | options for case in cases],
        full_tiles=size(256, 256, 256) | options,
        targets=[arch],
        sms=6,
        seeds=[1],
    )


@pytest.mark.slow
@pytest.mark.parametrize("arch", sorted(set(kernels.split_k.targets) - {*ARCHS, "sm_120a"}))
def test_is_clean_on_the_rest_of_the_family(arch):
    assert_clean(
        kernels.split_k, [size(100, 72, 200)], full_tiles=size(128, 128, 512), targets=[arch]
    )


def test_a_single_row_is_stored_in_whole_sectors():
    options = {"reduction": "cluster", "swap": True, "bn": 16}
    (launch,) = kernels.split_k.report(**size(1, 128, 256), **options)["launches"]
    (store,) = (x for x in launch["lines"] if "epilogue.py" in x["file"] and x["global_requests"])
    assert (store["max_access_bytes"], store["sector_use"]) == (8, 1)


class FragmentOrder(library.Serial):
    """What not to do: a row-major workspace, written straight from the MMA's registers."""

    def _arrange(self, x, me, room):
        return x, room.compose(f"{x.shape}:({x.shape[1]},1)")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "reduction", "row"),
    [
        ("sm_90a", FragmentOrder, "| `sm_90a` | in fragment order | 8 | 8 | 0 |"),
        ("sm_90a", "unswizzled", '| `sm_90a` | `"unswizzled"` | 16 | 4 | 3 |'),
        ("sm_90a", "serial", '| `sm_90a` | `"serial"` | 16 | 4 | 0 |'),
        ("sm_100a", FragmentOrder, "| `sm_100a` | in fragment order | 16 | 32 | 0 |"),
        ("sm_100a", "unswizzled", '| `sm_100a` | `"unswizzled"` | 16 | 4 | 2 |'),
        ("sm_100a", "serial", '| `sm_100a` | `"serial"` | 16 | 4 | 0 |'),
    ],
)
def test_the_manual_has_the_workspace_s_traffic(root, arch, reduction, row):
    with tr.emulate(arch):
        (launch,) = kernels.split_k.report(**size(128, 128, 128), splits=2, reduction=reduction)[
            "launches"
        ]

    def select(*texts):
        sources = [(linecache.getline(x["file"], x["line"]), x) for x in launch["lines"]]
        return [line for source, line in sources if any(text in source for text in texts)]

    load, store = select("tr.load(partial)", "tr.copy(x, partial)")
    width, lines, shared = (int(cell) for cell in row.split("|")[3:6])
    for line in load, store:
        assert (line["max_access_bytes"], line["cache_lines_per_request"]) == (width, lines)
    # Each of the two parts passes the whole tile through shared memory.
    staged = sum(
        line["shared_requests"]
        for line in select("tr.copy(x, self._rows[me])", "tr.load(self._rows[me])")
    )
    assert staged / 2 / (128 * 128 * 4 / 512) == shared
    assert row in (root / "docs/split-k.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reduction", "strong", "weak"),
    [
        ("serial", "red.release.", "red.relaxed."),
        ("serial", "ld.acquire.", "ld.relaxed."),
        ("stream", "atom.acq_rel.", "atom.acquire."),
        ("stream", "atom.acq_rel.", "atom.release."),
        ("cluster", "arrive.release.cluster", "arrive.relaxed.cluster"),
        ("cluster", "fence.release.sync_restrict::shared::cta.cluster;", ""),
    ],
)
def test_a_missing_release_or_acquire_is_reported(command, tmp_path, reduction, strong, weak):
    path = tmp_path / "split_k.bundle"
    original = kernels.split_k.compile(reduction=reduction)
    original.save(path)
    arguments = [f"--arg={name}={spec}" for name, spec in size(48, 128, 512).items()]
    command("check", path, "--strict", *arguments)
    assert strong in original.ptx
    replace_ptx(path.read_bytes(), original.ptx.replace(strong, weak), path)
    assert "partials" in command("check", path, *arguments, status=1).stderr


def test_waiting_without_tickets_would_hang():
    class Unordered(library.Serial):
        def __init__(self, grid, steps, splits, sums):
            self.work = library._reductions.divide(tr.persistent((*grid, splits)), steps, splits)
            self._splits, self._sums = splits, sums
            self._turns, self._partials = tr.semaphores(*grid, 2), sums.in_workspace(*grid)

    with tr.emulate():
        multiply(16, 128, 256, reduction=Unordered)
    with tr.emulate(resident=1, order="reverse"), pytest.raises(tr.CheckError, match="spin"):
        multiply(16, 128, 256, reduction=Unordered)


@pytest.mark.slow
@pytest.mark.parametrize("arch", [*ARCHS, "sm_120a"])
@pytest.mark.parametrize(
    ("m", "n", "k", "options"),
    [
        (1, 136, 2048, {}),
        (40, 131, 1000, {"split_k": 20}),
        (130, 72, 520, {"split_k": 2}),
        (70, 300, 520, {"reduction": "stream", "out_dtype": np.float16}),
    ],
)
def test_matmul(arch, m, n, k, options):
    a, b = random(m, k), random(k, n)
    with tr.emulate(arch, strict=True, sms=16):
        c = ops.matmul(a, b, **options)
    assert_sums_in_f32(c, a.astype(np.float64) @ b.astype(np.float64), k)


@pytest.mark.parametrize("arch", [*ARCHS, "sm_120a"])
def test_a_skinny_matmul_of_a_column_major_operand_with_a_bias(arch):
    a, b, bias = np.asfortranarray(random(24, 520)), random(520, 136), random(136)
    with tr.emulate(arch, strict=True):
        c = ops.matmul(a, b, bias=bias, activation="relu", out_dtype=np.float32, split_k=5)
    expected = a.astype(np.float64) @ b.astype(np.float64) + bias.astype(np.float64)
    assert_sums_in_f32(c, np.maximum(expected, 0), 520)


def test_a_bad_workspace_is_refused_even_by_a_plan_that_needs_none():
    with pytest.raises(TypeError, match="'workspace'"):
        ops.matmul(random(128, 64), random(64, 128), split_k=1, workspace="scratch")


@pytest.mark.parametrize("arch", ARCHS)
def test_matmul_of_8_bit_operands(arch):
    # Hopper's short sums are exact for small integers.
    a, b = (np.round(2 * random(rows, 1024)).astype(ml_dtypes.float8_e4m3fn) for rows in (24, 200))
    with tr.emulate(arch, strict=True):
        c = ops.matmul(a, b.T, split_k=4)
    assert_sums_in_f32(c, a.astype(np.float64) @ b.astype(np.float64).T, 1024)


def count_resident_clusters(arch, sms=None):
    with tr.emulate(arch, sms=sms):
        return _devices.count_resident_clusters(_devices.get_emulator())


@pytest.mark.parametrize(
    ("arch", "sms", "by_size"),
    [
        ("sm_90a", None, {1: 132, 2: 66, 4: 30, 8: 15}),
        ("sm_100a", None, {1: 148, 2: 74, 4: 33, 6: 22, 8: 15}),
        ("sm_120a", None, {1: 170, 2: 85, 8: 21}),
        ("sm_90a", 4, {1: 4, 2: 2, 3: 1, 8: 1}),
        ("sm_90a", 36, {1: 36, 4: 8, 6: 6}),
        ("sm_90a", 132 + 18, {1: 150, 4: 34, 8: 17}),
    ],
)
def test_a_cluster_lies_within_a_group_of_sms(arch, sms, by_size):
    resident = count_resident_clusters(arch, sms)
    assert len(resident) == 8
    assert {size: resident[size - 1] for size in by_size} == by_size


def test_a_persistent_grid_is_one_wave_of_clusters():
    @tr.kernel
    def count(out: tr.Tensor):
        tr.grid(4, cluster=4)
        whole_sm = tr.shared(tr.tile(tr.f32, 40 << 10))
        with tr.role("all", warps=1):
            whole_sm[0] = 0
            out[0] = tr.resident_clusters()

    out = np.zeros(1, np.int32)
    with tr.emulate("sm_90a", check=False):
        count(out)
    assert out[0] == 30


def test_the_plan_follows_the_driver_s_count_of_clusters(monkeypatch):
    launched = []

    def record(plan, *_):
        return lambda *_: launched.append(plan.splits), {}

    monkeypatch.setattr(_matmul, "plan_launch", record)
    # 32 tiles: one wave of clusters of 4 on the first GPU, and two on the second.
    # K is so long that more parts are worth their exchange.
    a, b = np.empty((16, 65536), np.float16), np.empty((65536, 4096), np.float16)
    for resident in (132, 66, 42, 32, 24, 18, 16, 16), (132, 66, 42, 30, 22, 21, 15, 15):
        monkeypatch.setattr(_devices, "count_resident_clusters", lambda _, counts=resident: counts)
        ops.matmul(a, b, reduction="cluster")
    assert launched == [4, 3]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "plan"),
    [
        ("sm_90a", Plan("cluster", splits=2, bn=128, swap=False)),
        ("sm_100a", Plan(None, splits=1, bn=256, swap=False)),
        ("sm_120a", Plan("serial", splits=2, bn=64, swap=False)),
    ],
)
def test_a_plan_gets_as_many_stages_as_fit(arch, plan):
    x = np.empty((256, 256), ml_dtypes.bfloat16)
    kernel, constants = plan_launch(plan, None, True, (x, x, x, None), arch)
    with tr.emulate(arch):
        kernel.compile(**constants)
        with pytest.raises(tr.CompileError, match="use fewer stages"):
            kernel.compile(**constants | {"stages": constants["stages"] + 1})


@pytest.mark.parametrize(("tiles", "is_split"), [(3 * 148, False), (3 * 148 + 4, True)])
def test_a_nearly_empty_last_wave_of_weights_is_split(tiles, is_split):
    resident = tuple(148 // size for size in range(1, 9))
    plan = choose(16, 128 * tiles, 2 * 8192, "sm_100a", resident, None, None)
    assert (plan.splits > 1) == is_split


@pytest.mark.parametrize(("arch", "sms"), [("sm_90a", 132), ("sm_100a", 148)])
def test_the_cost_model_fills_the_gpu(arch, sms):
    resident = count_resident_clusters(arch, sms)

    def plan(m, n, k, split_k=None):
        return choose(m, n, 2 * k, arch, resident, split_k, None)

    for m in 1, 16, 64, 128, 256:
        for n in 1024, 4096:
            for k in 4096, 16384, 65536:
                _, splits, bn, swap = plan(m, n, k)
                assert swap == (m <= 64)
                tiles = n // 128 if swap else -(-m // 128) * n // bn
                assert tiles * splits >= 64
    assert plan(2048, 2048, 2048)[:3] == (None, 1, 256)
    # Sums cross a cluster slowly, so narrow tiles fill the GPU before wide ones are split.
    for m, n, k in (128, 4096, 4096), (128, 6144, 4096), (1024, 1024, 1024):
        assert plan(m, n, k).bn * plan(m, n, k).splits <= 256
    assert plan(128, 6144, 4096)[1:3] == (1, 64)
    assert plan(256, 4096, 4096)[1:3] == (2, 128)
    # One tile more than a wave holds.
    assert plan(256, 128 * sms + 256, 16384).reduction == "stream"
    assert [plan(64, 1024, 4096, split_k).splits for split_k in (1, 5, 12)] == [1, 5, 12]


def test_a_caller_s_workspace_needs_no_reset():
    a, b = random(16, 512), random(512, 256)
    raw = np.full(2**16 + 256, 0x7F, np.int8)
    workspace = raw[-raw.ctypes.data % 256 :][: 2**16]
    first, second = (
        ops.matmul(a, b, split_k=4, reduction="serial", workspace=workspace) for _ in "12"
    )
    assert (workspace != 0x7F).any()
    assert first.tobytes() == second.tobytes()
    assert_sums_in_f32(second, a.astype(np.float64) @ b.astype(np.float64), 512)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"split_k": 0}, ValueError, "'split_k' is 0, but must be from 1 to 1024"),
        ({"split_k": 2.0}, TypeError, "'split_k' is 2.0, but must be an integer"),
        ({"split_k": 9, "reduction": "cluster"}, ValueError, "1 to 8, the most CTAs in a cluster"),
        ({"reduction": "tree"}, ValueError, "must be one of serial, unswizzled, cluster, stream"),
        (
            {"split_k": 2, "reduction": "serial", "workspace": np.zeros(64, np.int8)},
            ValueError,
            r"'workspace' has 64 bytes, but this call needs \d+",
        ),
    ],
)
def test_matmul_refuses(options, error, message):
    with pytest.raises(error, match=message):
        ops.matmul(random(16, 512), random(512, 256), **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"splits": 0}, "splits is 0, but must be at least 1"),
        ({"splits": True}, "splits is True, but must be at least 1, and an integer"),
        ({"bn": 0}, "bn is 0, but must be a positive multiple of 8"),
        ({"bn": 2.5}, "bn is 2.5, but must be a positive multiple of 8"),
        ({"reduction": int}, "must be one of serial, unswizzled, cluster, stream"),
        ({"splits": 9, "reduction": "cluster"}, "a cluster holds 1 to 8 CTAs"),
        ({"reduction": "tree"}, "must be one of serial, unswizzled, cluster, stream"),
    ],
)
def test_the_kernel_refuses(options, message):
    with pytest.raises(tr.CompileError, match=message):
        kernels.split_k.compile(**options)
