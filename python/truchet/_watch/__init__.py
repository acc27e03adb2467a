"""Keeps a kernel's compilations apart by the compile-time state that each was traced in."""

import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from truchet._native import compiler, runtime
from truchet._native.guards import Guards
from truchet._signature import ScalarSpec, TensorSpec

if TYPE_CHECKING:
    from truchet._kernel import Kernel
    from truchet._watch.survey import Place, Reading, Survey

_MAX_VERSIONS = 32
"""A state that is dropped costs a trace if it returns, but no compilation."""
_MAX_FUTILE_TRACES = 64

Check = Callable[[compiler.Bundle], None]


class Versions:
    """A kernel with equal constants, in each state of those and of its globals.

    `check` sees each new compilation before it runs.
    """

    def __init__(self, kernel: "Kernel", check: Check | None = None) -> None:
        self.kernel = kernel
        self.only_launcher: runtime.Launcher | None = None
        """Set if there is nothing to watch, as for a shipped kernel with plain constants."""
        self._check = check
        self._versions: list[_Version] = []
        """The one last used is first."""
        self._bundles: dict[tuple[bytes, bool, bool], runtime.SharedBundle] = {}
        self._futile_traces = 0
        """How many in a row gave code that was compiled already."""

    def find_launcher(self, constants: dict[str, object]) -> runtime.Launcher:
        versions = self._versions
        for version in versions:
            if version.guards.hold(constants):
                if version is versions[0]:
                    return version.launcher
                break
        else:
            version = _Version(self, dict(constants))
        # A new list, since another thread may be going through the old one.
        others = [other for other in versions if other is not version]
        self._versions = [version, *others][:_MAX_VERSIONS]
        return version.launcher

    def compile(self, bytecode: bytes, arch: str, device: runtime.Device) -> runtime.SharedBundle:
        key = bytecode, device.debug, device.is_emulated
        if key in self._bundles:
            self._futile_traces += 1
            if self._futile_traces == _MAX_FUTILE_TRACES:
                self.warn("is traced at each change of a global or a constant, for the same code")
            return self._bundles[key]
        self._futile_traces = 0
        bundle = self.kernel._compile_bytecode(bytecode, arch, device)
        if self._check:
            self._check(bundle)
        return self._bundles.setdefault(key, runtime.SharedBundle(bundle))

    def warn(self, message: str) -> None:
        code = self.kernel.function.__code__
        text = f"'{self.kernel.name}' {message}; give it only the values that it needs"
        warnings.warn_explicit(text, RuntimeWarning, code.co_filename, code.co_firstlineno)


class _Version:
    """One state. Its launcher compiles for each type of arguments that it meets."""

    def __init__(self, owner: Versions, constants: dict[str, object]) -> None:
        self._owner = owner
        self._constants = constants
        self._written: dict[Place, Reading] = {}
        """What tracing itself changes, such as a counter. Guards on it would never hold."""
        self.launcher = owner.kernel._make_launcher(constants, self._compile)
        survey = self._guard()
        if not survey.is_complete:
            owner.warn("can reach too many objects for all of them to be watched for changes")

    def _survey(self) -> "Survey":
        from truchet._watch.survey import Survey

        return Survey(self._owner.kernel.function, self._constants, self._written)

    def _guard(self) -> "Survey":
        survey = self._survey()
        guards = survey.get_needed_guards()
        self.guards = Guards(guards, self._constants)
        self._owner.only_launcher = None if guards else self.launcher
        return survey

    def _compile(
        self, specs: Sequence[TensorSpec | ScalarSpec | None], device: runtime.Device
    ) -> runtime.SharedBundle:
        kernel = self._owner.kernel
        arch = kernel._choose_arch(device.arch)
        before = self._survey()
        try:
            bytecode = kernel._trace(specs, self._constants, arch)
        finally:
            if not self.guards.hold(self._constants):
                self._written = self._written | before.find_changes()
            # Tracing may have imported more.
            self._guard()
        return self._owner.compile(bytecode, arch, device)
