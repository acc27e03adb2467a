"""The kit's microbenchmarks. No test can time them, so these judge their results and their SASS."""

import dataclasses
import json
import re
import subprocess
import sys

import numpy as np
import pytest
import rates
import torch
import truchet as tr
from measuring import arithmetic, l2_bandwidth, stamps, streams, sustained_clock, tma_latency
from measuring.measurement import Machine, Measurement, WrongError, find_target

ARCHS = ("sm_90a", "sm_100a")
MMA = {"sm_90a": "HGMMA.64x256x16.F32.BF16", "sm_100a": "UTCHMMA"}
INSTRUCTIONS = {instruction.name: instruction for instruction in arithmetic.INSTRUCTIONS}


def get_machine(arch, sms=2, emulated=True):
    return Machine(find_target(arch), sms, emulated)


def run_rates(capsys, *words, status=0):
    assert rates.main(["--emulate", *words]) == status
    return {line["name"]: line for line in map(json.loads, capsys.readouterr().out.splitlines())}


# The command.


@pytest.mark.slow
@pytest.mark.parametrize("arch", ARCHS)
def test_every_measurement_passes_the_strict_checker(root, tmp_path, arch):
    words = [sys.executable, root / "kit/rates.py", "--emulate", "--arch", arch]
    child = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert child.returncode == 0, child.stdout + child.stderr
    lines = [json.loads(line) for line in child.stdout.splitlines()]
    expected = rates.get_measurements(get_machine(arch))
    assert [(x["name"], x["unit"]) for x in lines] == [(x.name, x.unit) for x in expected]
    assert all(line["status"] == "ok" and line["values"] for line in lines)
    assert list(tmp_path.iterdir()) == []


def test_what_does_not_apply_is_left_out(capsys):
    lines = run_rates(capsys, "--arch", "sm_120a", "--only", "under|duration|L2 bandwidth$")
    assert list(lines) == ["L2 bandwidth"]


def test_a_failure_loses_no_other_measurement(capsys, monkeypatch):
    def wrong(machine):
        raise WrongError("off by one")

    runs = {"raises": lambda machine: 1 / 0, "wrong": wrong, "right": lambda machine: {"x": 2.0}}
    measurements = [Measurement(name, "cycles", run) for name, run in runs.items()]
    monkeypatch.setattr(rates, "get_measurements", lambda machine: measurements)
    lines = run_rates(capsys, status=1).values()
    assert [(x["status"], x["values"], x.get("message")) for x in lines] == [
        ("error", {}, "ZeroDivisionError: division by zero"),
        ("wrong", {}, "off by one"),
        ("ok", {"x": 2.0}, None),
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [(["--only", "("], "no regular expression"), (["--arch", "sm_80"], "no architecture")],
)
def test_bad_options_are_refused(capsys, words, message):
    with pytest.raises(SystemExit, match="2"):
        rates.main(["--emulate", *words])
    assert message in capsys.readouterr().err


# The checks of results.


@pytest.mark.parametrize("name", INSTRUCTIONS)
def test_a_chain_that_does_nothing_is_wrong(name):
    idle = dataclasses.replace(INSTRUCTIONS[name], forms=("mov.b32 $0, $1;",))
    with tr.emulate(check=False), pytest.raises(WrongError, match=f"the chains of {name}"):
        arithmetic.run(get_machine("sm_90a"), idle, "shared", 1, 0)


def test_a_loop_that_the_other_role_does_not_cover_is_wrong():
    timed = arithmetic.Loop(1000, 2000)
    timed.check_covered_by(arithmetic.Loop(1010, 9000))
    with pytest.raises(WrongError, match="only 90%"):
        timed.check_covered_by(arithmetic.Loop(0, 1900))


