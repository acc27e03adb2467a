"""A run's results as text."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import predictions
from records import Report, Result, Time

HEADING = (
    *("case", "status", "error", "limit"),
    *("us", "TFLOP/s", "cycles", "MHz", "floor us"),
    *("peer", "us", "TFLOP/s", "ours/peer", "published us", "predicted us"),
)


def show(number: float | None, form: str) -> str:
    return "-" if number is None else format(number, form)


def _show_speed(time: Time) -> list[str]:
    return [show(time.get("median_us"), ".1f"), show(time.get("tflops"), ".0f")]


def _get_cells(result: Result) -> list[str]:
    cells = [result["name"], result["status"]]
    cells += [show(result.get("error"), ".1e"), show(result.get("limit"), ".1e")]
    if "ours" not in result:
        return cells
    ours, peer = result["ours"], result.get("peer", {})
    cells += [*_show_speed(ours), show(ours["cycles"], "d"), show(ours["megahertz"], ".0f")]
    cells += [show(result["floor_us"] or None, ".1f")]
    cells += [peer.get("name", "-"), *_show_speed(peer), show(result.get("ratio"), ".3f")]
    if published := result.get("published"):
        cells += [f"{published['us']:.1f} ({published['library']})"]
    if "predicted" in result:
        mark = "" if predictions.is_current(result) else "*"
        cells += ["-"] * (not published) + [show(result["predicted"].get("us"), ".1f") + mark]
    return cells


def _align(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    columns = max(map(len, rows))
    widths = [max(len(row[i]) for row in rows if i < len(row)) for i in range(columns)]
    for name, *cells in (HEADING[:columns], *rows):
        padded = (x.rjust(max(widths[i], len(HEADING[i]))) for i, x in enumerate(cells, 1))
        yield "  ".join([name.ljust(widths[0]), *padded])


def summarize_groups(results: Sequence[Result]) -> Iterator[str]:
    groups = defaultdict(list)
    for result in results:
        if result.get("group") and "ratio" in result:
            groups[result["group"]].append(result["ratio"])
    for name, ratios in groups.items():
        mean = statistics.geometric_mean(ratios)
        yield f"{name}: ours/peer is {mean:.3f} in the geometric mean of {len(ratios)}"


def _list_remarks(result: Result) -> Iterator[str]:
    def join(*words: str) -> str:
        first_lines = (word.strip().partition("\n")[0] for word in words if word)
        return ": ".join([result["part"], result["name"], *first_lines])

    if result["part"] == "probes" or result["status"] not in ("ok", "skipped", "not run"):
        yield join(result["status"], result.get("message", ""))
    if values := result.get("values"):
        yield join(result["unit"], ", ".join(f"{x}: {show(y, '.4g')}" for x, y in values.items()))
    for name, peer in result.get("peers", {}).items():
        if peer["status"] != "ok":
            yield join(f"the peer {name}", peer["status"], peer.get("message", ""))


def format_table(report: Report) -> str:
    machine, results = report["machine"], report["results"]
    place = f"{machine['gpu']} with {machine['sms']} SMs"
    if report["emulated"]:
        place = f"The emulator as {machine['arch']}, whose times say nothing of a GPU"
    versions = ", ".join(map(" ".join, machine["versions"].items()))
    clusters = ", ".join(map(str, machine["resident_clusters"]))
    lines = [f"{place}; commit {report['commit'] or 'unknown'}; {versions}"]
    lines += [f"Resident clusters of 1 to 8 CTAs: {clusters}", ""]
    for part in "smoke", "kernels", "sweep":
        own = [x for x in results if x["part"] == part and x["status"] != "not run"]
        if own:
            lines += [part, *_align(list(map(_get_cells, own)))]
            lines += [*summarize_groups(own), *predictions.judge(own), ""]
    lines += [line for result in results for line in _list_remarks(result)]
    counts = Counter(result["status"] for result in results)
    summary = ", ".join(f"{count} {status}" for status, count in counts.items())
    return "\n".join([*lines, f"{summary}, in {report['seconds']:.0f} s", ""])
