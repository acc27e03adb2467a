"""Runs probes in child processes: a fault spoils a GPU's context, and a hang never returns."""

import contextlib
import math
import multiprocessing
import os
import queue
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection

from truchet._native.runtime import Device

from probing import driver
from probing.probe import Answer, Fault, Probe

START_SECONDS = 120
LAUNCH_SECONDS = 30
"""To compile a probe and launch it, which on the emulator includes running it."""
KERNEL_SECONDS = 2
"""For a launched kernel, which needs microseconds unless it hangs."""

_PROBES_WORTH_A_PROCESS = 32
_READY, _LAUNCHED = "ready", "launched"


@dataclass
class Outcome:
    answers: dict[str, Answer] = field(default_factory=dict)
    """By their probes' keys. A probe that was not run has none."""
    errors: set[str] = field(default_factory=set)
    """Why processes could not open the device."""


class _OutOfTimeError(Exception):
    pass


def _serve(open_device: Callable[[], Device], pipe: Connection) -> None:
    # Each kernel is compiled once, so the driver's cache would only litter the disk.
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    try:
        device = open_device()
    except RuntimeError as error:
        pipe.send(Fault(str(error)))
        return
    pipe.send(_READY)
    while True:
        pipe.send(driver.run(device, pipe.recv(), lambda: pipe.send(_LAUNCHED)))


class _Child:
    def __init__(self, open_device: Callable[[], Device], deadline: float) -> None:
        context = multiprocessing.get_context("spawn")
        self.deadline = deadline
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(open_device, theirs), daemon=True)
        self.process.start()
        theirs.close()

    def receive(self, seconds: float) -> Answer | str:
        left = self.deadline - time.monotonic()
        try:
            if left > 0 and self.pipe.poll(min(seconds, left)):
                message: Answer | str = self.pipe.recv()
                return message
        except (EOFError, ConnectionError):
            return Fault("the process died")
        if left < seconds:
            raise _OutOfTimeError
        return Fault(f"no answer in {seconds} s")

    def ask(self, probe: Probe) -> Answer:
        # If the process has died, `receive` says so.
        with contextlib.suppress(ConnectionError):
            # A tolerance holds a function, which cannot be sent.
            self.pipe.send(replace(probe, tolerance=None))
        message = self.receive(LAUNCH_SECONDS)
        while isinstance(message, str):
            message = self.receive(KERNEL_SECONDS)
        return message

    def stop(self) -> None:
        self.process.kill()
        self.process.join(KERNEL_SECONDS)
        self.pipe.close()


def run_all(
    probes: Sequence[Probe],
    open_device: Callable[[], Device],
    *,
    faults_spoil: bool,
    processes: int,
    deadline: float = math.inf,
) -> Outcome:
    """Starts probes in their order, until `time.monotonic()` reaches the deadline."""
    waiting: queue.SimpleQueue[Probe] = queue.SimpleQueue()
    for probe in probes:
        waiting.put(probe)
    outcome = Outcome()

    def feed_until_spoilt(child: _Child) -> None:
        while True:
            probe = waiting.get_nowait()
            answer = outcome.answers[probe.key] = child.ask(probe)
            spoils = faults_spoil and not probe.only_encodes
            if isinstance(answer, Fault) and (spoils or not answer.is_reported):
                return

    def work() -> None:
        while not waiting.empty() and time.monotonic() < deadline:
            child = _Child(open_device, deadline)
            try:
                greeting = child.receive(START_SECONDS)
                if isinstance(greeting, Fault):
                    outcome.errors.add(greeting.message)
                    return
                feed_until_spoilt(child)
            except (queue.Empty, _OutOfTimeError):
                return
            finally:
                child.stop()

    count = min(processes, len(probes) // _PROBES_WORTH_A_PROCESS + 1)
    with ThreadPoolExecutor(count) as pool:
        for worker in [pool.submit(work) for _ in range(count)]:
            worker.result()
    answers = outcome.answers
    outcome.answers = {probe.key: answers[probe.key] for probe in probes if probe.key in answers}
    return outcome