@pytest.mark.parametrize(
    ("readings", "message"),
    [([[5, 7], [0, 0]], "did not read"), ([[5, 7], [5, 8]], "did not advance")],
)
def test_missing_stamps_are_wrong(readings, message):
    with pytest.raises(WrongError, match=message):
        stamps.read(torch.tensor(readings))


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize(("in_flight", "loads"), [(1, 0), (1, 5), (3, 7), (8, 19)])
def test_a_stream_goes_round_its_buffers(arch, in_flight, loads):
    traffic = streams.Traffic(1024, in_flight, loads, span=4, firsts=(0, 4), places=(0, 3))
    with tr.emulate(arch, sms=2, strict=True, seed=in_flight):
        streams.run(get_machine(arch), traffic, cached=False)


# The settings and the arithmetic of a GPU's run.


@pytest.mark.parametrize("sms", [132, 148])
def test_the_full_sizes_stay_in_or_out_of_l2(sms):
    machine = get_machine("sm_90a", sms, emulated=False)
    cached = [l2_bandwidth.plan(machine, count, False) for count in (*l2_bandwidth.SHARERS, sms)]
    for kib in tma_latency.TILE_KIB:
        cached.append(tma_latency.plan(machine, kib * 1024, 4, sms, cached=True))
        for in_flight in tma_latency.IN_FLIGHT:
            traffic = tma_latency.plan(machine, kib * 1024, in_flight, sms, cached=False)
            assert traffic.loads % in_flight == 0
            assert traffic.loads + in_flight <= traffic.span == traffic.firsts[1]
    for traffic in cached:
        assert traffic.span.bit_count() == 1
        assert 16 <= (max(traffic.firsts) + traffic.span) * traffic.tile_bytes / 2**20 <= 20
        assert len(set(zip(traffic.firsts, traffic.places, strict=True))) == sms


def test_rates_are_taken_over_each_interval():
    # 2000 MHz for a millisecond, and then 1500 MHz for four.
    history = sustained_clock.History(np.array([0, 1, 5.0]), np.array([0, 2e6, 8e6]), np.zeros(3))
    assert history.get_rates(history.cycles / 1e6) == pytest.approx(
        {
            "0 to 0.1 ms": 2000,
            "0.1 to 0.3 ms": 2000,
            "0.3 to 1 ms": 2000,
            "1 to 3 ms": 1500,
            "3 to 10 ms": 1500,
        }
    )
    assert sum(sustained_clock.plan_rounds(64_000)) == 64_000


# The machine code.


class Captured(Exception):
    pass


def compile_launch(monkeypatch, arch, module, name, launch):
    """Compiles the kernel that `launch` starts, with its arguments but the real clocks."""
    kernel = getattr(module, name)

    def capture(*arguments, **constants):
        raise Captured(kernel.compile(*arguments, **constants))

    monkeypatch.setattr(module, name, capture)
    with tr.emulate(arch), pytest.raises(Captured) as captured:
        launch(get_machine(arch))
    (compiled,) = captured.value.args
    assembly = compiled._assess()
    assert [note for note in assembly["notes"] if note["code"].startswith("C75")] == []
    assert [entry["stack_bytes"] for entry in assembly["entries"]] == [0]
    return compiled


def list_timed_code(compiled):
    """The labels and instructions between each pair of reads of the cycle counter."""
    found = re.findall(r"^(\.L\w+):|/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;", compiled.sass, re.MULTILINE)
    lines = [label or instruction for label, instruction in found]
    reads = [index for index, line in enumerate(lines) if "SR_CLOCKLO" in line]
    return [lines[start + 1 : stop] for start, stop in zip(reads[::2], reads[1::2], strict=True)]


def list_loops(code):
    """The bodies of the loops, in the order of their ends."""
    for index, line in enumerate(code):
        target = re.search(r"BRA.*`\((\.L\w+)\)", line)
        if target and target[1] in code[:index]:
            yield code[code.index(target[1]) + 1 : index + 1]


def count(code, opcode):
    return sum(bool(re.match(rf"(@\S+ )?{re.escape(opcode)}\b", line)) for line in code)


def get_trips_in(loop):
    """How many times ptxas has unrolled a loop, by the step of the counter that its end tests."""
    predicate = re.search(r"U?P\d", loop[-1])[0]
    *_, test = (line for line in loop if re.match(rf"U?ISETP\S* {predicate},", line))
    steps = (re.match(r"UIADD3 (UR\d+), (?:UPT, )*\1, 0x(\w+), URZ", line) for line in loop)
    (step,) = (found[2] for found in steps if found and f" {found[1]}," in test)
    return int(step, 16)


