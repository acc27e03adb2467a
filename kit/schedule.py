"""Compiles the families' jobs on every core, and then runs them breadth first."""

import itertools
import os
import queue
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import cast

from budget import Deadline
from records import FAILURES, Job, Machine, Progress, Result
from worker import START_SECONDS, TaskError, Worker

FAMILIES = Path(__file__).with_name("families")
MOST_FAILURES = 2
"""A family, or its peer, is given up after so many."""
COMPILE_SECONDS = 60


def interleave(families: Sequence[Sequence[Job]]) -> list[Job]:
    """Every family's first job, then every family's second, and so on."""
    return [job for rank in itertools.zip_longest(*families) for job in rank if job]


def list_jobs(
    worker: Worker, part: str, only: str, seconds: float, deadline: Deadline
) -> tuple[list[Job], list[Result]]:
    """Returns the jobs in order, and a result for each family that has none to give."""
    families, results = [], list[Result]()
    for family in sorted(path.stem for path in FAMILIES.glob("[a-z]*.py")):
        try:
            jobs = worker.ask("list_jobs", part, family, seconds=seconds, deadline=deadline)
        except TaskError as error:
            status = "crash" if error.status == "error" else error.status
            results.append({"name": family, "status": status, "message": str(error)})
            continue
        if jobs is not None:
            families.append([job for job in cast(list[Job], jobs) if re.search(only, job.name)])
        elif re.search(only, f"{family}: "):
            results.append({"name": family, "status": "skipped", "message": "not for this GPU"})
    return interleave(families), results


def compile_jobs(
    jobs: Sequence[Job],
    machine: Machine,
    first: Worker,
    make_worker: Callable[[], Worker],
    deadline: Deadline,
) -> Mapping[Job, list[str]]:
    """Fills the disk cache, and returns the hashes. What fails here fails again when it runs."""
    cores = min(len(os.sched_getaffinity(0)), len(jobs))
    helpers = [make_worker() for _ in range(cores - 1)]
    idle = queue.SimpleQueue[Worker]()
    for worker in first, *helpers:
        idle.put(worker)

    def compile_job(job: Job) -> object:
        worker = idle.get()
        try:
            return worker.ask("compile", job, machine, seconds=COMPILE_SECONDS, deadline=deadline)
        except TaskError:
            return None
        finally:
            idle.put(worker)

    try:
        with ThreadPoolExecutor(max(cores, 1)) as pool:
            hashes = dict(zip(jobs, pool.map(compile_job, jobs), strict=True))
    finally:
        for worker in helpers:
            worker.stop()
    return {job: cast(list[str], own) for job, own in hashes.items() if own is not None}


def _run_job(
    worker: Worker, job: Job, peers_left_out: set[str] | None, seconds: float, deadline: Deadline
) -> Result:
    reports: list[Progress] = []
    try:
        worker.ask("warm_up", job, seconds=START_SECONDS, deadline=deadline)
        answer = worker.ask(
            "run",
            job,
            peers_left_out,
            seconds=seconds,
            deadline=deadline,
            on_progress=reports.append,
        )
    except TaskError as error:
        if not reports:
            return {"status": error.status, "message": str(error)}
        result, peer, _ = reports[-1]
        result["peers"][peer] = {"status": error.status, "message": str(error)}
        return result
    return cast(Result, answer)


def run_jobs(
    worker: Worker, jobs: Sequence[Job], with_peers: bool, seconds: float, deadline: Deadline
) -> Iterator[Result]:
    failures = Counter[str]()
    peer_failures = defaultdict[str, Counter[str]](Counter)
    for job in jobs:
        if failures[job.family] >= MOST_FAILURES:
            message = f"its family had failed {MOST_FAILURES} times"
            yield {"name": job.name, "status": "not run", "message": message}
            continue
        own = peer_failures[job.family]
        left_out = {peer for peer, count in own.items() if count >= MOST_FAILURES}
        result = _run_job(worker, job, left_out if with_peers else None, seconds, deadline)
        failures[job.family] += result["status"] in FAILURES
        own.update(name for name, x in result.get("peers", {}).items() if x["status"] != "ok")
        yield {"name": job.name, **result}
