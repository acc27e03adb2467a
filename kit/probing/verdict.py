"""Sorts probes by what a device's answers and the emulator's say of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from probing.probe import Answer, Fault, Probe


@dataclass
class Verdict:
    agreed: int = 0
    differences: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    recorded: int = 0
    unencoded: list[str] = field(default_factory=list)
    """Tensor maps for which the driver's refusal is what was recorded."""
    not_run: int = 0

    def summarize(self, device: str) -> str:
        total = self.agreed + len(self.differences) + len(self.refusals)
        summary = f"the emulator agrees with {device} on {self.agreed} of {total}"
        if self.refusals:
            summary += f", and refuses {len(self.refusals)}"
        if self.recorded:
            summary += f"; {self.recorded} recorded without comparing"
        if self.not_run:
            summary += f"; {self.not_run} not run"
        return summary


def judge(
    probes: Sequence[Probe], expected: Mapping[str, Answer], actual: Mapping[str, Answer]
) -> Verdict:
    verdict = Verdict()
    for probe in probes:
        gpu, emulator = expected.get(probe.key), actual.get(probe.key)
        if gpu is not None and probe.only_encodes:
            verdict.recorded += 1
            if isinstance(gpu, Fault):
                verdict.unencoded.append(f"{probe.name}: recorded as failing: {gpu.message}")
        elif gpu is None or emulator is None:
            verdict.not_run += 1
        elif text := probe.explain_refusal(gpu, emulator):
            verdict.refusals.append(f"{probe.name}: {text}")
        elif text := probe.compare(gpu, emulator):
            verdict.differences.append(f"{probe.name}: {text}")
        else:
            verdict.agreed += 1
    return verdict
