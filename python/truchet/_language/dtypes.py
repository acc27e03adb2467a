"""Element types."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, overload

from truchet._advice import translate_type
from truchet._language.context import show
from truchet._language.source import Refusal
from truchet._native import compiler

if TYPE_CHECKING:
    from truchet._language.values import Float, Scalar, Tile


@dataclass(frozen=True, eq=False)
class DType:
    """An element type. Calling it converts: `tr.i32(0)` is a run-time scalar."""

    name: str
    bits: int
    is_float: bool
    _mlir: str
    _is_unsigned: bool = False

    @overload
    def __call__(self, value: Tile) -> Tile: ...
    @overload
    def __call__(self, value: Float) -> Scalar: ...
    def __call__(self, value: Any) -> Any:
        from truchet._language.operators import convert

        return convert(value, self)

    def __repr__(self) -> str:
        return self.name

    @property
    def _stored(self) -> DType:
        """The type of an element in memory."""
        return u8 if self is i1 else self

    @property
    def _is_narrow_float(self) -> bool:
        """Whether it is a float of at most a byte, which has no arithmetic."""
        return self.is_float and self.bits <= 8

    @property
    def _host_type(self) -> str | None:
        """Its name, if the IR's integers, which have no sign, do not tell it."""
        return self.name if self._stored._is_unsigned else None

    @property
    def _range(self) -> tuple[int, int]:
        half = 1 << self.bits - 1
        return (0, 2 * half - 1) if self._is_unsigned or self is i1 else (-half, half - 1)


BY_NAME = {
    row["name"]: DType(
        row["name"], row["bits"], row["is_float"], row["mlir_name"], row["is_unsigned"]
    )
    for row in compiler.get_data_types()
}
# The table describes a condition in memory, where it takes a byte.
BY_NAME["i1"] = DType("i1", 1, False, "i1")

i1 = BY_NAME["i1"]
i8 = BY_NAME["i8"]
i16 = BY_NAME["i16"]
i32 = BY_NAME["i32"]
i64 = BY_NAME["i64"]
u8 = BY_NAME["u8"]
u16 = BY_NAME["u16"]
u32 = BY_NAME["u32"]
u64 = BY_NAME["u64"]
e2m1 = BY_NAME["e2m1"]
e4m3 = BY_NAME["e4m3"]
e5m2 = BY_NAME["e5m2"]
e8m0 = BY_NAME["e8m0"]
f16 = BY_NAME["f16"]
bf16 = BY_NAME["bf16"]
f32 = BY_NAME["f32"]
f64 = BY_NAME["f64"]
_NIBBLE = DType("u4", 4, False, "i4", True)
"""The bits of an e2m1, on their way to or from a wider type."""


def signed(bits: int) -> DType:
    return BY_NAME[f"i{bits}"]


def unsigned(bits: int) -> DType:
    return _NIBBLE if bits == _NIBBLE.bits else BY_NAME[f"u{bits}"]


def check_dtype(dtype: object) -> DType:
    if isinstance(dtype, DType):
        return dtype
    # NumPy's and Python's types are classes. Those of PyTorch and Triton print their names.
    name = f"{dtype.__module__}.{dtype.__name__}" if isinstance(dtype, type) else str(dtype)
    given = show(dtype)
    if ours := translate_type(name.rpartition(".")[2]):
        given = f"{given if isinstance(dtype, str) else name}; write tr.{ours}"
    raise Refusal(f"expected an element type such as tr.f32, not {given}")
