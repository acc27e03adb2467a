"""Runs a kernel's function on stand-ins for its arguments, and gives the IR that it builds."""

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from truchet._errors import CompileError
from truchet._language import work
from truchet._language.context import Region, Trace, current, show
from truchet._language.dtypes import BY_NAME
from truchet._language.functions import require
from truchet._language.host_arrays import explain_subscript
from truchet._language.misuse import retell
from truchet._language.rewrite import call
from truchet._language.source import Position, Refusal, describe, is_authored, position_of
from truchet._language.values import Scalar, index, type_of, wrap
from truchet._language.views import Tensor, view_type
from truchet._native.builder import Handle
from truchet._signature import ScalarSpec, TensorSpec

Spec = TensorSpec | ScalarSpec


def trace(
    function: Callable[..., object],
    arguments: Mapping[str, Spec | None],
    constants: Mapping[str, object],
    arch: str,
    convert_layouts: bool = True,
    dependent_launch: bool = False,
    tuples: Mapping[str, Sequence[str]] | None = None,
) -> bytes:
    """The kernel as MLIR bytecode. Arguments that are None are left out of it.

    `tuples` names the arguments that the function takes together, in one parameter.

    Raises CompileError, whatever goes wrong in the function.
    """
    code = getattr(function, "__wrapped__", function).__code__
    state = Trace(sys._getframe(), Position(code.co_filename, code.co_firstlineno, 1), arch)
    state.is_dependent = dependent_launch
    try:
        with state.activate():
            _run(state, function, arguments, constants, convert_layouts, tuples or {})
            while state.launch + 1 < state.launches:
                state.begin_launch(state.launch + 1)
                _run(state, function, arguments, constants, convert_layouts, tuples or {})
        return state.builder.finish()
    except CompileError as error:
        message = str(error)
    except Exception as error:
        message = _explain(state, error)
    # Raised out here, it holds neither the language's frames nor the first exception.
    raise CompileError(message)


def _run(
    state: Trace,
    function: Callable[..., object],
    arguments: Mapping[str, Spec | None],
    constants: Mapping[str, object],
    convert_layouts: bool,
    tuples: Mapping[str, Sequence[str]],
) -> None:
    """Builds one launch."""
    code = getattr(function, "__wrapped__", function).__code__
    values = {**arguments, **constants, **_begin(state, code.co_name, arguments, convert_layouts)}
    for name, members in tuples.items():
        values[name] = tuple(map(values.pop, members))
    body = state.region
    leading = [values.pop(name) for name in code.co_varnames[: code.co_posonlyargcount]]
    result = call(function)(*leading, **values)
    state.expect(body)
    if result is not None:
        raise Refusal(f"a kernel cannot return {show(result)}; store it in a tensor")
    state.check_roles()
    if state.grid is None:
        work.grid(1)


def _begin(
    state: Trace, name: str, arguments: Mapping[str, Spec | None], convert_layouts: bool
) -> dict[str, Any]:
    specs = {name: spec for name, spec in arguments.items() if spec is not None}
    parameters = [
        (name, view_type(BY_NAME[s.dtype], s.shape, "global"), s.unit_stride, s.alignment)
        if isinstance(s, TensorSpec)
        else (name, type_of(BY_NAME[s.dtype]._stored), None, None)
        for name, s in specs.items()
    ]
    symbol = re.sub(r"\W", "_", name, flags=re.ASCII) + f".{state.launch + 1}" * (state.launch > 0)
    types = {name: BY_NAME[spec.dtype]._host_type for name, spec in specs.items()}
    kernel = state.builder.create_kernel(symbol, state.arch, parameters, state.location(), types)
    if not convert_layouts:
        never = state.builder.integer(type_of(BY_NAME["i1"]), 0)
        state.builder.set_attribute(kernel, "convert_layouts", never)
    if state.is_dependent:
        always = state.builder.integer(type_of(BY_NAME["i1"]), 1)
        state.builder.set_attribute(kernel, "dependent_launch", always)
    state.region = Region("kernel", state.definition, None, kernel)
    handles = state.builder.region_arguments(kernel, 0)
    return {name: _stand_in(name, specs[name], it) for name, it in zip(specs, handles, strict=True)}


def _stand_in(name: str, spec: Spec, handle: Handle) -> object:
    dtype = BY_NAME[spec.dtype]
    if isinstance(spec, ScalarSpec):
        scalar = wrap(handle, dtype._stored).to(dtype)
        current().note_cure(scalar, f"put '{name}' after a * in the kernel's parameters")
        return scalar
    suits_tma = spec.unit_stride is not None and spec.alignment >= 16
    # The run-time extents are read from the tensor, so it starts without any.
    tensor = Tensor(handle, dtype, (), "global", [True] * len(spec.shape), suits_tma)
    tensor._name = name
    tensor.shape = tuple(
        index("truchet.dim", 0, 2**31 - 1, tensor, mode=mode) if extent is None else extent
        for mode, extent in enumerate(spec.shape)
    )
    for mode, extent in enumerate(spec.shape):
        if extent is None:
            cure = f'compile it in with @tr.kernel(static={{"{name}": [{mode}]}})'
            current().note_cure(cast(Scalar, tensor.shape[mode]), cure)
        elif extent == 0:
            actual = index("truchet.dim", 0, 2**31 - 1, tensor, mode=mode)
            require(actual == 0, f"the kernel was compiled for an empty '{name}'")
    if dtype is BY_NAME["e2m1"] and spec.unit_stride is not None:
        message = f"argument '{name}' is e2m1, so its contiguous mode must have an even extent"
        require(tensor.shape[spec.unit_stride] % 2 == 0, message)
    return tensor


def _explain(state: Trace, error: Exception) -> str:
    stack, code, innermost, link = [], None, None, error.__traceback__
    while link:
        here = link.tb_frame.f_code
        # The methods that `dataclasses` writes have no source to point at.
        if is_authored(here.co_filename) and not here.co_qualname.startswith("__create_fn__"):
            code, innermost = here, link
            stack.append(position_of(code, link.tb_lasti))
        link = link.tb_next
    if isinstance(error, NameError) and (name := re.search(r"variable '(.+?)'", str(error))):
        # A closure reads the names of the functions round it.
        reasons = [r for (owner, n), r in state.dropped.items() if n == name[1] and owner is code]
        if not isinstance(error, UnboundLocalError):
            reasons += [r for (_, n), r in state.dropped.items() if n == name[1]]
        error = reasons[-1] if reasons else error
    message, notes = str(error), getattr(error, "notes", ()) if isinstance(error, Refusal) else ()
    if isinstance(error, AssertionError):
        message = f"assertion failed: {message}"
    elif retold := retell(error) or (innermost and explain_subscript(innermost)):
        message = retold
    elif not isinstance(error, Refusal):
        message = f"{type(error).__name__}: {message}" if message else type(error).__name__
    return describe(stack[::-1] or [state.definition], message, notes)
