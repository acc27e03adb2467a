"""Checks Truchet on a GPU, and times each shipped kernel beside its peer.

  probes   small PTX kernels on the GPU and on the emulator, whose answers must agree
  kernels  every shipped kernel against PyTorch, and its time beside its peer's
  tests    the tests that need hardware

Everything runs in child processes with time-outs. The exit status is 1 if anything fails.
"""

import argparse
import contextlib
import json
import os
import platform
import re
import signal
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path
from xml.etree import ElementTree

from table import format_table
from truchet import _devices
from worker import Worker, describe_failure

KIT = Path(__file__).resolve().parent
PARTS = ("probes", "kernels", "tests")
PROBE_SECONDS = 150
TEST_FILE_SECONDS = 120
OUT_OF_TIME = {"status": "not run", "message": "the time for the whole run was used up"}


def describe_machine(emulate):
    device = _devices.get_device(_devices.HOST if emulate else 0)
    versions = {"python": platform.python_version()}
    for package in ("torch", "triton"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {"gpu": device.name, "arch": device.arch, "sms": device.sm_count, "versions": versions}


class Run:
    """The results so far. They are saved after each, so that a run that is stopped keeps them."""

    def __init__(self, options):
        self.options = options
        self.start = time.monotonic()
        machine = describe_machine(options.emulate)
        self.report = {"format": 1, "emulated": options.emulate, "machine": machine, "results": []}

    def allow(self, seconds):
        """So many seconds, or what is left of the whole run's."""
        return max(0, min(seconds, self.start + self.options.budget - time.monotonic()))

    def record(self, part, name, result):
        print(f"{part} {name}: {result['status']}", file=sys.stderr, flush=True)
        self.report["results"].append({"part": part, "name": name, **result})
        self.report["seconds"] = round(time.monotonic() - self.start, 1)
        (self.options.out / "results.json").write_text(json.dumps(self.report, indent=1) + "\n")
        (self.options.out / "results.txt").write_text(format_table(self.report))

    def run_python(self, words, log_name, seconds):
        """The message of its result is the last line that it prints."""
        log, seconds = self.options.out / log_name, self.allow(seconds)
        if not seconds:
            return OUT_OF_TIME
        with log.open("w") as file:
            child = subprocess.Popen(
                [sys.executable, "-u", *words],
                cwd=KIT.parent,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        try:
            status = child.wait(seconds)
        except subprocess.TimeoutExpired:
            return {"status": "hang", "message": f"stopped after {seconds:.0f} s; see {log_name}"}
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
        last = log.read_text(errors="replace").strip().rpartition("\n")[2]
        return {"status": "failed" if status else "ok", "message": last, "log": log_name}


def run_probes(run):
    words = [KIT / "probes.py", "--save", run.options.out, "--only", run.options.only]
    words += ["--emulate"] * run.options.emulate
    run.record("probes", "all", run.run_python(words, "probes.log", PROBE_SECONDS))


def run_kernels(run):
    for family in sorted(path.stem for path in (KIT / "families").glob("[a-z]*.py")):
        worker = Worker(family, run.options.emulate)
        try:
            for case, tuning in worker.start().items():
                if re.search(run.options.only, name := f"{family}: {case}"):
                    seconds, start = run.allow(run.options.timeout), time.monotonic()
                    result = worker.run(case, seconds + tuning) if seconds else OUT_OF_TIME
                    run.options.budget += min(tuning, time.monotonic() - start)
                    run.record("kernels", name, result)
        except (TimeoutError, ChildProcessError) as error:
            run.record("kernels", family, describe_failure(error))
        finally:
            worker.stop()


def read_tests(path, may_skip):
    for test in ElementTree.parse(path).iter("testcase"):
        result = {"status": "ok"}
        for outcome in test:
            if outcome.tag in ("failure", "error", "skipped"):
                skipped = outcome.tag == "skipped" and may_skip
                result = {"status": "skipped" if skipped else "failed"}
                result["message"] = outcome.get("message", "")
        yield test.get("name"), result


def run_tests(run):
    for path in sorted((KIT.parent / "test/python").rglob("test_*.py")):
        if "pytest.mark.gpu" not in path.read_text() or not re.search(run.options.only, path.name):
            continue
        junit = run.options.out / f"{path.stem}.xml"
        junit.unlink(missing_ok=True)
        words = ["-m", "pytest", "-v", "-m", "gpu", "-p", "no:cacheprovider", path]
        whole = run.run_python([*words, "--junitxml", junit], f"{path.stem}.log", TEST_FILE_SECONDS)
        tests = dict(read_tests(junit, run.options.emulate)) if junit.exists() else {}
        if whole["status"] != "ok" and all(test["status"] != "failed" for test in tests.values()):
            tests[path.name] = whole
        for name, result in tests.items():
            run.record("tests", name, result)


def make_parser():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="by default, all three")
    add("--out", type=Path, default="gpu-results", metavar="DIR", help="default: %(default)s")
    add("--only", default="", metavar="REGEX", help="picks probes, cases and test files by name")
    add("--emulate", action="store_true", help="small sizes on the emulator, to try the kit out")
    add("--timeout", type=float, default=45, metavar="S", help="for a case; default: %(default)s")
    add("--budget", type=float, default=450, metavar="S", help="in all; default: %(default)s")
    return parser


def main():
    parser = make_parser()
    options = parser.parse_intermixed_args()
    for part in set(options.parts) - set(PARTS):
        parser.error(f"there is no part '{part}'; there are {', '.join(PARTS)}")
    try:
        re.compile(options.only)
        options.out = options.out.resolve()
        options.out.mkdir(parents=True, exist_ok=True)
    except (re.error, OSError) as error:
        parser.error(str(error))
    # Children run in other folders.
    paths = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths))
    os.environ["TRUCHET_PYTHON"] = sys.executable

    try:
        run = Run(options)
    except RuntimeError as error:
        parser.error(f"{error}; --emulate runs small sizes on the emulator")
    for part, function in zip(PARTS, (run_probes, run_kernels, run_tests), strict=True):
        if part in (options.parts or PARTS):
            function(run)
    if not run.report["results"]:
        parser.error(f"nothing matches '{options.only}'")
    print(format_table(run.report), end="")
    return any(result["status"] not in ("ok", "skipped") for result in run.report["results"])


if __name__ == "__main__":
    sys.exit(int(main()))
