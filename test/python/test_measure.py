"""Clock stamps, on the emulator's driver. Its clock counts instructions."""

import json

import numpy as np
import pytest
import truchet as tr
from truchet import kernels
from truchet._compiled import CompiledKernel, get_site_packages
from truchet._native import profile as native

TRIPS, COPIES = 6, 2


@tr.kernel
def relay(x, y):
    x, y = x.tiled(8, 64), y.tiled(8, 64)
    column = tr.grid(x.grid[1])
    ring = tr.ring(2, rows=x.tile)
    with tr.role("load", warps=1):
        for row in range(x.grid[0]):
            ring.send(x[row, column])
    with tr.role("add", warps=2, copies=COPIES) as me:
        for row in range(x.grid[0]):
            with ring.consume() as stage:
                tile = tr.load(stage.rows)
            if row % COPIES == me:
                tr.copy(tile + 1, y[row, column])


def find_line(text):
    with open(__file__) as file:
        return next(number for number, line in enumerate(file, 1) if line.strip() == text)


def measure(kernel, *arguments, arch="sm_90a", **constants):
    with tr.emulate(arch, sms=4, strict=True):
        return kernel._measure(*kernel._bind(arguments, constants, with_examples=True))


def test_each_wait_is_stamped_at_its_line_and_the_result_stays_right(tmp_path):
    x = np.arange(TRIPS * 8 * 192, dtype=np.float32).reshape(-1, 192)
    y = np.zeros_like(x)
    profile = measure(relay, x, y)
    np.testing.assert_array_equal(y, x + 1)

    (launch,) = profile.launches
    assert launch["source"] == "measured"
    assert 0 < launch["low"] <= launch["microseconds"] <= launch["high"]
    # The emulator's two counters are one.
    assert launch["megahertz"] == pytest.approx(1000, rel=0.05)
    assert [(role["name"], role["warps"]) for role in launch["roles"]] == [("load", 1), ("add", 4)]
    for role in launch["roles"]:
        spent = sum(line["working_cycles"] + line["waiting_cycles"] for line in role["lines"])
        assert spent == pytest.approx(role["cycles"])
    consume = find_line("with ring.consume() as stage:")
    send = find_line("ring.send(x[row, column])")
    assert f"at line {consume} for 'ring', which load fills at line {send}" in str(profile)
    assert f"for a free stage of 'ring', which add releases at line {consume}" in str(profile)
    assert "predicted" not in str(profile) and "say nothing of a GPU" in str(profile)

    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {x["args"]["name"]: x["tid"] for x in events if x["name"] == "thread_name"}
    assert list(tracks) == ["role load", "role add 0", "role add 1"]
    for name, awaited in zip(tracks, ["a free stage of 'ring'", "'ring'", "'ring'"], strict=True):
        own = [x for x in events if x["ph"] == "X" and x["tid"] == tracks[name]]
        assert sum(x["name"].startswith(f"waits for {awaited}") for x in own) == TRIPS


@tr.kernel
def spin(y, trips: int):
    tr.grid(1)
    with tr.role("spin", warps=2):
        for _ in range(trips):
            tr.raw.sync()
        tr.copy(tr.full((64,), 1.0, tr.f32), y[:64])


@pytest.mark.slow
def test_a_full_log_stops_recording():
    with tr.emulate(check=False):
        (launch,) = spin._measure((np.zeros(64, np.float32), 70_000), {}).launches
    assert "The figures of spin cover only its first 65534 waits." in launch["notes"]
    covered = launch["roles"][0]["cycles"] / launch["cycles"]
    assert covered == pytest.approx(65_534 / 70_000, rel=0.01)


def test_an_empty_grid_has_no_time():
    x = np.zeros((8, 0), np.float32)
    with pytest.raises(NotImplementedError, match="its grid is empty"):
        _ = measure(relay, x, x.copy()).microseconds


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
@pytest.mark.parametrize("name", ["gemm", pytest.param("attention", marks=pytest.mark.slow)])
def test_stamps_keep_a_shipped_kernel_clean(name, arch):
    kernel = getattr(kernels, name)
    (launch,) = measure(kernel, arch=arch).launches
    assert all(role["cycles"] > 0 for role in launch["roles"])
    arguments, _ = kernel._bind((), {}, with_examples=True)
    _, specs = kernel._get_launcher({}).specify(arguments)
    bundle, _ = native.compile_stamped(kernel._trace(specs, {}, arch), arch, get_site_packages())
    assembly = CompiledKernel(bundle)._assess()
    assert assembly["notes"] == []
    spills = any(entry["spill_store_bytes"] for entry in assembly["entries"])
    assert spills == any(kind == "spill" for kind, _, _ in bundle.warnings)
    # Blackwell's attention has no register to spare for the cursor.
    assert not spills or (name, arch) == ("attention", "sm_100a")


def test_the_command_measures_only_source_and_only_on_a_gpu(command, root, tmp_path):
    source = root / "examples/transpose.py"
    words = "--measure", "--emulate", "--json", "--svg", "stamps.svg"
    (launch,) = json.loads(command("profile", source, *words).stdout)["launches"]
    assert launch["source"] == "measured" and launch["microseconds"] > 0
    assert "measured on the emulator" in (tmp_path / "stamps.svg").read_text()

    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    assert "needs a GPU" in command("profile", source, "--measure", status=2, **hidden).stderr
    bundle = root / "test/Inputs/scale-v1.bundle"
    assert "needs a kernel's source" in command("profile", bundle, *words, status=2).stderr
    with pytest.raises(ValueError, match="the tensors are on the CPU"):
        kernels.gemm.profile(None)
