"""The emulator gives the answers that an H200 gave to the probes of kit/probes.py."""

from pathlib import Path

import pytest
from probing import answers, catalog, driver

ANSWERS = Path(__file__).parent / "Inputs/h200-answers.xz"
REFUSED = {"mbarrier init 1, complete 16, arrive 1, expect 16, arrive 1"}


@pytest.fixture(scope="module")
def recorded():
    return answers.load(ANSWERS)[1]


def list_disagreements(probes, expected):
    emulator = driver.open_emulator()
    texts = {p.name: p.compare(expected[p.key], driver.run(emulator, p)) for p in probes}
    return [f"{name}: {text}" for name, text in texts.items() if text]


@pytest.mark.parametrize("topic", catalog.TOPICS)
def test_emulator_agrees_with_the_hardware(recorded, topic):
    probes = list(catalog.TOPICS[topic].make_probes())
    assert [p.name for p in probes if p.key not in recorded] == [], "run kit/probes.py --save"
    assert list_disagreements([p for p in probes if p.name not in REFUSED], recorded) == []


@pytest.mark.parametrize("name", sorted(REFUSED))
def test_a_misuse_is_refused(recorded, name):
    probe = catalog.get_probes()[name]
    answer = driver.run(driver.open_emulator(), probe)
    assert probe.explain_refusal(recorded[probe.key], answer).startswith("refused as a misuse")
    assert "which expects 0" in answer.message


@pytest.mark.parametrize("name", ["ldmatrix.x4", "wgmma f32.bf16.bf16 rounding"])
def test_a_wrong_answer_is_noticed(recorded, name):
    probe = catalog.get_probes()[name]
    changed = bytearray(recorded[probe.key])
    changed[2] ^= 1
    assert len(list_disagreements([probe], {probe.key: bytes(changed)})) == 1
