"""The `@kernel` decorator: binds arguments, compiles on demand and launches."""

import builtins
import functools
import inspect
import os
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Annotated, Any, NoReturn, get_origin, overload

from truchet import _arrays, _devices, _observer, _profile, _tuples
from truchet._advice import suggest
from truchet._compiled import CompiledKernel, get_site_packages
from truchet._errors import CompileError
from truchet._native import compiler, runtime
from truchet._remarks import warn_of_remarks
from truchet._signature import DTYPES, ScalarSpec, TensorSpec
from truchet._watch import Versions

_Specs = Sequence[TensorSpec | ScalarSpec | None]
_Parameter = inspect.Parameter

_launch = ContextVar("launch", default=runtime.Launcher.launch)
"""What the call of a kernel does with its launcher and its arguments."""


@contextmanager
def compile_only() -> Iterator[None]:
    """In this block, calling a kernel compiles it as for a launch, and launches nothing."""
    token = _launch.set(runtime.Launcher.prepare)
    try:
        yield
    finally:
        _launch.reset(token)


def _find_uncompared_attribute(value: object) -> str | None:
    """A plain subclass of a dataclass inherits its ==, so unlike values would share one kernel."""
    own, fields = vars(type(value)), getattr(type(value), "__dataclass_fields__", None)
    if fields is None or "__init__" not in own or own.keys() & {"__dataclass_fields__", "__eq__"}:
        return None
    return next((name for name in getattr(value, "__dict__", ()) if name not in fields), None)


def _never_compile(specs: _Specs, device: runtime.Device) -> NoReturn:
    raise AssertionError("this launcher only describes arguments")


def parse_examples(values: Mapping[str, object]) -> tuple[object, ...]:
    """The arguments, of which those that are strings have the syntax of `--arg`."""
    return tuple(
        runtime.Example.parse(name, os.fsencode(value)) if isinstance(value, str) else value
        for name, value in values.items()
    )


