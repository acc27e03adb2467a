"""Pieces of kernels, written in the language."""

from truchet.library._activations import gelu, gelu_tanh, relu, sigmoid, silu, softplus
from truchet.library._blocked_scales import BlockedScales
from truchet.library._inverse import invert_unit_lower
from truchet.library._masks import Chunked, Mask, Sequence, Softcap, Window
from truchet.library._packing import count_group, find_head, find_sequence, read_span
from truchet.library._random import philox, uniform
from truchet.library._reductions import Cluster, GemmJob, Serial, Sums, Unswizzled
from truchet.library._stream_k import StreamK
from truchet.library._tensor_masks import BlockSparse, DenseMask, KeyPadding
from truchet.library._topk import topk

__all__ = [
    "BlockSparse",
    "BlockedScales",
    "Chunked",
    "Cluster",
    "DenseMask",
    "GemmJob",
    "KeyPadding",
    "Mask",
    "Sequence",
    "Serial",
    "Softcap",
    "StreamK",
    "Sums",
    "Unswizzled",
    "Window",
    "count_group",
    "find_head",
    "find_sequence",
    "gelu",
    "gelu_tanh",
    "invert_unit_lower",
    "philox",
    "read_span",
    "relu",
    "sigmoid",
    "silu",
    "softplus",
    "topk",
    "uniform",
]
