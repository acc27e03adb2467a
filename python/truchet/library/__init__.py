"""Pieces of kernels, written in the language."""

from truchet.library._inverse import invert_unit_lower
from truchet.library._masks import Mask, Sequence, Softcap, Window
from truchet.library._reductions import Cluster, Job, Serial, StreamK, Sums, Unswizzled

__all__ = [
    "Cluster",
    "Job",
    "Mask",
    "Sequence",
    "Serial",
    "Softcap",
    "StreamK",
    "Sums",
    "Unswizzled",
    "Window",
    "invert_unit_lower",
]
