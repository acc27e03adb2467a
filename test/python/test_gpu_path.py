"""What the host asks of libcuda, seen through a driver that does nothing but print."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
import truchet as tr

PRELUDE = """
import numpy as np, truchet as tr
from cuda_tensors import Exchanged, Hidden, ndarray, capture, empty, set_stream
scale = tr.load_bundle("scale-v1.bundle")
"""


@pytest.fixture(scope="module")
def includes():
    import nvidia

    return [f"-I{Path(path) / 'cu13/include'}" for path in nvidia.__path__]


@pytest.fixture(scope="module")
def null_driver(tmp_path_factory, root, includes):
    """The environment in which the stand-in is the system's driver."""
    folder = tmp_path_factory.mktemp("driver")
    source, library = root / "test/Inputs/null-libcuda.c", folder / "libcuda.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", *includes, source, "-o", library], check=True)
    return {"LD_LIBRARY_PATH": str(folder), "NULL_CUDA_LOG": "1"}


@pytest.fixture
def run(null_driver, root):
    def run(code):
        result = subprocess.run(
            [sys.executable, "-B", "-c", PRELUDE + textwrap.dedent(code)],
            cwd=root / "test/Inputs",
            env=os.environ | null_driver | {"PYTHONPATH": str(Path(tr.__file__).parent.parent)},
            capture_output=True,
            text=True,
        )
        return result.stdout.splitlines(), result.stderr.rstrip().rpartition("\n")[2]

    return run


def test_a_call_launches_on_its_tensors_gpu_and_never_copies_or_waits(run):
    calls, error = run("""
        for rows, gpu in (3, 1), (5, 1), (7, 0):
            scale(empty((rows, 8), device=gpu), empty((rows, 8), device=gpu), 2)
    """)

    def launch(rows, gpu):
        return [
            f"the caller allocates 4 bytes on GPU {gpu}",
            "zero 4 bytes on stream 0",
            f"launch {rows} CTAs on GPU {gpu}, stream 0",
        ]

    assert not error
    assert calls == [
        *("load PTX on GPU 1", *launch(3, 1), *launch(5, 1)),
        *("load PTX on GPU 0", *launch(7, 0)),
    ]


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ("empty((3, 8))", "empty((3, 8), device=1)", "'y' is on cuda:1, but 'x' is on cuda:0"),
        ("empty((3, 8))", "np.empty((3, 8), 'f4')", "'y' is on the CPU, but 'x' is on cuda:0"),
        ("empty((3, 8), device=2)", "empty((3, 8), device=2)", "sm_90a, but Null GPU is sm_80"),
    ],
)
def test_a_wrong_device_is_refused(run, x, y, message):
    calls, error = run(f"scale({x}, {y}, 2)")
    assert not calls
    assert error.startswith("ValueError")
    assert message in error


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("", ""),
        (
            "buffer = type(buffer)(buffer.array, device=1)",
            "'workspace' is on cuda:1, but 'x' is on cuda:0",
        ),
        ("buffer.array = buffer.array[16:]", "must be aligned to 256 bytes"),
    ],
)
def test_a_callers_workspace_takes_the_place_of_the_allocator(run, change, message):
    calls, error = run(f"""
        from truchet import _arrays
        buffer = empty((64,), np.int8); {change}
        with _arrays.use_workspace(buffer):
            scale(empty((3, 8)), empty((3, 8)), 2)
    """)
    assert message in error if message else not error
    work = [] if message else ["zero 4 bytes on stream 0", "launch 3 CTAs on GPU 0, stream 0"]
    assert [call for call in calls[1:] if not call.startswith("load")] == work


def test_the_command_prefers_a_gpu_and_its_cubin(command, root, null_driver):
    command("compile", root / "test/Inputs/scale-v1.bundle", "--emit", "bundle", "-o", "scale")
    words = "run", "scale", "--arg", "x=f32[3,8]", "--arg", "y=f32[3,8]", "--arg", "alpha=2"
    output = command(*words, **null_driver).stdout
    assert "load a cubin on GPU 0" in output
    assert "scale ran on Null GPU (sm_90a, 132 SMs)" in output
    assert "ran on the emulator" in command(*words, "--emulate", **null_driver).stdout


