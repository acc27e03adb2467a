"""Signals, threads, forks, and the names of files and kernels.

Work that is to be interrupted would otherwise take minutes or never end, so the bounds are loose.
"""

import asyncio
import os
import re
import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import numpy as np
import pytest
import truchet as tr
from truchet import _devices

PATIENCE = 60

KERNELS = """
import os, signal, sys, threading, time
import numpy as np
import truchet as tr

LONG = 2**31 - 1

@tr.kernel(example={"x": "f32[4096,128]", "n": 1})
def spin(x, n, *, step=1):
    block = tr.grid(x.shape[0])
    with tr.role("all"):
        for trip in range(n):
            x[block, :128] = tr.load(x[block, :128]) + step

def make(rows=4096):
    return np.zeros((rows, 128), np.float32)

def spin_long():
    # Each CTA stays below the emulator's limit, so no report ends this.
    spin(make(), 100_000)

def assert_usable(step=1):
    x = make(2)
    spin(x, 3, step=step)
    assert (x == 3 * step).all()

def interrupt(work, number=signal.SIGINT, error=KeyboardInterrupt):
    threading.Timer(0.5, os.kill, (os.getpid(), number)).start()
    try:
        work()
    except error:
        return
    sys.exit("it was not interrupted")

def in_background(work):
    threading.Thread(target=work, daemon=True).start()
    time.sleep(0.3)

def in_child(work):
    if (child := os.fork()) == 0:
        signal.alarm(30)
        work()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

def compile_for_ever():
    for step in range(2, LONG):
        spin.compile(step=step)

signal.signal(signal.SIGINT, signal.default_int_handler)
"""


@pytest.fixture
def script(tmp_path):
    def run(body, **environment):
        path = tmp_path / "script.py"
        path.write_text(KERNELS + textwrap.dedent(body))
        environment = os.environ | {"TRUCHET_CACHE_MIB": "0"} | environment
        result = subprocess.run(
            [sys.executable, path], env=environment, capture_output=True, timeout=PATIENCE
        )
        assert (result.returncode, result.stderr.decode()) == (0, "")

    return run


@pytest.mark.slow
def test_an_interrupt_stops_a_launch(script):
    script("""
        def time_out(*_):
            raise TimeoutError

        assert_usable()
        interrupt(spin_long)
        assert_usable()
        interrupt(lambda: spin(make(1), LONG))
        interrupt(lambda: spin.report(make(), 100_000))
        signal.signal(signal.SIGALRM, time_out)
        with tr.emulate(strict=True):
            interrupt(spin_long, signal.SIGALRM, TimeoutError)
            assert_usable()
    """)


@pytest.mark.slow
def test_an_interrupt_stops_the_wait_for_another_thread(script):
    script("""
        assert_usable()
        in_background(spin_long)
        interrupt(assert_usable)
    """)


@pytest.mark.slow
def test_a_busy_thread_lets_another_have_its_turn(script):
    script("""
        assert_usable()
        in_background(lambda: [spin(make(1), 500) for _ in range(LONG)])
        for _ in range(5):
            assert_usable()
    """)


@pytest.mark.slow
def test_a_signal_handler_may_call_a_kernel(script):
    script("""
        def handle(*_):
            assert_usable()
            raise TimeoutError

        assert_usable()
        signal.signal(signal.SIGUSR1, handle)
        interrupt(spin_long, signal.SIGUSR1, TimeoutError)
        assert_usable()
    """)


@pytest.mark.slow
def test_an_interrupt_stops_tuning(script):
    script("""
        configs = [{"step": 1}, {"step": 2}]
        options = dict(check={"x": make(), "n": 100_000}, timer=lambda *_: 1, progress=False)
        interrupt(lambda: tr.tune(spin, configs, make(), 1, **options))
        assert_usable()
    """)


