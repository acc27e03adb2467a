"""The line that a long emulation draws on a terminal.

Each launch here would take minutes, and is interrupted once the test has seen enough.
"""

import os
import pty
import re
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import truchet

PATIENCE = 60
COMMAND = Path(truchet.__file__).parent / "bin/truchet"

PROGRAM = """
import signal, sys
import numpy as np
import truchet as tr

@tr.kernel(example={"x": "f32[65536,128]", "n": 1000})
def spin(x, n):
    block = tr.grid(x.shape[0])
    with tr.role("all"):
        for _ in range(n):
            x[block, :128] = tr.load(x[block, :128]) + 1

if __name__ == "__main__":
    signal.signal(signal.SIGALRM, lambda *_: sys.exit())
    x = np.zeros((65536, 128), np.float32)
    with tr.emulate():
        spin(x[:1], 1)
        signal.alarm(int(sys.argv[1]))
        spin(x, 1000)
"""
DRAWN = r"\rtruchet: spin: [a-zA-Z ]+(, \d+%)?, \d+ s *"


@pytest.fixture
def program(tmp_path):
    path = tmp_path / "long.py"
    path.write_text(PROGRAM)
    return path


def watch_terminal(words, until):
    """What the command has written to its standard error when that matches, or when it ends."""
    ours, its = pty.openpty()
    text = ""
    with subprocess.Popen(
        words, stdout=subprocess.DEVNULL, stderr=its, start_new_session=True
    ) as process:
        try:
            while not re.search(until, text) and select.select([ours], [], [], PATIENCE)[0]:
                text += os.read(ours, 4096).decode()
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            os.close(ours)
            os.close(its)
    return text


def test_python_draws_a_line_and_erases_it(program):
    erased = r"\r +\r"
    text = watch_terminal([sys.executable, program, "2"], until=erased)
    assert re.fullmatch(f"({DRAWN})+{erased}", text)
    assert re.search(r"checking, \d+%, 1 s", text)


@pytest.mark.slow
def test_nothing_is_drawn_in_a_pipe(program):
    run = subprocess.run([sys.executable, program, "2"], capture_output=True, timeout=PATIENCE)
    assert (run.returncode, run.stdout, run.stderr) == (0, b"", b"")


@pytest.mark.slow
@pytest.mark.parametrize("command", ["run", "check", "profile"])
def test_a_command_draws_a_line(program, command):
    words = [COMMAND, command, f"{program}:spin", "--arg", "n=1000000"]
    assert re.match(DRAWN, watch_terminal(words, until=DRAWN))


@pytest.mark.slow
def test_another_program_s_launch_draws_a_line():
    driver = """
import ctypes, sys
cuda, pointer = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p
context, module, function = pointer(), pointer(), pointer()
ptx = b'''.version 8.0 .target sm_90 .address_size 64 .visible .entry spin() {
  .reg .b32 count; .reg .pred more; mov.b32 count, 0;
again: add.s32 count, count, 1; setp.lt.s32 more, count, 1000000; @more bra again; }'''
assert not any([
    cuda.cuInit(0),
    cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0),
    cuda.cuCtxSetCurrent(context),
    cuda.cuModuleLoadData(ctypes.byref(module), ptx),
    cuda.cuModuleGetFunction(ctypes.byref(function), module, b"spin"),
    cuda.cuLaunchKernel(function, 65536, 1, 1, 32, 1, 1, 0, None, None, None),
])
"""
    words = [COMMAND, "check", "--", sys.executable, "-c", driver]
    assert re.match(DRAWN, watch_terminal(words, until=DRAWN))
