"""Who does what: grids, work iterators, roles and turns."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from truchet._language.context import (
    Role,
    Value,
    current,
    emit,
    static_int,
    text,
)
from truchet._language.dtypes import i32
from truchet._language.facts import Facts
from truchet._language.functions import cdiv, maximum, minimum
from truchet._language.rings import ring
from truchet._language.source import Refusal
from truchet._language.targets import target
from truchet._language.values import Held, expand, index, spread, type_of, wrap
from truchet._language.views import TileSpec, integer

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
    if stolen_by is not None:
        current().need_role(stolen_by)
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
def each_warp(warps: int | None = None) -> Iterator[Any]:
    """Each of the role's first `warps` warps, or of all, runs the body of this `with` for itself.

    It gives the warp's index. Tiles made here are spread over one warp, and stay here.
    """
    trace = current()
    most = trace.role("tr.each_warp").warps
    count = most if warps is None else static_int(warps, "the number of warps", 1)
    op, _ = trace.create("truchet.each_warp", (), (), {"warps": count}, [[type_of(i32)]])
    region = trace.enter("each_warp", op)
    (warp,) = trace.builder.region_arguments(op, 0)
    yield wrap(warp, i32, (), Facts.between(0, count - 1))
    trace.leave(region)


@contextlib.contextmanager
def turn() -> Iterator[None]:
    """The copies of a role run the body of this `with` one at a time, in a cycle from copy 0."""
    several = current().role("tr.turn").copies > 1
    if several:
        emit("truchet.take_turn")
    yield
    if several:
        emit("truchet.pass_turn")
