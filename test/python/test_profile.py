"""`truchet profile` and its Python forms: what they name, write and refuse."""

import functools
import itertools
import json
import re
import runpy
import shlex
import sys
from xml.etree import ElementTree

import numpy as np
import pages
import pytest
import truchet as tr
from truchet import ops
from truchet.layout import Layout

LARGE = dict.fromkeys("abc", "f16[4096,4096]")
SMALL = {"x": "f32[1024,256]", "y": "f32[1024,256]"}
NEVER_CALLS = (
    "{ .reg .b64 to; mov.b64 to, 0; .reg .pred p; setp.lt.s32 p, $0, 0;"
    "type: .callprototype _ (); @p call to, type; }"
)
SCALE = """
import truchet as tr

@tr.kernel(example={"x": "f32[1024,256]", "y": "f32[1024,256]"})
def scale(x, y):
    x, y = x.tiled(32, 256), y.tiled(32, 256)
    m = tr.grid(x.grid[0])
    with tr.role("all", warps=4):
        tr.copy(tr.load(x[m, 0]) * 2, y[m, 0])
"""


@pytest.fixture(scope="module")
def gemms(root, tmp_path_factory):
    """The tutorial's three, from its own text."""
    folder = tmp_path_factory.mktemp("tutorial")
    pages.write_files(pages.read_blocks(root / "docs/tutorial.md"), folder)
    return runpy.run_path(str(folder / "gemms.py"))


@pytest.fixture(scope="module")
def predicted(gemms):
    return {name: gemms[name].profile("h100", **LARGE) for name in ("plain", "ringed", "tuned")}


def get_launch(profile):
    (launch,) = profile.launches
    assert "refused" not in launch, launch["refused"]
    return launch


def read_line(place):
    with open(place["file"]) as file:
        return file.readlines()[place["line"] - 1].strip()


def find_longest_wait(launch, role):
    (lines,) = (own["lines"] for own in launch["roles"] if own["name"] == role)
    waits = [(line, wait) for line in lines for wait in line["waits"]]
    return max(waits, key=lambda pair: pair[1]["cycles"])


def get_diagnoses(profile):
    return {diagnosis["kind"]: diagnosis for diagnosis in get_launch(profile)["diagnoses"]}


# The tutorial's GEMMs


@pytest.mark.slow
def test_the_tutorials_gemms_are_ranked(predicted):
    plain, ringed, tuned = (profile.microseconds for profile in predicted.values())
    assert plain > ringed > tuned
    for launch in map(get_launch, predicted.values()):
        assert launch["source"] == "predicted"
        assert launch["tensor_flops"] == pytest.approx(2 * 4096**3, rel=0.01)
        assert max(launch["floor_microseconds"].values()) <= launch["low"]
        assert launch["low"] <= launch["microseconds"] <= launch["high"]
        assert all(0 <= share <= 1 for share in launch["units"].values())
        assert sum(step["share"] for step in launch["critical_path"]) == pytest.approx(1, abs=0.1)


@pytest.mark.slow
def test_the_plain_gemm_waits_for_its_own_loads(predicted):
    line, wait = find_longest_wait(get_launch(predicted["plain"]), "all")
    assert read_line(line) == "tr.mma(sa, sb.T, acc)"
    assert re.fullmatch(r"tr.copy\(.*, s[ab]\)", read_line(wait["provider"]))
    assert re.fullmatch(
        r"all waits \d+% at line 24 for 's[ab]', which it fills at line 2[23]", wait["message"]
    )
    assert wait["message"] in str(predicted["plain"])


@pytest.mark.slow
def test_the_ringed_gemm_waits_for_each_mma(predicted):
    launch = get_launch(predicted["ringed"])
    line, wait = find_longest_wait(launch, "math")
    assert (read_line(line), wait["awaited"]) == ("with ring.consume() as stage:", "tensor cores")
    line, wait = find_longest_wait(launch, "load")
    assert read_line(line) == "ring.send(a[m, k], b[n, k])"
    assert "for a free stage of 'ring', which math releases at" in wait["message"]


@pytest.mark.slow
def test_the_tuned_gemm_is_bound_by_the_tensor_cores(predicted):
    launch = get_launch(predicted["tuned"])
    line, _ = find_longest_wait(launch, "math")
    assert read_line(line) == "with ring.consume(lag=1) as stage:"
    assert max(launch["units"], key=launch["units"].get) == "tensor cores"
    assert "bound by the tensor cores" in launch["bound"]
    assert "drained-mma" not in get_diagnoses(predicted["tuned"])


