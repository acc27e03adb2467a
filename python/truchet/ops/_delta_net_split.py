"""Chooses how to cut sequences whose scans would leave SMs idle. Only shapes decide."""

import math
from typing import NamedTuple

from truchet.kernels._delta_net.batch import CHUNK
from truchet.ops._delta_net_arguments import Infos

_COLUMNS = 128
"""Of a state, for one CTA."""
_MOST_KEY_CHANNELS = 128
"""With more, a CTA has only 64 rows and 64 columns of a map, so finding the maps is slow."""

# Predicted times, in units of one chunk's step in a scan with that many columns.
_NARROW_STEP = 0.73
"""A step with half the columns, which is what a scan that is not split does with few states."""
_SPLIT_STEP = 2.25
"""A chunk's part in its segment's map, and then its step."""
_LINK = 1
"""Applying one segment's map."""
_STARTUP = 8
"""Two more launches, and storing the maps."""


class Cut(NamedTuple):
    segment_chunks: int | None
    """The most chunks of a segment, or None if sequences stay whole."""
    segments: int
    """Those of a sequence of average length."""


def choose_cut(infos: Infos, *, scans: int = 1) -> Cut:
    """Splits only where that pays even if nothing is forgotten.

    So many `scans` of a whole sequence would run side by side, but split they fill the GPU in turn.
    """
    chunks, segments = _cut(infos, _count_sequences(infos))
    split = scans * (_STARTUP + _SPLIT_STEP * chunks + _LINK * segments)
    pays = split < _NARROW_STEP * chunks * segments
    return (
        Cut(chunks, segments)
        if pays and infos["q"].shape[3] <= _MOST_KEY_CHANNELS
        else Cut(None, 1)
    )


def choose_columns(infos: Infos, scans: int) -> int:
    """Of a state, for one CTA: half as many if so many `scans` then still run at once."""
    narrow = _COLUMNS // 2
    ctas = scans * math.ceil(infos["v"].shape[3] / narrow)
    return narrow if ctas <= infos["q"].device.sm_count else _COLUMNS


def choose_map_chunks(infos: Infos) -> int:
    """The most chunks of a segment for the map of one sequence, which may have all the tokens."""
    return _cut(infos, 1)[0]


def _count_sequences(infos: Infos) -> int:
    return infos["cu_seqlens"].shape[0] - 1 if "cu_seqlens" in infos else infos["v"].shape[0]


def _cut(infos: Infos, sequences: int) -> tuple[int, int]:
    """The fields of the quickest `Cut`."""
    batch, tokens, heads, width = infos["v"].shape
    total = batch * math.ceil(tokens / CHUNK)
    average = math.ceil(total / sequences)
    places = infos["q"].device.sm_count // (heads * math.ceil(width / _COLUMNS))
    if "cu_seqlens" in infos:
        # Whatever the lengths, all the segments are to run at once. Each sequence may round up.
        filling = math.ceil(total / max(places - (sequences - 1), 1))
    else:
        filling = math.ceil(average / max(places // sequences, 1))
    # Shorter segments would add more to the chain than they take from the two scans.
    balanced = math.isqrt(math.ceil(average * _LINK / _SPLIT_STEP))
    chunks = max(filling, balanced, 1)
    return chunks, math.ceil(average / chunks)
