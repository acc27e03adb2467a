"""Rings, through which storage moves between roles."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from truchet._language.context import Region, Value, compute, current, emit, show, static_int, text
from truchet._language.source import Refusal
from truchet._language.values import spread
from truchet._language.views import Tensor, TileSpec, buffer, check_spec
from truchet._native.builder import Handle


class Ring(Value):
    """Stages of shared buffers that go round a path of roles."""

    __slots__ = ("_buffers", "_name", "_path", "stages")

    def __init__(self, stages: int, path: list[list[str]], fields: dict[str, TileSpec]) -> None:
        trace = current()
        self._name, self._path, self.stages = trace.take_name("ring"), path, stages
        self._buffers = {
            field: buffer(f"{self._name}.{field}", replace(spec, shape=(stages, *spec.shape)))
            for field, spec in fields.items()
        }
        handle = compute(
            "truchet.ring",
            list(self._buffers.values()),
            to=trace.type("!truchet.ring"),
            name=self._name,
            stages=stages,
            holders=len(path) or 2,
        )
        super().__init__(handle)

    def __repr__(self) -> str:
        return f"the ring '{self._name}'"

    def produce(self) -> Stage:
        """Waits for the next free stage, as the first role of the path."""
        name = current().role("a ring's stage").name
        if self._path and name not in self._path[0]:
            first = " or ".join(map(repr, self._path[0]))
            raise Refusal(f"the path of {self!r} starts at {first}, so '{name}' cannot produce")
        return self._acquire(0, 0)

    def consume(self, *, lag: int = 0) -> Stage:
        """Waits for the next stage that the role before this one has released.

        `lag` defers its release by so many trips of the enclosing loop.
        """
        name = current().role("a ring's stage").name
        places = [place for place, names in enumerate(self._path) if place and name in names]
        if self._path and len(places) != 1:
            raise Refusal(
                f"to consume, '{name}' must stand once in the path of {self!r} after its start, "
                f"not {len(places)} times"
            )
        return self._acquire(places[0] if places else 1, static_int(lag, "lag"))

    def _acquire(self, holder: int, lag: int) -> Stage:
        to = current().type("!truchet.stage")
        return Stage(compute("truchet.acquire", self, to=to, holder=holder), self, holder, lag)


class Stage(Value):
    """One stage of a ring, whose fields are attributes. Leaving its `with` releases it."""

    __slots__ = ("_holder", "_lag", "_released", "_ring")

    def __init__(self, handle: Handle, ring: Ring, holder: int, lag: int) -> None:
        super().__init__(handle)
        self._ring, self._holder, self._lag = ring, holder, lag
        self._released: Region | None = None

    def __repr__(self) -> str:
        return f"a stage of {self._ring!r}" + (f" with lag {self._lag}" if self._lag else "")

    def __getattr__(self, field: str) -> Tensor:
        if field.startswith("_") or field == "tiled":
            raise AttributeError(field)
        return self[field]

    def __getitem__(self, field: str) -> Tensor:
        buffers = self._ring._buffers
        if field not in buffers:
            listed = ", ".join(buffers) or "none"
            raise Refusal(f"{self._ring!r} has no field {show(field)}; its fields are {listed}")
        self._check_held()
        whole = buffers[field]
        return Tensor(
            compute("truchet.field", self, whole), whole.dtype, whole.shape[1:], whole._space
        )

    def _is_released(self) -> bool:
        return self._released is not None and self._released.open

    def _check_held(self) -> None:
        if self._is_released():
            raise Refusal(f"this stage of {self._ring!r} has been released")

    def release(self) -> None:
        """Passes the stage on, once this role's reads of it are done."""
        self._check_held()
        emit("truchet.release", self, lag=self._lag or None)
        self._released = current().region

    def __enter__(self) -> Stage:
        return self

    def __exit__(self, error: object, *details: object) -> None:
        if error is None and not self._is_released():
            self.release()


def ring(stages: int, /, *, path: Sequence[Any] | None = None, **fields: TileSpec) -> Ring:
    """So many stages, each with a buffer for each field.

    `path` names the roles that hold a stage in turn, with a tuple for several that hold it
    together. Without one, stages go from the roles that produce to those that consume.
    """
    current().declare("tr.ring")
    if path is not None and (not isinstance(path, tuple | list) or len(path) < 2):
        raise Refusal(f"a ring's path must be a tuple of two or more role names, not {show(path)}")
    holders = [[text(name, "a role's name") for name in spread((place,))] for place in path or ()]
    for field, spec in fields.items():
        check_spec(spec, f"the field '{field}'")
        if field.startswith("_") or field in ("release", "tiled"):
            raise Refusal(f"a stage cannot have a field called '{field}'; rename it")
    return Ring(static_int(stages, "the number of stages", 1, 64), holders, fields)
