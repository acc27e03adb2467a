"""`truchet check -- COMMAND` and `truchet run -- COMMAND`, on programs from nvcc."""

import json
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import truchet

PACKAGE = Path(truchet.__file__).parent
INPUTS = Path(__file__).with_name("Inputs")
LINES = {
    line.partition("; // ")[2]: number
    for number, line in enumerate((INPUTS / "program.cu").read_text().splitlines(), 1)
}


@pytest.fixture(scope="module")
def nvcc(root):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(root / "test/python/emulator")
        import nvcc
    return nvcc


@pytest.fixture(scope="module")
def toolkit(nvcc):
    return Path(nvcc.get_command()[0]).parents[1]


@pytest.fixture(scope="module")
def link(nvcc, toolkit, tmp_path_factory):
    """Builds a program from Inputs, by default with NVIDIA's shared runtime."""

    def link(name, *options, runtime="-l:libcudart.so.13"):
        compiled = nvcc.build(INPUTS / name, ".o", "-c", *options)
        program = tmp_path_factory.mktemp("program") / Path(name).stem
        folders = [f"-L{toolkit / folder}" for folder in ("lib", "lib64")]
        subprocess.run(["c++", compiled, *folders, runtime, "-o", program], check=True)
        return program

    return link


@pytest.fixture(scope="module")
def program(link):
    return link("program.cu", "-arch=compute_90", "-lineinfo")


def list_errors(result):
    return [line for line in result.stderr.splitlines() if ": error: " in line]


def get_summary(result):
    return result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("part", "mark", "words"),
    [
        ("race", "race-write", "of 'tile'"),
        ("graph", "race-write", "of 'tile'"),
        ("forked", "race-write", "of 'tile'"),
        ("threads", "race-write", "of 'tile'"),
        ("cooperative", "meet", "its launch is not cooperative"),
        ("overrun", "add", "byte 256 of 'terms', out of bounds"),
        ("pinned", "add", "byte 256 of 'terms', out of bounds"),
        ("half-copied", "add", "uninitialized data reaches byte 128 of 'sums'"),
        ("freed", "add", "'terms', which points to memory that has been freed"),
        ("host-pointer", "add", "'terms', which points to the host's memory"),
    ],
)
def test_a_fault_is_found_once_and_its_correction_passes(command, program, part, mark, words):
    (error,) = list_errors(command("check", "--", program, part, "faulty", status=1))
    assert re.match(rf".*program\.cu:{LINES[mark]}:\d+: error: .*{words}", error)
    assert command("check", "--strict", "--", program, part).stderr.endswith(": 0 errors\n")


def test_a_refused_launch_is_an_error_though_the_program_goes_on(command, program):
    (error,) = list_errors(command("check", "--", program, "refused", "faulty", status=1))
    assert "a GPU refuses this launch: 100000 bytes of dynamic shared memory" in error
    command("check", "--", program, "refused")


@pytest.mark.parametrize(("part", "noun"), [("stale-stream", "stream"), ("no-kernel", "function")])
def test_so_is_a_launch_with_a_bad_handle(command, program, part, noun):
    (error,) = list_errors(command("check", "--", program, part, status=1))
    assert error.endswith(f"a GPU refuses this launch: no such {noun}")


def test_a_refused_copy_is_a_warning(command, program):
    result = command("check", "--", program, "long-copy")
    assert "warning: a GPU refuses a copy or fill of 256 bytes" in result.stderr
    command("check", "--strict", "--", program, "long-copy", status=1)


