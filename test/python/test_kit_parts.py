"""The pieces of the GPU kit that a run on the emulator does not judge."""

import json
import time
from types import SimpleNamespace

import catalog
import launches
import manual
import numpy as np
import pytest
import stamps
import timing
import torch
import truchet as tr
from budget import Deadline, share_out
from cases import load_family
from hollow import HollowTensors
from records import Job
from schedule import FAMILIES
from tasks import compile_job
from truchet import kernels
from worker import TaskError, Worker

NAMES = sorted(path.stem for path in FAMILIES.glob("[a-z]*.py"))
H100 = {
    "gpu": "NVIDIA H100",
    "arch": "sm_90a",
    "sms": 132,
    "resident_clusters": [132, 66, 40, 30, 22, 17, 15, 15],
    "versions": {},
}


class SimulatedStream:
    """A queue of work on a device, with one clock for the host and one for the device."""

    device, sms = "cpu", 1

    def __init__(self):
        self.host = self.done = 0

    def launch(self, host_us, device_us):
        self.host += host_us
        self.done = max(self.done, self.host) + device_us

    def synchronize(self):
        self.host = max(self.host, self.done)

    def prepare(self, hold_us):
        self.launch(5, hold_us + 90)

    def record(self):
        self.launch(1, 0)
        return self.done

    def open_span(self):
        events = [self.record()]
        return SimpleNamespace(
            close=lambda: events.append(self.record()),
            has_begun=lambda: events[0] <= self.host,
            measure=lambda: self.synchronize() or events[1] - events[0],
        )


def test_a_peers_host_time_is_not_counted():
    stream = SimulatedStream()

    def peer():
        for _ in range(5):
            stream.launch(100, 4)

    ours, theirs = timing.Timer(stream).sample([lambda: stream.launch(2, 30), peer], 4)
    assert (ours["quartiles_us"], theirs["quartiles_us"]) == ([30, 30], [20, 20])


def test_a_call_that_waits_for_the_device_is_not_timed():
    stream = SimulatedStream()
    with pytest.raises(timing.WaitsForDeviceError):
        timing.Timer(stream).sample([stream.synchronize], 2)


def test_the_clock_is_read_from_each_sms_own_counter():
    before = [[0, 1000, 50], [1, 900_000, 50], [2, 7, 50]]
    after = [[1, 903_000, 2050], [0, 4000, 2050], [3, 10**9, 2050]]
    assert stamps.get_megahertz(torch.tensor([[before, after]])) == 1500


def test_a_stamp_reads_both_counters():
    ptx = stamps.stamp.compile("i64[4,3]").ptx
    assert all(register in ptx for register in ("%smid", "%clock64", "%globaltimer"))
    pair = stamps.allocate_stamps(1, 4, "cpu")[0].fill_(-1)
    with tr.emulate(sms=4, strict=True):
        stamps.stamp(pair[0])
    assert (pair[0] >= 0).all()
    assert (pair[1] == -1).all()


def test_unused_time_goes_to_later_parts():
    deadlines = share_out(100, 43, {"first": 1, "last": 3})
    assert deadlines == {"first": Deadline(110), "last": Deadline(140)}


def test_a_task_that_the_budget_ends_is_no_hang(tmp_path):
    worker = Worker("sm_90a", tmp_path / "log")
    with pytest.raises(TaskError) as caught:
        worker.ask("warm_up", seconds=45, deadline=Deadline(time.monotonic() + 0.1))
    assert caught.value.status == "cut off"


def test_large_tensors_are_left_hollow():
    with HollowTensors():
        huge = (torch.randn(2**15, 2**15) * 2).to(torch.bfloat16).mul_(3).T
        offsets = torch.tensor([1, 2, 3]).cumsum(0)
    assert (huge.shape, huge.stride(), huge.dtype) == ((2**15, 2**15), (1, 2**15), torch.bfloat16)
    assert not huge[:2].any()
    assert offsets.tolist() == [1, 3, 6]


def make_kernel(tmp_path, name, blank_lines):
    path = tmp_path / f"{name}.py"
    path.write_text(
        "\n" * blank_lines + "import truchet as tr\n"
        "@tr.kernel\n"
        "def fill(x, *, value=1):\n"
        "    tr.grid((1,))\n"
        "    with tr.role('fill', warps=1):\n"
        "        x[:32] = value\n"
    )
    scope = {}
    exec(compile(path.read_text(), path, "exec"), scope)
    return scope["fill"]


def test_a_hash_follows_the_code_and_not_its_place(tmp_path):
    x = np.zeros(32, np.float32)
    fill, moved = make_kernel(tmp_path, "here", 0), make_kernel(tmp_path, "there", 7)
    with launches.watch(launch=False) as seen:
        fill(x)
        moved(x)
        assert len(seen) == 1
        with launches.vary({"fill": {"value": 2}}):
            fill(x, value=1)
        assert len(seen) == 2
    assert not x.any()
    with pytest.raises(ValueError, match="does not launch"), launches.vary({"other": {}}):
        fill(x)


def test_every_shipped_kernel_is_in_a_family():
    covered = {kernel for name in NAMES for kernel in load_family(name).KERNELS}
    assert covered == set(kernels.__all__)


@pytest.mark.slow
@pytest.mark.parametrize("family", NAMES)
@pytest.mark.parametrize("part", ["smoke", "kernels", "sweep"])
def test_every_case_can_be_set_up_at_full_size(part, family, monkeypatch):
    """Its op accepts the arguments, and its kernels their parameters."""

    def bind(kernel, arguments, keywords):
        kernel._bind(arguments, keywords)
        return ""

    monkeypatch.setattr(launches, "_hash_launch", bind)
    gpu = H100 if catalog.is_offered(family, "sm_90a") else H100 | {"arch": "sm_100a"}
    jobs = catalog.find_jobs(part, family, False, gpu["arch"])
    launched = {entry.rstrip(":") for job in jobs for entry in compile_job(job, gpu, False)}
    assert launched
    if part == "smoke":
        assert launched >= set(load_family(family).KERNELS)


@pytest.mark.slow
def test_the_manual_has_the_committed_results():
    page = manual.PAGE.read_text()
    assert page == manual.update_page(page), "run `.venv/bin/python kit/manual.py`"


def test_a_row_is_marked_once_its_ptx_changes(tmp_path):
    names = "bf16 4096x4096x4096", "bf16 8192x8192x8192", "of a | name that is gone"
    hashes = compile_job(Job("kernels", "gemm", names[0]), H100, False)
    results = [
        {"part": "kernels", "name": f"gemm: {name}", "ours": {"median_us": 5}, "ptx": ptx}
        for name, ptx in zip(names, (hashes, ["gemm:0"], hashes), strict=True)
    ]
    report = {"emulated": False, "commit": "c", "date": "d", "machine": H100, "results": results}
    (tmp_path / "h100.json").write_text(json.dumps(report))
    page = manual.update_page(manual.PAGE.read_text(), tmp_path)
    assert "| gemm: bf16 4096x4096x4096 | 5.0 |" in page
    assert "| gemm: bf16 8192x8192x8192 † | 5.0 |" in page
    assert r"| gemm: of a \| name that is gone † | 5.0 |" in page

    (tmp_path / "h100.json").write_text(json.dumps(report | {"emulated": True}))
    with pytest.raises(SystemExit, match="the emulator's"):
        manual.update_page("", tmp_path)
