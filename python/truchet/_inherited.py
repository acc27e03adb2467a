"""A setting of a `with` block that reaches the threads which work for the block.

A context variable reaches asyncio's tasks, but no thread. Python records neither who started a
thread nor who gave a pool a job, so the first block wraps the two methods that do so.
"""

import functools
import sys
import threading
from collections.abc import Callable, Iterator

# Not put off until the first block, since it cannot be imported once the main thread has ended.
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

_Value = TypeVar("_Value")


@dataclass(eq=False)
class _Block(Generic[_Value]):
    value: _Value | None
    outer: "_Block[_Value] | None"
    is_open: bool = True

    def is_within(self, other: "_Block[_Value]") -> bool:
        return self is other or (self.outer is not None and self.outer.is_within(other))


def _is_in_event_loop() -> bool:
    asyncio = sys.modules.get("asyncio")
    return asyncio is not None and asyncio._get_running_loop() is not None


class Inherited(Generic[_Value]):
    """Code sees the first of these blocks that there is.

    1. Its own, or its task's.
    2. In a pool's job, the one that submitted the job.
    3. The innermost still open of those in which its thread was started, unless the main thread has
       since opened another within that.
    4. The main thread's, which may be feeding older workers through a queue.
    """

    def __init__(self, name: str) -> None:
        self._own: ContextVar[_Block[_Value] | None] = ContextVar(name, default=None)
        # Apart from `_own`, since a job may run in a context that it brought along.
        self._job = threading.local()
        self._started_in: WeakKeyDictionary[threading.Thread, _Block[_Value]] = WeakKeyDictionary()
        self._of_main_thread: _Block[_Value] | None = None
        self._follows_threads = False

    def get(self) -> _Value | None:
        block = self._find()
        return block.value if block else None

    @contextmanager
    def set_alone(self, value: _Value) -> Iterator[_Block[_Value]]:
        """For a block that has no other thread work for it."""
        block = _Block(value, self._find())
        token = self._own.set(block)
        try:
            yield block
        finally:
            block.is_open = False
            self._own.reset(token)

    @contextmanager
    def set(self, value: _Value) -> Iterator[None]:
        if not self._follows_threads:
            self._follows_threads = True
            self._follow_threads()
        # A task's block is not that of the other tasks on its thread.
        is_main = threading.current_thread() is threading.main_thread() and not _is_in_event_loop()
        before = self._of_main_thread
        with self.set_alone(value) as block:
            try:
                if is_main:
                    self._of_main_thread = block
                yield
            finally:
                if is_main:
                    self._of_main_thread = before

    def _find(self) -> _Block[_Value] | None:
        return self._own.get() or self._find_inherited()

    def _find_inherited(self) -> _Block[_Value] | None:
        if not self._follows_threads:
            return None
        block: _Block[_Value] | None = getattr(self._job, "block", None)
        if block:
            return block
        # In a forked child the main thread is the one that forked, which may have been a worker.
        thread = threading.current_thread()
        block = self._started_in.get(thread)
        while block and not block.is_open:
            block = block.outer
        main = None if thread is threading.main_thread() else self._of_main_thread
        return main if main and (block is None or main.is_within(block)) else block

    def _follow_threads(self) -> None:
        start, submit = threading.Thread.start, ThreadPoolExecutor.submit

        @functools.wraps(start)
        def start_in_block(thread: threading.Thread) -> None:
            if block := self._find():
                self._started_in[thread] = block
            start(thread)

        @functools.wraps(submit)  # type: ignore[arg-type]
        def submit_in_block(
            pool: ThreadPoolExecutor,
            job: Callable[..., object],
            /,
            *arguments: object,
            **keywords: object,
        ) -> Future[object]:
            block = self._find()
            # A subclass may send its jobs to another interpreter, which only pickles reach.
            if block is None and type(pool) is not ThreadPoolExecutor:
                return submit(pool, job, *arguments, **keywords)
            bound = functools.partial(job, *arguments, **keywords)
            return submit(pool, self._run_in, block or _Block(None, None), bound)

        threading.Thread.start = start_in_block  # type: ignore[method-assign, assignment]
        ThreadPoolExecutor.submit = submit_in_block  # type: ignore[method-assign, assignment]

    def _run_in(self, block: _Block[_Value], job: Callable[[], object]) -> object:
        self._job.block = block
        try:
            return job()
        finally:
            self._job.block = None