def test_repeats_fold_across_launches_and_processes(command, program, tmp_path):
    script = '"$0" race faulty 2> /dev/null; "$0" race faulty; "$0" overrun; exit 7'
    result = command("check", "-o", "out.json", "--", "sh", "-c", script, program, status=1)
    assert len(list_errors(result)) == 1
    assert get_summary(result) == (
        "truchet: 7 launches of 2 kernels on the emulator (sm_90a, 132 SMs): "
        "1 error, 5 repeats not shown"
    )
    report = json.loads((tmp_path / "out.json").read_text())
    (finding,) = report.pop("findings")
    assert (finding["kind"], finding["kernel"], finding["count"]) == ("race", "reverse", 6)
    assert finding["line"] == LINES["race-write"]
    assert report == {
        "arch": "sm_90a",
        "command_status": 7,
        "kernels": [{"name": "reverse", "launches": 6}, {"name": "add<int>", "launches": 1}],
        "outcome": "faulty",
        "suppressed": 0,
    }


@pytest.mark.slow
def test_memory_stays_flat(command, program):
    few, many = map(int, command("check", "--", program, "many", status=1).stdout.split())
    assert many < few + 1024  # KiB


def test_variables_and_printing(command, program):
    result = command("run", "--", program, "variables")
    assert (result.stdout, result.stderr) == ("host before\ndevice 42\nhost 42 8\n", "")


def test_run_reports_bad_addresses_but_not_races(command, program):
    command("run", "--", program, "race", "faulty")
    command("run", "--", program, "overrun", "faulty", status=1)


def test_the_device_is_the_one_asked_for(command, program):
    result = command("run", "--arch", "sm_100a", "--sms", 4, "--", program, "describe")
    assert result.stdout == "Truchet emulator (sm_100a) 10.0 4\n"


# The process.


def test_streams_and_the_status_pass_through():
    words = [PACKAGE / "bin/truchet", "run", "--", "sh", "-c", 'cat; echo "$0" >&2; exit 42', "--"]
    result = subprocess.run(words, input=b"\xff in", capture_output=True)
    assert (result.returncode, result.stdout, result.stderr) == (42, b"\xff in", b"--\n")


def test_a_crash_gives_the_status_that_a_shell_would(command):
    result = command("check", "--", "sh", "-c", "kill -SEGV $$", status=128 + signal.SIGSEGV)
    assert "ended by a signal: segmentation fault" in result.stderr


def test_an_error_outranks_what_is_not_judged(command, program):
    script = '"$0" missing-call; "$0" race faulty'
    command("check", "--", "sh", "-c", script, program, status=1)


def test_a_process_that_outlives_the_command_counts(command, program):
    command("check", "--", "sh", "-c", '(sleep 0.1; "$0" race faulty) &', program, status=1)


@pytest.mark.parametrize("name", ["tmp", "odd: $TMP dir%"])
def test_nothing_is_left_behind(command, program, tmp_path, name):
    (tmp_path / name).mkdir()
    script = '"$0" race && echo "$TRUCHET_STAND_IN"'
    result = command("check", "--", "sh", "-c", script, program, TMPDIR=str(tmp_path / name))
    assert not Path(result.stdout.strip()).exists()
    assert [path.name for path in tmp_path.rglob("*")] == [name]


