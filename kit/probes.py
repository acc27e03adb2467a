"""Runs small PTX kernels on a GPU and on the emulator, and compares what they write.

    python kit/probes.py --save DIR        both; keeps the GPU's answers in DIR/answers.xz
    python kit/probes.py --replay FILE     the emulator against saved answers
    python kit/probes.py --assemble        only checks with ptxas that the kernels are valid

The exit status is 1 if they disagree. A probe that the emulator does not model, or refuses as a
misuse, is listed, and counts neither way.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from probing import answers, catalog, workers
from probing.probe import HEADER


def assemble(probes):
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "probes.ptx")
        entries = [probe.get_entry(f"probe{index}") for index, probe in enumerate(probes)]
        source.write_text(HEADER + "".join(entries))
        words = ["ptxas", "-arch=sm_90a", "-O0", source, "-o", source.with_suffix(".cubin")]
        result = subprocess.run(words, capture_output=True, text=True)
        lines = source.read_text().splitlines()
    for message in result.stderr.splitlines() if result.returncode else ():
        place = re.search(r"line (\d+); (.*)", message)
        print(f"{lines[int(place[1]) - 1].strip()} {place[2]}" if place else message)
    return result.returncode


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--save", type=Path, metavar="DIR")
    mode.add_argument("--replay", type=Path, metavar="FILE")
    mode.add_argument("--assemble", action="store_true")
    parser.add_argument("--only", default="", metavar="REGEX", help="picks probes by name")
    parser.add_argument("--emulate", action="store_true", help="the emulator plays the GPU too")
    options = parser.parse_args()

    probes = [p for p in catalog.get_probes().values() if re.search(options.only, p.name)]
    if options.assemble:
        return assemble(probes)
    if options.replay:
        device, expected = answers.load(options.replay)
        probes = [probe for probe in probes if probe.key in expected]
    else:
        try:
            device, expected = workers.run_all(probes, on_gpu=not options.emulate)
        except workers.NoDeviceError as error:
            parser.exit(2, f"error: {error}\n")
    if options.save:
        options.save.mkdir(parents=True, exist_ok=True)
        answers.save(options.save / "answers.xz", device, expected)

    _, actual = workers.run_all(probes, on_gpu=False)
    refusals = {p.name: p.explain_refusal(expected[p.key], actual[p.key]) for p in probes}
    refusals = {name: text for name, text in refusals.items() if text}
    compared = [probe for probe in probes if probe.name not in refusals]
    differences = {p.name: p.compare(expected[p.key], actual[p.key]) for p in compared}
    differences = {name: text for name, text in differences.items() if text}
    for name, text in (refusals | differences).items():
        print(f"{name}: {text}")
    summary = f"the emulator agrees with {device} on {len(compared) - len(differences)}"
    print(f"{summary} of {len(probes)}" + f", and refuses {len(refusals)}" * bool(refusals))
    return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main())
