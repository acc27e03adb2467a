from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

from truchet._native.compiler import Bundle
from truchet._native.profile import Measurement, Profile, StampPlan
from truchet._signature import ScalarSpec, TensorSpec

_Specs: TypeAlias = list[TensorSpec | ScalarSpec | None]

class Example:
    """An argument in the syntax of --arg, which a launcher takes as it does a tensor."""

    may_repeat: bool
    """Lets a large tensor's random data repeat, which makes it much quicker to fill."""

    @staticmethod
    def parse(name: str, spec: bytes, /) -> Example | None: ...

class Device:
    def __init__(
        self,
        arch: str,
        sms: int,
        check: bool,
        strict: bool,
        count: bool,
        seed: int,
        /,
        resident: int = 0,
        order: str | None = None,
    ) -> None:
        """Creates an emulator."""

    @staticmethod
    def create_predictor(
        gpu: str, site_packages: list[str], shows_progress: bool, twins: list[str], /
    ) -> Device:
        """Creates an emulator that predicts each launch's time on one of the model's GPUs."""

    @staticmethod
    def get_gpu(ordinal: int, /) -> Device: ...
    @property
    def name(self) -> str: ...
    @property
    def arch(self) -> str: ...
    @property
    def sm_count(self) -> int: ...
    @property
    def is_emulated(self) -> bool: ...
    @property
    def debug(self) -> bool: ...
    def count_resident_clusters(self) -> tuple[int, ...]:
        """For clusters of 1 to 8 CTAs, at one CTA an SM. Only the first call asks the driver."""

    def report(self, bundle: Bundle, site_packages: list[str], /) -> str:
        """The JSON of `truchet report`, with the counts since the last call."""

    def get_profile(self) -> Profile:
        """A predictor's launches so far."""

    def get_twin_profile(self, index: int, name: str, /) -> Profile:
        """The same launches, on one of the predictor's twins."""

    def measure(self, plan: StampPlan, /) -> Measurement: ...
    def call_driver(self, name: str, words: Sequence[int], /) -> None:
        """Makes one call of the driver's table, with integers and addresses, or raises."""

class Transposed:
    """A kernel's argument that is a matrix with its modes swapped."""

    def __init__(self, matrix: object, /) -> None: ...
    @property
    def matrix(self) -> object: ...

class Strided:
    """A kernel's argument that is a tensor's memory with other extents and strides, unchecked."""

    def __init__(self, tensor: object, shape: Sequence[int], strides: Sequence[int], /) -> None: ...
    @property
    def tensor(self) -> object: ...
    @property
    def shape(self) -> list[int]: ...
    @property
    def strides(self) -> list[int]: ...

class SharedBundle:
    """A device loads it once, however many launchers have it."""

    def __init__(self, bundle: Bundle, /) -> None: ...

class Launcher:
    def __init__(
        self,
        parameters: Sequence[tuple[str, str | None, Sequence[int]]],
        compile: Callable[[_Specs, Device], Bundle | SharedBundle],
        /,
    ) -> None:
        """Each parameter has a name, the dtype of a scalar, and its static modes."""

    def launch(self, arguments: tuple[object, ...], /) -> None: ...
    def prepare(self, arguments: tuple[object, ...], /) -> None:
        """Compiles what `launch` would, and launches nothing."""

    def specify(self, arguments: tuple[object, ...], /) -> tuple[int, _Specs]:
        """The GPU's ordinal, or -1 for the host, and the arguments' specs."""

def describe(
    tensor: object, name: str
) -> tuple[str, tuple[int, ...], tuple[int, ...], int | None, int, int, bool]: ...
def get_address(tensor: object, /) -> int: ...
def get_stream(tensor: object, /) -> int:
    """The stream of a launch whose first tensor this is."""

def take_fingerprint(
    arguments: tuple[object, ...], keywords: dict[str, object], tensor_type: type, /
) -> tuple[int, bytes] | None:
    """The tensors' device, and all else that an op can know of a call without reading them."""

def freeze(keywords: dict[str, object], /) -> Hashable: ...
def choose_target(targets: Sequence[str], wanted: str, /) -> str: ...
