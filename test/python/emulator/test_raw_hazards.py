"""Hazards written in the raw layer are reported at their lines of Python, by the author's names."""

import re
from pathlib import Path

import numpy as np
import pytest
import truchet as tr
from truchet import raw

TILE = 64 * 64 * 2


@tr.kernel
def ring(a: tr.Tensor, c: tr.Tensor, *, trips=5, tiles=1, fault=None):
    """Two warpgroups square a stream of tiles, which one warp brings through two stages."""
    a, c = a.tiled(64, 64), c.tiled(64, 64)
    first, second = tr.shared(a.tile), tr.shared(a.tile)
    full = raw.mbarriers(2, arrivals=1)
    empty = raw.mbarriers(2, arrivals={"too few": 1, "too many": 3}.get(fault, 2))
    steps = [
        (k if fault == "phase restarts" else tile * trips + k)
        for tile in range(tiles)
        for k in range(trips)
    ]

    with tr.role("load", warps=1, manual=True):
        for step in steps:
            empty[step % 2].wait(1 - step // 2 % 2)  # wait-empty
            full[step % 2].expect(TILE)  # expect
            if fault != "no arrival":
                full[step % 2].arrive("role")  # announce
            raw.copy(a[0, 0], (first, second)[step % 2], full[step % 2])  # refill

    with tr.role("math", warps=4, copies=2, manual=True) as me:
        acc = tr.accumulator(tr.f32, (64, 64))
        for step in steps:
            stage = (first, second)[step % 2]
            full[step % 2].wait(step // 2 % 2)  # wait-full
            tr.mma(stage, stage.T, acc)  # mma
            raw.wait("mma", pending=int(fault == "early release"))
            empty[step % 2].arrive("warpgroup")  # release
        raw.wait("mma")
        tr.copy(acc[:], c[me, 0])


@tr.kernel
def publish(a: tr.Tensor, c: tr.Tensor, *, fault=None):
    values = tr.shared(tr.tile(tr.f32, 32))
    ready = raw.mbarriers(1, arrivals=1)

    with tr.role("write", warps=1, manual=True):
        raw.store(1.0, values[raw.thread_id()])  # write
        raw.fence_proxy()
        if not fault:
            raw.sync("warp")
        ready[0].arrive("warp")

    with tr.role("read", warps=1, manual=True):
        ready[0].wait(0)
        tr.copy(tr.load(values), c[0, :32])  # read


@tr.kernel
def stream(a: tr.Tensor, c: tr.Tensor, *, fault=None):
    c = c.tiled(64, 64)
    buffer = tr.shared(c.tile)

    with tr.role("copy", warps=4, manual=True):
        for m in range(2):
            tr.copy(tr.full((64, 64), 2.0, tr.f32), buffer)  # overwrite
            raw.fence_proxy()
            raw.sync()
            tr.copy(buffer, c[m, 0])  # store
            raw.wait("store_source", pending=1 if fault else 0)
            raw.sync()
        raw.wait("store")


def run(kernel, seed=0, **parameters):
    c = np.zeros((128, 64), np.float32)
    with tr.emulate(strict=True, seed=seed):
        kernel(np.ones((64, 64), np.float16), c, **parameters)
    return c


def find_lines(marks):
    lines = enumerate(Path(__file__).read_text().splitlines(), 1)
    return {number for number, line in lines if line.partition("  # ")[2] in marks.split("|")}


@pytest.mark.parametrize(
    ("kernel", "parameters", "message", "marks"),
    [
        (ring, {"fault": "too few"}, "empty|first|second", "release|refill"),
        (ring, {"fault": "too many"}, r"(?s)deadlock.*empty\[0\]", "wait-empty"),
        (ring, {"fault": "no arrival"}, r"full\[0\]", "wait-full"),
        (
            ring,
            {"fault": "phase restarts", "trips": 3, "tiles": 2},
            "full|empty|first|second",
            "wait-empty|wait-full|release|refill|expect|announce|mma",
        ),
        (ring, {"fault": "early release"}, "data race.*'first'", "refill mma"),
        (publish, {"fault": "no warp sync"}, r"(?s)data race.*'values'.*lanes 1-31", "read write"),
        (stream, {"fault": "source reused"}, "data race.*'buffer'", "overwrite store"),
    ],
    ids=lambda value: value["fault"] if isinstance(value, dict) else "",
)
def test_fault_is_reported(kernel, parameters, message, marks):
    with pytest.raises(tr.CheckError, match=message) as caught:
        run(kernel, **parameters)
    named = {int(line) for line in re.findall(r"test_raw_hazards\.py:(\d+):", str(caught.value))}
    assert all(named & find_lines(group) for group in marks.split()), caught.value


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(
    ("kernel", "parameters", "result"),
    [
        (ring, {}, 5 * 64),
        (ring, {"trips": 3, "tiles": 2}, 6 * 64),
        (ring, {"trips": 4, "tiles": 2, "fault": "phase restarts"}, 8 * 64),
        (publish, {}, 1),
        (stream, {}, 2),
    ],
)
def test_correct_kernel_is_silent_and_right(kernel, parameters, result, seed):
    np.testing.assert_array_equal(run(kernel, seed, **parameters)[0, :32], result)
