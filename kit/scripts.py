"""The parts of a run that are programs of their own: the probes, the rates and the tests."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from budget import Deadline
from records import Result

KIT = Path(__file__).resolve().parent
PROBES_CLOSING_SECONDS = 5
"""The probes stop so much earlier, to save the answers that they have."""


@dataclass
class Scripts:
    out: Path
    log: Path
    only: str
    emulated_arch: str | None

    def run_probes(self, deadline: Deadline) -> Iterator[Result]:
        seconds = max(deadline.remaining - PROBES_CLOSING_SECONDS, deadline.remaining / 2)
        words = [str(KIT / "probes.py"), "--save", str(self.out), "--seconds", str(seconds)]
        result, _ = self._run([*words, *self._options], deadline)
        yield {"name": "all", **result}

    def run_rates(self, deadline: Deadline) -> Iterator[Result]:
        whole, lines = self._run([KIT / "rates.py", *self._options], deadline)
        for line in lines:
            # A line may be a library's, or cut short by the deadline.
            with contextlib.suppress(json.JSONDecodeError):
                if line.startswith("{"):
                    yield json.loads(line)
        if whole["status"] != "ok":
            yield {"name": "all", **whole}

    def run_tests(self, deadline: Deadline) -> Iterator[Result]:
        for path in sorted((KIT.parent / "test/python").rglob("test_*.py")):
            if "pytest.mark.gpu" in path.read_text() and re.search(self.only, path.name):
                yield from self._run_test_file(path, deadline)

    @property
    def _options(self) -> list[str]:
        emulation = ["--emulate", "--arch", self.emulated_arch] if self.emulated_arch else []
        return [f"--only={self.only}", *emulation]

    def _run_test_file(self, path: Path, deadline: Deadline) -> list[Result]:
        with tempfile.TemporaryDirectory() as folder:
            junit = Path(folder, "junit.xml")
            words = ["-m", "pytest", "-v", "-m", "gpu", "-p", "no:cacheprovider"]
            whole, _ = self._run([*words, path, "--junitxml", junit], deadline)
            tests = list(self._read_tests(junit)) if junit.exists() else []
        if whole["status"] != "ok" and all(test["status"] != "failed" for test in tests):
            tests.append({"name": path.name, **whole})
        return tests

    def _read_tests(self, junit: Path) -> Iterator[Result]:
        """On a GPU, a skip is a failure."""
        for test in ElementTree.parse(junit).iter("testcase"):
            result: Result = {"name": test.attrib["name"], "status": "ok"}
            for outcome in test:
                if outcome.tag in ("failure", "error", "skipped"):
                    may_skip = outcome.tag == "skipped" and self.emulated_arch
                    result["status"] = "skipped" if may_skip else "failed"
                    result["message"] = outcome.get("message", "")
            yield result

    def _run(self, words: Sequence[str | Path], deadline: Deadline) -> tuple[Result, list[str]]:
        """Returns the lines that Python printed, the last of which is the result's message."""
        if deadline.has_passed:
            return {"status": "not run", "message": "the time was used up"}, []
        with self.log.open("a") as file:
            start = file.tell()
            child = subprocess.Popen(
                [sys.executable, "-u", *words],
                cwd=KIT.parent,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        try:
            status = child.wait(deadline.remaining)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
        lines = self.log.read_bytes()[start:].decode(errors="replace").splitlines()
        result: Result = {"message": "".join(lines[-1:]), "log": self.log.name}
        result["status"] = "cut off" if status is None else "failed" if status else "ok"
        return result, lines
