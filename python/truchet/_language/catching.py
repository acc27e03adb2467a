"""Keeps `try` and `with` from changing what a function means.

Python's exceptions happen at compile time. So a handler must not hide one that only a run-time
value has caused, nor wait for one that only the device could raise.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable
from types import TracebackType
from typing import Any

from truchet._language.context import active, current
from truchet._language.source import Refusal, is_authored
from truchet._language.values import Scalar

EVERYTHING = BaseException
"""What a bare `except` catches."""

_Kinds = Callable[[], tuple[Any, ...]]
"""Python evaluates the classes of an `except` only when it needs them."""

_NOT_FOR_NUMBERS_EITHER = re.compile("len|iterable|subscriptable|callable|unpack|NoneType")


def _is_ours(error: BaseException) -> bool:
    """Whether the same code would not have raised it on Python's own numbers."""
    if isinstance(error, NameError):
        return any(f"'{name}'" in str(error) for _, name in current().dropped)
    if isinstance(error, AttributeError) and isinstance(error.obj, Scalar):
        return hasattr(float if error.obj.dtype.is_float else int, error.name or "")
    if isinstance(error, TypeError) and re.search(r"\b(Scalar|Range)\b", str(error)):
        return "Range" in str(error) or not _NOT_FOR_NUMBERS_EITHER.search(str(error))
    return isinstance(error, Refusal)


class Try:
    """Surrounds code whose exceptions may be caught.

    `caught` gives the classes that would be, and `passed_on` those whose handlers raise again.
    """

    def __init__(self, caught: _Kinds, passed_on: _Kinds = tuple) -> None:
        self._caught, self._passed_on, self._trace = caught, passed_on, active()
        self._handlers = self._trace.handlers if self._trace else []
        self._outer = list(self._handlers)

    def _kinds(self) -> tuple[Any, ...]:
        """What is raised again may be of any class, so any handler further out might catch it."""
        is_guarded = any(kinds() for kinds in self._outer)
        return *self._caught(), *(self._passed_on() if is_guarded else ())

    def __enter__(self) -> None:
        self._handlers.append(self._kinds)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._handlers.remove(self._kinds)
        if error is not None and self._trace and self._trace is active() and _is_ours(error):
            self._trace.failure = self._trace.failure or error


class _With:
    """Stands in for a context manager that may swallow an exception."""

    def __init__(self, manager: Any) -> None:
        self._manager = manager
        suppresses = isinstance(manager, contextlib.suppress)
        self._try = Try(lambda: manager._exceptions if suppresses else ())

    def __enter__(self) -> Any:
        result = type(self._manager).__enter__(self._manager)
        self._try.__enter__()
        return result

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        self._try.__exit__(kind, error, traceback)
        verdict = type(self._manager).__exit__(self._manager, kind, error, traceback)
        if error is None or not verdict:
            return False
        if trace := active():
            trace.swallowed += 1
        return True


def watch(manager: Any) -> Any:
    """What to enter in the place of a context manager."""
    kind = type(manager)
    if not (hasattr(kind, "__enter__") and hasattr(kind, "__exit__")):
        return manager
    code = getattr(getattr(manager, "gen", None), "gi_code", None)
    is_own = kind.__module__.startswith("truchet._") or (code and not is_authored(code.co_filename))
    return manager if is_own else _With(manager)


def refuse_if_caught(kind: type[Exception], cure: str) -> None:
    """For an operation at which Python might raise this, and the device goes on or stops."""
    if any(issubclass(kind, kinds()) for kinds in current().handlers):
        raise Refusal(f"the device cannot raise {kind.__name__} for a handler to catch; {cure}")


def divisor(value: Any) -> Any:
    if isinstance(value, Scalar) and (
        value.dtype.is_float or value._facts.low <= 0 <= value._facts.high
    ):
        refuse_if_caught(ZeroDivisionError, "divide outside the try, and test the divisor with if")
    return value