def get_shortest_dependence(code):
    """The fewest instructions from one that writes a register to the next that reads it."""
    written, distances = {}, []
    for index, line in enumerate(code):
        result, *sources = re.findall(r"\bR\d+", line)
        distances += [index - written[source] for source in sources if source in written]
        written[result] = index
    return min(distances)


def assert_nothing_waits_between(loop):
    assert [line for line in loop if re.search(r"DEPBAR|SYNCS|\bBAR\b|UTCBAR|LDG|STG", line)] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", INSTRUCTIONS)
@pytest.mark.parametrize(
    ("arch", "a_in"), [("sm_90a", "shared"), ("sm_90a", "registers"), ("sm_100a", "shared")]
)
def test_the_contending_loops_hold_what_is_counted(monkeypatch, arch, a_in, name):
    def launch(machine):
        arithmetic.run(machine, INSTRUCTIONS[name], a_in, 1, 1)

    compiled = compile_launch(monkeypatch, arch, arithmetic, "contend", launch)
    chains, mmas = sorted(list_timed_code(compiled), key=lambda code: count(code, MMA[arch]))

    (loop,) = list_loops(chains)
    measured = [line for line in loop if line.startswith(name)]
    assert get_trips_in(loop) == 1
    assert len(measured) == count(loop, name) == arithmetic.CHAINS * arithmetic.STEPS
    assert len(loop) - len(measured) == 3  # The counter, its test and the branch.
    assert get_shortest_dependence(measured) >= arithmetic.CHAINS // 2
    assert len(chains) - len(loop) < 50

    (loop,) = list_loops(mmas)
    assert count(loop, MMA[arch]) == get_trips_in(loop) * arithmetic.MMAS_A_TRIP
    assert_nothing_waits_between(loop)
    if arch == "sm_90a":
        first_operands = {line.split(", ")[1][0] for line in loop if line.startswith("HGMMA")}
        assert first_operands == {"R" if a_in == "registers" else "g"}
    assert_ends_by_waiting(mmas, arch)


def assert_ends_by_waiting(code, arch):
    last_mma = max(index for index, line in enumerate(code) if MMA[arch] in line)
    wait = "WARPGROUP.DEPBAR.LE gsb0, 0x0" if arch == "sm_90a" else "SYNCS.PHASECHK"
    assert count(code[last_mma:], wait) == 1


@pytest.mark.slow
@pytest.mark.parametrize("kib", tma_latency.TILE_KIB)
@pytest.mark.parametrize("arch", ARCHS)
def test_a_stream_makes_one_load_and_one_wait_a_trip(monkeypatch, arch, kib):
    def launch(machine):
        streams.run(machine, tma_latency.plan(machine, kib * 1024, 1, 2, cached=True), cached=True)

    (code,) = list_timed_code(compile_launch(monkeypatch, arch, streams, "stream", launch))
    (loop,) = list_loops(code)
    assert get_trips_in(loop) == 1
    assert count(code, "UTMALDG") == count(loop, "UTMALDG") == 1
    assert count(code, "SYNCS.PHASECHK") == count(loop, "SYNCS.PHASECHK") == 1
    assert len(loop) < 32


@pytest.mark.slow
@pytest.mark.parametrize("arch", ARCHS)
def test_the_sustained_load_never_waits_within_a_sum(monkeypatch, arch):
    def launch(machine):
        sustained_clock.run(machine, [1], 2)

    compiled = compile_launch(monkeypatch, arch, sustained_clock, "sustain", launch)
    (code,) = list_timed_code(compiled)
    repeats, sums = list_loops(code)
    mmas = sustained_clock.DEPTH // 16
    assert get_trips_in(repeats) == 1
    assert (count(repeats, MMA[arch]), count(sums, MMA[arch])) == (mmas, 2 * mmas)
    assert_nothing_waits_between(repeats)
    assert_ends_by_waiting(code, arch)
