"""Looks into a nested function, also while `torch.compile` traces the code that made it."""

from collections.abc import Callable
from types import FunctionType
from typing import NamedTuple

import torch
from torch._dynamo.comptime import ComptimeContext, comptime
from torch._dynamo.variables import ConstantVariable, NestedUserFunctionVariable, TupleVariable


class Closure(NamedTuple):
    file: str
    factory: str
    """The name of the outermost function that it is defined in."""
    variables: dict[str, object]


def _reveal(context: ComptimeContext) -> None:
    """Runs at trace time, and sets the caller's locals. Dynamo has no public way to read a cell."""
    frame = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    function = frame.symbolic_locals["function"].realize()
    if not isinstance(function, NestedUserFunctionVariable):
        return
    code = function.get_code()
    cells = function.closure.unpack_var_sequence(frame) if function.closure else []
    frame.symbolic_locals |= {
        "file": ConstantVariable.create(code.co_filename),
        "name": ConstantVariable.create(code.co_qualname),
        "names": ConstantVariable.create(code.co_freevars),
        "values": TupleVariable([frame.output.side_effects.load_cell(cell) for cell in cells]),
    }


def open_closure(function: Callable[..., object]) -> Closure:
    """Empty for a callable that is no function."""
    file = name = ""
    names: tuple[str, ...] = ()
    values: tuple[object, ...] = ()
    if torch.compiler.is_dynamo_compiling():
        comptime(_reveal)
    elif isinstance(function, FunctionType):
        file = function.__code__.co_filename
        name = function.__code__.co_qualname
        names = function.__code__.co_freevars
        values = tuple(cell.cell_contents for cell in function.__closure__ or ())
    return Closure(file, name.partition(".")[0], dict(zip(names, values, strict=True)))
