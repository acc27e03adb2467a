"""A run's results as text."""

import statistics
from collections import Counter, defaultdict

HEADING = (
    "case",
    "status",
    "error",
    "us",
    "TFLOP/s",
    "peer",
    "us",
    "TFLOP/s",
    "ours/peer",
    "floor us",
)


def get_cells(result):
    error = result.get("error")
    cells = [result["name"], result["status"], "-" if error is None else f"{error:.1e}"]
    if "ratio" not in result:
        return cells

    def get_speed(side):
        return [f"{side['median_us']:.1f}", f"{side['tflops']:.0f}" if side["tflops"] else "-"]

    ours, peer = result["ours"], result["peer"]
    cells += [*get_speed(ours), peer["name"], *get_speed(peer), f"{result['ratio']:.3f}"]
    return [*cells, f"{result['floor_us']:.1f}" if result["floor_us"] else "-"]


def summarize_groups(results):
    groups = defaultdict(list)
    for result in results:
        if result.get("group"):
            groups[result["group"]].append(result["ratio"])
    for name, ratios in groups.items():
        mean = statistics.geometric_mean(ratios)
        yield f"{name}: ours/peer is {mean:.3f} in the geometric mean of {len(ratios)}"


def align(rows):
    widths = [max(len(row[i]) for row in rows if i < len(row)) for i in range(len(HEADING))]
    for name, *cells in rows:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])


def format_table(report):
    machine, results = report["machine"], report["results"]
    place = f"{machine['gpu']} with {machine['sms']} SMs"
    if report["emulated"]:
        place = "The emulator, whose times say nothing of a GPU"
    lines = [f"{place}; {', '.join(map(' '.join, machine['versions'].items()))}", ""]
    if rows := [get_cells(result) for result in results if result["part"] == "kernels"]:
        lines += [*align([HEADING, *rows]), "", *summarize_groups(results)]
    for result in results:
        if result["part"] == "probes" or result["status"] not in ("ok", "skipped"):
            message = result.get("message", "").strip().partition("\n")[0]
            words = result["part"], result["name"], result["status"], message
            lines.append(": ".join(filter(None, words)))
    counts = Counter(result["status"] for result in results)
    summary = ", ".join(f"{count} {status}" for status, count in counts.items())
    return "\n".join([*lines, f"{summary}, in {report['seconds']:.0f} s", ""])
