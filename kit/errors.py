"""How far a result is from its reference, and how far it may be."""

import math

import torch
from cases import Problem, Results

MARGIN = 2
"""A right kernel's worst element and the model's are two draws of one random error."""


def get_error(results: Results, references: Results) -> float:
    """The worst element's error, over its size plus the typical size. NaN gives infinity."""
    results = (results,) if isinstance(results, torch.Tensor) else results
    references = (references,) if isinstance(references, torch.Tensor) else references
    worst = 0.0
    for result, reference in zip(results, references, strict=True):
        if result.shape != reference.shape:
            return math.inf
        typical = reference.nan_to_num(0, 0, 0).square().mean().sqrt()
        error = (result.double() - reference).abs_() / (reference.abs() + typical)
        error[result.double() == reference] = 0
        worst = max(worst, error.nan_to_num(math.inf, math.inf).max().item())
    return worst


def derive_limit(problem: Problem, reference: Results) -> float:
    rounding = get_error(problem.model(), reference) if problem.model else 0
    if not math.isfinite(rounding):
        raise ValueError("the model of the rounding does not match the reference")
    return MARGIN * rounding + problem.tolerance
