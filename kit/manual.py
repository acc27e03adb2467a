"""Writes the GPU tables of docs/figures.md from the files in kit/results.

A row is marked if its case would now launch other PTX than the PTX that was timed.
"""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import catalog
from records import Job, Report, Result
from table import show, summarize_groups
from tasks import compile_job

KIT = Path(__file__).resolve().parent
PAGE = KIT.parent / "docs/figures.md"
GENERATED = re.compile(
    r"(?<=<!-- kit/manual.py writes from here -->\n).*(?=<!-- to here -->)", re.S
)
CHANGED = "†"
MARKDOWN_PUNCTUATION = re.compile(r"[\\`*_|<>\[\]]")

COLUMNS: dict[str, Callable[[Result], str]] = {
    "Microseconds": lambda result: show(result["ours"].get("median_us"), ".1f"),
    "TFLOP/s": lambda result: show(result["ours"].get("tflops"), ".0f"),
    "Cycles": lambda result: show(result["ours"].get("cycles"), ",d"),
    "MHz": lambda result: show(result["ours"].get("megahertz"), ".0f"),
    "Fastest peer": lambda result: result.get("peer", {}).get("name", "-"),
    "Its TFLOP/s": lambda result: show(result.get("peer", {}).get("tflops"), ".0f"),
    "Our time over the peer's": lambda result: show(result.get("ratio"), ".2f"),
    "Floor, microseconds": lambda result: show(result.get("floor_us") or None, ".1f"),
}


def has_changed(result: Result, report: Report) -> bool:
    """A case that is gone, or whose PTX was not recorded, counts as changed."""
    family, _, case = result["name"].partition(": ")
    job, machine = Job("kernels", family, case), report["machine"]
    if "ptx" not in result or not (KIT / f"families/{family}.py").exists():
        return True
    if job not in catalog.find_jobs(job.part, family, report["emulated"], machine["arch"]):
        return True
    return compile_job(job, machine, report["emulated"]) != result["ptx"]


def _escape(text: str) -> str:
    return MARKDOWN_PUNCTUATION.sub(r"\\\g<0>", text)


def _format_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(_escape, cells))} |"


def describe_run(report: Report) -> Iterator[str]:
    machine = report["machine"]
    timed = [x for x in report["results"] if x["part"] == "kernels" and "ours" in x]
    versions = ", ".join(map(" ".join, machine["versions"].items()))
    yield f"### {_escape(machine['gpu'])}"
    yield ""
    yield f"Commit `{report['commit']}`, on {report['date']}, with {_escape(versions)}."
    yield ""
    columns = {name: get for name, get in COLUMNS.items() if any(get(x) != "-" for x in timed)}
    yield _format_row(["Case", *columns])
    yield "|---" * (1 + len(columns)) + "|"
    for result in sorted(timed, key=lambda result: result["name"].partition(": ")[0]):
        mark = f" {CHANGED}" if has_changed(result, report) else ""
        yield _format_row([result["name"] + mark, *(get(result) for get in columns.values())])
    yield ""
    if means := list(summarize_groups(timed)):
        yield from (f"- {_escape(line)}." for line in means)
        yield ""


def update_page(page: str, results: Path = KIT / "results") -> str:
    lines = [""]
    for path in sorted(results.glob("*.json")):
        report: Report = json.loads(path.read_text())
        if report["emulated"]:
            sys.exit(f"{path}: error: these results are the emulator's, not a GPU's")
        lines += describe_run(report)
    return GENERATED.sub(lambda _: "\n".join(lines) + "\n", page)


if __name__ == "__main__":
    PAGE.write_text(update_page(PAGE.read_text()))
