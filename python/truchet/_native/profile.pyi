from collections.abc import Sequence

from truchet._native.compiler import Bundle

class Profile:
    def get_text(self) -> str: ...
    def to_json(self) -> str: ...
    def to_trace(self) -> str: ...
    def to_svg(self) -> str: ...

class StampPlan:
    """How to read the buffer of a stamped bundle."""

class Measurement:
    @property
    def address(self) -> int:
        """The stamped bundle's last argument."""

    @property
    def is_complete(self) -> bool: ...
    def collect(self) -> None:
        """Waits for the device, reads the stamps, and clears them."""

    def get_profile(self) -> Profile: ...

def compile_stamped(
    bytecode: bytes, arch: str, site_packages: list[str] | None, /
) -> tuple[Bundle, StampPlan]:
    """Without `site_packages`, it does not look for ptxas."""

def find_gpu(name: str, /) -> tuple[str, str]:
    """The name and the target of one of the model's GPUs."""

def choose_gpu(arch: str, device_name: str, /) -> tuple[str, str]:
    """The same, for one that runs `arch`, and if possible the one that the device is."""

def get_rates(name: str, /) -> dict[str, float]:
    """The fields of `GpuRates`, for one of the model's GPUs."""

def is_faster(a: Sequence[float], b: Sequence[float], /) -> bool:
    """Compares two predictions' trials. If neither is faster, they are too close to call."""
