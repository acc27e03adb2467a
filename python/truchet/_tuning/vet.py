"""Compiles and checks one configuration, in whatever thread or process an executor has."""

import os

from truchet import _arrays, _devices
from truchet._compiled import CompiledKernel, get_site_packages
from truchet._errors import CheckError, CompileError
from truchet._native import compiler, runtime
from truchet._threads import Cancellation

_SMS = 8
"""Room for the largest portable cluster, and so few that a persistent CTA takes several tiles."""


def vet(
    bytecode: bytes, arch: str, arguments: dict[str, object] | None, cancellation: Cancellation
) -> CompiledKernel | str:
    """Returns the compiled kernel, or why it is dropped. It needs neither its source nor a GPU."""
    with cancellation.watch():
        return _vet(bytecode, arch, arguments)


def _vet(bytecode: bytes, arch: str, arguments: dict[str, object] | None) -> CompiledKernel | str:
    try:
        compiled = CompiledKernel(compiler.compile(bytecode, arch, False, get_site_packages()))
        assembly = compiled._assess()
    except CompileError as error:
        return f"does not compile: {error}"
    if assembly and (spilt := sum(entry["spill_store_bytes"] for entry in assembly["entries"])):
        return f"spills {spilt} bytes"
    if arguments is None:
        return compiled
    # Other threads check on the same arrays.
    values = [
        runtime.Example.parse(name, os.fsencode(value))
        if isinstance(value, str)
        else _arrays.replicate(value)
        for name, value in arguments.items()
    ]
    try:
        with _devices.emulate(arch, sms=_SMS), _arrays.ignore_workspace():
            compiled(*values)
    except CheckError as error:
        return f"fails the check: {error}"
    except (NotImplementedError, ValueError) as error:
        return f"cannot be checked: {error}"
    return compiled
