"""Finds a family's jobs, and sets one up."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import launches
import stalls
import torch
from cases import Case, Problem, Results, Variant, load_family
from records import Job
from truchet import kernels

AS_SHIPPED = "as shipped"


class Entry(NamedTuple):
    case: Case
    variant: Variant | None = None

    def make_problem(self, device: str) -> Problem:
        """A variant's peer is the same problem without the variant."""
        torch.manual_seed(0)
        problem, variant = self.case.make(device), self.variant
        if variant is None:
            return problem

        def run_variant() -> Results:
            with launches.vary(variant.constants):
                return problem.ours(**variant.options)

        peers = {AS_SHIPPED: problem.ours}
        return dataclasses.replace(problem, ours=run_variant, peer=None, peers=peers, group="")


def _list_entries(part: str, family: str, small: bool, arch: str) -> Iterator[Entry]:
    module = load_family(family)
    if part == "kernels":
        yield from map(Entry, module.get_cases(small))
    elif part == "stalls":
        yield from map(Entry, itertools.islice(module.get_cases(small), stalls.CASES_PER_FAMILY))
    elif part == "smoke" and hasattr(module, "get_smoke_cases"):
        yield from map(Entry, module.get_smoke_cases(small))
    elif part == "sweep" and hasattr(module, "get_sweeps"):
        for sweep in module.get_sweeps(small, arch):
            yield from (Entry(sweep.case, variant) for variant in sweep.variants)


@functools.cache
def find_jobs(part: str, family: str, small: bool, arch: str) -> dict[Job, Entry]:
    jobs: dict[Job, Entry] = {}
    for entry in _list_entries(part, family, small, arch):
        job = Job(part, family, entry.case.name, entry.variant.name if entry.variant else "")
        if jobs.setdefault(job, entry) is not entry:
            raise ValueError(f"two cases are named '{job.name}'")
    return jobs


def is_offered(family: str, arch: str) -> bool:
    """Whether the first of a family's kernels, which is its main one, is written for a GPU."""
    module = load_family(family)
    if arch in getattr(module, "LACKED_BY", ()):
        return False
    names = getattr(module, "KERNELS", ())
    return not names or getattr(kernels, names[0])._find_target(arch) is not None
