"""Makes a kernel a custom op."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._library.custom_ops import CustomOpDef

from truchet._advice import suggest
from truchet._kernel import Kernel
from truchet._native import compiler
from truchet._signature import DTYPES
from truchet._watch import Versions
from truchet.ops._torch.custom_op import guard_derivatives


def _get_schema_type(kernel: Kernel, parameter: inspect.Parameter) -> str:
    """Tells a scalar by its annotation, its default or its example; the rest are tensors."""
    if parameter.name in kernel._tuples:
        return "Tensor[]?" if parameter.default is None else "Tensor[]"
    samples = (parameter.default, kernel.example.get(parameter.name, parameter.empty))
    dtype = kernel._get_scalar_type(parameter)
    for sample in samples:
        if isinstance(sample, int | float):
            dtype = dtype or ("f32" if isinstance(sample, float) else "i32")
        elif (
            isinstance(sample, str)
            and sample.partition(":")[0] in DTYPES
            and ".npy" not in sample.lower()
        ):
            dtype = dtype or sample.partition(":")[0]
    kind = "Tensor" if dtype is None else "SymInt" if dtype.startswith("i") else "float"
    return kind + "?" * (None in samples or "None" in str(parameter.annotation))


def _make_schema(
    kernel: Kernel, inputs: Sequence[str], mutates: Sequence[str], results: int
) -> str:
    parameters: list[str] = []
    for name in inputs:
        parameter = kernel._arguments[name]
        kind = _get_schema_type(kernel, parameter)
        if name in mutates:
            kind = kind.replace("Tensor", f"Tensor(a{len(parameters)}!)")
        parameters.append(f"{kind} {name}")
    # A schema's defaults must come last, and the outputs may have been between them.
    for index in reversed(range(len(inputs))):
        default = kernel._arguments[inputs[index]].default
        if default is inspect.Parameter.empty:
            break
        default = list(default) if isinstance(default, tuple) else default
        parameters[index] += f"={int(default) if isinstance(default, bool) else default}"
    returned = "Tensor" if results == 1 else f"({', '.join(['Tensor'] * results)})"
    return f"({', '.join(parameters)}) -> {returned}"


def register(
    kernel: Kernel,
    name: str,
    *,
    outputs: Mapping[str, Callable[..., torch.Tensor]] | None = None,
    mutates: Sequence[str] = (),
    constants: Mapping[str, object] | None = None,
) -> CustomOpDef:
    """Registers a kernel as the custom op `name`, such as "mylib::scale", with its fake form.

    The op takes the kernel's run-time arguments, less the outputs. Give it a gradient with the
    result's `register_autograd`.

    Args:
        outputs: For each parameter that the op should allocate and return, a function from the
            op's arguments to an empty tensor. It runs on fake tensors too.
        mutates: The other tensors that the kernel writes to.
        constants: The kernel's compile-time parameters.
    """
    allocators = dict(outputs or {})
    for parameter in (*allocators, *mutates):
        if parameter not in kernel._arguments:
            advice = suggest(parameter, kernel._arguments)
            raise ValueError(f"'{kernel.name}' has no run-time parameter '{parameter}'; {advice}")
    for constant in constants or {}:
        if constant not in kernel._constants:
            advice = suggest(constant, kernel._constants)
            raise ValueError(
                f"'{kernel.name}' has no compile-time parameter '{constant}'; {advice}"
            )
    inputs = [parameter for parameter in kernel._arguments if parameter not in allocators]
    defaults = tuple(kernel._arguments[parameter].default for parameter in inputs)

    def check_writes(bundle: compiler.Bundle) -> None:
        # PyTorch would reorder or drop a write that it has not been told of.
        for parameter, _, written in bundle.parameters:
            if written and parameter.partition("[")[0] not in (*allocators, *mutates):
                raise ValueError(
                    f"'{kernel.name}' writes to '{parameter}'; name it in outputs= or mutates="
                )

    given = dict(constants or {})
    kernel._complete(kernel._constants, given)

    @functools.cache
    def get_versions(*tuple_lengths: object) -> Versions:
        return Versions(kernel, check_writes)

    def allocate(arguments: tuple[Any, ...]) -> dict[str, Any]:
        # The dispatcher leaves out trailing arguments that have their defaults.
        arguments += defaults[len(arguments) :]
        values = dict(zip(inputs, arguments, strict=True))
        return values | {key: allocator(*arguments) for key, allocator in allocators.items()}

    def get_results(values: dict[str, Any]) -> Any:
        results = tuple(values[key] for key in allocators)
        return results[0] if len(results) == 1 else results or None

    def run(*arguments: Any) -> Any:
        values = allocate(arguments)
        flat, lengths = kernel._flatten({key: values[key] for key in kernel._arguments})
        launcher = get_versions(*lengths.items()).find_launcher(given | lengths)
        launcher.launch(tuple(flat.values()))
        return get_results(values)

    op = torch.library.custom_op(
        name,
        run,
        mutates_args=mutates,
        schema=_make_schema(kernel, inputs, mutates, len(allocators)),
        tags=(torch.Tag.needs_exact_strides,),
    )
    op.register_fake(lambda *arguments: get_results(allocate(arguments)))
    guard_derivatives(op)
    return op
