"""The emulator gives the answers that an H200 gave to the probes of kit/probes.py.

Probes that no GPU has answered are checked against what they are meant to show, and for that
they would notice another answer.
"""

import ctypes
import re
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from probing import answers, catalog, chips, driver, tcgen05, verdict, workers
from probing.numbers import FORMATS
from probing.probe import Fault, Probe

ANSWERS = Path(__file__).parent / "Inputs/h200-answers.xz"
REFUSED = {"mbarrier init 1, complete 16, arrive 1, expect 16, arrive 1"}
SCRIPT = Path(catalog.__file__).parent.parent / "probes.py"
BLACKWELL = chips.find("sm_100a")


@pytest.fixture(scope="module")
def recorded():
    return answers.load(ANSWERS).answers


def list_disagreements(probes, expected):
    emulator = driver.open_emulator(chips.HOPPER)
    texts = {p.name: p.compare(expected[p.key], driver.run(emulator, p)) for p in probes}
    return [f"{name}: {text}" for name, text in texts.items() if text]


@pytest.mark.parametrize("topic", catalog.ANSWERED_TOPICS)
def test_emulator_agrees_with_the_hardware(recorded, topic):
    probes = list(catalog.TOPICS[topic]())
    assert [p.name for p in probes if p.key not in recorded] == [], "run kit/probes.py --save"
    assert list_disagreements([p for p in probes if p.name not in REFUSED], recorded) == []


def test_short_sums_of_fp8_have_every_bit_of_the_hardware(recorded):
    probes = pick(r"wgmma .*\.e\dm\d rounding", chips.HOPPER)
    assert len(probes) == 4
    for probe in probes:
        assert emulate(probe, "u1", chips.HOPPER).tobytes() == recorded[probe.key], probe.name


@pytest.mark.parametrize("name", sorted(REFUSED))
def test_a_misuse_is_refused(recorded, name):
    probe = catalog.get_probes(chips.HOPPER)[name]
    answer = driver.run(driver.open_emulator(chips.HOPPER), probe)
    assert probe.explain_refusal(recorded[probe.key], answer).startswith("refused as a misuse")
    assert "which expects 0" in answer.message


@pytest.mark.parametrize("name", ["ldmatrix.x4", "wgmma f32.bf16.bf16 rounding"])
def test_a_wrong_answer_is_noticed(recorded, name):
    probe = catalog.get_probes(chips.HOPPER)[name]
    changed = bytearray(recorded[probe.key])
    changed[2] ^= 1
    assert len(list_disagreements([probe], {probe.key: bytes(changed)})) == 1


def emulate(probe, dtype, chip=BLACKWELL):
    answer = driver.run(driver.open_emulator(chip), probe)
    assert not isinstance(answer, Fault), f"{probe.name}: {answer.message}"
    return np.frombuffer(answer, dtype)


def pick(pattern, chip=BLACKWELL):
    probes = [p for name, p in catalog.get_probes(chip).items() if re.search(pattern, name)]
    assert probes
    return probes


def run_script(*words):
    result = subprocess.run([sys.executable, SCRIPT, *words], capture_output=True, text=True)
    return result.returncode, (result.stdout + result.stderr).splitlines()


def test_no_two_probes_share_a_name():
    names = [probe.name for make_probes in catalog.TOPICS.values() for probe in make_probes()]
    assert len(names) == len(set(names))


@pytest.mark.parametrize("chip", chips.CHIPS, ids=lambda chip: chip.arch)
def test_a_chip_gets_only_the_instructions_that_it_has(chip):
    text = "".join(probe.body for probe in catalog.get_probes(chip).values())
    assert ("wgmma" in text) == (chip.arch == "sm_90a")
    assert ("add.f32.bf16" in text) == (chip.arch != "sm_90a")
    assert ("tcgen05" in text) == chip.arch.startswith("sm_10")


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a", "sm_103a", "sm_120a"])
def test_the_probes_assemble(arch):
    assert run_script("--assemble", "--arch", arch) == (0, [])


@pytest.mark.slow
@pytest.mark.parametrize("chip", chips.CHIPS, ids=lambda chip: chip.arch)
def test_the_emulator_runs_the_unanswered_probes(chip):
    emulator = driver.open_emulator(chip)
    probes = [p for make_probes in catalog.UNANSWERED_TOPICS.values() for p in make_probes()]
    results = {p.name: driver.run(emulator, p) for p in probes if p.needs in chip.features}
    faults = {name: answer for name, answer in results.items() if isinstance(answer, Fault)}
    assert {n: f for n, f in faults.items() if not catalog.get_probes(chip)[n].misuse} == {}


