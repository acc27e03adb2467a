"""Which CTA does what: grids, and the iterators that hand out their tiles."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar, overload

from truchet._language import carry
from truchet._language.accesses import copy, load
from truchet._language.atomics import atomic, workspace
from truchet._language.context import Role, Value, current, emit, show, static_int
from truchet._language.counting import bounded
from truchet._language.dtypes import i1, i32, i64
from truchet._language.facts import Facts
from truchet._language.functions import cdiv, maximum, minimum, require, where
from truchet._language.rewrite import call
from truchet._language.rings import ring
from truchet._language.schedule import DeviceIterable, Item
from truchet._language.shapes import spread
from truchet._language.snapshot import same
from truchet._language.source import Refusal
from truchet._language.targets import target
from truchet._language.values import Held, Int, Scalar, ShapeLike, expand, index
from truchet._language.views import Tensor, TileSpec, integer

_MOST = 2**31 - 1
_TICKET_WORDS = 16

Job = TypeVar("Job")
WorkOrder = Literal["static", "ticket", "stolen"]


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


def block_id(axis: int = 0) -> Scalar:
    """This CTA's position along an axis of the launch."""
    return index("truchet.block_id", 0, _MOST - 1, axis=static_int(axis, "an axis", 0, 2))


def grid_size(axis: int = 0) -> Scalar:
    """The number of CTAs launched along an axis."""
    return index("truchet.grid_size", 1, _MOST, axis=static_int(axis, "an axis", 0, 2))


@overload
def grid(extent: Int, /, *, cluster: ShapeLike | None = None) -> Scalar: ...
@overload
def grid(extents: Sequence[Int], /, *, cluster: ShapeLike | None = None) -> tuple[Scalar, ...]: ...
@overload
def grid(x: Int, y: Int, /, *z: Int, cluster: ShapeLike | None = None) -> tuple[Scalar, ...]: ...
def grid(*extents: ShapeLike, cluster: ShapeLike | None = None) -> Scalar | tuple[Scalar, ...]:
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


def launches(*functions: Callable[[], object]) -> None:
    """Makes each function a launch of its own, which follows the one before.

    They share the kernel's arguments, and the workspaces that are declared before.
    """
    if not functions or not all(map(callable, functions)):
        raise Refusal("tr.launches takes one or more functions without arguments")
    trace = current()
    trace.divide(len(functions))
    call(functions[trace.launch])()
    if trace.grid is None:
        grid(1)
    trace.is_closed = True


def wait_for_previous_launch() -> None:
    """Waits until the previous launch of the stream has ended: `griddepcontrol.wait`.

    The compiler then gives this role no such wait of its own. So what the role does earlier must
    neither read what that launch writes, nor write what it uses.
    """
    trace = current()
    trace.role("tr.wait_for_previous_launch")
    if not trace.is_dependent:
        raise Refusal(
            "this kernel starts only when the previous launch has ended; "
            "let it start earlier with @tr.kernel(dependent_launch=True)"
        )
    emit("truchet.wait_launch")


def launch_dependents() -> None:
    """Lets the next launch of the stream start, if it is a dependent launch.

    It does so once every CTA has got here, in any role, or has ended. This publishes no write.
    """
    current().role("tr.launch_dependents")
    emit("truchet.launch_dependents")


def resident_clusters() -> Scalar:
    """How many of this kernel's clusters, or CTAs without one, the GPU holds at once."""
    return index("truchet.resident_clusters", 1, _MOST)


def _get_high(n: Any) -> int:
    """The most that an integer may be."""
    return n._facts.high if isinstance(n, Held) else int(n)


def _split(counter: Any, count: Int) -> tuple[Any, Any]:
    """The count is positive wherever there is work. Saying so makes the division unsigned."""
    count = maximum(count, 1)
    return counter // count, counter % count


def _count_band(columns: Any, group: Any) -> Any:
    """The tiles of a band. Beyond i32 it is enough that no tile's number is as large."""
    if _get_high(columns) * _get_high(group) <= _MOST:
        return columns * group
    wide = [n.to(i64) if isinstance(n, Held) else n for n in (columns, group)]
    tiles = minimum(wide[0] * wide[1], _MOST)
    return tiles.to(i32) if isinstance(tiles, Held) else tiles


