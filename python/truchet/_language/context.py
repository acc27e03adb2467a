"""The kernel being built: its regions, its values and the making of ops."""

from __future__ import annotations

import contextlib
import operator
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, Literal, get_args

from truchet._language.source import Position, Refusal, is_authored, position_of
from truchet._native.builder import Attribute, Builder, Handle, Location, Op, Type

if TYPE_CHECKING:
    from truchet._language.aliases import Aliases

MAX_OPS = 200_000


@dataclass(eq=False)
class Region:
    """The body of the kernel, of a role, of each warp, of a branch or of a loop."""

    kind: str
    position: Position
    parent: Region | None
    op: Op
    index: int = 0
    role: Role | None = None
    open: bool = True
    hoisted: bool = False
    """Its ops have moved to its parent."""
    expression: object = None
    """The state of the conditional expression that has opened it."""

    def closed_scope(self) -> Region | None:
        """The region whose end has put this one's values out of reach."""
        if self.hoisted and self.parent:
            return self.parent.closed_scope()
        return None if self.open else self


@dataclass(frozen=True)
class Role:
    name: str
    warps: int
    copies: int


class Value:
    """Something that exists only on the device."""

    __slots__ = ("_handle", "_region", "_trace")

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._trace = current()
        self._region = self._trace.region

    def _use(self) -> Handle:
        if self._trace is not _CURRENT.get():
            raise Refusal(f"{self!r} belongs to another kernel, or to another compilation of it")
        if not self._region.open and (scope := self._region.closed_scope()):
            cure = {
                "role": "hand it over through a ring",
                "each_warp": "hand it over through shared memory",
            }.get(scope.kind, "carry it by name")
            raise Refusal(
                f"{self!r} is used outside the {scope.kind} that made it; {cure}",
                (scope.position, f"the {scope.kind} is here"),
            )
        return self._handle


Operand = Value | Handle | Sequence[Value | Handle]


