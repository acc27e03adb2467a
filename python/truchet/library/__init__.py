"""Pieces of kernels, written in the language."""

from truchet.library._reductions import Cluster, Job, Serial, StreamK, Sums, Unswizzled

__all__ = ["Cluster", "Job", "Serial", "StreamK", "Sums", "Unswizzled"]