class Kernel:
    """A function in the tile language. Calling it launches it.

    Positional parameters are run-time arguments, and keyword-only ones are compile-time
    constants. Each combination of constants and argument types is compiled once, and again if
    a global or an object that the function reads has changed.
    """

    __module__ = "truchet"

    def __init__(
        self,
        function: Callable[..., object],
        static: Mapping[str, Sequence[int]],
        example: Mapping[str, object],
        targets: Sequence[str],
        convert_layouts: bool = True,
        dependent_launch: bool = False,
    ) -> None:
        if not inspect.isfunction(function):
            raise TypeError(f"@kernel needs a Python function, not {function!r}")
        self._switches = {"convert_layouts": convert_layouts, "dependent_launch": dependent_launch}
        for name, switch in self._switches.items():
            if not isinstance(switch, bool):
                raise TypeError(f"{name}= takes True or False, not {switch!r}")
        self.function = function
        self.name = function.__name__
        self.example = dict(example)
        self.targets = (targets,) if isinstance(targets, str) else tuple(targets)
        self._static = dict(static)
        self._arguments: dict[str, _Parameter] = {}
        self._constants: dict[str, _Parameter] = {}
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind in (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD):
                raise self._refuse(f"a kernel must name each parameter, so cannot take {parameter}")
            is_constant = parameter.kind is _Parameter.KEYWORD_ONLY
            (self._constants if is_constant else self._arguments)[name] = parameter
        for option, names in (("static", self._static), ("example", self.example)):
            for name in names.keys() - self._arguments.keys():
                advice = suggest(name, self._arguments)
                raise self._refuse(f"{option}= names no run-time parameter '{name}'; {advice}")
        self._arity = len(self._arguments)
        defaults = tuple(parameter.default for parameter in self._arguments.values())
        required = sum(default is _Parameter.empty for default in defaults)
        # What completes a call that gives so many arguments by position.
        self._tails = {count: defaults[count:] for count in range(required, self._arity + 1)}
        self._tuples = [name for name, it in self._arguments.items() if _tuples.takes_tuple(it)]
        self._tuple_places = [list(self._arguments).index(name) for name in self._tuples]
        self._versions: dict[Hashable, Versions] = {}
        functools.update_wrapper(self, function, updated=())

    def __call__(self, /, *arguments: object, **keywords: object) -> None:
        if observer := _observer.current.get():
            observer.note_launch(self, arguments, keywords)
        try:
            versions = self._versions.get(runtime.freeze(keywords) if keywords else ())
        except TypeError:
            versions = None
        tail = self._tails.get(len(arguments))
        if versions is not None and tail is not None:
            whole = arguments + tail
            for place in self._tuple_places:
                if whole[place] is not None:
                    break
            else:
                launcher = versions.only_launcher or versions.find_launcher(keywords)
                return _launch.get()(launcher, whole)
        arguments, constants = self._bind(arguments, keywords)
        return _launch.get()(self._get_launcher(constants), arguments)

    def __getitem__(self, grid: object) -> NoReturn:
        raise TypeError(
            f"a launch takes no [grid]: call {self.name}(...), and declare the grid in its body "
            "with tr.grid or tr.persistent"
        )

    def compile(self, /, *arguments: object, **keywords: object) -> CompiledKernel:
        """Compiles for the device that this call would run on, and launches nothing.

        An argument may be a string in the syntax of `--arg`. Missing ones come from the example.
        """
        arguments, constants = self._bind(arguments, keywords, with_examples=True)
        ordinal, specs = self._specify(arguments, constants)
        arch = self._choose_arch(_devices.get_device(ordinal).arch)
        bytecode = self._trace(specs, constants, arch)
        bundle = compiler.compile(bytecode, arch, False, get_site_packages())
        warn_of_remarks(bundle)
        return CompiledKernel(bundle)

    def report(self, /, *arguments: object, **keywords: object) -> dict[str, Any]:
        """Runs on the emulator, and returns what `truchet report --json` prints.

        It takes the arguments of `compile`, on the host.
        """
        import json

        arguments, constants = self._bind(arguments, keywords, with_examples=True)
        launcher = self._get_launcher(constants)
        ordinal, specs = launcher.specify(arguments)
        if ordinal != _devices.HOST:
            raise ValueError(
                "a report is counted on the emulator, so its tensors must be on the CPU"
            )
        current = _devices.get_emulator()
        device = runtime.Device(current.arch, current.sm_count, False, False, True, 0)
        with _devices.use(device):
            launcher.launch(arguments)
        bundle = self._compile_for(constants, specs, device)
        report: dict[str, Any] = json.loads(device.report(bundle, get_site_packages()))
        return report

    def profile(
        self, gpu: str | None, /, *arguments: object, **keywords: object
    ) -> _profile.Profile:
        """Shows where the time of one call goes, as `truchet profile` does.

        It takes the arguments of `compile`. Afterwards, what the kernel writes is unspecified.

        Args:
            gpu: The GPU to predict for: "h100", "h200", "b200" or "gb200". With None, the call is
                measured instead, on the GPU that holds its tensors.
        """
        if gpu is not None and not isinstance(gpu, str):
            raise TypeError("profile first takes a GPU's name such as 'h100', or None to measure")
        arguments, constants = self._bind(arguments, keywords, with_examples=True)
        launcher = self._get_launcher(constants)
        ordinal, _ = launcher.specify(arguments)
        if gpu is None and ordinal == _devices.HOST:
            raise ValueError(
                "a profile is measured on a GPU, but the tensors are on the CPU; "
                "name a GPU such as 'h100' to get a prediction"
            )
        if gpu is None:
            return self._measure(arguments, constants)
        if ordinal != _devices.HOST:
            arguments = tuple(map(_arrays.copy_to_host, arguments))
        for argument in arguments:
            if isinstance(argument, runtime.Example):
                argument.may_repeat = True
        with _profile.profile(gpu) as profile:
            launcher.launch(arguments)
        return profile

    def _measure(
        self, arguments: tuple[object, ...], constants: dict[str, object]
    ) -> _profile.Profile:
        """With tensors on the host this reads the emulator's clock, which tries the stamps out."""
        ordinal, specs = self._get_launcher(constants).specify(arguments)
        device = _devices.get_device(ordinal)
        arch = self._choose_arch(device.arch)
        return _profile.measure(device, self._trace(specs, constants, arch), arch, arguments)

    def __repr__(self) -> str:
        return f"<truchet.Kernel {self.name}>"

    def __reduce__(self) -> str:
        return self.function.__qualname__

    @property
    def _location(self) -> str:
        return f"{self.function.__code__.co_filename}:{self.function.__code__.co_firstlineno}:1"

    def _refuse(self, message: str) -> CompileError:
        return CompileError(f"{self._location}: error: {message}")

    def _bind(
        self,
        positional: tuple[object, ...],
        keywords: Mapping[str, object],
        with_examples: bool = False,
    ) -> tuple[tuple[object, ...], dict[str, object]]:
        """Splits a call into all its run-time arguments and the constants that it gives."""
        if len(positional) > self._arity:
            raise TypeError(
                f"'{self.name}' takes {self._arity} run-time arguments "
                f"({', '.join(self._arguments)}), but got {len(positional)}"
            )
        values = dict(zip(self._arguments, positional, strict=False))
        constants = {}
        for name, value in keywords.items():
            if name in self._constants:
                constants[name] = value
            elif name not in self._arguments:
                advice = suggest(name, [*self._arguments, *self._constants])
                raise TypeError(f"'{self.name}' has no parameter '{name}'; {advice}")
            elif name in values:
                raise TypeError(f"'{self.name}' got two values for '{name}'")
            else:
                values[name] = value
        if with_examples:
            values = self.example | values
        values = self._complete(self._arguments, values)
        if self._tuples:
            values, lengths = self._flatten(values)
            constants |= lengths
        return parse_examples(values) if with_examples else tuple(values.values()), constants

    def _flatten(self, values: Mapping[str, object]) -> tuple[dict[str, object], dict[str, object]]:
        """The arguments with each tuple's members in its place, and the tuples' lengths."""
        flat: dict[str, object] = {}
        lengths: dict[str, object] = {}
        for name, value in values.items():
            if value is None or name not in self._tuples:
                flat[name] = value
            elif isinstance(value, tuple | list):
                lengths[_tuples.name_length(name)] = len(value)
                flat.update(zip(_tuples.name_members(name, lengths) or (), value, strict=True))
            else:
                kind = type(value).__name__
                raise TypeError(f"argument '{name}' must be a tuple, but is of type {kind}")
        return flat, lengths

    def _list_arguments(self, constants: Mapping[str, object]) -> dict[str, _Parameter]:
        """The names of a launch's arguments, each with the parameter that takes it."""
        arguments: dict[str, _Parameter] = {}
        for name, parameter in self._arguments.items():
            members = _tuples.name_members(name, constants)
            arguments |= dict.fromkeys([name] if members is None else members, parameter)
        return arguments

    def _complete(
        self, parameters: Mapping[str, _Parameter], values: Mapping[str, object]
    ) -> dict[str, object]:
        complete = {name: values.get(name, p.default) for name, p in parameters.items()}
        for name, value in complete.items():
            if value is _Parameter.empty:
                raise TypeError(f"'{self.name}' needs a value for '{name}'")
        return complete

    def _get_scalar_type(self, parameter: _Parameter) -> str | None:
        annotation = parameter.annotation
        if get_origin(annotation) is Annotated:
            annotation = annotation.__metadata__[-1]
        elif isinstance(annotation, str):
            # Postponed annotations need not evaluate, so only a dotted name is followed.
            annotation = re.sub(r"^[\w.]*Annotated\[.*,(.*)\]$", r"\1", annotation)
            first, *rest = annotation.removesuffix("| None").strip().split(".")
            annotation = self.function.__globals__.get(first, getattr(builtins, first, None))
            for attribute in rest:
                annotation = getattr(annotation, attribute, None)
        if annotation is int or annotation is float:
            return "i32" if annotation is int else "f32"
        name = getattr(annotation, "name", None)
        return name if name in DTYPES else None

    def _check_constants(self, constants: Mapping[str, object]) -> None:
        for name, value in constants.items():
            try:
                hash(value)
            except TypeError:
                raise TypeError(
                    f"the compile-time parameter '{name}' must be hashable, "
                    f"but is of type {type(value).__name__}"
                ) from None
            if ignored := _find_uncompared_attribute(value):
                raise TypeError(
                    f"the compile-time parameter '{name}' has an attribute '{ignored}' that == "
                    f"ignores; make {type(value).__name__} a frozen dataclass with that field"
                )

    def _specify(
        self, arguments: tuple[object, ...], constants: dict[str, object]
    ) -> tuple[int, _Specs]:
        """The arguments' device and types. Unlike a launch, this need not watch any globals."""
        self._check_constants(constants)
        return self._make_launcher(constants, _never_compile).specify(arguments)

    def _get_launcher(self, constants: dict[str, object]) -> runtime.Launcher:
        key = runtime.freeze(constants)
        try:
            versions = self._versions[key]
        except (KeyError, TypeError):
            self._check_constants(constants)
            versions = Versions(self)
        launcher = versions.find_launcher(constants)
        self._versions[key] = versions
        return launcher

    def _make_launcher(
        self,
        constants: dict[str, object],
        compile_for: Callable[[_Specs, runtime.Device], runtime.SharedBundle],
    ) -> runtime.Launcher:
        self._complete(self._constants, constants)
        parameters = [
            (name, self._get_scalar_type(parameter), self._static.get(parameter.name, ()))
            for name, parameter in self._list_arguments(constants).items()
        ]
        return runtime.Launcher(parameters, compile_for)

    def _find_target(self, gpu_arch: str) -> str | None:
        """The target to compile for on a GPU: the most specific that runs there."""
        if self.targets:
            return runtime.choose_target(self.targets, gpu_arch) or None
        known = [name for name, *_ in compiler.get_targets()]
        return runtime.choose_target(known, gpu_arch) or gpu_arch

    def _choose_arch(self, gpu_arch: str) -> str:
        if arch := self._find_target(gpu_arch):
            return arch
        raise ValueError(
            f"'{self.name}' is written for {', '.join(self.targets)}, but the device is {gpu_arch}"
        )

    def _check_ranks(self, specs: _Specs, constants: Mapping[str, object]) -> None:
        arguments = self._list_arguments(constants)
        for (name, parameter), spec in zip(arguments.items(), specs, strict=True):
            for mode in self._static.get(parameter.name, ()):
                if isinstance(spec, TensorSpec) and not -len(spec.shape) <= mode < len(spec.shape):
                    raise ValueError(
                        f"argument '{name}' has rank {len(spec.shape)}, but must have a mode {mode}"
                    )

    def _trace(self, specs: _Specs, constants: Mapping[str, object], arch: str) -> bytes:
        from truchet._language.trace import trace

        self._check_ranks(specs, constants)
        arguments = dict(zip(self._list_arguments(constants), specs, strict=True))
        tuples = {
            name: members
            for name in self._tuples
            if (members := _tuples.name_members(name, constants)) is not None
        }
        given = {**(self.function.__kwdefaults__ or {}), **constants}
        complete = self._complete(self._constants, given)
        return trace(self.function, arguments, complete, arch, tuples=tuples, **self._switches)

    def _compile_for(
        self, constants: Mapping[str, object], specs: _Specs, device: runtime.Device
    ) -> compiler.Bundle:
        arch = self._choose_arch(device.arch)
        return self._compile_bytecode(self._trace(specs, constants, arch), arch, device)

    def _compile_bytecode(
        self, bytecode: bytes, arch: str, device: runtime.Device
    ) -> compiler.Bundle:
        site_packages = None if device.is_emulated else get_site_packages()
        bundle = compiler.compile(bytecode, arch, device.debug, site_packages)
        warn_of_remarks(bundle)
        return bundle