def test_the_c_api_uses_the_given_stream_and_allocator(root, null_driver, includes, tmp_path):
    prefix, program = Path(tr.__file__).parent, tmp_path / "launch"
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
    flags += [*includes, f"-L{null_driver['LD_LIBRARY_PATH']}", "-l:libcuda.so.1"]
    source = root / "test/Inputs/launch-on-stream.c"
    subprocess.run(["cc", source, *flags, "-ltruchet-runtime", "-o", program], check=True)
    words = [program, root / "test/Inputs/scale-v1.bundle"]
    output = subprocess.check_output(words, env=os.environ | null_driver, text=True)
    assert output.splitlines() == [
        "load PTX on GPU 1",
        "zero 4 bytes on stream 7",
        "launch 3 CTAs on GPU 1, stream 7",
        "1: 'scale' needs a workspace, which on a stream that is being captured must come from an "
        "allocator",
        "the capture is valid",
        "1: argument 'y' is not in memory that Null GPU can reach",
        "synchronize",
    ]


def test_tuning_times_each_launch_between_events_from_a_cold_l2(run, tmp_path):
    calls, error = run(f"""
        from axpy import axpy
        x, y = empty(512, device=1), empty(512, device=1)
        print(tr.tune(axpy, [dict(block=256)], x, y, store={str(tmp_path)!r}, progress=False))
    """)
    launch, record = "launch 2 CTAs on GPU 1, stream 0", "record on stream 0"
    assert not error
    assert calls == [
        *("allocate", "load a cubin on GPU 1", launch),
        *("fill 256 MiB on GPU 1", record, launch, record) * 35,
        " 250000.0 us  block=256",
    ]


def test_tuning_leaves_the_hosts_wait_out_of_the_time(run, tmp_path):
    calls, error = run(f"""
        from axpy import axpy
        x, y = empty(512, kind=Exchanged), empty(512, kind=Hidden)
        set_stream(Exchanged, 7)
        tr.tune(axpy, [dict(block=256)], x, y, store={str(tmp_path)!r}, progress=False)
    """)
    record = "record on stream 7"
    launch = "the library makes stream 7 wait", "launch 2 CTAs on GPU 0, stream 7"
    assert not error
    assert calls[calls.index("the host waits for stream 7") + 1 :] == [
        *("fill 256 MiB on GPU 0", record, *launch, record) * 35
    ]


def test_tuning_refuses_to_spoil_a_capture(run, tmp_path):
    calls, error = run(f"""
        from axpy import axpy
        x, y = empty(512), empty(512)
        with capture(ndarray, 7):
            tr.tune(axpy, [dict(block=256)], x, y, store={str(tmp_path)!r}, progress=False)
    """)
    assert calls == ["the capture is valid"]
    assert error.startswith("ValueError: tune cannot time a stream that is being captured")


def work_on(stream):
    """What `scale` does to three rows."""
    return [
        "the caller allocates 4 bytes on GPU 0",
        f"zero 4 bytes on stream {stream}",
        f"launch 3 CTAs on GPU 0, stream {stream}",
    ]


def order(earlier, later):
    return [f"record on stream {earlier}", f"stream {later} waits for stream {earlier}"]


LOAD = "load PTX on GPU 0"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        ("Exchanged", "Exchanged", [LOAD, *work_on(7)]),
        ("ndarray", "ndarray", [LOAD, *work_on(9)]),
        ("Exchanged", "ndarray", [LOAD, *order(9, 7), *work_on(7), *order(7, 9)]),
        ("ndarray", "Exchanged", [LOAD, *order(7, 9), *work_on(9), *order(9, 7)]),
        (
            "Exchanged",
            "Hidden",
            ["the library makes stream 7 wait", LOAD, *work_on(7), "the host waits for stream 7"],
        ),
        (
            "Hidden",
            "Exchanged",
            [
                *("the library makes stream 1 wait", LOAD, *order(7, 0), work_on(0)[0]),
                *("the library makes stream 1 wait", *work_on(0)[1:], *order(0, 7)),
                "the host waits for stream 0",
            ],
        ),
    ],
)
def test_a_launch_is_ordered_with_each_librarys_work(run, x, y, expected):
    calls, error = run(f"""
        set_stream(Exchanged, 7), set_stream(ndarray, 9)
        scale(empty((3, 8), kind={x}), empty((3, 8), kind={y}), 2)
    """)
    assert not error
    assert calls == expected