@pytest.mark.parametrize(
    ("case", "rows"),
    [
        (r"back, over the slice's end \(small", {0: 16, 1: 17, 2: 18}),
        (r"back, over the slice's end \(large", {0: 16, 1: 17, 2: 18}),
        ("back, inside", dict(enumerate(range(6, 14)))),
        ("back, beyond|back, to an empty|out of the map", {}),
        (r"nowhere.*\(small", {0: 29, 1: 30, 2: 31}),
        ("forward, over", {3: 5, 4: 6, 5: 7, 6: 8, 7: 9}),
        ("forward, by an index", dict(enumerate(range(10, 18)))),
        ("back, of rank 5", {0: 48, 1: 49, 2: 50}),
    ],
)
def test_a_sliding_map_copies_just_the_rows_of_the_slice(case, rows):
    """`rows` takes each row of the box that is copied to its row of the tensor."""
    row, column = np.ogrid[:8, :64]
    swizzled = 64 * row + (column ^ 8 * row)
    inside, targets = list(rows), list(rows.values())
    for probe in pick(f"sliding ({case})"):
        data, result = np.frombuffer(probe.input, np.uint16), emulate(probe, np.uint16)
        if probe.map.is_output:
            expected = np.full_like(result, 0xDDDD).reshape(-1, 72)
            expected[targets, :64] = data[swizzled][inside]
            np.testing.assert_array_equal(result, expected.ravel(), probe.name)
        else:
            expected = np.zeros((8, 64), np.uint16)
            expected[inside] = data.reshape(-1, 72)[targets, :64]
            np.testing.assert_array_equal(result[swizzled], expected, probe.name)


def test_an_encoding_does_not_depend_on_the_allocations_address():
    emulator = driver.open_emulator(chips.HOPPER)
    (probe,) = pick(r"encoding address \+ 128")
    first, second = driver.run(emulator, probe), driver.run(emulator, probe)
    assert first == second
    assert np.frombuffer(first, np.uint64)[0] == 128


def test_only_bit_85_is_cleared():
    class Ones:
        def call_driver(self, name, words):
            if name == "cuTensorMapEncodeTiled":
                ctypes.memset(words[0], 0xFF, 128)

    (probe,) = pick("encoding plain")
    answer = driver.run(Ones(), replace(probe, map=replace(probe.map, clears_bit_85=True)))
    assert int.from_bytes(answer, "little") == 2**1024 - 1 - 2**85


def test_bytes_expected_by_a_peer_hold_the_phase_open():
    for probe in pick("expect_tx.* at a peer"):
        assert emulate(probe, np.uint32).tolist() == [0, 0, 0, 1, 0, 1, 1, 1]
        local = replace(probe, body=probe.body.replace("%r8, %bar, 0", "%r8, %bar, 1"))
        assert driver.run(driver.open_emulator(BLACKWELL), local) != emulate(probe, "B").tobytes()


def test_warps_that_arrive_and_then_sync_let_themselves_through():
    for probe in pick("bar.arrive then bar.sync by"):
        assert emulate(probe, np.uint32).tolist() == list(reversed(range(probe.threads)))
    (turns,) = pick("bar.arrive then bar.sync to start taking turns")
    expected = np.arange(256)[:, None] // 128 + 2 * np.arange(4)
    np.testing.assert_array_equal(emulate(turns, np.uint32).ravel(), expected.ravel())