def _place_in_bands(number: Any, rows: Any, columns: Any, group: Any) -> tuple[Any, Any]:
    band, within = _split(number, _count_band(columns, group))
    if same(group, 1):
        return band, within
    first = band * group
    column, row = _split(within, minimum(rows - first, group))
    return first + row, column


def grouped(number: Int, rows: Int, columns: Int, group: Int) -> tuple[Int, Int]:
    """The row and column of a grid's tile of this number, in the order of `tr.persistent`.

    That goes down each column of a band of `group` rows, so that a wave shares its operands.
    """
    columns = maximum(integer(columns, "the number of columns"), 1)
    group = maximum(integer(group, "group"), 1)
    row, column = _place_in_bands(number, rows, columns, group)
    # No row exceeds its tile's number, so it has not wrapped, and dividing it needs no sign.
    if isinstance(number, Held) and number._facts.low >= 0:
        row = bounded(row, 0, number._facts.high)
    return row, column


class Work(DeviceIterable[Item]):
    """What each role loops over for its CTA's share of a grid. `Work[T]` gives items of type T."""

    def map(self, function: Callable[..., Job]) -> Work[Job]:
        """The same work, as the results of `function`, which takes a tile's coordinates."""
        if not callable(function):
            raise Refusal(f"map takes a function, not {show(function)}")
        return _Mapped(self, function)

    def select(self, function: Callable[..., tuple[bool | Scalar, Job]]) -> Work[Job]:
        """Like `map`, but `function` returns a condition and a job, and only one role calls it.

        That is the role that draws tickets. It hands on the jobs whose condition holds. In a
        cluster, all the CTAs get the job of its first tile.
        """
        raise Refusal("select needs work in the ticket order, not yet mapped")

    def trim(self, function: Callable[[], ShapeLike]) -> Work[Item]:
        """Only the part of the grid within the extents that `function` returns.

        Each role calls it at the start of its loop, so it may read them from memory. All must get
        the same answer. An extent is clamped between zero and the grid's own.
        """
        raise Refusal("trim needs work in the static order, not yet mapped or trimmed")


def _apply(function: Callable[..., Job], item: Any) -> Job:
    """Calls the function with a tile's coordinates."""
    job: Job = call(function)(*(item if isinstance(item, tuple) else (item,)))
    return job


class _Mapped(Work[Any]):
    def __init__(self, source: Work[Any], function: Callable[..., Any]) -> None:
        self._source, self._function = source, function

    def _bounds(self) -> tuple[Any, Any, Any]:
        return self._source._bounds()

    def _advance(self) -> Callable[[], Any] | None:
        return self._source._advance()

    def _item(self, counter: Held) -> Any:
        return _apply(self._function, self._source._item(counter))


