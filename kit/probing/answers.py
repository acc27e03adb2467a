"""A device's answers as a file: one line of JSON, then each probe's output, compressed by xz."""

import json
import lzma
from dataclasses import dataclass
from pathlib import Path

from probing import chips
from probing.probe import Answer, Fault


@dataclass(frozen=True)
class Record:
    device: str
    chip: chips.Chip
    driver_version: int | None
    answers: dict[str, Answer]
    """By their probes' keys."""


def save(path: Path, record: Record) -> None:
    answers = record.answers
    index = {key: a.message if isinstance(a, Fault) else len(a) for key, a in answers.items()}
    outputs = b"".join(answer for answer in answers.values() if not isinstance(answer, Fault))
    header = {
        "device": record.device,
        "arch": record.chip.arch,
        "driver_version": record.driver_version,
        "answers": index,
    }
    path.write_bytes(lzma.compress(json.dumps(header).encode() + b"\n" + outputs))


def load(path: Path) -> Record:
    line, _, outputs = lzma.decompress(path.read_bytes()).partition(b"\n")
    header = json.loads(line)
    answers: dict[str, Answer] = {}
    offset = 0
    for key, entry in header["answers"].items():
        if isinstance(entry, str):
            answers[key] = Fault(entry)
        else:
            answers[key] = outputs[offset : offset + entry]
            offset += entry
    # Files that name no chip are from when probes ran only on Hopper.
    chip = chips.find(header.get("arch", chips.HOPPER.arch))
    return Record(header["device"], chip, header.get("driver_version"), answers)