def test_python_keeps_its_own_path_and_sitecustomize(command, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine')")
    code = "import sys; print('truchet_stand_in' in sys.modules)"
    result = command("run", "--", "env", f"PYTHONPATH={tmp_path}", sys.executable, "-c", code)
    assert result.stdout == "mine\nTrue\n"


LONG_LAUNCH = """
import ctypes
cuda, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
cuda.cuDevicePrimaryCtxRetain(ctypes.byref(handle), 0)
cuda.cuCtxSetCurrent(handle)
ptx = b'''.version 8.0 .target sm_90 .address_size 64 .entry count() {
  .reg .u32 %i; .reg .pred %p; mov.u32 %i, 0;
  L: add.u32 %i, %i, 1; setp.lt.u32 %p, %i, 1000000; @%p bra L; }'''
cuda.cuModuleLoadData(ctypes.byref(handle), ptx)
cuda.cuModuleGetFunction(ctypes.byref(handle), handle, b"count")
print(flush=True)
cuda.cuLaunchKernel(handle, 1000000, 1, 1, 1, 1, 1, 0, None, None, None)
"""


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_long_launch_and_then_the_run(number):
    words = [PACKAGE / "bin/truchet", "check", "--", sys.executable, "-c", LONG_LAUNCH]
    with subprocess.Popen(
        words,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            process.stdout.readline()
            time.sleep(0.3)
            process.send_signal(number)
            _, errors = process.communicate(timeout=30)
        finally:
            process.kill()
    assert process.returncode == -number
    assert ("KeyboardInterrupt" in errors) == (number == signal.SIGINT)
    assert errors.endswith("0 errors, 1 not judged\n")


@pytest.mark.slow
def test_a_launch_that_is_cut_short_is_not_judged(command, program):
    result = command("check", "--", "sh", "-c", 'timeout 0.5 "$0" slow; true', program, status=3)
    assert "a launch of 'spin' had not ended when its process did" in result.stderr


# Suppressions.


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (f"race program.cu:{LINES['race-write']}", 0),
        (f"# Known.\n\n  race\tInputs/program.cu:{LINES['race-read']}  # Harmless.\n", 0),
        (f"\ufeffrace ./program.cu:{LINES['race-read']}\r\nhang other file.cu\r\n", 0),
        ("race program.cu", 0),
        (f"race program.cu:{LINES['add']}", 1),
        ("race gram.cu", 1),
        ("hang program.cu", 1),
        ("", 1),
    ],
)
def test_a_suppression_needs_the_kind_and_the_place(command, program, tmp_path, text, status):
    (tmp_path / "known").write_bytes(text.encode())
    result = command("check", "--suppress", "known", "--", program, "race", "faulty", status=status)
    assert get_summary(result).endswith("0 errors, 1 suppressed") == (status == 0)


def test_a_suppressed_race_hides_no_other_on_its_variable(command, program, tmp_path):
    (tmp_path / "known").write_text(f"race program.cu:{LINES['first-race']}")
    result = command("check", "--suppress", "known", "--", program, "two-races", status=1)
    assert f"program.cu:{LINES['second-race']}:" in result.stderr
    assert get_summary(result).endswith("1 error, 1 suppressed")


def test_a_suppressed_fault_that_ends_its_launch_is_no_pass(command, program, tmp_path):
    (tmp_path / "known").write_text("out-of-bounds program.cu")
    result = command("check", "--suppress=known", "--", program, "overrun", "faulty", status=3)
    assert "ends the launch, so the rest of it is not judged" in result.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nraces a.cu", "known:2:1: error: there is no kind of finding 'races'; there are race, "),
        ("race", "known:1:5: error: expected a place"),
        ("race a.cu:x", "known:1:11: error: expected a line number, not 'x'"),
        ("race a.cu:0", "known:1:11: error: expected a line number, not '0'"),
        ("race a.cu:3:1", "known:1:13: error: a place is FILE or FILE:LINE, without a column"),
        ("not-modelled a.cu", "known:1:1: error: 'not-modelled' cannot be suppressed"),
    ],
)
def test_a_bad_suppression_is_refused_before_the_run(command, tmp_path, text, message):
    (tmp_path / "known").write_text(text)
    result = command("check", "--suppress", "known", "--", "echo", "ran", status=2)
    assert result.stderr.startswith(message)
    assert not result.stdout


def test_a_program_may_listen_to_the_drivers_log(command):
    """As PyTorch 2.16 does."""
    code = """if True:
        import ctypes as c
        cuda, handle = c.CDLL("libcuda.so.1"), c.c_void_p()
        assert cuda.cuLogsRegisterCallback(None, None, c.byref(handle)) == 1
        assert cuda.cuLogsRegisterCallback(c.CFUNCTYPE(None)(print), None, c.byref(handle)) == 0
        assert cuda.cuLogsUnregisterCallback(handle) == 0
    """
    assert not list_errors(command("check", "--", sys.executable, "-c", code))


# What cannot be judged.


def assert_not_judged(result, message):
    (error,) = list_errors(result)
    assert re.search(message, error)
    assert "0 errors, 1 not judged" in get_summary(result)


