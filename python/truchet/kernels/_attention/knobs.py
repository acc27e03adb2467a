"""The choices of a schedule that are worth timing on a GPU."""

from dataclasses import dataclass, fields, replace


@dataclass(frozen=True)
class Knobs:
    """A step has `bm` queries and `bn` keys. Each is 0 or empty where the schedule is to choose."""

    bm: int = 0
    bn: int = 0
    stages: int = 0
    registers: tuple[int, ...] = ()

    def complete(self, defaults: "Knobs") -> "Knobs":
        given = {field.name: getattr(self, field.name) for field in fields(self)}
        knobs = replace(defaults, **{name: value for name, value in given.items() if value})
        count = len(defaults.registers)
        assert len(knobs.registers) == count, f"registers is {self.registers}, not {count} numbers"
        return knobs
