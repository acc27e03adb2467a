"""One compilation of a kernel."""

import os
import sys
from typing import Any

from truchet._native import compiler, runtime


def get_site_packages() -> list[str]:
    """Where NVIDIA's wheels may be. The current folder is no place to look for programs."""
    return [path for path in sys.path if os.path.isabs(path) and path.isprintable()]


class CompiledKernel:
    """A kernel compiled for one target, with fixed types and compile-time parameters.

    Calling it takes the run-time arguments in order, without those that were None.
    """

    __module__ = "truchet"

    def __init__(self, bundle: compiler.Bundle) -> None:
        self._bundle = bundle
        self._parameters = bundle.parameters
        parameters = [(name, dtype, ()) for name, dtype, _ in self._parameters]
        self._launcher = runtime.Launcher(parameters, lambda specs, device: bundle)

    def __call__(self, *arguments: object) -> None:
        for (name, _, _), argument in zip(self._parameters, arguments, strict=False):
            if argument is None:
                raise TypeError(f"argument '{name}' is None, but the kernel was compiled with it")
        self._launcher.launch(arguments)

    def __repr__(self) -> str:
        return f"<truchet.CompiledKernel {self._bundle.name} for {self.arch}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _deserialize, (self._bundle.serialize(),)

    @property
    def arch(self) -> str:
        """The target, such as "sm_90a"."""
        return self._bundle.arch

    @property
    def ptx(self) -> str:
        """The PTX of all the kernel's launches."""
        return self._bundle.ptx

    @property
    def cubin(self) -> bytes:
        """The machine code, as an ELF file. It needs ptxas."""
        return self._bundle.assemble(get_site_packages())

    @property
    def sass(self) -> str:
        """The machine code, as text. It needs ptxas and nvdisasm."""
        return self._bundle.disassemble(get_site_packages())

    def _assess(self) -> dict[str, Any] | None:
        """The `ptxas` section of a report, which is None without ptxas."""
        import json

        device = runtime.Device(self.arch, 0, False, False, False, 0)
        section: dict[str, Any] | None
        section = json.loads(device.report(self._bundle, get_site_packages()))["ptxas"]
        return section

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a bundle, for `truchet.load_bundle`, the `truchet` command or the C API."""
        data = self._bundle.serialize()
        with open(path, "wb") as file:
            file.write(data)


def _deserialize(data: bytes) -> CompiledKernel:
    return CompiledKernel(compiler.Bundle.deserialize(data))


def load_bundle(path: str | os.PathLike[str]) -> CompiledKernel:
    """Reads a bundle that `truchet compile --emit bundle` or `CompiledKernel.save` wrote."""
    with open(path, "rb") as file:
        return _deserialize(file.read())