@pytest.mark.parametrize("width", [256, 128])
def test_the_16_lane_shapes_are_those_of_an_mma_fragment(width):
    """A quad has `width` bits of a lane, and then the same columns eight lanes on."""
    words = width // 128
    for load in pick(rf"tcgen05.ld.16x{width}b"):
        repeats, lane, column = map(int, re.findall(r"(?:\.x|lane |column )(\d+)", load.name))
        warp, quad, member, repeat, half, word = np.ogrid[:4, :8, :4, :repeats, :2, :words]
        lanes = 32 * warp + lane + quad + 8 * half
        columns = column + (4 * repeat + member) * words + word
        places = (lanes << 16 | columns).ravel()
        np.testing.assert_array_equal(emulate(load, np.uint32), places, load.name)

        store = catalog.get_probes(BLACKWELL)[load.name.replace(".ld.", ".st.")]
        expected = np.frombuffer(store.input, np.uint32).reshape(128, -1).copy()
        thread, index = np.divmod(np.arange(len(places)), len(places) // 128)
        expected[places >> 16, places & 0xFFFF] = 2**31 + 256 * thread + index
        np.testing.assert_array_equal(emulate(store, np.uint32), expected.ravel(), store.name)


@pytest.mark.parametrize(("ctas", "m"), [(1, 64), (1, 128), (2, 128), (2, 256)])
def test_an_mma_probe_computes_the_product(ctas, m):
    probe = tcgen05.multiply(tcgen05.Mma(ctas, m))
    parts = np.frombuffer(probe.input, np.uint8).reshape(ctas, -1)
    shared, memory = np.hsplit(parts, [tcgen05.OPERAND_BYTES])
    row, k = np.ogrid[: tcgen05.OPERAND_BYTES // 128, 48:64]
    values = FORMATS["bf16"].decode(shared.tobytes()).reshape(ctas, -1)
    rows = values[:, 64 * row + (k ^ row % 8 * 8)]
    b = rows[:, tcgen05.B_START // 128 :][:, : 32 // ctas].reshape(32, 16)
    product = rows[:, : m // ctas] @ b.T

    expected = memory.copy().view(np.float32).reshape(ctas, 128, -1)
    if m == 64:
        expected[:, np.arange(128) % 32 < 16, :32] += product
    elif m // ctas == 64:
        expected[:, :, :16] += np.concatenate(np.split(product, 2, axis=2), axis=1)
    else:
        expected[:, :, :32] += product
    np.testing.assert_array_equal(emulate(probe, np.float32), expected.ravel())


def test_every_option_of_an_mma_changes_the_answer():
    results = [emulate(probe, np.uint8).tobytes() for probe in pick("tcgen05.mma")]
    assert len(set(results)) == len(results)


def test_a_pair_loads_a_box_each():
    (probe,) = pick("for a pair")
    rows = np.frombuffer(probe.input, np.uint16).reshape(16, -1)[:, :64]
    np.testing.assert_array_equal(np.sort(emulate(probe, np.uint16).reshape(16, -1)), rows)


@pytest.mark.parametrize("type", ["f16", "bf16"])
def test_a_mixed_sum_widens_its_first_operand(type):
    (probe,) = pick(rf"^add\.f32\.{type}")
    narrow, wide = probe.input[:512], np.frombuffer(probe.input[512:], np.float32)
    with np.errstate(all="ignore"):
        expected = FORMATS[type].decode(narrow).astype(np.float32) + wide
    np.testing.assert_array_equal(emulate(probe, np.float32), expected)


def test_a_vector_reduction_adds_every_element():
    for probe in pick(r"^red.*\.v.\.f32"):
        terms = np.frombuffer(probe.input + probe.output, np.float32).reshape(2, -1)
        ordinary = ((abs(terms) > 1e-30) & (abs(terms) < 1e30)).all(axis=0)
        result = emulate(probe, np.float32)
        np.testing.assert_array_equal(result[ordinary], terms[:, ordinary].sum(axis=0))


HANGS = Probe("hangs", "", bytes(1234), bytes(4))


class HangingDevice:
    """The emulator, but that the wait for `HANGS` never ends."""

    arch = chips.HOPPER.arch

    def __init__(self):
        self.emulator = driver.open_emulator(chips.HOPPER)
        self.hangs = False

    def call_driver(self, name, words):
        self.hangs |= name == "cuMemAlloc" and words[1] == len(HANGS.input)
        if self.hangs and name == "cuCtxSynchronize":
            time.sleep(1000)
        self.emulator.call_driver(name, words)


@pytest.mark.slow
def test_a_hang_or_a_fault_loses_no_other_probe(recorded):
    first, second, third = pick("^ldmatrix.x.$")
    faults = Probe("faults", "trap;", b"", bytes(4))
    probes = [first, HANGS, second, faults, third]
    results = workers.run_all(probes, HangingDevice, faults_spoil=True, processes=1).answers
    assert results.pop(HANGS.key) == Fault("no answer in 2 s")
    assert results.pop(faults.key).is_reported
    assert results == {probe.key: recorded[probe.key] for probe in (first, second, third)}


@pytest.mark.slow
def test_a_probe_that_the_deadline_cuts_off_has_no_answer(monkeypatch):
    monkeypatch.setattr(workers, "KERNEL_SECONDS", 1000)
    probes, deadline = [HANGS, *pick("^ldmatrix.x1$")], time.monotonic() + 3
    outcome = workers.run_all(
        probes, HangingDevice, faults_spoil=True, processes=1, deadline=deadline
    )
    assert outcome == workers.Outcome()


def test_what_is_not_run_counts_neither_way():
    encoding, same, other, half, none = *pick("encoding plain"), *pick("^ldmatrix")[:4]
    expected = dict.fromkeys((encoding.key, same.key, other.key, half.key), bytes(4))
    actual = {encoding.key: b"else", same.key: bytes(4), other.key: b"else"}
    result = verdict.judge([encoding, same, other, half, none], expected, actual)
    summary = "the emulator agrees with it on 1 of 3; 2 not run"
    assert result.summarize("it") == summary


@pytest.mark.slow
def test_saved_answers_replay_on_their_own_chip(tmp_path):
    only = "encoding plain|tcgen05.ld.16x256b.x1 "
    status, lines = run_script("--emulate", "--arch", "sm_100a", "--save", tmp_path, "--only", only)
    assert status == 0
    assert lines[-1].endswith("on 3 of 3")
    assert [path.name for path in tmp_path.iterdir()] == ["answers.xz"]
    assert run_script("--replay", tmp_path / "answers.xz") == (0, lines)


@pytest.mark.slow
def test_running_out_of_time_is_no_failure(tmp_path):
    status, lines = run_script("--emulate", "--seconds", "0", "--save", tmp_path)
    assert status == 0
    assert lines[-1].endswith(f"on 0 of 0; {len(catalog.get_probes(chips.HOPPER))} not run")
    assert answers.load(tmp_path / "answers.xz").answers == {}


def test_an_unknown_chip_is_an_error():
    status, lines = run_script("--emulate", "--arch", "sm_80")
    assert status == 2
    assert lines[0].startswith("error: there are no probes for sm_80")