def test_a_missing_call_names_itself_and_causes_no_false_finding(command, program):
    result = command("check", "--", program, "missing-call", status=3)
    assert_not_judged(result, "lacks the call cudaIpcGetMemHandle")


def test_a_static_runtime(command, link):
    static = link("tiny.cu", "-arch=sm_90a", runtime="-lcudart_static")
    result = command("check", "--", static, status=3)
    assert_not_judged(result, "tiny' holds a static CUDA runtime.*`nvcc -cudart shared`")


def test_a_binary_without_ptx(command, link):
    result = command("check", "--", link("tiny.cu", "-arch=compute_90a", "-code=sm_90a"), status=3)
    assert_not_judged(result, "tiny' holds machine code but no PTX.*code=compute_90a")


def test_cublas(command):
    import nvidia

    (library,) = Path(nvidia.__path__[0]).glob("cu13/lib/libcublas.so.13")
    code = f"import ctypes as c; c.CDLL({str(library)!r}).cublasCreate_v2(c.byref(c.c_void_p()))"
    assert_not_judged(command("check", "--", sys.executable, "-c", code, status=3), "cuBLAS")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--", "no-such-program"], "cannot run 'no-such-program': no such file"),
        (["--"], "needs a command"),
        (["gemm", "--", "true"], "unexpected 'gemm'"),
        (["--arch", "sm_5", "--", "true"], "sm_5"),
        (["--grid", "4", "--", "true"], "--grid applies only to a KERNEL"),
        (["--suppress", "known", "gemm"], "--suppress applies only to a command"),
        (["--suppress", "absent", "--", "true"], "cannot read 'absent'"),
        (["-o", "absent/out.json", "--", "true"], "cannot write 'absent/out.json'"),
    ],
)
def test_wrong_usage(command, words, message):
    (error,) = command("check", *words, status=2).stderr.splitlines()
    assert message in error


def test_dashes_before_a_kernels_file_only_end_the_options(command, tmp_path):
    (tmp_path / "-k.ptx").write_text(".version 8.0 .target sm_90 .address_size 64 .entry k() {}")
    assert "no findings" in command("check", "--block", 1, "--", "-k.ptx").stdout


# Fat binaries and exports.


@pytest.mark.parametrize("compression", ["none", "speed", "size"])
def test_the_most_specific_ptx_is_chosen(command, toolkit, tmp_path, compression):
    images = []
    for target in "80", "90a", "90", "100f":
        entries = "".join(f".visible .entry sm_{target}{end}() {{ ret; }}\n" for end in ("", "_2"))
        text = f".version 8.8\n.target sm_{target}\n.address_size 64\n{entries}"
        (tmp_path / f"{target}.ptx").write_text(text)
        images.append(f"--image3=kind=ptx,sm={target},file={target}.ptx")
    words = [toolkit / "bin/fatbinary", "--create=k.fatbin", f"--compress-mode={compression}"]
    subprocess.run([*words, *images], cwd=tmp_path, check=True)
    whole = (tmp_path / "k.fatbin").read_bytes()
    (tmp_path / "cut.fatbin").write_bytes(whole[:-40])

    code = """if True:
        import ctypes, sys
        cuda, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        path, name = map(str.encode, sys.argv[1:])
        cuda.cuLibraryLoadFromFile(ctypes.byref(handle), path, None, None, 0, None, None, 0)
        sys.exit(cuda.cuLibraryGetKernel(ctypes.byref(handle), handle, name) != 0)
    """
    load = "--", sys.executable, "-c", code
    for arch, target in ("sm_90a", "sm_90a"), ("sm_103a", "sm_100f"), ("sm_120a", "sm_90"):
        command("run", "--arch", arch, *load, "k.fatbin", target)
    assert "is damaged" in command("run", *load, "cut.fatbin", "sm_90a", status=3).stderr