def test_two_names_of_the_default_stream_are_one_stream(run):
    calls, error = run("""
        set_stream(Exchanged, 1)
        scale(empty((3, 8)), empty((3, 8), kind=Exchanged), 2)
    """)
    assert (calls, error) == ([LOAD, *work_on(0)], "")


def test_a_workspace_is_ordered_like_any_tensor(run):
    calls, error = run("""
        from truchet import _arrays
        set_stream(Exchanged, 7)
        with _arrays.use_workspace(empty((64,), np.int8, kind=Exchanged)):
            scale(empty((3, 8)), empty((3, 8)), 2)
    """)
    assert not error
    assert calls[1:] == [LOAD, *order(7, 0), *work_on(0)[1:], *order(0, 7)]


@pytest.mark.parametrize("kind", ["ndarray", "Exchanged"])
def test_a_read_only_tensor_may_be_read_but_not_written(run, kind):
    calls, error = run(f"""
        x, y = empty((3, 8), kind={kind}), empty((3, 8), kind={kind})
        x.array.flags.writeable = False
        scale(x, y, 2)
        scale(y, x, 2)
    """)
    assert calls == [LOAD, *work_on(0)]
    assert error.startswith("ValueError: argument 'y' is read-only")


@pytest.mark.parametrize(
    ("other", "before"),
    [("Exchanged", []), ("ndarray", []), ("Hidden", ["the library makes stream 1 wait"])],
)
def test_a_first_call_can_be_captured(run, other, before):
    calls, error = run(f"""
        with capture(Exchanged, 7):
            scale(empty((3, 8), kind=Exchanged), empty((3, 8), kind={other}), 2)
    """)
    assert not error
    assert calls == [*before, LOAD, *work_on(7), "the capture is valid"]


@pytest.mark.slow
def test_an_ops_first_call_can_be_captured(run):
    calls, error = run("""
        from truchet import ops
        a, b = empty((128, 64), np.float16), empty((64, 128), np.float16)
        with capture(ndarray, 7):
            ops.matmul(a, b)
    """)
    assert not error
    assert calls[-2].endswith("on GPU 0, stream 7")
    assert calls[-1] == "the capture is valid"


def test_a_load_leaves_the_captures_rules_in_force(run):
    calls, error = run("""
        with capture(ndarray, 7) as driver:
            scale(empty((3, 8)), empty((3, 8)), 2)
            driver.cuMemFree_v2(0)
    """)
    assert (calls[-1], error) == ("the capture is spoilt", "")


def test_a_driver_that_will_not_load_in_a_capture_gets_advice(run):
    _, error = run("""
        import os
        os.environ["NULL_CUDA_NEVER_RELAX"] = "1"
        with capture(ndarray, 7):
            scale(empty((3, 8)), empty((3, 8)), 2)
    """)
    assert error.endswith("make the same call once before the capture begins")


@pytest.mark.parametrize("first", ["ndarray", "Hidden"])
def test_a_call_that_would_escape_a_capture_is_refused(run, first):
    calls, error = run(f"""
        with capture(Exchanged, 7):
            scale(empty((3, 8), kind={first}), empty((3, 8), kind=Exchanged), 2)
    """)
    assert calls[-2:] == [LOAD, "the capture is valid"]
    assert error.startswith("ValueError: argument 'y' is of a library whose stream is being")


@pytest.mark.gpu
def test_a_call_follows_the_current_stream_into_a_graph(root):
    scale = tr.load_bundle(root / "test/Inputs/scale-v1.bundle")
    x, y = torch.randn(100, 32, device="cuda"), torch.zeros(100, 32, device="cuda")
    scale(x, x.clone(), 2)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        scale(x, y, 2)
    assert not y.any()
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert torch.equal(y, 2 * x)