# Planted faults of speed


@tr.kernel
def product(a, b, c, *, stages=4, lag=1, calls=False):
    """One warpgroup sums a's tiles times one tile of b, which needs little bandwidth."""
    a, b, c = a.tiled(64, 64), b.tiled(256, 64), c.tiled(64, 256)
    m, n = tr.grid(c.grid)
    ring = tr.ring(stages, a=a.tile)
    weights, out = tr.shared(b.tile), tr.shared(c.tile)
    with tr.role("load", warps=1):
        for k in range(a.grid[1]):
            ring.send(a[m, k])
    with tr.role("math", warps=4):
        acc = tr.accumulator(tr.f32, (64, 256))
        tr.copy(b[n, 0], weights)
        for _ in range(a.grid[1]):
            with ring.consume(lag=lag) as stage:
                tr.mma(stage.a, weights.T, acc)
                if calls:  # ptxas serializes MMAs that are in flight across a call.
                    tr.raw.ptx(NEVER_CALLS, a.grid[1])
        tr.copy(acc.to(c.dtype), out)
        tr.copy(out, c[m, n])


def profile_product(rows=64 * 33, **constants):
    """By default there is one tile for each of the H100's 132 SMs."""
    arguments = f"f16[{rows},4096]", "f16[1024,64]", f"f16[{rows},1024]"
    return product.profile("h100", *arguments, **constants)


@pytest.fixture(scope="module")
def sound():
    return profile_product()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "kind", "line"),
    [
        ({"stages": 2}, "late-copy", "ring."),
        ({"lag": 0}, "drained-mma", "ring.consume"),
        ({"calls": True}, "serialized-wgmma", "tr.mma"),
        ({"rows": 64 * 34}, "tail-wave", None),
    ],
    ids=["a stage too few", "no lag", "a serialized wgmma", "a tail wave"],
)
def test_a_fault_of_a_gemm_is_named(sound, fault, kind, line):
    faulty = profile_product(**fault)
    assert kind not in get_diagnoses(sound)
    diagnosis = get_diagnoses(faulty)[kind]
    assert diagnosis["file"] is None if line is None else line in read_line(diagnosis)
    assert f"{kind}: {diagnosis['message']}" in str(faulty)
    assert faulty.microseconds > sound.microseconds


@tr.kernel(example={"x": "f16[4096,4096]", "y": "f16[4096,4096]"})
def transpose(x, y, *, row_major):
    x, y = x.tiled(64, 64), y.tiled(64, 64)
    m, n = tr.grid(x.grid)
    before = tr.shared(x.tile.with_layout(Layout((64, 64), (64, 1))) if row_major else x.tile)
    after = tr.shared(y.tile.with_layout(Layout((64, 64), (64, 1))) if row_major else y.tile)
    with tr.role("transpose", warps=4):
        tr.copy(x[m, n], before)
        tr.copy(before.T, after)
        tr.copy(after, y[n, m])


@pytest.mark.slow
def test_a_bank_conflict_is_named():
    faulty, sound = (transpose.profile("h100", row_major=own) for own in (True, False))
    assert read_line(get_diagnoses(faulty)["bank-conflict"]) == "tr.copy(before.T, after)"
    assert "bank-conflict" not in get_diagnoses(sound)
    assert (
        get_launch(faulty)["units"]["shared memory"]
        > 2 * get_launch(sound)["units"]["shared memory"]
    )


