"""Who does what: grids, work iterators, roles, turns and rings."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from truchet._language.context import (
    Region,
    Role,
    Value,
    compute,
    current,
    emit,
    show,
    static_int,
    text,
)
from truchet._language.dtypes import i32
from truchet._language.functions import cdiv, maximum, minimum
from truchet._language.source import Refusal
from truchet._language.targets import target
from truchet._language.values import Held, expand, index, spread
from truchet._language.views import Tensor, TileSpec, buffer, check_spec, integer
from truchet._native.builder import Handle

_MOST = 2**31 - 1


class DeviceIterable:
    """What a `for` statement turns into a loop on the device."""

    def _bounds(self) -> tuple[Any, Any, Any]:
        """The start, stop and step of the loop's counter."""
        raise NotImplementedError

    def _advance(self) -> Callable[[], Any] | None:
        """If the counter takes no even steps: what gives its next value, or a negative one."""
        return None

    def _item(self, counter: Held) -> Any:
        return counter

    def __iter__(self) -> NoReturn:
        raise Refusal(
            "only a for statement can loop over a run-time range, in a function that is called by "
            "name and has a source"
        )


class Range(DeviceIterable):
    def __init__(self, start: Any, stop: Any, step: Any) -> None:
        self.start, self.stop, self.step = start, stop, step

    def _bounds(self) -> tuple[Any, Any, Any]:
        return self.start, self.stop, self.step

    def __reversed__(self) -> Range:
        if isinstance(self.step, int) and self.step in (1, -1):
            last = self.stop - self.step
        else:
            last = self.start + (cdiv(self.stop - self.start, self.step) - 1) * self.step
        if not isinstance(self.step, int):
            raise Refusal("only a range with a constant step can be reversed")
        return Range(last, self.start - self.step, -self.step)


def device_range(*bounds: Any) -> Any:
    """Like `range`, but a loop on the device even if its bounds are constants."""
    if not 1 <= len(bounds) <= 3:
        raise Refusal(f"a range takes 1 to 3 arguments, not {len(bounds)}")
    given = [integer(bound, "a range's bound") for bound in bounds]
    start, stop, step = ([0, *given] if len(given) == 1 else given)[:3] + [1] * (len(given) < 3)
    if isinstance(step, int) and step == 0:
        raise Refusal("a range's step must not be zero")
    return Range(start, stop, step)


def _cluster_shape(cluster: Any, rank: int) -> list[int]:
    sizes = [] if cluster is None else spread((cluster,))
    shape = [static_int(size, "a cluster's extent", 1) for size in sizes]
    if len(shape) > min(rank, 3):
        raise Refusal(f"the cluster {shape} has more axes than the grid's {min(rank, 3)}")
    return shape + [1] * (rank - len(shape))


def _extents(extents: Sequence[Any]) -> list[Any]:
    counts = [integer(extent, "a grid's extent") for extent in extents]
    return [n if isinstance(n, Value) else static_int(n, "a grid's extent") for n in counts]


def _launch(extents: Sequence[Any], cluster: list[int]) -> None:
    trace = current()
    trace.declare("the grid")
    if trace.grid:
        raise Refusal("a kernel has only one grid", (trace.grid, "the first is here"))
    trace.grid = trace.position()
    counts = [expand(extent, i32, ()) for extent in extents]
    emit("truchet.grid", counts, cluster=cluster if max(cluster) > 1 else None)


def block_id(axis: int = 0) -> Any:
    """This CTA's position along an axis of the launch."""
    return index("truchet.block_id", 0, _MOST - 1, axis=static_int(axis, "an axis", 0, 2))


def grid_size(axis: int = 0) -> Any:
    """The number of CTAs launched along an axis."""
    return index("truchet.grid_size", 1, _MOST, axis=static_int(axis, "an axis", 0, 2))


def grid(*extents: Any, cluster: Any = None) -> Any:
    """Launches so many CTAs, rounded up to whole clusters, and gives this one's position.

    That is a scalar for one extent, and a tuple for several or for a tuple.
    """
    counts = _extents(spread(extents))
    if not 1 <= len(counts) <= 3:
        raise Refusal(f"a grid has 1 to 3 axes, not {len(counts)}; tr.persistent takes more")
    shape = _cluster_shape(cluster, len(counts))
    _launch([cdiv(n, size) * size for n, size in zip(counts, shape, strict=True)], shape)
    position = tuple(block_id(axis) for axis in range(len(counts)))
    return position if len(counts) > 1 or isinstance(extents[0], tuple | list) else position[0]


