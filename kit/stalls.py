"""Holds the timing model's waits against those that clock stamps show."""

from collections.abc import Iterator
from typing import NotRequired, TypedDict, cast
from unittest import mock

from cases import Call
from records import Result
from truchet import Kernel, Profile, _arrays, _devices, _profile

CASES_PER_FAMILY = 2


class _Line(TypedDict):
    waiting_cycles: float


class _Role(TypedDict):
    name: str
    cycles: float
    lines: list[_Line]


class _Launch(TypedDict):
    """What is used here of a launch in a profile's JSON."""

    name: str
    refused: NotRequired[str]
    cycles: float
    roles: list[_Role]


def _list_figures(launch: _Launch) -> Iterator[tuple[str, float]]:
    yield "cycles", launch["cycles"]
    for role in launch["roles"]:
        waiting = sum(line["waiting_cycles"] for line in role["lines"])
        yield f"{role['name']} waits", waiting / role["cycles"] if role["cycles"] else 0


def compare_stalls(call: Call) -> Result:
    """Profiles each kernel that `call` launches, by the model and then by stamps."""
    profiles: dict[str, dict[str, Profile]] = {}
    launch = Kernel.__call__

    def profile(kernel: Kernel, /, *given: object, **keywords: object) -> None:
        if kernel.name in profiles:
            return launch(kernel, *given, **keywords)
        arguments, constants = kernel._bind(given, keywords)
        ordinal, _ = kernel._get_launcher(constants).specify(arguments)
        gpu = _profile.choose_gpu(_devices.get_device(ordinal))
        # The model samples a launch, and must not spoil the tensors for the next.
        copy = _arrays.replicate if ordinal == _devices.HOST else _arrays.copy_to_host
        profiles[kernel.name] = {
            "predicted": kernel.profile(gpu, *map(copy, arguments), **constants),
            "measured": kernel._measure(arguments, constants),
        }

    with mock.patch.object(Kernel, "__call__", profile):
        call()

    values, kept = {}, []
    for sources in profiles.values():
        for source, own in sources.items():
            kept += own.launches
            for each in cast(list[_Launch], own.launches):
                if "refused" in each:
                    message = f"'{each['name']}' could not be {source}: {each['refused']}"
                    return {"status": "failed", "message": message}
                for name, value in _list_figures(each):
                    values[f"{each['name']} {name} {source}"] = value
    unit = "cycles, and the share that each role waits"
    return {"status": "ok", "unit": unit, "values": dict(sorted(values.items())), "profiles": kept}