@tr.kernel(example={"x": "f32[4096,1024]", "y": "f32[4096,1024]"})
def walk(x, y, *, run, uses_all=True):
    """Each thread loads `run` neighbours, or only the first vector of each 32 bytes."""
    m = tr.grid(x.shape[0])
    threads = 1024 // run
    with tr.role("all", warps=threads // 32):
        if uses_all:
            row = tr.load(x[m % 8, :1024], layout=Layout((threads, run), (run, 1)))
            y[m, :threads] = row.reshape(threads, run).sum(1)
        else:
            halves = tr.load(x[m % 8, :1024].reshape(128, 8)[:, :4])
            y[m, :128] = halves.sum(1)


@pytest.mark.slow
def test_sectors_that_l1_serves_are_not_called_wasted():
    halves = get_diagnoses(walk.profile("h100", run=8, uses_all=False))["uncoalesced"]
    assert "2.0 times the sectors" in halves["message"]
    pairs, long = (walk.profile("h100", run=run) for run in (8, 32))
    assert "sectors" not in str(get_diagnoses(pairs))
    assert "8.0 times the cache lines" in get_diagnoses(long)["uncoalesced"]["message"]
    assert "shared memory" in get_launch(long)["units"]
    assert not re.search("shared memory(?!/L1)", str(long))


@pytest.mark.slow
def test_a_spill_is_named_though_it_costs_little():
    @tr.kernel
    def hoard(x):
        with tr.role("all", warps=32):
            kept = tr.load(x[:57344])
            for i in tr.range(64):
                x[57344 + i] = tr.load(x[i : i + 1024]).sum()
            x[:57344] = kept / kept.sum()

    with pytest.warns(RuntimeWarning, match="spills"):
        hoard.compile("f32[65536]")
    assert get_diagnoses(hoard.profile("h100", "f32[65536]"))["spill"]["share"] < 0.04


# Waits in the author's words


@pytest.mark.slow
def test_a_turn_is_called_a_turn():
    @tr.kernel
    def alternate(x):
        with tr.role("math", warps=2, copies=2) as me:
            for i in tr.range(8):
                with tr.turn():
                    x[2 * i + me, :64] = tr.load(x[2 * i + me, :64]) + 1

    _, wait = find_longest_wait(get_launch(alternate.profile("h100", "f32[16,64]")), "math")
    assert wait["awaited"] == "its turn"
    assert "for its turn, which the replica before it passes at" in wait["message"]


@pytest.mark.slow
def test_a_pairs_role_counts_only_where_it_runs():
    @tr.kernel
    def paired(a, b, c):
        rank = tr.grid(2, cluster=2)
        a, b, c = a.tiled(128, 64), b.tiled(32, 64), c.tiled(128, 64)
        ring = tr.ring(2, a=a.tile, b=b.tile)
        sums = tr.ring(1, acc=c.tile.in_tensor_memory())
        with tr.role("load", warps=1):
            for k in range(a.grid[1]):
                ring.send(a[rank, k], b[rank, k])
        with tr.role("mma", warps=1, pair=True), sums.produce() as held:
            for k in range(a.grid[1]):
                with ring.consume() as stage:
                    tr.mma(stage.a, stage.b.T, held.acc, accumulate=k > 0)
        with tr.role("epilogue", warps=4):
            c[rank, 0] = sums.receive()

    launch = get_launch(paired.profile("b200", "f16[256,4096]", "f16[64,4096]", "f32[256,64]"))
    (role,) = (each for each in launch["roles"] if each["name"] == "mma")
    _, wait = find_longest_wait(launch, "mma")
    assert (role["warps"], wait["awaited"]) == (1, "ring.full")
    assert wait["cycles"] > role["cycles"] / 2


# Timelines


def test_the_trace_has_a_track_for_each_role_and_unit(sound, tmp_path):
    sound.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {x["args"]["name"]: x["tid"] for x in events if x["name"] == "thread_name"}
    assert {"role load", "role math", "tensor cores", "TMA loads", "TMA stores"} <= set(tracks)
    assert {x["args"]["name"] for x in events if x["name"] == "process_name"} == {
        "product (predicted)"
    }
    for track in tracks.values():
        slices = [x for x in events if x["ph"] == "X" and x["tid"] == track]
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in itertools.pairwise(slices))
    assert any(x["name"].startswith("waits for 'ring' at test_profile.py:") for x in events)


@pytest.mark.slow
def test_a_name_stays_text_in_every_form(tmp_path):
    name = '<b>"&{0}é'

    @tr.kernel
    def fill(y):
        with tr.role(name, warps=1):
            tr.copy(tr.full((32,), 1.0, tr.f32), y[:32])

    profile = fill.profile("b200", "f32[32]")
    profile.save_svg(tmp_path / "fill.svg")
    profile.save_trace(tmp_path / "fill.json")
    texts = [x.text for x in ElementTree.parse(tmp_path / "fill.svg").findall(".//{*}text")]
    assert name in texts and "predicted for the B200" in texts[0]
    events = json.loads((tmp_path / "fill.json").read_text())["traceEvents"]
    assert {"name": f"role {name}"} in [x["args"] for x in events]
    assert get_launch(profile)["roles"][0]["name"] == name


# Inputs and refusals


