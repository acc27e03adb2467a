from typing import TypedDict, type_check_only

@type_check_only
class DataType(TypedDict):
    """A row of the table in lib/Bundle/DataType.cpp."""

    name: str
    bits: int
    is_float: bool
    is_unsigned: bool
    mlir_name: str
    numpy_name: str
    saturates_at: float | None

class Bundle:
    @staticmethod
    def deserialize(data: bytes, /) -> Bundle: ...
    def serialize(self) -> bytes: ...
    @property
    def name(self) -> str: ...
    @property
    def arch(self) -> str: ...
    @property
    def ptx(self) -> str: ...
    @property
    def parameters(self) -> list[tuple[str, str, bool]]:
        """The name and dtype of each, and whether the kernel writes to it."""

    @property
    def warnings(self) -> list[tuple[str, str, list[str]]]:
        """The kind and message of each, and its FILE:LINE:COL followed by its callers'."""

    def assemble(self, site_packages: list[str], /) -> bytes: ...
    def disassemble(self, site_packages: list[str], /) -> str: ...

def compile(bytecode: bytes, arch: str, debug: bool, site_packages: list[str] | None) -> Bundle:
    """Compiles through the disk cache. Without `site_packages`, it does not look for ptxas."""

def count_shared_bytes(bytecode: bytes, arch: str, /) -> int:
    """The shared memory that the compiled kernel would take."""

def get_data_types() -> list[DataType]:
    """The types that memory can hold."""

def get_targets() -> list[tuple[str, str, int, bool, bool]]:
    """The fields of a `Target` for each."""
