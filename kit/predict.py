"""Predicts the time of the kit's timed cases, without a GPU, and updates kit/predicted.

Commit the files before a GPU runs the kit. Its table then shows them beside its own times.
"""

import argparse
import contextlib
import json
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from unittest import mock

import catalog
import launches
import predictions
import torch
import truchet
from cases import Problem, load_family
from hollow import HollowTensors
from records import Job, Prediction, Predictions
from run import find_commit
from schedule import FAMILIES, interleave
from truchet._native.profile import find_gpu
from truchet._profile import profile_twins

DEFAULT_GPUS = "h100", "h200", "b200"
TWINS = "h100", "h200"
"""They have the same target and SMs, so one emulation serves both."""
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


def _refuse(error: Exception) -> Prediction:
    """The files are committed, so they name no folder of this machine."""
    packages = f"{Path(truchet.__file__).parents[1]}/"
    return {"refused": str(error).partition("\n")[0].replace(packages, "")}


def _sum_up(profile: truchet.Profile, ptx: list[str]) -> Prediction:
    try:
        timed = profile._get_timed_launches()
    except NotImplementedError as error:
        return _refuse(error)
    if not timed:
        return {"refused": "it launches nothing"}
    return {
        "us": _shorten(sum(launch["microseconds"] for launch in timed)),
        "low": _shorten(sum(launch["low"] for launch in timed)),
        "high": _shorten(sum(launch["high"] for launch in timed)),
        "cycles": round(sum(launch["cycles"] for launch in timed)),
        "ptx": ptx,
    }


def _set_up(job: Job, gpu: str, small: bool, hollow: bool) -> Problem:
    _, arch = find_gpu(gpu)
    entry = catalog.find_jobs(job.part, job.family, small, arch)[job]
    # A problem's set-up may launch kernels too, as a backward pass needs a forward one.
    with (
        HollowTensors() if hollow else contextlib.nullcontext(),  # type: ignore[no-untyped-call]
        launches.watch(launch=False),
    ):
        return entry.make_problem("cpu")


def hash_code(job: Job, gpu: str, small: bool) -> list[str]:
    """Names the PTX that the case would launch, and runs none of it."""
    with profile_twins(gpu):
        problem = _set_up(job, gpu, small, hollow=True)
        with launches.watch(launch=False) as seen:
            problem.ours()
    return seen


def predict(job: Job, gpus: Sequence[str], small: bool) -> list[Prediction]:
    """For each of the GPUs, which are twins."""
    needs_data = getattr(load_family(job.family), "TIME_DEPENDS_ON_DATA", False)
    with (
        profile_twins(*gpus) as profiles,
        _fill_new_tensors() if needs_data else contextlib.nullcontext(),
    ):
        problem = _set_up(job, gpus[0], small, hollow=not needs_data)
        try:
            with launches.watch() as seen:
                problem.ours()
        except (NotImplementedError, truchet.CheckError) as error:
            return [_refuse(error) for _ in gpus]
    return [_sum_up(profile, seen) for profile in profiles]


def format_file(content: Predictions) -> str:
    """A line for each case, so that a change of the model reads well in a diff."""
    cases = (f"{json.dumps(name)}: {json.dumps(x)}" for name, x in sorted(content["cases"].items()))
    head = json.dumps({"gpu": content["gpu"], "commit": content["commit"]}).removesuffix("}")
    return head + ', "cases": {\n' + ",\n".join(cases) + "\n}}\n"


def _read_file(gpu: str, jobs: Sequence[Job]) -> Predictions:
    """Drops the cases that the kit no longer has."""
    path = predictions.FOLDER / f"{gpu}.json"
    earlier = json.loads(path.read_text())["cases"] if path.exists() else {}
    cases = {job.name: earlier[job.name] for job in jobs if job.name in earlier}
    return {"gpu": gpu, "commit": find_commit(), "cases": cases}


def _select(jobs: Sequence[Job], only: str, first: int | None) -> Iterator[Job]:
    ranks = Counter[str]()
    for job in jobs:
        if re.search(only, job.name):
            ranks[job.family] += 1
            if first is None or ranks[job.family] <= first:
                yield job


def update(gpus: Sequence[str], only: str, first: int | None, again: bool, small: bool) -> None:
    """The files are rewritten after each case, so that a run that is stopped keeps its work."""
    _, arch = find_gpu(gpus[0])
    jobs = list_jobs(arch, small)
    files = [_read_file(gpu, jobs) for gpu in gpus]
    predictions.FOLDER.mkdir(exist_ok=True)
    for job in _select(jobs, only, first):
        predicted_code = [file["cases"].get(job.name, {}).get("ptx") for file in files]
        if not again and all(predicted_code):
            code = hash_code(job, gpus[0], small)
            if all(each == code for each in predicted_code):
                continue
        for file, own in zip(files, predict(job, gpus, small), strict=True):
            file["cases"][job.name] = own
            outcome = f"{own['us']} us predicted" if "us" in own else f"refused: {own['refused']}"
            print(f"{file['gpu']}  {job.name}: {outcome}", file=sys.stderr, flush=True)
            (predictions.FOLDER / f"{file['gpu']}.json").write_text(format_file(file))


def group_twins(gpus: Sequence[str]) -> list[list[str]]:
    twins = [gpu for gpu in gpus if gpu in TWINS]
    others = [[gpu] for gpu in gpus if gpu not in TWINS]
    return [twins, *others] if twins else others


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpus", nargs="*", metavar="GPU", help=f"default: {' '.join(DEFAULT_GPUS)}")
    parser.add_argument("--only", default="", metavar="REGEX", help="picks cases by name")
    parser.add_argument("--first", type=int, metavar="N", help="only so many of each family")
    parser.add_argument("--again", action="store_true", help="also cases whose PTX is unchanged")
    options = parser.parse_args()
    try:
        re.compile(options.only)
        gpus = [find_gpu(name)[0] for name in options.gpus or DEFAULT_GPUS]
    except (re.error, ValueError) as error:
        parser.error(str(error))
    for twins in group_twins(gpus):
        update(twins, options.only, options.first, options.again, small=False)


if __name__ == "__main__":
    main()
