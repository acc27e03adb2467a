"""Writes the names of a CuTe DSL kernel's arguments into its PTX, where they survive a cache.

An argument becomes any number of parameters, and the compiler removes some and adds others. So
each gets its name as an attribute, which is read from the lowered kernel. The emulator calls a
parameter `kernel_param_0$x` by the name `x`.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from inspect import Signature

from cutlass._mlir import ir
from cutlass.base_dsl.dsl import BaseDSL

from ..patching import wrap

_ATTRIBUTE = "truchet.name"
_PARAMETER = re.compile(r"\b\w+_param_\d+\b")

_Operands = tuple[list[ir.Value], list[ir.Type], list[ir.DictAttr]]


def adapt() -> None:
    wrap(BaseDSL, "generate_kernel_operands_and_types")(_trace_operands)


def _trace_operands(
    original: Callable[..., _Operands],
    dsl: BaseDSL,
    function: Callable[..., object],
    kernel: str,
    signature: Signature,
    args: Sequence[object],
    kwargs: Mapping[str, object],
) -> _Operands:
    """Each argument is converted once more by itself, to count its operands."""
    operands, types, attributes = original(dsl, function, kernel, signature, args, kwargs)
    names = []
    values = [*args, *kwargs.values()]
    for parameter, value in zip(signature.parameters.values(), values, strict=True):
        alone = Signature([parameter.replace(kind=parameter.POSITIONAL_ONLY)])
        own_operands, _, _ = original(dsl, function, kernel, alone, [value], {})
        names += [parameter.name] * len(own_operands)
    named = [_add_name(each, name) for each, name in zip(attributes, names, strict=True)]
    return operands, types, named


def _add_name(attributes: ir.DictAttr, name: str) -> ir.DictAttr:
    entries = {entry.name: entry.attr for entry in attributes}
    return ir.DictAttr.get(entries | {_ATTRIBUTE: ir.StringAttr.get(name)})


def read_names(lowered: ir.Module) -> dict[str, str]:
    """By each parameter's name in the PTX, given a module in the LLVM dialect."""
    operations = (each.operation for each in lowered.body)
    devices = (each for each in operations if each.name == "gpu.module")
    names = {}
    for function in (each for device in devices for each in device.regions[0].blocks[0]):
        if "arg_attrs" not in function.attributes:
            continue
        kernel = function.attributes["sym_name"].value
        for index, attributes in enumerate(function.attributes["arg_attrs"]):
            if _ATTRIBUTE in attributes:
                names[f"{kernel}_param_{index}"] = attributes[_ATTRIBUTE].value
    return names


def write_names(ptx: str, names: Mapping[str, str]) -> str:
    # PTX has no letters beyond ASCII.
    suffixes = {parameter: f"${name}" for parameter, name in names.items() if name.isascii()}
    return _PARAMETER.sub(lambda match: match[0] + suffixes.get(match[0], ""), ptx)