class Persistent(DeviceIterable):
    """The clusters stand in one row, and take the grid's clusters of tiles in turn."""

    def __init__(self, extents: Any, cluster: Any, group: int) -> None:
        self._is_tuple = isinstance(extents, tuple | list)
        counts = _extents(spread((extents,)))
        if not counts:
            raise Refusal("a grid needs at least one axis")
        self._cluster = _cluster_shape(cluster, len(counts))
        self._counts = [cdiv(n, size) for n, size in zip(counts, self._cluster, strict=True)]
        self._group = static_int(group, "group", 1)
        self._total = functools.reduce(operator.mul, self._counts)
        shape = self._cluster[:3]
        _launch([self._count_clusters() * shape[0], *shape[1:]], shape)

    def _count_clusters(self) -> Any:
        return minimum(self._total, index("truchet.resident_clusters", 1, _MOST))

    def _bounds(self) -> tuple[Any, Any, Any]:
        return block_id(0) // self._cluster[0], self._total, grid_size(0) // self._cluster[0]

    def _item(self, counter: Held) -> Any:
        place: list[Any] = [counter]
        if len(self._counts) > 1:
            rows, columns, *others = self._counts
            place = []
            if others:
                outer, counter = _split(counter, rows * columns)
                for count in others[:-1]:
                    outer, inner = _split(outer, count)
                    place.append(inner)
                place.append(outer)
            place[:0] = self._grouped(counter, rows, columns)
        for axis, size in enumerate(self._cluster):
            if size > 1:
                place[axis] = place[axis] * size + block_id(axis) % size
        return tuple(place) if self._is_tuple else place[0]

    def _grouped(self, counter: Any, rows: Any, columns: Any) -> tuple[Any, Any]:
        """Goes down each column of a band of `group` rows, so that a wave shares its operands."""
        band, within = _split(counter, columns * self._group)
        if self._group == 1:
            return band, within
        first = band * self._group
        column, row = _split(within, minimum(rows - first, self._group))
        return first + row, column


class Stealing(Persistent):
    """Every tile has a cluster in the launch, and those that run take over those that wait."""

    def __init__(self, extents: Any, cluster: Any, group: int, thief: str) -> None:
        super().__init__(extents, cluster, group)
        self._thief = thief
        self._roles: list[Role] = []
        current().name_hint = current().name_hint or "work"
        self._answers = ring(2, answer=TileSpec(i32, (4,)))

    def _count_clusters(self) -> Any:
        return self._total

    def _advance(self) -> Callable[[], Any]:
        region = current().region
        if region.kind != "role" or any(role is region.role for role in self._roles):
            raise Refusal("a role must loop over stolen work once, outside any loop or branch")
        self._roles.append(current().role("stolen work"))
        return self._receive

    def _item(self, counter: Held) -> Any:
        # The request is made a whole tile ahead of the need for its answer.
        if current().role("stolen work").name == self._thief:
            if current().role("stolen work").copies > 1:
                raise Refusal(f"the role '{self._thief}' steals work, so it cannot have copies")
            with self._answers.produce() as stage:
                emit("truchet.steal", stage.answer, (), ())
        return super()._item(counter)

    def _receive(self) -> Any:
        with self._answers.consume() as stage:
            first_cta = index("truchet.stolen", -1, _MOST - 1, stage.answer)
        return first_cta // self._cluster[0]


def _split(counter: Any, count: Any) -> tuple[Any, Any]:
    """The count is positive wherever there is work. Saying so makes the division unsigned."""
    count = maximum(count, 1)
    return counter // count, counter % count


def persistent(
    grid: Any, *, cluster: Any = None, group: int = 8, stolen_by: str | None = None
) -> Any:
    """Launches as many CTAs as the GPU holds, and gives what each role loops over for its tiles.

    A cluster takes neighbouring tiles. Where it overhangs the grid, some lie beyond the edge.
    `group` clusters along axis 0 advance along axis 1 together, and further axes go slowest.

    Each cluster's tiles are fixed in advance. But where the target has cluster launch control, the
    role named `stolen_by` asks for each next one, which evens out SMs that are slow or busy.
    """
    if stolen_by is not None and target().launch_control:
        return Stealing(grid, cluster, group, text(stolen_by, "a role's name"))
    return Persistent(grid, cluster, group)


class _RoleScope:
    def __init__(self, role: Role, **options: object) -> None:
        self._role, self._options = role, options

    def __enter__(self) -> Any:
        trace, role = current(), self._role
        trace.declare("a role")
        attributes = vars(role) | self._options
        op, _ = trace.create("truchet.role", (), (), attributes, [[]])
        self._region = trace.enter("role", op, role=role)
        return index("truchet.copy_id", 0, role.copies - 1) if role.copies > 1 else 0

    def __exit__(self, error: object, *details: object) -> None:
        if error is None:
            current().leave(self._region)


def role(
    name: str,
    *,
    warps: int = 4,
    copies: int = 1,
    registers: int | None = None,
    manual: bool = False,
    pair: bool = False,
) -> contextlib.AbstractContextManager[Any, None]:
    """Runs the body of a `with` on warps of its own. `as me` tells the copies apart.

    In a `manual` role the compiler places no wait, fence or barrier. A `pair` role runs once
    for two CTAs, in the even one: it holds the stages of both, and its MMAs work on both.

    """
    warps, copies = static_int(warps, "warps", 1, 32), static_int(copies, "copies", 1, 32)
    registers = None if registers is None else static_int(registers, "registers", 1)
    described = Role(text(name, "a role's name"), warps, copies)
    return _RoleScope(described, registers=registers, manual=bool(manual), pair=bool(pair))


@contextlib.contextmanager
def turn() -> Iterator[None]:
    """The copies of a role run the body of this `with` one at a time, in a cycle from copy 0."""
    several = current().role("tr.turn").copies > 1
    if several:
        emit("truchet.take_turn")
    yield
    if several:
        emit("truchet.pass_turn")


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
