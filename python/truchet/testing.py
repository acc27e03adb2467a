"""Assertions about kernels, for pytest or any other runner."""

import linecache
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from truchet import _arrays, _devices
from truchet._errors import CheckError
from truchet._kernel import Kernel

__all__ = ["assert_clean"]

_Case = Mapping[str, object]


def _list_schedules(seeds: Sequence[int], ptx: str) -> Iterator[tuple[str, dict[str, Any]]]:
    for seed in seeds:
        yield f"seed {seed}", {"seed": seed}
    # Hangs are found even unchecked. Only through atomics can the order change what races.
    has_atomics = bool(re.search(r"(?<![\w.])(atom|red)\.", ptx))
    yield (
        "one cluster resident, in reverse order",
        {"resident": 1, "order": "reverse", "check": has_atomics},
    )


def _check(
    kernel: Kernel, case: _Case, arch: str, sms: int, seeds: Sequence[int], ptx: str
) -> Iterator[str]:
    for name, schedule in _list_schedules(seeds, ptx):
        arguments, constants = kernel._bind((), case, with_examples=True)
        launcher = kernel._get_launcher(constants)
        if launcher.specify(arguments)[0] != _devices.HOST:
            raise ValueError("the check runs on the emulator, so its tensors must be on the CPU")
        try:
            with _devices.emulate(arch, sms=sms, strict=True, **schedule):
                launcher.launch(tuple(map(_arrays.replicate, arguments)))
        except CheckError as error:
            yield f"with {name}, the checker finds:\n{error}"
            return
        except NotImplementedError as error:
            yield f"the emulator cannot judge it: {error}"
            return


def _judge_assembly(assembly: Mapping[str, Any] | None) -> Iterator[str]:
    if assembly is None:
        yield "there is no ptxas to judge spills; install truchet[toolkit]"
        return
    for entry in assembly["entries"]:
        if spilt := entry["spill_store_bytes"] or entry["spill_load_bytes"]:
            yield f"'{entry['name']}' spills {spilt} bytes"
        elif entry["stack_bytes"]:
            yield f"'{entry['name']}' has a stack frame of {entry['stack_bytes']} bytes"
    for note in assembly["notes"]:
        if note["code"].startswith("C75"):
            yield f"{note['location']}: ptxas notes {note['code']}: {note['message']}"


def _judge_traffic(report: Mapping[str, Any], unjudged: Sequence[str]) -> Iterator[str]:
    if not any(launch["ctas"] for launch in report["launches"]):
        yield "nothing was launched, so there is no traffic to judge"
    for line in (line for launch in report["launches"] for line in launch["lines"]):
        if any(text in linecache.getline(line["file"], line["line"]) for text in unjudged):
            continue
        place = f"{line['file']}:{line['line']}"
        if conflicts := line["bank_conflicts"]:
            yield f"{place}: {conflicts} bank conflicts in {line['shared_requests']} requests"
        # Where a whole warp moves no more than one thread can, it is a scalar and not a tile.
        is_scalar = line["global_bytes"] <= line["global_requests"] * line["max_access_bytes"]
        if not is_scalar and line["sector_use"] < 1:
            yield f"{place}: uses {line['sector_use']:.1%} of the global sectors that it touches"


def _spell(case: _Case) -> str:
    def spell(value: Any) -> str:
        is_array = hasattr(value, "__dlpack__")
        return f"{value.dtype}{list(value.shape)}" if is_array else str(value)

    return ", ".join(f"{name}={spell(value)}" for name, value in case.items()) or "the example"


def assert_clean(
    kernel: Kernel,
    /,
    cases: Sequence[_Case],
    *,
    full_tiles: _Case,
    instructions: Sequence[str] = (),
    unjudged: Sequence[str] = (),
    sms: int = 4,
    seeds: Sequence[int] = (0, 1),
    targets: Sequence[str] = (),
) -> None:
    """Asserts that a kernel is clean on each of its targets, and lists every way that it is not.

    A case gives keywords for `Kernel.compile`: arguments over the example's, and compile-time
    parameters. In each, the strict checker must find nothing, the kernel must end even if its
    clusters run one at a time from last to first, and ptxas must report no spill, stack frame or
    C75xx note.

    Args:
        cases: Should make 0, 1 and an odd number of trips round each ring, and give a persistent
            CTA several tiles.
        full_tiles: One more case, with no ragged edge. It must also have no bank conflict, and use
            whole sectors of global memory.
        instructions: Regular expressions, each of which the PTX of `full_tiles` must match.
        unjudged: Exempts from the rules on traffic the source lines that hold any of these
            texts. It is for addresses that depend on data.
        sms: The size of the emulated GPU.
        seeds: The schedules to check; 0 is the plain one.
        targets: By default the kernel's, or else that of the current emulator.
    """
    __tracebackhide__ = True
    for name, value in {"instructions": instructions, "unjudged": unjudged}.items():
        if isinstance(value, str):
            raise TypeError(f"'{name}' must be a list of strings, not one string")
    if not all(isinstance(case, Mapping) for case in (*cases, full_tiles)):
        raise TypeError("each case must be a dictionary, such as {'a': 'bf16[128,64]'}")
    if not seeds:
        raise ValueError("seeds is empty, so nothing would be checked")

    problems = []
    for arch in targets or kernel.targets or (_devices.get_emulator().arch,):
        assembled = set()
        for index, case in enumerate((full_tiles, *cases)):
            with _devices.emulate(arch, check=False, sms=sms):
                compiled = kernel.compile(**case)
            found = list(_check(kernel, case, arch, sms, seeds, compiled.ptx))
            runs = not found
            if compiled.ptx not in assembled:
                assembled.add(compiled.ptx)
                found += _judge_assembly(compiled._assess())
            if index == 0:
                missing = (text for text in instructions if not re.search(text, compiled.ptx))
                found += [f"the PTX has no '{text}'" for text in missing]
            if index == 0 and runs:
                copies = {name: _arrays.replicate(value) for name, value in case.items()}
                with _devices.emulate(arch, check=False, sms=sms):
                    found += _judge_traffic(kernel.report(**copies), unjudged)
            if found:
                problems += [f"for {arch} with {_spell(case)}:"]
                problems += ["  " + problem.rstrip().replace("\n", "\n  ") for problem in found]
    if problems:
        raise AssertionError("\n".join([f"'{kernel.name}' is not clean", *problems]))
