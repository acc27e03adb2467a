"""Passes jobs from the role that finds them to other roles, or to a later launch."""

from collections.abc import Callable
from dataclasses import fields
from typing import TYPE_CHECKING, Generic, TypeVar

import truchet as tr

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

JobT = TypeVar("JobT", bound="DataclassInstance")

STAGES = 4
WORDS = 16
"""The first says whether the mailbox is open, and the others hold a job's fields."""


def write_job(kind: type[JobT], job: JobT, table: tr.Tensor, row: tr.Int) -> None:
    """Stores the fields of a dataclass, which are all `i32`, in a row of a workspace."""
    for place, field in enumerate(fields(kind)):
        tr.copy(getattr(job, field.name), table[row, place])


def read_job(kind: type[JobT], table: tr.Tensor, row: tr.Int) -> JobT:
    """What `write_job` has stored."""
    places = enumerate(fields(kind))
    return kind(**{field.name: tr.load(table[row, place]).item() for place, field in places})


class Mailbox(Generic[JobT]):
    """For a dataclass whose fields are all `i32`."""

    def __init__(self, kind: type[JobT], *, sender: str, receivers: tuple[str, ...]) -> None:
        self._kind = kind
        self._names = [field.name for field in fields(kind)]
        self._jobs = tr.ring(STAGES, path=(sender, receivers), words=tr.tile(tr.i32, WORDS))

    def send(self, job: JobT) -> None:
        self._write([1, *(getattr(job, name) for name in self._names)])

    def close(self) -> None:
        self._write([0] * (1 + len(self._names)))

    def serve(self, visit: Callable[[JobT], None]) -> None:
        """Visits all that are sent, until the mailbox is closed."""
        words = self._read()
        while words[0] != 0:
            visit(self._kind(**dict(zip(self._names, words[1:], strict=True))))
            words = self._read()

    def _write(self, words: list[tr.Int]) -> None:
        with self._jobs.produce() as stage:
            for place, word in enumerate(words):
                tr.copy(word, stage.words[place])

    def _read(self) -> list[tr.Scalar]:
        with self._jobs.consume() as stage:
            return [tr.load(stage.words[place]).item() for place in range(1 + len(self._names))]
