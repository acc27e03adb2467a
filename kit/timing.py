"""Times the device's work alone.

Two events round a call also measure the host, whenever the device has to wait for the call's
launches. So the device is kept busy until the whole call is in its queue, and a sample counts
only if the first event had not been reached by then.
"""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import torch
from records import Time
from stamps import allocate_stamps, get_megahertz, stamp

L2_FLUSH_BYTES = 256 << 20
SECONDS_TO_TIME = 0.3
WARM_UP_ROUNDS = 3
FEWEST_ROUNDS = 7
MOST_ROUNDS = 200
SHORTEST_HOLD_US = 100
LONGEST_HOLD_US = 100_000
TOP_MEGAHERTZ = 2000


class WaitsForDeviceError(Exception):
    """The call synchronizes, so that its device time cannot be told from its host time."""


class Span(Protocol):
    """Two events in a stream."""

    def close(self) -> None: ...

    def has_begun(self) -> bool:
        """Whether the device has reached the first event."""

    def measure(self) -> float:
        """Waits for the second event, and returns the microseconds between the two."""


class Stream(Protocol):
    device: str
    sms: int

    def prepare(self, hold_us: float) -> None:
        """Keeps the device busy for about so long, and then empties L2."""

    def open_span(self) -> Span: ...


class GpuSpan:
    def __init__(self) -> None:
        self._start = torch.cuda.Event(enable_timing=True)
        self._end = torch.cuda.Event(enable_timing=True)
        self._start.record()

    def close(self) -> None:
        self._end.record()

    def has_begun(self) -> bool:
        return bool(self._start.query())

    def measure(self) -> float:
        self._end.synchronize()
        return 1000 * float(self._start.elapsed_time(self._end))


class GpuStream:
    device = "cuda"

    def __init__(self, sms: int) -> None:
        self.sms = sms
        self._flush = torch.empty(L2_FLUSH_BYTES, dtype=torch.uint8, device="cuda")

    def prepare(self, hold_us: float) -> None:
        if hold_us:
            torch.cuda._sleep(int(hold_us * TOP_MEGAHERTZ))
        self._flush.zero_()

    def open_span(self) -> Span:
        return GpuSpan()


class HostSpan:
    def __init__(self) -> None:
        self._start = time.perf_counter()

    def close(self) -> None:
        self._end = time.perf_counter()

    def has_begun(self) -> bool:
        return False

    def measure(self) -> float:
        return 1e6 * (self._end - self._start)


class EmulatorStream:
    """The emulator works on the host, so these are the host's times."""

    device = "cpu"

    def __init__(self, sms: int) -> None:
        self.sms = sms

    def prepare(self, hold_us: float) -> None:
        """The emulator has no queue and no L2."""

    def open_span(self) -> Span:
        return HostSpan()


class _Sample(NamedTuple):
    span: Span
    stamps: torch.Tensor


class Timer:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._hold_us = 0

    def compare(self, calls: Sequence[Callable[[], object]], flops: float = 0) -> list[Time]:
        """The calls alternate, so that a drifting clock reaches them all."""
        self._hold_us = 0
        if self._stream.device == "cpu":
            return self.sample(calls, 2, flops)
        round_us = sum(side["median_us"] for side in self.sample(calls, WARM_UP_ROUNDS))
        rounds = round(1e6 * SECONDS_TO_TIME / (round_us + len(calls) * self._hold_us))
        return self.sample(calls, min(MOST_ROUNDS, max(FEWEST_ROUNDS, rounds)), flops)

    def sample(
        self, calls: Sequence[Callable[[], object]], rounds: int, flops: float = 0
    ) -> list[Time]:
        stream = self._stream
        room = iter(allocate_stamps(rounds * len(calls), stream.sms, stream.device))
        sides = [(call, list[_Sample]()) for call in calls]
        for index in range(rounds):
            for call, samples in reversed(sides) if index % 2 else sides:
                samples.append(self._enqueue(call, next(room)))
        return [self._summarize(samples, flops) for _, samples in sides]

    def _enqueue(self, call: Callable[[], object], stamps: torch.Tensor) -> _Sample:
        before, after = stamps
        while self._hold_us <= LONGEST_HOLD_US:
            self._stream.prepare(self._hold_us)
            stamp(before)
            span = self._stream.open_span()
            call()
            span.close()
            stamp(after)
            if not span.has_begun():
                return _Sample(span, stamps)
            self._hold_us = max(SHORTEST_HOLD_US, 2 * self._hold_us)
        raise WaitsForDeviceError("the call waits for the device, so its host time would count")

    def _summarize(self, samples: Sequence[_Sample], flops: float) -> Time:
        spans = [sample.span.measure() for sample in samples]
        low, median, high = statistics.quantiles(spans, method="inclusive")
        megahertz = get_megahertz(torch.stack([sample.stamps for sample in samples]).cpu())
        return {
            "median_us": median,
            "quartiles_us": [low, high],
            "samples": len(samples),
            "tflops": flops / median / 1e6 if flops else None,
            "megahertz": megahertz,
            "cycles": round(median * megahertz) if megahertz else None,
        }