@pytest.fixture
def stuck_ptxas(tmp_path):
    path = tmp_path / "ptxas"
    path.write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && exit\necho $$ > "{path}.pid"\nexec sleep 99\n'
    )
    path.chmod(0o755)
    return path


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.slow
def test_an_interrupt_ends_ptxas(script, stuck_ptxas):
    script(
        """
        record = os.environ["TRUCHET_PTXAS"] + ".pid"
        while not os.path.exists(record):
            interrupt(spin.compile)
        while os.path.exists(f"/proc/{int(open(record).read())}"):
            time.sleep(0.01)
        assert_usable()
        """,
        TRUCHET_PTXAS=str(stuck_ptxas),
    )


def test_an_interrupt_ends_the_command_and_its_python(tmp_path):
    (tmp_path / "k.py").write_text("import time\nopen('started', 'w')\ntime.sleep(99)\n")
    program = os.path.join(os.path.dirname(tr.__file__), "bin/truchet")
    child = subprocess.Popen(
        [program, "compile", "k.py"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until((tmp_path / "started").exists)
    child.send_signal(signal.SIGINT)
    # The pipe closes only when both have ended.
    child.communicate(timeout=PATIENCE)
    assert child.returncode == -signal.SIGINT


BACKGROUND_WORK = [
    "spin_long",
    "lambda: [spin(make(1), 50) for _ in range(LONG)]",
    "lambda: [spin(make(1), 1, step=step) for step in range(LONG)]",
    "compile_for_ever",
]


@pytest.mark.slow
@pytest.mark.parametrize("work", BACKGROUND_WORK)
def test_a_daemon_thread_lets_python_exit(script, work):
    script(f"assert_usable()\nin_background({work})")


@pytest.mark.slow
@pytest.mark.parametrize("work", BACKGROUND_WORK)
def test_a_forked_child_can_call_kernels(script, work):
    # The first fork comes while the thread is still importing the compiler's front end.
    script(f"""
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        threading.Thread(target={work}, daemon=True).start()
        for step in range(-4, 0):
            time.sleep(0.01)
            in_child(lambda: assert_usable(step))
    """)


@pytest.mark.slow
def test_a_fork_leaves_a_call_nothing_to_import(script):
    script("""
        in_background(lambda: time.sleep(99))
        tr._threads._finish_imports()
        before = set(sys.modules)
        with tr.emulate():
            assert_usable()
            spin.report(make(1), 1)
        assert set(sys.modules) == before, set(sys.modules) - before
    """)


def test_a_block_may_begin_after_the_main_thread_has_ended(script):
    script("""
        def work():
            threading.main_thread().join()
            with tr.emulate():
                assert_usable()

        threading.Thread(target=work).start()
    """)


def get_sms(*_):
    return _devices.get_emulator().sm_count


def test_workers_are_checked():
    @tr.kernel
    def collide(x):
        tr.grid(2)
        with tr.role("all"):
            x[:128] = tr.load(x[:128]) + 1

    with ThreadPoolExecutor(1) as pool:
        pool.submit(collide, np.zeros(128, np.float32)).result()
        with tr.emulate(strict=True), pytest.raises(tr.CheckError, match="race"):
            pool.submit(collide, np.zeros(128, np.float32)).result()
        pool.submit(collide, np.zeros(128, np.float32)).result()


def test_a_block_reaches_workers_that_a_queue_feeds():
    default = get_sms()
    with ThreadPool(1) as pool:
        with tr.emulate(sms=3):
            assert pool.apply(get_sms) == 3
        assert pool.apply(get_sms) == default


def test_a_nested_block_reaches_the_workers_of_the_outer_one():
    with tr.emulate(sms=2), ThreadPool(1) as pool:
        with tr.emulate(sms=3):
            assert pool.apply(get_sms) == 3
        assert pool.apply(get_sms) == 2


def test_a_report_leaves_other_threads_on_their_emulator():
    seen = []

    @tr.kernel
    def look(x):
        seen.append(pool.apply(_devices.get_emulator))
        with tr.role("all"):
            x[0] = 1

    with ThreadPool(1) as pool, tr.emulate(strict=True):
        look.report(np.zeros(1, np.int32))
        assert seen and all(device is _devices.get_emulator() for device in seen)


def test_a_workers_child_keeps_its_block(script):
    script("""
        import warnings
        from concurrent.futures import ThreadPoolExecutor
        warnings.simplefilter("ignore", DeprecationWarning)

        def look():
            assert tr._devices.get_emulator().sm_count == 3

        with tr.emulate(sms=3), ThreadPoolExecutor(1) as pool:
            pool.submit(in_child, look).result()
    """)


def test_a_workers_block_reaches_its_own_workers_and_no_others():
    together = threading.Barrier(3, timeout=PATIENCE)

    def with_block(sms):
        with tr.emulate(sms=sms), ThreadPool(1) as inner:
            together.wait()
            seen = get_sms(), inner.apply(get_sms)
            together.wait()
        return *seen, get_sms()

    def without_block():
        together.wait()
        seen = get_sms()
        together.wait()
        return seen

    with tr.emulate(sms=7), ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(with_block, 2), pool.submit(with_block, 3), pool.submit(without_block)]
        assert [job.result() for job in jobs] == [(2, 2, 7), (3, 3, 7), 7]


def test_tasks_keep_their_own_blocks():
    async def look():
        await asyncio.sleep(0)
        in_pool = await asyncio.get_running_loop().run_in_executor(None, get_sms)
        return get_sms(), in_pool, await asyncio.to_thread(get_sms)

    async def look_in_block(sms):
        with tr.emulate(sms=sms):
            return await look()

    async def main():
        return await asyncio.gather(look_in_block(2), look(), look_in_block(3))

    assert asyncio.run(main()) == [(2,) * 3, (get_sms(),) * 3, (3,) * 3]


@pytest.mark.slow
def test_paths_may_have_percent_signs_and_capital_suffixes(command, tmp_path):
    folder = tmp_path / "My%20Files"
    folder.mkdir()
    (folder / "K%.PY").write_text(KERNELS)
    paths = {"TMPDIR": str(folder), "TRUCHET_CACHE_DIR": str(folder / "%")}
    outputs = {"mlir": "K%.MLIR", "ptx": "K%.PTX", "cubin": "K%.CUBIN"}
    for kind, name in outputs.items():
        command("compile", folder / "K%.PY:spin", "--emit", kind, "-o", folder / name, **paths)
    for name in "K%.MLIR:spin", "K%.PTX:spin", "K%.PTX":
        command("compile", folder / name, "--emit", "cubin", "-o", folder / "K%.CUBIN", **paths)
    np.save(folder / "x.npy", np.zeros((1, 128), np.float32))
    data = (folder / "x.npy").rename(folder / "X%.NPY")
    command("run", folder / "K%.PY", "--arg", f"x={data}", "--save", f"x={data}", **paths)
    assert (np.load(data) == 1).all()
    assert any((folder / "%").iterdir())
    assert {path.name for path in folder.iterdir()} == {"%", "K%.PY", "X%.NPY", *outputs.values()}


RESERVED = ["A7", "WARP_SZ", "function_name", "inlined_at", "vprintf"]
ORDINARY = ["A6", "scale", "ret", "tid", "r1", "inf", "malloc", "memset", "main", "k" * 5000]
FOREIGN = ["_", "__assertfail", "__truchet_text", "__cuda_syscall", "größe", "核", "<lambda>"]


@pytest.mark.parametrize("name", RESERVED + ORDINARY + FOREIGN, ids=lambda name: name[:20])
def test_a_kernel_may_have_any_name(name, capfd):
    def function(größe):
        with tr.role("核"):
            größe[:128] = tr.load(größe[:128]) + 1
            tr.print("ran")

    function.__name__ = name
    function.__code__ = function.__code__.replace(co_name=name)
    kernel, x = tr.kernel(function), np.zeros(128, np.float32)
    kernel(x)
    assert (x == 1).all()
    assert "ran" in capfd.readouterr().out
    compiled = kernel.compile(x)
    assert compiled.cubin
    assert (re.findall(r"\.entry (\w+)", compiled.ptx) == [name]) == (name in ORDINARY)
