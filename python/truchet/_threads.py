"""What calls need of Python's threads: cancellation, and a sound state in a forked child."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module

_IMPORTED_BY_A_CALL = (
    "truchet._language.trace",
    "truchet._watch.survey",
    "truchet._arrays",
    "json",
)


class CancelledError(Exception):
    """Nobody waits for this thread's work any more."""


class Cancellation:
    """Stops launches and compilations in other threads, which no signal reaches."""

    def __init__(self) -> None:
        self.is_requested = False

    @contextmanager
    def watch(self) -> Iterator[None]:
        """In this block, they raise `CancelledError` soon after the request."""
        token = _cancellation.set(self)
        try:
            yield
        finally:
            _cancellation.reset(token)


_cancellation: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)


def check_cancellation() -> None:
    """Long native work calls this many times a second."""
    if (cancellation := _cancellation.get()) and cancellation.is_requested:
        raise CancelledError


def _finish_imports() -> None:
    """A child would wait for ever on the lock of a module that another thread was importing."""
    if threading.active_count() == 1:
        return
    begun = [name for name in list(sys.modules) if name.startswith("truchet.")]
    for name in (*_IMPORTED_BY_A_CALL, *begun):
        import_module(name)


os.register_at_fork(before=_finish_imports)
