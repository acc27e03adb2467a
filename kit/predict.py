"""Predicts the time of the kit's timed cases, without a GPU, and updates kit/predicted.

Commit the files before a GPU runs the kit. Its table then shows them beside its own times.
"""

import argparse
import contextlib
import json
import re
import sys
from collections import Counter
from collections.abc import Iterator
from unittest import mock

import catalog
import launches
import predictions
import torch
import truchet
from cases import load_family
from hollow import HollowTensors
from records import Job, Prediction, Predictions
from run import find_commit
from schedule import FAMILIES, interleave
from truchet._native.profile import find_gpu

DEFAULT_GPUS = "h100", "h200", "b200"
DIGITS = 4


def list_jobs(arch: str, small: bool) -> list[Job]:
    families = sorted(path.stem for path in FAMILIES.glob("[a-z]*.py"))
    offered = [family for family in families if catalog.is_offered(family, arch)]
    return interleave([list(catalog.find_jobs("kernels", x, small, arch)) for x in offered])


def _shorten(number: float) -> float:
    return float(f"{number:.{DIGITS}g}")


@contextlib.contextmanager
def _fill_new_tensors() -> Iterator[None]:
    """A launch that is only sampled then leaves likely data for the next one to read."""
    allocate = torch.Tensor.new_empty

    def draw(like: torch.Tensor, *extents: int, dtype: torch.dtype | None = None) -> torch.Tensor:
        result = allocate(like, *extents, dtype=dtype)
        return result.normal_() if result.dtype == torch.float32 else result

    with mock.patch.object(torch.Tensor, "new_empty", draw):
        yield


def predict(job: Job, gpu: str, small: bool) -> Prediction:
    _, arch = find_gpu(gpu)
    entry = catalog.find_jobs(job.part, job.family, small, arch)[job]
    needs_data = getattr(load_family(job.family), "TIME_DEPENDS_ON_DATA", False)
    with (
        truchet.profile(gpu, progress=False) as profile,
        _fill_new_tensors() if needs_data else contextlib.nullcontext(),
    ):
        # A problem's set-up may launch kernels too, as a backward pass needs a forward one.
        with (
            contextlib.nullcontext() if needs_data else HollowTensors(),  # type: ignore[no-untyped-call]
            launches.watch(launch=False),
        ):
            problem = entry.make_problem("cpu")
        try:
            with launches.watch() as seen:
                problem.ours()
            timed = profile._get_timed_launches()
        except (NotImplementedError, truchet.CheckError) as error:
            return {"refused": str(error).partition("\n")[0]}
    if not timed:
        return {"refused": "it launches nothing"}
    return {
        "us": _shorten(sum(launch["microseconds"] for launch in timed)),
        "low": _shorten(sum(launch["low"] for launch in timed)),
        "high": _shorten(sum(launch["high"] for launch in timed)),
        "cycles": round(sum(launch["cycles"] for launch in timed)),
        "ptx": seen,
    }


def format_file(content: Predictions) -> str:
    """A line for each case, so that a change of the model reads well in a diff."""
    cases = (f"{json.dumps(name)}: {json.dumps(x)}" for name, x in sorted(content["cases"].items()))
    head = json.dumps({"gpu": content["gpu"], "commit": content["commit"]}).removesuffix("}")
    return head + ', "cases": {\n' + ",\n".join(cases) + "\n}}\n"


def update(gpu: str, only: str, first: int | None, small: bool) -> None:
    """The file is rewritten after each case, so that a run that is stopped keeps its work."""
    gpu, arch = find_gpu(gpu)
    jobs, path = list_jobs(arch, small), predictions.FOLDER / f"{gpu}.json"
    earlier = json.loads(path.read_text())["cases"] if path.exists() else {}
    cases = {job.name: earlier[job.name] for job in jobs if job.name in earlier}
    content: Predictions = {"gpu": gpu, "commit": find_commit(), "cases": cases}
    path.parent.mkdir(exist_ok=True)
    ranks = Counter[str]()
    for job in jobs:
        if not re.search(only, job.name):
            continue
        ranks[job.family] += 1
        if first is None or ranks[job.family] <= first:
            own = cases[job.name] = predict(job, gpu, small)
            outcome = f"{own['us']} us predicted" if "us" in own else f"refused: {own['refused']}"
            print(f"{gpu}  {job.name}: {outcome}", file=sys.stderr, flush=True)
            path.write_text(format_file(content))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpus", nargs="*", metavar="GPU", help=f"default: {' '.join(DEFAULT_GPUS)}")
    parser.add_argument("--only", default="", metavar="REGEX", help="picks cases by name")
    parser.add_argument("--first", type=int, metavar="N", help="only so many of each family")
    options = parser.parse_args()
    gpus = options.gpus or DEFAULT_GPUS
    try:
        re.compile(options.only)
        for gpu in gpus:
            find_gpu(gpu)
    except (re.error, ValueError) as error:
        parser.error(str(error))
    for gpu in gpus:
        update(gpu, options.only, options.first, small=False)


if __name__ == "__main__":
    main()
