"""What the models of rounding share, and a bound on what they leave out."""

import torch

FP8_ERROR_AT_128 = 1.3e-4
"""An H200's relative RMS error for sums of 128 products. It was 16 times that for 8192."""
FP8_WORST_OVER_RMS = 10
"""Sums cut to 13 bits have those RMS errors, and the worst in 10^5 is 4 to 7 times as large."""


def round_to(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return x.to(dtype).to(x.dtype)


def bound_summing_error(dtype: torch.dtype, terms: int) -> float:
    """For the tensor cores' sum of so many random products, in the measure of `get_error`.

    They truncate, so the errors of their steps add up rather than cancel. A step of 16 products of
    16 bits loses at most 2^-23 of the running sum, which averages under twice the measure's
    divisor. 128 more terms stand for the cutting of the products, which matters in short sums.
    """
    if dtype.itemsize == 1:
        return FP8_WORST_OVER_RMS * FP8_ERROR_AT_128 * float(max(terms / 128, 1) ** (2 / 3))
    return 2 * (terms + 128) / 16 * 2**-23
