"""Sorts probes by what a device's answers and the emulator's say of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from probing.probe import Answer, Probe


@dataclass
class Verdict:
    agreed: int = 0
    differences: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    not_run: int = 0

    def summarize(self, device: str) -> str:
        total = self.agreed + len(self.differences) + len(self.refusals)
        summary = f"the emulator agrees with {device} on {self.agreed} of {total}"
        if self.refusals:
            summary += f", and refuses {len(self.refusals)}"
        if self.not_run:
            summary += f"; {self.not_run} not run"
        return summary


def judge(
    probes: Sequence[Probe], expected: Mapping[str, Answer], actual: Mapping[str, Answer]
) -> Verdict:
    verdict = Verdict()
    for probe in probes:
        gpu, emulator = expected.get(probe.key), actual.get(probe.key)
        if gpu is None or emulator is None:
            verdict.not_run += 1
        elif text := probe.explain_refusal(gpu, emulator):
            verdict.refusals.append(f"{probe.name}: {text}")
        elif text := probe.compare(gpu, emulator):
            verdict.differences.append(f"{probe.name}: {text}")
        else:
            verdict.agreed += 1
    return verdict
