"""Runs the suites of Inputs/ under `truchet check -- pytest`, and reads what came of each case."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import truchet

COMMAND = Path(truchet.__file__).with_name("bin") / "truchet"
INPUTS = Path(__file__).with_name("Inputs")


class Run(NamedTuple):
    status: int
    failures: dict[str, str | None]
    """By `suite.case`: why the case did not pass, or None."""
    findings: list[dict]
    folder: Path

    def list_failures(self, prefix):
        cases = {name: text for name, text in self.failures.items() if name.startswith(prefix)}
        assert cases
        return [f"{name}: {text}" for name, text in cases.items() if text is not None]


def run(folder, arch, *arguments, packages=(), caches=()):
    """`packages` are folders to import from. Each variable in `caches` names a new folder."""
    command = [COMMAND, "check", "--arch", arch]
    command += ["-o", folder / "findings.json", "--", sys.executable, "-m", "pytest"]
    command += ["-c", os.devnull, "--rootdir", INPUTS, "--noconftest", "-p", "no:cacheprovider"]
    command += ["--junitxml", folder / "cases.xml", *arguments]
    settings = {name: str(folder / name) for name in caches}
    settings["PYTHONPATH"] = os.pathsep.join(map(str, packages))
    settings["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    result = subprocess.run(command, cwd=INPUTS, env=os.environ | settings)
    failures = {
        f"{case.get('classname')}.{case.get('name')}": case[0].text if len(case) else None
        for case in ElementTree.parse(folder / "cases.xml").iter("testcase")
    }
    findings = json.loads((folder / "findings.json").read_text())["findings"]
    return Run(result.returncode, failures, findings, folder)


def find_marked_lines(suite, mark):
    """The numbers of the lines whose comments have the word."""
    lines = enumerate(suite.read_text().splitlines(), 1)
    return [n for n, line in lines if mark in line.replace("  // ", "  # ").partition("  # ")[2]]
