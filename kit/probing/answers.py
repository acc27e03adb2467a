"""A device's answers as a file: one line of JSON, then each probe's output, compressed by xz."""

import json
import lzma

from probing.probe import Fault


def save(path, device, answers):
    index = {key: a.message if isinstance(a, Fault) else len(a) for key, a in answers.items()}
    outputs = b"".join(answer for answer in answers.values() if not isinstance(answer, Fault))
    header = json.dumps({"device": device, "answers": index}).encode()
    path.write_bytes(lzma.compress(header + b"\n" + outputs, preset=9 | lzma.PRESET_EXTREME))


def load(path):
    """The device's name, and its answers by their probes' keys."""
    line, _, outputs = lzma.decompress(path.read_bytes()).partition(b"\n")
    header = json.loads(line)
    answers, offset = {}, 0
    for key, entry in header["answers"].items():
        if isinstance(entry, str):
            answers[key] = Fault(entry)
        else:
            answers[key] = outputs[offset : offset + entry]
            offset += entry
    return header["device"], answers