PLAIN_CALL = Kernel.__call__
"""What a call of a kernel is while no tool wraps it."""


@overload
def kernel(function: Callable[..., object], /) -> Kernel: ...
@overload
def kernel(
    *,
    static: Mapping[str, Sequence[int]] | None = None,
    example: Mapping[str, object] | None = None,
    targets: Sequence[str] = (),
    convert_layouts: bool = True,
    dependent_launch: bool = False,
) -> Callable[[Callable[..., object]], Kernel]: ...
def kernel(
    function: Callable[..., object] | None = None,
    /,
    *,
    static: Mapping[str, Sequence[int]] | None = None,
    example: Mapping[str, object] | None = None,
    targets: Sequence[str] = (),
    convert_layouts: bool = True,
    dependent_launch: bool = False,
) -> Kernel | Callable[[Callable[..., object]], Kernel]:
    """Makes a function a kernel.

    Args:
        static: For a tensor parameter, the modes whose extents are compile-time constants, as in
            `{"q": [-1]}`. Each new value of such an extent is a new compilation.
        example: Arguments for the `truchet` command to use where it is given none, in the syntax
            of `--arg`, as in `{"a": "bf16[256,128]", "bias": None}`.
        targets: The architectures that it is written for; by default any.
        convert_layouts: Whether the compiler may move a tile between threads where two of its
            uses need different layouts. With False that is an error, which names both layouts
            and both lines. `tr.convert` is allowed either way.
        dependent_launch: Whether each of its launches may start before the previous launch of the
            stream has ended. Each role then waits for that one before it first uses global memory,
            or where it calls `tr.wait_for_previous_launch`.
    """

    def decorate(function: Callable[..., object]) -> Kernel:
        return Kernel(
            function, static or {}, example or {}, targets, convert_layouts, dependent_launch
        )

    return decorate if function is None else decorate(function)