class _Static(Work[Any]):
    """The clusters stand in one row, and take the grid's clusters of tiles in turn."""

    _is_counted = True
    """Whether the tiles' numbers are a loop's counter."""

    def __init__(self, extents: Any, cluster: Any, group: int) -> None:
        self._is_tuple = isinstance(extents, tuple | list)
        counts = _extents(spread((extents,)))
        if not counts:
            raise Refusal("a grid needs at least one axis")
        self._cluster = _cluster_shape(cluster, len(counts))
        self._require_extents(counts)
        self._extents = counts
        self._cover(counts)
        self._group = static_int(group, "group", 1)
        shape = self._cluster[:3]
        _launch([self._count_clusters() * shape[0], *shape[1:]], shape)

    def trim(self, function: Callable[[], ShapeLike]) -> Work[Any]:
        return _Trimmed(self, function) if type(self) is _Static else super().trim(function)

    def _cover(self, extents: list[Any]) -> None:
        """Counts the clusters of tiles along each axis, and in all."""
        self._counts = [cdiv(n, size) for n, size in zip(extents, self._cluster, strict=True)]
        self._total = functools.reduce(operator.mul, self._counts)

    def _require_extents(self, counts: list[Any]) -> None:
        """What the launch, which sees only their product, cannot tell."""
        for n, size in zip(counts, self._cluster, strict=True):
            if len(counts) > 1 and isinstance(n, Held) and n._facts.low < 0:
                require(n >= 0, "a grid's extent must not be negative")
            if overhang := (_MOST + 1) % size:
                require(n <= _MOST + 1 - overhang, "a grid's whole clusters must fit i32")

    def _count_clusters(self) -> Any:
        return minimum(self._total, resident_clusters())

    def _bounds(self) -> tuple[Any, Any, Any]:
        clusters = bounded(grid_size(0) // self._cluster[0], 1, _MOST)
        total = bounded(self._total, 0, _MOST) if isinstance(self._total, Held) else self._total
        return block_id(0) // self._cluster[0], total, clusters

    def _item(self, counter: Held) -> Any:
        ranks = [self._get_rank(axis) for axis, size in enumerate(self._cluster) if size > 1]
        emit("truchet.work_item", counter, ranks)
        return self._locate(counter)

    def _get_rank(self, axis: int) -> Scalar:
        return block_id(axis) % self._cluster[axis]

    def _confine(self, place: Held, count: Int) -> Held:
        """Tells the compiler that a coordinate lies within the grid, unless it can see that."""
        place = bounded(place, 0, _get_high(count) - 1)
        is_counter = len(self._counts) == 1 and self._is_counted
        if is_counter or place._facts.low == place._facts.high:
            return place
        return index("truchet.assume_below", 0, place._facts.high, place, expand(count, i32, ()))

    def _locate(self, counter: Held) -> Any:
        place: list[Any] = [counter]
        if len(self._counts) > 1:
            rows, columns, *others = self._counts
            place = []
            if all(same(count, 1) for count in others):
                place = [expand(0, i32, ()) for _ in others]
            else:
                outer, counter = _split(counter, rows * columns)
                for count in others[:-1]:
                    outer, inner = _split(outer, count)
                    place.append(inner)
                place.append(outer)
            place[:0] = _place_in_bands(counter, rows, columns, self._group)
        for axis, size in enumerate(self._cluster):
            if isinstance(place[axis], Held):
                place[axis] = self._confine(place[axis], self._counts[axis])
            if size > 1:
                place[axis] = place[axis] * size + self._get_rank(axis)
        return tuple(place) if self._is_tuple else place[0]


class _Trimmed(_Static):
    """The launch is that of the whole grid, and each role counts the tiles anew."""

    def __init__(self, whole: _Static, function: Callable[[], ShapeLike]) -> None:
        if not callable(function):
            raise Refusal(f"trim takes a function, not {show(function)}")
        vars(self).update(vars(whole))
        self._function = function

    def _bounds(self) -> tuple[Any, Any, Any]:
        extents = _extents(spread((call(self._function)(),)))
        if len(extents) != len(self._extents):
            raise Refusal(
                f"trim's function must return {len(self._extents)} extents, as the grid has, "
                f"not {len(extents)}"
            )
        pairs = zip(extents, self._extents, strict=True)
        self._cover([n if n is most else maximum(minimum(n, most), 0) for n, most in pairs])
        return super()._bounds()


class _Fetched(_Static):
    """One role asks for each next tile, and tells the others through a ring."""

    _is_counted = False

    def __init__(self, extents: Any, cluster: Any, group: int, fetcher: str) -> None:
        self._name = current().name_hint or "work"
        super().__init__(extents, cluster, group)
        self._fetcher = fetcher
        self._roles: list[Role] = []

    def _enter(self) -> None:
        region = current().region
        if region.kind != "role" or any(role is region.role for role in self._roles):
            raise Refusal("a role must loop over fetched work once, outside any loop or branch")
        self._roles.append(current().role("fetched work"))

    def _fetches(self) -> bool:
        role = current().role("fetched work")
        if role.name == self._fetcher and role.copies > 1:
            raise Refusal(f"the role '{role.name}' fetches work, so it cannot have replicas")
        return role.name == self._fetcher


class _Stolen(_Fetched):
    """Every tile has a cluster in the launch, and those that run take over those that wait."""

    def __init__(self, extents: Any, cluster: Any, group: int, fetcher: str) -> None:
        super().__init__(extents, cluster, group, fetcher)
        current().name_hint = self._name
        self._answers = ring(2, answer=TileSpec(i32, (4,)))

    def _count_clusters(self) -> Any:
        return self._total

    def _advance(self) -> Callable[[], Any]:
        self._enter()
        return self._receive

    def _item(self, counter: Held) -> Any:
        # The request is made a whole tile ahead of the need for its answer.
        if self._fetches():
            with self._answers.produce() as stage:
                emit("truchet.steal", stage.answer, (), ())
        return super()._item(counter)

    def _receive(self) -> Any:
        with self._answers.consume() as stage:
            first_cta = index("truchet.stolen", -1, _MOST - 1, stage.answer)
        return index("truchet.uniform", -1, _MOST - 1, first_cta) // self._cluster[0]


def _load_uniform(word: Tensor) -> Any:
    """Every thread reads the same word, so what follows from it can stay in uniform registers."""
    return index("truchet.uniform", -_MOST - 1, _MOST, load(word))


class _Ticketed(_Fetched):
    """A running cluster draws the next tile's number, and none ahead of its need."""

    def __init__(self, extents: Any, cluster: Any, group: int, fetcher: str) -> None:
        super().__init__(extents, cluster, group, fetcher)
        if max(self._cluster[1:], default=1) > 1:
            raise Refusal(f"tickets need a cluster along axis 0 alone, not {self._cluster}")
        current().name_hint = self._name + ".drawn"
        self._drawn = workspace(i32, 1, zeroed=True)
        current().name_hint = self._name
        self._tickets = ring(2, ticket=TileSpec(i32, (_TICKET_WORDS * self._cluster[0],)))

    def select(self, function: Callable[..., tuple[bool | Scalar, Job]]) -> Work[Job]:
        return _Selected(self, function)

    def _draw_ticket(self, rank: Int) -> Scalar:
        """For all but a cluster's first CTA the counter is beyond the edge."""
        # A relaxed atomic would make each hand-over between the CTAs fence the whole GPU.
        if self._cluster[0] > 1:
            return atomic("add", self._drawn[rank], 1, order="acquire")
        return atomic("add", self._drawn[rank], 1)

    def _bounds(self) -> tuple[Any, Any, Any]:
        self._enter()
        return self._receive(), self._total, 1

    def _advance(self) -> Callable[[], Any]:
        return self._receive

    def _receive(self) -> Any:
        if self._fetches():
            # Nobody reads what a cluster's later CTAs pass on.
            rank = block_id(0) % self._cluster[0]
            with self._tickets.produce() as stage:
                ticket = self._draw_ticket(rank)
                for peer in range(self._cluster[0]):
                    copy(where(ticket < self._total, ticket, -1), stage.ticket.in_peer(peer)[rank])
        with self._tickets.consume() as stage:
            return _load_uniform(stage.ticket[0])


class _Selected(Work[Any]):
    """A stage holds the ticket and then the run-time members of its job."""

    def __init__(self, source: _Ticketed, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise Refusal(f"select takes a function, not {show(function)}")
        self._source, self._function = source, function

    def _evaluate(self, ticket: Any) -> tuple[Any, Any, list[Held]]:
        result = _apply(self._function, self._source._locate(ticket))
        if not isinstance(result, tuple) or len(result) != 2:
            raise Refusal(
                f"select's function must return a condition and a job, not {show(result)}"
            )
        members: list[Held] = []

        def collect(path: str, leaf: Any) -> Any:
            if isinstance(leaf, Value):
                if not isinstance(leaf, Scalar) or leaf.dtype is not i32:
                    raise Refusal(f"a job can hold only i32 at run time, but job{path} is {leaf!r}")
                members.append(leaf)
            return leaf

        carry.map_leaves(collect, result[1])
        if len(members) >= _TICKET_WORDS:
            raise Refusal(f"a job can hold {_TICKET_WORDS - 1} run-time values, not {len(members)}")
        return result[0], result[1], members

    def _bounds(self) -> tuple[Any, Any, Any]:
        self._source._enter()
        # This call is only for the job's structure, and leaves no code.
        _, self._like, members = self._evaluate(block_id(0))
        self._words = [carry.Variable((i32, ())) for _ in members]
        return self._receive(), self._source._total, 1

    def _advance(self) -> Callable[[], Any]:
        return self._receive

    def _item(self, counter: Held) -> Any:
        words = iter(self._words)

        def fill(path: str, leaf: Any) -> Any:
            if not isinstance(leaf, Scalar):
                return leaf
            return next(words).get(Facts.between(leaf._facts.low, leaf._facts.high))

        return carry.map_leaves(fill, self._like)

    def _draw(self, words: Tensor) -> None:
        trace, total = current(), self._source._total
        loop, _ = trace.create("scf.while", (), (), None, [[], []])
        head = trace.enter("loop", loop)
        # As without `select`, nobody reads what a cluster's later CTAs pass on.
        ctas = self._source._cluster[0]
        rank = block_id(0) % ctas if ctas > 1 else 0
        ticket = self._source._draw_ticket(rank)
        wanted, _, members = self._evaluate(maximum(minimum(ticket, total - 1), 0))
        targets = [words.in_peer(peer) for peer in range(ctas)] if ctas > 1 else [words]
        for place, word in enumerate([where(ticket < total, ticket, -1), *members]):
            for each in targets:
                copy(word, each[rank * _TICKET_WORDS + place])
        # The last tickets of the largest grids wrap round.
        draws_again = (ticket >= 0) & (ticket < total) & ~expand(wanted, i1, ())
        emit("scf.condition", draws_again & (rank == 0) if ctas > 1 else draws_again)
        trace.leave(head)
        body = trace.enter("loop", loop, 1)
        emit("scf.yield")
        trace.leave(body)

    def _receive(self) -> Any:
        if self._source._fetches():
            with self._source._tickets.produce() as stage:
                self._draw(stage.ticket)
        with self._source._tickets.consume() as stage:
            for place, word in enumerate(self._words, 1):
                word.set(_load_uniform(stage.ticket[place]))
            return _load_uniform(stage.ticket[0])


_ORDERS: dict[str, Callable[..., Work[Any]]] = {
    "static": _Static,
    "ticket": _Ticketed,
    "stolen": _Stolen,
}


@overload
def persistent(
    grid: Int,
    *,
    cluster: ShapeLike | None = None,
    group: int = 8,
    order: WorkOrder = "static",
    fetched_by: str | None = None,
) -> Work[Scalar]: ...
@overload
def persistent(
    grid: Sequence[Int],
    *,
    cluster: ShapeLike | None = None,
    group: int = 8,
    order: WorkOrder = "static",
    fetched_by: str | None = None,
) -> Work[tuple[Scalar, ...]]: ...
def persistent(
    grid: ShapeLike,
    *,
    cluster: ShapeLike | None = None,
    group: int = 8,
    order: WorkOrder = "static",
    fetched_by: str | None = None,
) -> Work[Scalar | tuple[Scalar, ...]]:
    """Launches as many CTAs as the GPU holds, and gives what each role loops over for its tiles.

    A cluster takes neighbouring tiles. Where it overhangs the grid, some lie beyond the edge.
    `group` clusters along axis 0 advance along axis 1 together, and further axes go slowest.

    In the "static" order each cluster's tiles are fixed in advance. In the others, the role named
    `fetched_by` asks for each next one. By "ticket", tiles start in order, so one may wait for an
    earlier one. "stolen" uses cluster launch control, and is static where the target has none.
    """
    if not isinstance(order, str) or order not in _ORDERS:
        listed = ", ".join(map(repr, _ORDERS))
        raise Refusal(f"the order must be one of {listed}, not {show(order)}")
    if (order == "static") != (fetched_by is None):
        raise Refusal("fetched_by= names the role that asks for work, unless the order is static")
    if fetched_by is not None:
        current().need_role(fetched_by)
    if order == "static" or (order == "stolen" and not target().launch_control):
        return _Static(grid, cluster, group)
    return _ORDERS[order](grid, cluster, group, fetched_by)