class Trace:
    """One run of a kernel's function."""

    region: Region

    def __init__(self, base: FrameType, definition: Position, arch: str) -> None:
        self.builder = Builder()
        self.arch = arch
        self.definition = definition
        self.epoch = 0
        """Counts the region boundaries passed."""
        self.launches = 1
        self.is_dependent = False
        """Whether each launch may start before the previous one has ended."""
        self.workspaces: set[str] = set()
        """The names of those that any launch has declared."""
        self._cures: dict[int, tuple[Value, str]] = {}
        self._base = base
        self._ops = 0
        self._types: dict[tuple[str, tuple[int, ...]], Type] = {}
        self._locations: dict[tuple[int, int, Location | None], tuple[Location, CodeType]] = {}
        self.begin_launch(0)

    def begin_launch(self, number: int) -> None:
        """The function runs once for each launch."""
        self.launch = number
        self.is_divided = self.is_closed = False
        """Whether `tr.launches` has been called, and whether it has returned."""
        self.atoms: dict[object, int] = {}
        """Numbers the integers that are no linear function of others."""
        self.grid: Position | None = None
        self.unentered_role: Position | None = None
        self.name_hint: str | None = None
        self.dropped: dict[tuple[CodeType, str], Refusal] = {}
        """Why device control flow has unbound a function's name."""
        self.aliases: Aliases | None = None
        self.handlers: list[Callable[[], Any]] = []
        """For each `try` and `with` under way, what gives the exceptions that it catches."""
        self.failure: BaseException | None = None
        """An exception that ends the compilation, even if the function catches it."""
        self.swallowed = 0
        """Counts the exceptions that a `with` has swallowed."""
        self.recording: list[tuple[str, bool]] | None = None
        """If set, takes each new op's name, and whether it has a result."""
        self._roles: list[str] = []
        self._needed_roles: dict[str, Position] = {}
        self._names: set[str] = set()

    @contextlib.contextmanager
    def activate(self) -> Iterator[None]:
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)

    def _authored_frames(self) -> list[FrameType]:
        frames = []
        frame: FrameType | None = sys._getframe(1)
        while frame and frame is not self._base:
            if is_authored(frame.f_code.co_filename):
                frames.append(frame)
            frame = frame.f_back
        return frames

    def position(self) -> Position:
        frames = self._authored_frames()
        return position_of(frames[0].f_code, frames[0].f_lasti) if frames else self.definition

    def location(self) -> Location:
        """The author's innermost frame, and the calls that led to it."""
        location = None
        for frame in reversed(self._authored_frames()):
            key = (id(frame.f_code), frame.f_lasti, location)
            if key not in self._locations:
                position = position_of(frame.f_code, frame.f_lasti)
                # The entry keeps the code alive, and with it the meaning of its id.
                self._locations[key] = (self._locate(position, location), frame.f_code)
            location = self._locations[key][0]
        return location or self._locate(self.definition, None)

    def _locate(self, position: Position, caller: Location | None) -> Location:
        file, line, column = position
        return self.builder.location(os.fsencode(file), line, column, caller)

    def type(self, name: str, shape: tuple[int, ...] = ()) -> Type:
        """A type as MLIR names it, or with a shape, a tile of such elements."""
        key = (name, shape)
        if key not in self._types:
            builder = self.builder
            made = builder.tile_type(shape, self.type(name)) if shape else builder.type(name)
            self._types[key] = made
        return self._types[key]

    def enum(self, kind: str, name: str) -> Attribute:
        return self.builder.enum(kind, name)

    def choice(self, kind: str, name: object) -> Attribute:
        """The case of one of the dialect's enums that the author has named."""
        noun, names = _CHOICES[kind]
        if not isinstance(name, str) or name not in names:
            listed = ", ".join(map(repr, names))
            raise Refusal(f"the {noun} must be one of {listed}, not {show(name)}")
        return self.enum(kind, name)

    def create(
        self,
        op: str,
        operands: Sequence[Operand] = (),
        results: Sequence[Type] | None = None,
        attributes: dict[str, object] | None = None,
        regions: Sequence[Sequence[Type]] = (),
    ) -> tuple[Op, list[Handle]]:
        """Attributes that are None or False are left out. Absent result types are inferred."""
        self._ops += 1
        if self.recording is not None:
            self.recording.append((op, results is None or bool(results)))
        if self._ops > MAX_OPS:
            raise Refusal(
                f"the kernel has more than {MAX_OPS} operations; a loop with constant bounds is "
                "unrolled, so use tr.range for a long one"
            )
        groups = [
            [_handle(item) for item in group]
            if isinstance(group, list | tuple)
            else [_handle(group)]
            for group in operands
        ]
        return self.builder.create(op, self.location(), groups, results, attributes or {}, regions)

    def enter(self, kind: str, op: Op, index: int = 0, role: Role | None = None) -> Region:
        if role:
            self._roles.append(role.name)
        role = role or self.region.role
        self.region = Region(kind, self.position(), self.region, op, index, role)
        self.resume()
        return self.region

    def leave(self, region: Region) -> None:
        self.expect(region)
        assert region.parent
        region.open = False
        self.region = region.parent
        self.resume()

    def expect(self, region: Region) -> None:
        if self.region is not region:
            raise Refusal(
                f"a run-time {self.region.kind} was left by an exception, which the device "
                "cannot do",
                (self.region.position, f"the {self.region.kind} is here"),
            )

    def resume(self) -> None:
        self.epoch += 1
        self.builder.insert_at_end(self.region.op, self.region.index)

    @contextlib.contextmanager
    def revisit(self, region: Region, before: Op | None = None) -> Iterator[None]:
        """Adds ops to a region that is no longer the current one."""
        saved = self.region, region.open
        self.region, region.open = region, True
        self.resume()
        if before:
            self.builder.insert_before(before)
        try:
            yield
        finally:
            self.region, region.open = saved
            self.resume()

    def role(self, what: str) -> Role:
        if not self.region.role:
            stray = self.unentered_role
            raise Refusal(
                f"{what} needs threads to run on; put it under `with tr.role(...)`",
                *([(stray, "this role lacks its `with`")] if stray else []),
            )
        return self.region.role

    def note_cure(self, value: Value, cure: str) -> None:
        """Notes how the author could make this value a compile-time one."""
        # The entry keeps the value alive, and with it the meaning of its id.
        self._cures[id(value)] = value, cure

    def find_cure(self, value: object, joint: str = "; ") -> str:
        """The end of a message about a value that is wanted at compile time."""
        return joint + self._cures[id(value)][1] if id(value) in self._cures else ""

    def need_role(self, name: object) -> None:
        """Notes a name that one of the kernel's roles must have by its end."""
        self._needed_roles.setdefault(text(name, "a role's name"), self.position())

    def check_roles(self) -> None:
        for name, position in self._needed_roles.items():
            if name not in self._roles:
                known = ", ".join(map(repr, self._roles)) or "none"
                raise Refusal(
                    f"the kernel has no role called {name!r}; its roles are {known}",
                    (position, "it is named here"),
                )

    def divide(self, launches: int) -> None:
        self.declare("tr.launches")
        if self.is_divided or self.grid or self._roles:
            raise Refusal("tr.launches comes once, and takes all the kernel's grids and roles")
        self.launches, self.is_divided = launches, True
        self._names |= self.workspaces

    def declare(self, what: str) -> None:
        if self.is_closed:
            raise Refusal(f"{what} must come before tr.launches, or within one of its functions")
        if self.region.parent:
            raise Refusal(
                f"{what} belongs to the whole kernel; move it out of the {self.region.kind}",
                (self.region.position, f"the {self.region.kind} is here"),
            )

    def take_name(self, default: str) -> str:
        """A name of its own for storage: that of the variable it is assigned to, if known."""
        stem, self.name_hint = self.name_hint or default, None
        name, count = stem, 1
        while name in self._names:
            count += 1
            name = f"{stem}{count}"
        self._names.add(name)
        return name


