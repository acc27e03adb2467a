"""Lets a recording hear of the effects that an op has through Truchet."""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from truchet._kernel import Kernel


class Observer(Protocol):
    def note_launch(
        self, kernel: "Kernel", arguments: tuple[object, ...], keywords: Mapping[str, object]
    ) -> None: ...

    def note_written(self, tensor: object) -> None: ...


current: ContextVar[Observer | None] = ContextVar("observer", default=None)
