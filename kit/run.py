"""Checks Truchet on a GPU, and times each shipped kernel beside its peers.

  smoke    one untimed case for each main form of each shipped kernel
  probes   small PTX kernels on the GPU and on the emulator, whose answers must agree
  rates    the hardware's least known rates and latencies
  tests    the tests that need hardware
  kernels  every shipped kernel against float64, and its time beside its peers'
  sweep    each kernel's variants, timed beside the one that ships; only when named
  stalls   each role's waits by clock stamps, beside the timing model's; only when named

Everything runs in child processes, and the run ends within its budget. The exit status is 1 if
anything fails, or if the smoke part is incomplete.
"""

import argparse
import datetime
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path

import schedule
from budget import Deadline, share_out
from machine import IS_REHEARSAL, describe_machine
from records import FAILURES, FORMAT, Job, Report, Result
from scripts import KIT, Scripts
from table import format_table
from worker import Worker

SHARES = {
    "smoke": 45,
    "probes": 60,
    "rates": 30,
    "tests": 60,
    "kernels": 240,
    "sweep": 240,
    "stalls": 120,
}
"""The parts in order, with their seconds in the default run."""
COMPILE_SHARE = 45
FAMILY_PARTS = "smoke", "kernels", "sweep", "stalls"
PARTS_ON_REQUEST = "sweep", "stalls"
BUDGET_SECONDS = 480
SMOKE_BUDGET_SECONDS = 90
CASE_SECONDS = 45
SMOKE_CASE_SECONDS = 12
"""Its kernels are compiled and small, and a hang must leave time for the other families."""
REHEARSED_PARTS = "smoke", "tests"


def find_commit() -> str:
    """A packed kit has no repository, so pack.py notes the commit in a file."""
    if (KIT / "commit.txt").exists():
        return (KIT / "commit.txt").read_text().strip()
    words = ["git", "-C", str(KIT), "describe", "--always", "--dirty", "--exclude=*"]
    return subprocess.run(words, capture_output=True, text=True).stdout.strip()


