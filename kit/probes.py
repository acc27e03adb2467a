"""Runs small PTX kernels on a GPU and on the emulator, and compares what they write.

    python kit/probes.py --save DIR        both; keeps the GPU's answers in DIR/answers.xz
    python kit/probes.py --replay FILE     the emulator against saved answers
    python kit/probes.py --assemble        only checks with ptxas that the kernels are valid

The probes are those that apply to the GPU, and the emulator plays the same chip. The exit status
is 1 if they disagree. A probe that the emulator does not model, or refuses as a misuse, is listed,
and counts neither way. Nor do probes for which no time was left. The last line is a summary.
"""

import argparse
import functools
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from probing import answers, catalog, chips, driver, verdict, workers
from probing.probe import Probe

CORES = len(os.sched_getaffinity(0))
MAX_GPU_PROCESSES = 6


def assemble(probes: Sequence[Probe], chip: chips.Chip) -> int:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "probes.ptx")
        kernels = [probe for probe in probes if not probe.only_encodes]
        entries = [probe.get_entry(f"probe{index}") for index, probe in enumerate(kernels)]
        source.write_text(chip.header + "".join(entries))
        words = ["ptxas", f"-arch={chip.target}", "-O0", source.name, "-o", "probes.cubin"]
        result = subprocess.run(words, cwd=folder, capture_output=True, text=True)
        lines = source.read_text().splitlines()
    for message in result.stderr.splitlines() if result.returncode else ():
        place = re.search(r"line (\d+); (.*)", message)
        print(f"{lines[int(place[1]) - 1].strip()} {place[2]}" if place else message)
    return result.returncode


def pick(chip: chips.Chip, pattern: str) -> list[Probe]:
    return [probe for name, probe in catalog.get_probes(chip).items() if re.search(pattern, name)]


def emulate(probes: Sequence[Probe], chip: chips.Chip, deadline: float) -> workers.Outcome:
    opener = functools.partial(driver.open_emulator, chip)
    return workers.run_all(probes, opener, faults_spoil=False, processes=CORES, deadline=deadline)


def run_on_gpu(probes: Sequence[Probe], deadline: float) -> workers.Outcome:
    processes = min(CORES, MAX_GPU_PROCESSES)
    return workers.run_all(
        probes, driver.open_gpu, faults_spoil=True, processes=processes, deadline=deadline
    )


def start_record(options: argparse.Namespace) -> answers.Record:
    """Saved answers, or a record of the device that has none yet."""
    if options.replay:
        return answers.load(options.replay)
    device = driver.open_emulator(options.arch) if options.emulate else driver.open_gpu()
    return answers.Record(device.name, chips.find(device.arch), driver.get_version(device), {})


def compare(record: answers.Record, options: argparse.Namespace, deadline: float) -> int:
    probes = pick(record.chip, options.only)
    if options.replay:
        probes = [probe for probe in probes if probe.key in record.answers]

    # The two sides run at once and in one order, so the deadline leaves them much in common.
    with ThreadPoolExecutor(1) as pool:
        emulation = pool.submit(emulate, probes, record.chip, deadline)
        if options.replay:
            expected = workers.Outcome(record.answers)
        elif options.emulate:
            expected = emulate(probes, record.chip, deadline)
        else:
            expected = run_on_gpu(probes, deadline)
        if options.save:
            options.save.mkdir(parents=True, exist_ok=True)
            answers.save(options.save / "answers.xz", replace(record, answers=expected.answers))
        actual = emulation.result()

    result = verdict.judge(probes, expected.answers, actual.answers)
    errors = [f"error: a process did not start: {text}" for text in expected.errors | actual.errors]
    for line in (*result.refusals, *result.differences, *errors):
        print(line)
    print(result.summarize(record.device))
    return 1 if result.differences or (errors and result.not_run) else 0


def main() -> int:
    start = time.monotonic()
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--save", type=Path, metavar="DIR")
    mode.add_argument("--replay", type=Path, metavar="FILE")
    mode.add_argument("--assemble", action="store_true")
    parser.add_argument("--only", default="", metavar="REGEX", help="picks probes by name")
    parser.add_argument("--emulate", action="store_true", help="the emulator plays the GPU too")
    parser.add_argument("--arch", default="sm_90a", help="the chip for --emulate and --assemble")
    parser.add_argument(
        "--seconds", type=float, default=math.inf, help="then saves and compares what it has"
    )
    options = parser.parse_args()

    try:
        options.arch = chips.find(options.arch)
        if options.assemble:
            return assemble(pick(options.arch, options.only), options.arch)
        record = start_record(options)
    except (OSError, RuntimeError, ValueError) as error:
        parser.exit(2, f"error: {error}\n")
    return compare(record, options, start + options.seconds)


if __name__ == "__main__":
    sys.exit(main())
