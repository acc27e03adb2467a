"""A child process that does the tasks of tasks.py, and is replaced if one hangs or crashes."""

import contextlib
import multiprocessing
import os
import signal
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NamedTuple

from budget import Deadline
from machine import open_device
from records import Progress, Status

START_SECONDS = 90
"""To import PyTorch from a cold disk."""
REAP_SECONDS = 1


class TaskError(Exception):
    """A task gave no answer."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status: Status = status


class _Answer(NamedTuple):
    value: object
    exception: str | None = None
    is_last: bool = False
    """The process can do no more."""


def _serve(pipe: Connection, emulated_arch: str | None, log: Path) -> None:
    os.setsid()  # So that the compilers that it starts are stopped with it.
    with log.open("a") as file:
        for stream in sys.stdout, sys.stderr:
            os.dup2(file.fileno(), stream.fileno())
    from tasks import Tasks

    tasks = Tasks(emulated_arch, pipe.send)
    with open_device(emulated_arch):
        pipe.send(_Answer(None))
        while True:
            name, arguments = pipe.recv()
            try:
                pipe.send(_Answer(getattr(tasks, name)(*arguments), is_last=tasks.is_spoiled))
            except Exception as error:
                traceback.print_exc()
                pipe.send(_Answer(None, f"{type(error).__name__}: {error}"))


class Worker:
    def __init__(self, emulated_arch: str | None, log: Path) -> None:
        self._arguments = emulated_arch, log
        self._process: BaseProcess | None = None

    def ask(
        self,
        task: str,
        *arguments: object,
        seconds: float,
        deadline: Deadline,
        on_progress: Callable[[Progress], None] = lambda progress: None,
    ) -> object:
        """Calls a method of `Tasks`. It has `seconds` anew after each report of progress."""
        if deadline.has_passed:
            raise TaskError("not run", "the time was used up")
        try:
            if not self._process:
                self._start(deadline)
            self._pipe.send((task, arguments))
            message = self._receive(seconds, deadline)
            while isinstance(message, Progress):
                on_progress(message)
                message = self._receive(seconds + message.extra_seconds, deadline)
        except (EOFError, OSError):
            raise TaskError("crash", f"the child process ended with status {self.stop()}") from None
        if message.is_last:
            self.stop()
        if message.exception:
            raise TaskError("error", message.exception)
        return message.value

    def stop(self) -> int | None:
        """Returns the process's exit status."""
        process, self._process = self._process, None
        if not process or not process.pid:
            return None
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.join(REAP_SECONDS)
        return process.exitcode

    def _start(self, deadline: Deadline) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, *self._arguments))
        self._process.start()
        theirs.close()
        self._receive(START_SECONDS, deadline)

    def _receive(self, seconds: float, deadline: Deadline) -> Progress | _Answer:
        remaining = deadline.remaining
        if self._pipe.poll(min(seconds, remaining)):
            message: Progress | _Answer = self._pipe.recv()
            return message
        self.stop()
        if seconds <= remaining:
            raise TaskError("hang", f"no result after {seconds:.0f} s")
        raise TaskError("cut off", "the time was used up")