class Run:
    """The results are saved after each, so that a run that is stopped keeps them."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._start = time.monotonic()
        self._arch = options.arch if options.emulate else None
        self._log = options.out / "output.log"
        self._log.write_text("")
        self._worker = self._make_worker()
        self._report: Report = {
            "format": FORMAT,
            "emulated": options.emulate or IS_REHEARSAL,
            "commit": find_commit(),
            "date": datetime.date.today().isoformat(),
            "machine": describe_machine(self._arch),
            "seconds": 0,
            "results": [],
        }

    def execute(self) -> Report:
        options = self._options
        shares = {part: share for part, share in SHARES.items() if part in options.parts}
        family_parts = [part for part in shares if part in FAMILY_PARTS]
        if family_parts:
            shares = {"compile": COMPILE_SHARE, **shares}
        deadlines = share_out(self._start, options.budget, shares)
        end = deadlines[list(shares)[-1]]
        scripts = Scripts(options.out, self._log, options.only, self._arch)
        try:
            jobs = {part: self._list_jobs(part, end) for part in family_parts}
            for part, deadline in deadlines.items():
                if part == "compile":
                    self._compile([job for own in jobs.values() for job in own], deadline)
                elif part in jobs:
                    self._record(part, self._run_jobs(part, jobs[part], deadline))
                else:
                    self._record(part, getattr(scripts, f"run_{part}")(deadline))
        finally:
            self._worker.stop()
        return self._report

    def _make_worker(self) -> Worker:
        return Worker(self._arch, self._log)

    def _list_jobs(self, part: str, deadline: Deadline) -> list[Job]:
        only = self._options.only
        jobs, results = schedule.list_jobs(self._worker, part, only, CASE_SECONDS, deadline)
        self._record(part, results)
        return jobs

    def _compile(self, jobs: list[Job], deadline: Deadline) -> None:
        machine = self._report["machine"]
        compiled = schedule.compile_jobs(jobs, machine, self._worker, self._make_worker, deadline)
        self._announce(f"compiled {len(compiled)} of {len(jobs)} cases")

    def _run_jobs(self, part: str, jobs: list[Job], deadline: Deadline) -> Iterable[Result]:
        options = self._options
        is_brief = part == "smoke" and not self._report["emulated"]
        seconds = options.timeout or (SMOKE_CASE_SECONDS if is_brief else CASE_SECONDS)
        with_peers = part == "sweep" or not options.no_peer
        return schedule.run_jobs(self._worker, jobs, with_peers, seconds, deadline)

    def _announce(self, text: str) -> None:
        print(f"{time.monotonic() - self._start:4.0f} s  {text}", file=sys.stderr, flush=True)

    def _record(self, part: str, results: Iterable[Result]) -> None:
        for result in results:
            self._report["results"].append({"part": part, **result})
            # Hundreds may be left when the time ends, and they cost nothing to lose.
            if result["status"] != "not run":
                self._announce(f"{part} {result['name']}: {result['status']}")
                self._save()
        self._save()

    def _save(self) -> None:
        self._report["seconds"] = round(time.monotonic() - self._start, 1)
        (self._options.out / "results.json").write_text(json.dumps(self._report, indent=1) + "\n")
        (self._options.out / "results.txt").write_text(format_table(self._report))


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="by default, all but sweep and stalls")
    add("--out", type=Path, default="gpu-results", metavar="DIR", help="default: %(default)s")
    add("--only", default="", metavar="REGEX", help="picks probes, cases and test files by name")
    add("--no-peer", action="store_true", help="times our kernels alone")
    add("--emulate", action="store_true", help="small sizes on the emulator, to try the kit out")
    add("--arch", metavar="A", help="the GPU to emulate; default: sm_90a")
    add("--timeout", type=float, metavar="S", help=f"for a case; default: {CASE_SECONDS}")
    add("--budget", type=float, metavar="S", help=f"in all; default: {BUDGET_SECONDS}")
    return parser


def complete_options(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    for part in set(options.parts) - set(SHARES):
        parser.error(f"there is no part '{part}'; there are {', '.join(SHARES)}")
    if options.arch and not options.emulate:
        parser.error("--arch needs --emulate; a real GPU decides for itself")
    for name in "timeout", "budget":
        if (seconds := getattr(options, name)) is not None and not 0 < seconds < 1e6:
            parser.error(f"--{name} is {seconds:g}, but must be a positive number of seconds")
    if IS_REHEARSAL and not options.emulate:
        options.parts = options.parts or REHEARSED_PARTS
        options.budget = options.budget or BUDGET_SECONDS
        for part in set(options.parts) - set(REHEARSED_PARTS):
            parser.error(f"'{part}' measures a GPU, and under `truchet check --` there is none")
    options.arch = options.arch or "sm_90a"
    options.parts = options.parts or [part for part in SHARES if part not in PARTS_ON_REQUEST]
    is_smoke = options.parts == ["smoke"] and not options.emulate
    options.budget = options.budget or (SMOKE_BUDGET_SECONDS if is_smoke else BUDGET_SECONDS)
    try:
        re.compile(options.only)
        options.out = options.out.resolve()
        options.out.mkdir(parents=True, exist_ok=True)
    except (re.error, OSError) as error:
        parser.error(str(error))


def has_failed(result: Result) -> bool:
    if result["part"] == "smoke":
        return result["status"] not in ("ok", "skipped")
    return result["status"] in FAILURES


def main() -> int:
    parser = make_parser()
    options = parser.parse_intermixed_args()
    complete_options(parser, options)
    # Children run in other folders.
    paths = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths))
    os.environ["TRUCHET_PYTHON"] = sys.executable

    try:
        run = Run(options)
    except (RuntimeError, ValueError) as error:
        advice = "" if options.emulate else "; --emulate runs small sizes on the emulator"
        parser.error(f"{error}{advice}")
    report = run.execute()
    if not report["results"]:
        parser.error(f"nothing matches '{options.only}'")
    print(format_table(report), end="")
    return int(any(map(has_failed, report["results"])))


if __name__ == "__main__":
    sys.exit(main())