@pytest.mark.slow
def test_a_block_profiles_each_launch_of_its_ops():
    a = np.ones((256, 256), np.float16)
    with tr.emulate("sm_100a"), tr.profile() as profile:
        ops.matmul(a, a.T, split_k=1)
        ops.matmul(a[:128], a.T, split_k=1)
    assert [launch["name"] for launch in profile.launches] == ["gemm", "gemm"]
    assert profile.microseconds == sum(launch["microseconds"] for launch in profile.launches)
    assert re.search(
        r"(?s)predicted for the B200.*All 2 launches: [\d.]+ us predicted$", str(profile)
    )


@pytest.mark.slow
def test_every_kind_of_input_gives_the_same_time(command, tmp_path):
    (tmp_path / "scale.py").write_text(SCALE)
    arguments = [f"--arg={name}={spec}" for name, spec in SMALL.items()]
    times = set()
    command("compile", "scale.py", "--emit", "bundle", "-o", "scale.bundle")
    command("compile", "scale.py", "--emit", "mlir", "-o", "scale.mlir")
    for file in "scale.py", "scale.bundle", "scale.mlir":
        result = json.loads(command("profile", file, *arguments, "--gpu", "h200", "--json").stdout)
        (launch,) = result["launches"]
        assert (result["gpu"], launch["name"], launch["source"]) == ("h200", "scale", "predicted")
        times.add(launch["microseconds"])
    assert max(times) == pytest.approx(min(times), rel=0.01)

    error = command("profile", "scale.bundle", *arguments, "--gpu", "b200", status=2).stderr
    assert "is for sm_90a, which does not run on the B200" in error


@pytest.fixture
def profile_ptx(command, root):
    arguments = "--grid=4", "--block=64", "--arg=x=i8[256]", "--arg=y=i8[256]", "--arg=n=256"
    return functools.partial(command, "profile", root / "test/Inputs/copy.ptx", *arguments)


@pytest.mark.slow
def test_bare_ptx_is_profiled_at_its_own_lines(profile_ptx, tmp_path):
    text = profile_ptx("--gpu=b200", "--trace=trace.json", "--svg=picture.svg").stdout
    assert re.match(r"copy: [\d.]+ us predicted for the B200 \([\d.]+ to [\d.]+ us\)\n", text)
    assert re.search(r"^  copy.ptx:\d+ +\d+% +\d+%$", text, re.MULTILINE)
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert ElementTree.parse(tmp_path / "picture.svg").findall(".//{*}title")


@pytest.mark.parametrize("tool", ["ptxas", "nvdisasm"])
def test_a_missing_tool_is_a_refusal(profile_ptx, tmp_path, tool):
    missing = {f"TRUCHET_{tool.upper()}": ""}
    result = profile_ptx("--json", "--svg=picture.svg", status=3, **missing)
    (launch,) = json.loads(result.stdout)["launches"]
    assert set(launch) == {"name", "refused"} and tool in launch["refused"]
    assert not (tmp_path / "picture.svg").exists()


def test_wrong_usage_is_refused(profile_ptx):
    assert "use one of h100, h200, b200, gb200" in profile_ptx("--gpu=a100", status=2).stderr
    assert "cannot write" in profile_ptx("--svg=no/such/folder.svg", status=2).stderr
    assert "only to --measure" in profile_ptx("--emulate", status=2).stderr
    with pytest.raises(ValueError, match="no model of the GPU 'a100'"):
        transpose.profile("a100", row_major=False)
    with pytest.raises(TypeError, match="first takes a GPU's name"):
        transpose.profile(np.ones(4), row_major=False)
    with pytest.raises(ValueError, match="none of the GPUs"), tr.emulate("sm_120a"), tr.profile():
        pass


# Any program


@pytest.mark.slow
def test_a_commands_launches_are_listed_in_order(command, tmp_path):
    (tmp_path / "scale.py").write_text(SCALE)
    command("compile", "scale.py", "--arch=sm_100a", "--emit=bundle", "-o", "scale.bundle")
    run = f"{shlex.quote(str(pages.PACKAGE / 'bin/truchet'))} run scale.bundle"
    runs = [f"{run} --arg=x=f32[{rows},256] --arg=y=f32[{rows},256]" for rows in (32, 16384)]
    script = "; ".join([*runs, "exit 7"])
    options = "--gpu=gb200", "-o", "all.json", "--trace", "trace.json"
    result = command("profile", *options, "--", "sh", "-fc", script, status=7)
    assert result.stdout.count("scale ran on") == 2 and "152 SMs" in result.stdout

    small, large = json.loads((tmp_path / "all.json").read_text())["launches"]
    assert [(x["name"], x["source"], x["ctas"]) for x in (small, large)] == [
        ("scale", "predicted", 1),
        ("scale", "predicted", 512),
    ]
    assert "512 CTAs" in result.stderr and "1 CTA," not in result.stderr
    assert re.search(r"\n +2 +0 +[\d.]+  scale\n$", result.stderr)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    slices = [x for x in events if x["ph"] == "X"]
    later = [x["ts"] for x in slices if x["pid"] != slices[0]["pid"]]
    assert min(later) >= small["microseconds"]


