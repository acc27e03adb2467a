"""Rings, through which storage moves between roles."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

from truchet._language import accesses
from truchet._language.buffers import buffer, check_spec, stack
from truchet._language.context import Region, Value, compute, current, emit, show, static_int, text
from truchet._language.dtypes import i32
from truchet._language.shapes import spread
from truchet._language.source import Refusal
from truchet._language.values import Int, Tile, TileLike, expand
from truchet._language.views import Tensor, TileSpec, integer
from truchet._native.builder import Handle


class _NoSuchField(Refusal, AttributeError):
    """An `AttributeError` too, so that `hasattr` and `getattr` keep their meaning on a stage."""


class _Field(Tensor):
    """All the stages of one of a ring's fields."""

    __slots__ = ()


class Ring(Value):
    """Stages of buffers that go round a path of roles. `ring[i]` is one of its replicas."""

    __slots__ = ("_buffers", "_copies", "_copy", "_name", "_path", "_whole", "stages")

    def __init__(
        self, stages: int, copies: int, path: list[list[str]], fields: dict[str, TileSpec]
    ) -> None:
        trace = current()
        self._name, self._path, self.stages = trace.take_name("ring"), path, stages
        self._copies, self._whole = copies, self
        self._copy: tuple[Int, ...] = ()
        self._buffers: dict[str, Tensor] = {}
        for field, spec in fields.items():
            base = self.field(spec.base) if isinstance(spec.base, str) else spec.base
            whole = stack(replace(spec, base=base), copies * stages)
            made = buffer(f"{self._name}.{field}", whole, staged=isinstance(base, _Field))
            self._buffers[field] = _Field(made._use(), made.dtype, made.shape, made._space)
        handle = compute(
            "truchet.ring",
            list(self._buffers.values()),
            to=trace.type("!truchet.ring"),
            name=self._name,
            stages=stages,
            holders=len(path) or 2,
            copies=copies if copies > 1 else None,
        )
        super().__init__(handle)

    def __repr__(self) -> str:
        return f"the ring '{self._name}'"

    def __iter__(self) -> Iterator[Ring]:
        return iter([self[number] for number in range(self._copies)])

    def __getitem__(self, number: Int) -> Ring:
        if self._copy:
            raise Refusal(f"this is already one replica of {self!r}")
        number = integer(number, "the number of a ring's replica")
        if isinstance(number, int):
            static_int(number, f"the number of a replica of {self!r}", 0, self._copies - 1)
        one = copy.copy(self)
        one._copy = (number,)
        return one

    def field(self, name: str) -> Tensor:
        """A field's storage, to lay another buffer over. Only a stage gives access to it."""
        if text(name, "a field's name") not in self._buffers:
            listed = ", ".join(self._buffers) or "none"
            raise _NoSuchField(
                f"the ring '{self._name}' has no field {show(name)}; its fields are {listed}"
            )
        return self._buffers[name]

    def produce(self, *, lag: int = 0) -> Stage:
        """Waits for the next free stage, as the first role of the path. `lag` is `consume`'s."""
        name = current().role("a ring's stage").name
        if self._path and name not in self._path[0]:
            first = " or ".join(map(repr, self._path[0]))
            raise Refusal(f"the path of {self!r} starts at {first}, so '{name}' cannot produce")
        return self._acquire(0, static_int(lag, "lag"))

    def consume(self, *, lag: int = 0, visit: int | None = None) -> Stage:
        """Waits for the next stage that the role before this one has released.

        `lag` defers its release by so many trips of the enclosing loop. If the role stands several
        times in the path after its start, `visit` says which of those is meant, from 0.
        """
        name = current().role("a ring's stage").name
        places = [place for place, names in enumerate(self._path) if place and name in names]
        if visit is not None and places:
            places = [places[static_int(visit, "visit", 0, len(places) - 1)]]
        elif visit is not None and not self._path:
            raise Refusal(f"visit counts places in a path, but {self!r} has none")
        if self._path and len(places) != 1:
            raise Refusal(
                f"to consume, '{name}' must stand once in the path of {self!r} after its start, "
                f"not {len(places)} times"
            )
        return self._acquire(places[0] if places else 1, static_int(lag, "lag"))

    def send(self, *sources: Tensor | TileLike) -> None:
        """Produces a stage, and fills its fields in order, each as `tr.copy` would."""
        if len(sources) != len(self._buffers):
            listed = ", ".join(self._buffers) or "none"
            raise Refusal(
                f"send takes one source for each field of {self!r} ({listed}), not {len(sources)}"
            )
        with self.produce() as stage:
            for field, source in zip(self._buffers, sources, strict=True):
                accesses.copy(source, stage[field])

    def receive(self) -> Tile:
        """Consumes a stage, and loads its one field, or a tuple of them all.

        To a type checker the tuple is a tile too, which likewise unpacks into tiles.
        """
        with self.consume() as stage:
            tiles = tuple(accesses.load(stage[field]) for field in self._buffers)
        return tiles[0] if len(tiles) == 1 else cast(Tile, tiles)

    def _acquire(self, holder: int, lag: int) -> Stage:
        to = current().type("!truchet.stage")
        number = [expand(each, i32, ()) for each in self._copy]
        handle = compute("truchet.acquire", self, number, to=to, holder=holder)
        return Stage(handle, self._whole, holder, lag)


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
        whole = self._ring.field(field)
        self._check_held()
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


def ring(
    stages: int,
    /,
    *,
    copies: int = 1,
    path: Sequence[str | Sequence[str]] | None = None,
    **fields: TileSpec,
) -> Ring:
    """So many stages, each with a buffer for each field.

    `path` names the roles that hold a stage in turn, with a tuple for several that hold it
    together. Without one, stages go from the roles that produce to those that consume.

    With `copies` it is so many independent rings. A role picks one as `ring[0]` or `ring[me]`.
    """
    current().declare("tr.ring")
    if path is not None and (not isinstance(path, tuple | list) or len(path) < 2):
        raise Refusal(f"a ring's path must be a tuple of two or more role names, not {show(path)}")
    holders = [[text(name, "a role's name") for name in spread((place,))] for place in path or ()]
    for field, spec in fields.items():
        check_spec(spec, f"the field '{field}'")
        if field.startswith("_") or field in ("release", "tiled"):
            raise Refusal(f"a stage cannot have a field called '{field}'; rename it")
    stages = static_int(stages, "the number of stages", 1, 64)
    return Ring(stages, static_int(copies, "copies", 1, 32), holders, fields)
