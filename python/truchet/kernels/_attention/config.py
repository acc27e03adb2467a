"""The choices of a schedule that are worth timing on a GPU."""

from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, Self, TypeVar

RegistersT = TypeVar("RegistersT", bound=NamedTuple)


@dataclass(frozen=True, kw_only=True)
class Knobs:
    """What a kernel's caller has chosen. Each is 0 or empty where the schedule is to choose."""

    bm: int = 0
    bn: int = 0
    stages: int = 0
    registers: tuple[int, ...] = ()
    ctas: int = 0


@dataclass(frozen=True, kw_only=True)
class BaseConfig(Generic[RegistersT]):
    """What every schedule chooses."""

    bm: int
    """The queries of a step."""
    bn: int
    """The keys of a step."""
    stages: int
    """Of the rings that stream operands."""
    registers: RegistersT
    """A thread's, for each role. The warpgroups share `THREAD_REGISTERS`."""

    def override(self, knobs: Knobs) -> Self:
        registers = knobs.registers or self.registers
        count = len(self.registers)
        assert len(registers) == count, f"registers is {registers}, not {count} numbers"
        return replace(
            self,
            bm=knobs.bm or self.bm,
            bn=knobs.bn or self.bn,
            stages=knobs.stages or self.stages,
            registers=self.registers._make(registers),
        )