def test_a_commands_refused_launch_is_status_3(command, root, tmp_path):
    arguments = "--block=32", "--arg=x=i8[32]", "--arg=y=i8[32]", "--arg=n=32"
    run = pages.PACKAGE / "bin/truchet", "run", root / "test/Inputs/copy.ptx", *arguments
    command("profile", "-o", "all.json", "--", *run, status=3, TRUCHET_NVDISASM="")
    (launch,) = json.loads((tmp_path / "all.json").read_text())["launches"]
    assert launch["name"] == "copy" and "nvdisasm" in launch["refused"]
    assert "only to a KERNEL" in command("profile", "--measure", "--", "true", status=2).stderr


ON_A_GPU = """
import torch, triton, triton.language as tl
from scale import scale

@triton.autotune([triton.Config({}, num_warps=n) for n in (4, 8)], [])
@triton.jit
def double(x, y):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(y + at, 2 * tl.load(x + at))

x, y = torch.ones(64, 256, device="cuda"), torch.zeros(64, 256, device="cuda")
double[(64,)](x, y)
y.zero_()
print(scale.profile("h100", x[32:], y[32:]).launches[0]["ctas"], y.sum().item())
"""


@pytest.mark.slow
def test_triton_is_profiled_and_a_gpus_tensors_are_copied_for_the_model(command, tmp_path):
    (tmp_path / "scale.py").write_text(SCALE)
    (tmp_path / "program.py").write_text(ON_A_GPU)
    result = command("profile", "-o", "all.json", "--", sys.executable, "program.py")
    assert result.stdout == "1 0.0\n"
    (launch,) = json.loads((tmp_path / "all.json").read_text())["launches"]
    line, _ = find_longest_wait(launch, launch["roles"][0]["name"])
    assert launch["name"] == "double" and "tl.load" in read_line(line)


# Tuning


@pytest.fixture
def tune(tmp_path):
    """The second configuration differs from the first in nothing that takes time."""
    configs = [{"stages": 4}, {"stages": 4, "lag": 1}, {"stages": 1, "lag": 0}, {"stages": 32}]
    a, b, c = (np.zeros(shape, np.float16) for shape in [(64, 2048), (256, 64), (64, 256)])
    options = {"check": False, "store": tmp_path / "store", "progress": False}
    return functools.partial(tr.tune, product, configs, a, b, c, **options)


@pytest.mark.slow
def test_the_model_ranks_and_stores_nothing(tune, tmp_path):
    tuning = tune(gpu="h100")
    first, same, slow, large = tuning.trials
    assert (tuning.source, tuning.config, tuning.ties) == (
        "predicted",
        first.config,
        (same.config,),
    )
    assert slow.predicted_seconds > 1.3 * first.predicted_seconds
    assert "does not compile" in large.dropped
    assert all(trial.seconds is None for trial in tuning.trials)
    assert re.findall(r"us predicted  (.*)", str(tuning)) == [
        "stages=4",
        "stages=4, lag=1: too close to call",
        "stages=1, lag=0",
    ]
    assert not (tmp_path / "store").exists()


def test_the_model_prunes_only_the_hopeless(tune):
    timed = set()

    def timer(config, launch):
        timed.add(config["stages"])
        return 1.0 / len(config)

    tuning = tune(timer=timer, prune=True)
    assert (tuning.source, tuning.config, timed) == ("measured", {"stages": 4, "lag": 1}, {4})
    assert tuning.trials[2].dropped.startswith("pruned: predicted to take")
    assert tune(timer=timer, prune=True).reused
    assert not tune(timer=timer).reused and timed == {1, 4}

    with pytest.raises(ValueError, match="add prune=True"):
        tune(timer=timer, gpu="h100")
    with pytest.raises(ValueError, match="the tensors' device is sm_90a"):
        tune(timer=timer, gpu="b200", prune=True)