AtomicOperation = Literal["add", "min", "max", "and", "or", "xor", "exchange"]
CacheHint = Literal["evict_first", "evict_last", "no_allocate"]
Group = Literal["thread", "warp", "warpgroup", "role"]
MemoryOrder = Literal["relaxed", "acquire", "release", "acq_rel"]
Queue = Literal["mma", "store_source", "store", "gather"]
Scope = Literal["cta", "cluster", "gpu", "sys"]
Space = Literal["shared", "global"]

_CHOICES = {
    "atomic": ("operation", get_args(AtomicOperation)),
    "cache": ("cache hint", get_args(CacheHint)),
    "group": ("group", get_args(Group)),
    "order": ("order", get_args(MemoryOrder)),
    "queue": ("queue", get_args(Queue)),
    "scope": ("scope", get_args(Scope)),
    "space": ("space", get_args(Space)),
}
_CURRENT: ContextVar[Trace | None] = ContextVar("trace", default=None)


def _handle(item: Any) -> Handle:
    return item._use() if isinstance(item, Value) else item


def active() -> Trace | None:
    return _CURRENT.get()


def current() -> Trace:
    trace = _CURRENT.get()
    if trace is None:
        frame = sys._getframe()
        while frame.f_back and not is_authored(frame.f_code.co_filename):
            frame = frame.f_back
        name = frame.f_code.co_name
        raise RuntimeError(
            f"{position_of(frame.f_code, frame.f_lasti)}: error: the language works only inside a "
            "function decorated with @tr.kernel"
            + (f"; decorate '{name}', or call it from a kernel" if name.isidentifier() else "")
        )
    return trace


def emit(op: str, /, *operands: Operand, **attributes: object) -> None:
    """Makes an op without results."""
    current().create(op, operands, (), attributes)


def compute(op: str, /, *operands: Operand, to: Type | None = None, **attributes: object) -> Handle:
    """Makes an op with one result, whose type is `to` or else inferred."""
    return current().create(op, operands, to and (to,), attributes)[1][0]


def show(thing: object) -> str:
    """A short account of anything, for a message."""
    if thing is None or isinstance(thing, Value | int | float | str):
        text = repr(thing)
        return text if len(text) <= 60 else text[:57] + "..."
    if isinstance(thing, tuple | list):
        return f"a {type(thing).__name__} of {len(thing)}"
    return f"a value of type {type(thing).__name__}"


def static_int(number: Any, what: str, least: int = 0, most: int = 2**31 - 1) -> int:
    """Checks an integer that must be known at compile time."""
    if isinstance(number, Value) or not hasattr(number, "__index__"):
        cure = number._trace.find_cure(number) if isinstance(number, Value) else ""
        raise Refusal(f"{what} must be a compile-time integer, not {show(number)}{cure}")
    value = operator.index(number)
    if not least <= value <= most:
        bound = f"at least {least}" if value < least else f"at most {most}"
        raise Refusal(f"{what} must be {bound}, not {value}")
    return value


def static_shape(shape: Any) -> tuple[int, ...]:
    extents = shape if isinstance(shape, tuple | list) else (shape,)
    checked = tuple(static_int(extent, "an extent", 1) for extent in extents)
    size = 1
    for extent in checked:
        size *= extent
    if size >= 2**31:
        raise Refusal(f"the shape {list(checked)} has {size} elements, which no CTA can hold")
    return checked


def text(string: object, what: str) -> str:
    if not isinstance(string, str):
        raise Refusal(f"{what} must be a string, not {show(string)}")
    return string.encode(errors="backslashreplace").decode()
