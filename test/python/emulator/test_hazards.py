"""Faults that real kernels shipped with are reported at their lines; their mended twins pass."""

import json
import re
from dataclasses import dataclass

import numpy as np
import nvcc
import pytest


@dataclass
class Hazard:
    entry: str
    threads: int
    trips: int
    result: object
    """What the mended kernel leaves at the start of its output."""
    message: str
    marks: str
    """Comments in the source. Given `a|b c`, the report must name a or b, and c."""
    fault: int = 1
    source: str = "f16[64,1024]=1"


HAZARDS = [
    Hazard("storeThenMma", 128, 0, 16, "missing proxy fence", "storeThenMma fill"),
    Hazard("fenceInLoop", 128, 0, 0, "missing proxy fence", "fenceInLoop zeroState"),
    Hazard("readThenRefill", 288, 5, 5, "missing proxy fence", "refill readThenRefill"),
    Hazard("arrivalCount", 288, 5, 5, "phase|race", "arrivalCount|refill"),
    Hazard("arrivalCount", 288, 5, 5, r"(?s)deadlock.*1 (more )?arrival", "producerWait", fault=3),
    Hazard("bytesWithoutArrival", 64, 0, 1, r"(?s)deadlock.*arrival", "bytesWithoutArrival"),
    Hazard(
        "bytesOfBox",
        64,
        3,
        3,
        "2048 bytes.*1024",
        "bytesOfBox expectBox",
        source="tensormap:16x64:0:f16[8,192]=1",
    ),
    Hazard(
        "phaseRestarts",
        288,
        3,
        6,
        "phase|race|deadlock",
        "phaseRestarts|readStale|releaseStale|producerWait|refill|producerArrive",
    ),
    Hazard(
        "ringParityOnOneBarrier",
        160,
        7,
        112,
        "phase|race|deadlock",
        "ringParityOnOneBarrier|loadEarly",
    ),
    Hazard("missedPhase", 288, 3, 3, "phase", "missedPhase"),
    Hazard("barrierEnteredTwice", 160, 4, 4, "barrier 1", "barrierEnteredTwice arriveEarly"),
    Hazard(
        "oneLanePublishes", 64, 0, 1, r"(?s)data race.*lanes 1-31", "oneLanePublishes storeByLane"
    ),
    Hazard("releaseDuringMma", 288, 5, 80, "data race", "refill releaseDuringMma"),
    Hazard("releaseDuringMma", 288, 5, 80, "data race", "refill releaseDuringMma", fault=2),
    Hazard("otherWarpgroupsMma", 256, 2, 32, "data race", "fill otherWarpgroupsMma"),
    Hazard("operandRewritten", 128, 3, 96, "register", "operandRewritten holdOperand"),
    Hazard("storeSourceReused", 32, 3, 1, "data race", "storeSourceReused storeBuffer"),
    Hazard("peerHasLeft", 32, 0, 1, "exit", "peerHasLeft"),
    Hazard("peerHasLeft", 32, 0, 1, "started|initialized", "peerHasLeft", fault=2),
    Hazard("registersNeverFreed", 512, 0, 1, r"(?s)deadlock.*registers", "registersNeverFreed"),
    Hazard(
        "misalignedSwizzle",
        512,
        0,
        np.arange(32),
        "1024",
        "misalignedSwizzle",
        source="tensormap:8x64:128:count.npy",
    ),
    Hazard("offsetWraps", 32, 1, 1, r"(?s)out of bounds.*64 bits", "offsetWraps"),
    Hazard("raggedTail", 128, 0, 8, "uninitialized", "raggedTail multiplyTail"),
]
BY_ENTRY = {hazard.entry: hazard for hazard in HAZARDS}
each_seed = pytest.mark.parametrize("seed", [0, 1, 2])


@pytest.fixture
def check(command, tmp_path):
    """Runs a hazard's kernel, and returns the process and the output."""
    np.save(tmp_path / "count.npy", np.arange(512, dtype=np.float16).reshape(8, 64))

    def run(hazard, fault, *options, trips=None, status=0, verb="check", flag="-lineinfo"):
        trips = hazard.trips if trips is None else trips
        arguments = [f"in={hazard.source}", "out=f32[512]=0", f"fault={fault}", f"trips={trips}"]
        kernel = f"{nvcc.build_ptx('hazards.cu', '-O3', flag)}:{hazard.entry}"
        words = [
            f"--block={hazard.threads}",
            "--save=out=out.npy",
            *(f"--arg={a}" for a in arguments),
        ]
        result = command(verb, kernel, *words, *options, status=status)
        return result if status else np.load(tmp_path / "out.npy")

    return run


@each_seed
@pytest.mark.parametrize("hazard", HAZARDS, ids=lambda hazard: f"{hazard.entry}{hazard.fault}")
def test_fault_is_reported_at_its_lines(check, hazard, seed):
    result = check(hazard, hazard.fault, "--strict", "--json", f"--seed={seed}", status=1)
    assert len(json.loads(result.stdout)["findings"]) == 1, result.stderr
    assert re.search(hazard.message, result.stderr), result.stderr
    named = {int(line) for line in re.findall(r"hazards\.cu:(\d+):", result.stderr)}
    for group in hazard.marks.split():
        lines = {nvcc.find_line("hazards.cu", mark) for mark in group.split("|")}
        assert named & lines, f"no line of {group} in\n{result.stderr}"


@each_seed
@pytest.mark.parametrize("entry", BY_ENTRY)
def test_mended_kernel_is_silent_and_right(check, entry, seed):
    out = check(BY_ENTRY[entry], 0, "--strict", f"--seed={seed}")
    np.testing.assert_array_equal(out[:32], BY_ENTRY[entry].result)


@pytest.mark.parametrize(
    ("entry", "trips", "result"), [("fenceInLoop", 1, 1), ("phaseRestarts", 4, 8)]
)
def test_fault_is_harmless_at_other_trip_counts(check, entry, trips, result):
    np.testing.assert_array_equal(check(BY_ENTRY[entry], 1, "--strict", trips=trips)[:32], result)


@pytest.mark.parametrize("entry", BY_ENTRY)
def test_debug_build_gets_the_same_verdicts(check, entry):
    hazard = BY_ENTRY[entry]
    np.testing.assert_array_equal(check(hazard, 0, "--strict", flag="-G")[:32], hazard.result)
    # A debug build's wgmmas hold no registers.
    status = int(entry != "operandRewritten")
    check(hazard, hazard.fault, "--strict", flag="-G", status=status)


def test_misaligned_swizzle_permutes_as_the_hardware_does(check):
    out = check(BY_ENTRY["misalignedSwizzle"], 1, "--emulate", verb="run")
    row, column = np.divmod(np.arange(512), 64)
    np.testing.assert_array_equal(out, 64 * row + (column ^ 8 * row ^ 8 * ((row + 1) % 8)))


def test_zero_times_unwritten_memory_is_nan(check):
    assert np.isnan(check(BY_ENTRY["raggedTail"], 1, "--emulate", verb="run")[:128]).all()
