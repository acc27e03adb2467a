"""The shape of results.json. A field that does not apply, or was not reached, is left out."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias, TypedDict

FORMAT = 1

Status: TypeAlias = Literal[
    "ok",
    "wrong",
    "error",  # It raised an exception.
    "crash",  # Its process died.
    "hang",  # It took longer than a case may.
    "failed",  # A test or a probe.
    "cut off",  # The run's time ended while it ran.
    "not run",
    "skipped",  # It does not apply to this machine.
    "absent",  # A peer that is not installed.
]
FAILURES: tuple[Status, ...] = "wrong", "error", "crash", "hang", "failed"


class Machine(TypedDict):
    gpu: str
    arch: str
    sms: int
    resident_clusters: list[int]
    """Of 1 to 8 CTAs, at one CTA an SM."""
    versions: dict[str, str]


class Time(TypedDict, total=False):
    median_us: float
    quartiles_us: list[float]
    samples: int
    tflops: float | None
    megahertz: float | None
    cycles: int | None
    name: str


class PeerResult(TypedDict, total=False):
    status: Status
    message: str
    error: float | None
    time: Time
    ratio: float


class PublishedTime(TypedDict):
    library: str
    us: float
    source: str


class Prediction(TypedDict, total=False):
    """The timing model's, summed over a case's launches."""

    us: float
    low: float
    high: float
    cycles: int
    ptx: list[str]
    """The code that it was made for, as in a `Result`."""
    refused: str
    """Why there is no time."""


class Predictions(TypedDict):
    """A file in kit/predicted."""

    gpu: str
    commit: str
    """That of the latest update."""
    cases: dict[str, Prediction]


class Result(TypedDict, total=False):
    part: str
    name: str
    status: Status
    message: str
    trace: str
    log: str
    error: float | None
    """None stands for infinity, which JSON lacks."""
    limit: float
    ptx: list[str]
    """Each kernel that was launched, as "name:hash"."""
    ours: Time
    peers: dict[str, PeerResult]
    peer: Time
    """The fastest of `peers`. Then `ours` is from the rounds that alternated with it."""
    peer_error: float | None
    ratio: float
    floor_us: float
    group: str
    published: PublishedTime
    predicted: Prediction
    profiles: Sequence[Mapping[str, object]]
    """Predicted and measured launches, as `truchet profile --json` gives them."""
    unit: str
    values: dict[str, float]


class Report(TypedDict):
    format: int
    emulated: bool
    commit: str
    date: str
    machine: Machine
    seconds: float
    results: list[Result]


class Job(NamedTuple):
    """One case, or in a sweep one variant of a case."""

    part: str
    family: str
    case: str
    variant: str = ""

    @property
    def name(self) -> str:
        return f"{self.family}: {self.case}" + (f" [{self.variant}]" if self.variant else "")


class Progress(NamedTuple):
    """What a job has found so far, and what it is about to do."""

    result: Result
    peer: str
    """The peer that runs next, and is to blame if the process hangs or dies."""
    extra_seconds: float
