"""The properties of run-time arguments that select a compilation."""

from dataclasses import dataclass

from truchet._native import compiler

DTYPES = tuple(row["name"] for row in compiler.get_data_types())


@dataclass(frozen=True)
class TensorSpec:
    """What the code may assume of a tensor."""

    dtype: str
    """One of DTYPES."""
    shape: tuple[int | None, ...]
    """None where the extent is a run-time value."""
    unit_stride: int | None
    """The mode whose stride is one, if there is any."""
    alignment: int
    """In bytes, at most 16: of the address and of the other modes' strides."""


@dataclass(frozen=True)
class ScalarSpec:
    """The type of a scalar."""

    dtype: str
