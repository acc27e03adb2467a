"""Measures rates of the hardware on which a kernel's time depends, and prints a line of JSON each.

The exit status is 1 if a measurement is wrong or fails.
"""

import argparse
import contextlib
import json
import re
import sys

import truchet
from measuring import arithmetic, l2_bandwidth, sustained_clock, tma_latency
from measuring.measurement import Machine, Measurement, WrongError, find_gpu, find_target

# The last one heats the GPU, which would change the clock for any that followed.
SUBJECTS = (arithmetic, l2_bandwidth, tma_latency, sustained_clock)
EMULATED_SMS = 2


def get_measurements(machine: Machine) -> list[Measurement]:
    """Those that apply to this machine."""
    return [found for subject in SUBJECTS for found in subject.get_measurements(machine)]


def take(measurement: Measurement, machine: Machine) -> dict[str, object]:
    line = {"name": measurement.name, "status": "ok", "unit": measurement.unit}
    try:
        figures = measurement.run(machine)
    except WrongError as error:
        return {**line, "status": "wrong", "values": {}, "message": str(error)}
    except Exception as error:
        message = f"{type(error).__name__}: {error}"
        return {**line, "status": "error", "values": {}, "message": message}
    return {**line, "values": {setting: round(x, 3) for setting, x in figures.items()}}


def main(words: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="picks measurements by name")
    parser.add_argument("--emulate", action="store_true", help="checks the kernels, untimed")
    parser.add_argument("--arch", default="sm_90a", help="the GPU that --emulate plays")
    options = parser.parse_args(words)

    with contextlib.ExitStack() as stack:
        try:
            only = re.compile(options.only)
            if options.emulate:
                machine = Machine(find_target(options.arch), EMULATED_SMS, emulated=True)
                stack.enter_context(truchet.emulate(options.arch, sms=EMULATED_SMS, strict=True))
            else:
                machine = find_gpu()
        except re.error as error:
            parser.error(f"--only is no regular expression: {error}")
        except (RuntimeError, ValueError) as error:
            parser.error(str(error))

        failed = False
        for measurement in get_measurements(machine):
            if only.search(measurement.name):
                line = take(measurement, machine)
                print(json.dumps(line), flush=True)
                failed |= line["status"] != "ok"
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