def test_ptx_for_another_gpu(command, link):
    program = link("tiny.cu", "-arch=compute_90a", "-code=compute_90a")
    result = command("check", "--arch", "sm_100a", "--", program, status=3)
    assert_not_judged(result, "PTX for sm_90a, but none that runs on the emulated sm_100a.*--arch")
    result = command("check", "--", program, status=1)
    assert "of 'argument 1', out of bounds" in result.stderr
    assert "compile with -lineinfo" in result.stderr


def list_symbols(library, which):
    text = subprocess.check_output(["nm", "--dynamic", which, library], text=True)
    return {line.split()[-1] for line in text.splitlines()}


@pytest.mark.parametrize(
    ("name", "header", "version"),
    [
        ("libcuda.so.1", "cuda.h", ""),
        ("libcudart.so.13", "cuda_runtime_api.h", "@@libcudart.so.13"),
    ],
)
@pytest.mark.parametrize("option", ["-DLEGACY", "-DCUDA_API_PER_THREAD_DEFAULT_STREAM"])
def test_every_public_name_is_exported_and_no_other(toolkit, name, header, version, option):
    words = ["cc", "-E", "-P", option, f"-I{toolkit}/include", toolkit / "include" / header]
    declarations = subprocess.check_output(words, text=True)
    calls = re.findall(r"\b(?:CUresult|cudaError_t)\s+(cu\w+)\(", declarations)
    exported = list_symbols(PACKAGE / "lib/stand-in" / name, "--defined-only")
    assert len(calls) > 250
    assert {call + version for call in calls} <= exported
    assert [symbol for symbol in exported if not re.match("(__|lib)?cu", symbol)] == []


def test_a_call_is_found_by_its_version():
    code = """if True:
        import ctypes as c
        cuda = c.CDLL("libcuda.so.1")
        def find(name, version):
            address, status = c.c_void_p(), c.c_int()
            cuda.cuGetProcAddress_v2(name, c.byref(address), version, 0, c.byref(status))
            return address.value, status.value
        for version, call in (3020, cuda.cuCtxCreate_v2), (13000, cuda.cuCtxCreate_v4):
            assert find(b"cuCtxCreate", version) == (c.cast(call, c.c_void_p).value, 0)
        assert find(b"cuFrobnicate", 13000) == (None, 1)
        assert find(b"cuLaunchKernelEx", 11000) == (None, 2)
    """
    subprocess.run([PACKAGE / "bin/truchet", "run", "--", sys.executable, "-c", code], check=True)


def test_a_graph_keeps_a_user_object_until_it_is_destroyed(command):
    code = """if True:
        import ctypes as c
        cuda = c.CDLL("libcuda.so.1")
        context, stream, graph, executable, kept = (c.c_void_p() for _ in range(5))
        destroy = c.CFUNCTYPE(None, c.c_void_p)(print)
        assert not cuda.cuCtxCreate_v2(c.byref(context), 0, 0)
        cuda.cuStreamCreate(c.byref(stream), 0)
        cuda.cuStreamBeginCapture_v2(stream, 0)
        cuda.cuStreamEndCapture(stream, c.byref(graph))
        cuda.cuUserObjectCreate(c.byref(kept), c.c_void_p(42), destroy, 2, 1)
        cuda.cuGraphRetainUserObject(graph, kept, 1, 1)
        assert not cuda.cuUserObjectRelease(kept, 1) and cuda.cuUserObjectRelease(kept, 1)
        cuda.cuGraphInstantiateWithFlags(c.byref(executable), graph, c.c_uint64(0))
        cuda.cuGraphDestroy(graph)
        print("kept")
        cuda.cuGraphExecDestroy(executable)
    """
    assert command("run", "--", sys.executable, "-c", code).stdout == "kept\n42\n"


def test_outside_a_command_there_is_no_device():
    code = f"import ctypes; print(ctypes.CDLL('{PACKAGE}/lib/stand-in/libcuda.so.1').cuInit(0))"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "100\n"
    assert "works only in a command that `truchet check --`" in result.stderr
