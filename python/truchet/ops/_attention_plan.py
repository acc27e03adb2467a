"""Chooses the kernel and the tile for a call of attention's forward pass, and launches it."""

import math

from truchet import _arrays, kernels
from truchet._arrays import Array
from truchet._language.functions import cdiv
from truchet.kernels._attention.decode_config import HEIGHTS, get_most_rows
from truchet.kernels._attention.sequences import MOST_PACKED, can_pack
from truchet.kernels._sizes import ceil_power_of_two
from truchet.ops import _latent_attention
from truchet.ops._addressable import has_gaps
from truchet.ops._attention_call import Call
from truchet.ops._attention_scores import make_row_major

_FEW_QUERIES = 16
_FEW_ROWS = 64
_ROWS_PER_JOB = 128
"""Of the forward pass, roughly."""
_FEW_JOBS = 64
"""They leave half of the SMs idle, unless their keys are split."""
_MANY_KEYS = 2048
"""Fewer are not worth splitting."""
_FEWEST_KEYS_PER_COPY = 16


def _count_queries(call: Call) -> int:
    """Of a typical sequence."""
    if call.sequences.cu_q is None:
        return call.q.info.shape[1]
    return cdiv(call.q.info.shape[0], max(call.sequences.count, 1))


def _choose_tile(call: Call) -> dict[str, int]:
    """The smallest that holds all the queries of a group's heads, or else the largest."""
    most = get_most_rows(max(call.q.dim, call.v.dim))
    pack = min(ceil_power_of_two(call.q.count // call.k.count), most)
    rows = pack * ceil_power_of_two(_count_queries(call))
    return {"bm": min(max(rows, HEIGHTS[0]), most), "pack": pack}


def _suits_decoding(call: Call) -> bool:
    """Whether the forward pass would leave most of its rows empty."""
    sequences = call.sequences
    if sequences.cu_k is not None or call.weighing.seed is not None:
        return False
    # Where sequences differ in their queries, the choice would depend on one's neighbours.
    is_ragged = sequences.cu_q is not None or sequences.query_lengths is not None
    if is_ragged and call.splits == 1:
        return False
    queries = _count_queries(call)
    if sequences.cu_q is not None and call.longest_queries is not None:
        queries = max(queries, call.longest_queries)
    rows = queries * ceil_power_of_two(call.q.count // call.k.count)
    if queries <= _FEW_QUERIES or rows <= _FEW_ROWS:
        return True
    return _reads_cache(call) and call.splits != 1 and _needs_splits(call)


def _reads_cache(call: Call) -> bool:
    sequences = call.sequences
    has_lengths = sequences.more is not None or sequences.lengths is not None
    return sequences.cu_k is None and (has_lengths or sequences.table is not None)


def _needs_splits(call: Call) -> bool:
    """Whether the forward pass would have a few long jobs."""
    sequences = call.sequences
    rows = math.prod(call.q.info.shape[:-1])
    jobs = max(rows // _ROWS_PER_JOB, sequences.count * call.k.count)
    return jobs <= _FEW_JOBS and sequences.capacity >= _MANY_KEYS


def _choose_pack(call: Call) -> int:
    """For the forward pass. A cache's sequences may have as few queries as in decoding."""
    weighing = call.weighing
    if not _reads_cache(call) or weighing.aux or weighing.seed is not None:
        return 1
    group = call.q.count // call.k.count
    return min(ceil_power_of_two(group), MOST_PACKED) if can_pack(call.scores.mask) else 1


def _prefers_gathers(call: Call) -> bool:
    """Whether one warp could not issue the forward pass's TMA copies fast enough."""
    page = call.sequences.page
    if page is None or call.k.is_gathered_pool or has_gaps(call.k.info) or has_gaps(call.v.info):
        return False
    return page % _FEWEST_KEYS_PER_COPY != 0


def _launch(call: Call, out: Array, lse: Array | None) -> None:
    operands = [x.make_addressable() for x in (call.q, call.k, call.v)]
    scale, mask, score = call.scores
    options = call.sequences.list_arguments() | call.weighing.list_arguments()
    options |= {"mask": mask, "score": score}
    if not _suits_decoding(call):
        if (pack := _choose_pack(call)) > 1:
            options["pack"] = pack
        if _prefers_gathers(call):
            options["gather"] = True
        kernels.attention(*operands, out, lse, scale, **options)
        return
    if call.sequences.lengths is None:
        options.setdefault("more", call.sequences.capacity)
    if call.weighing.aux:
        options["aux"] = tuple(map(make_row_major, call.weighing.aux))
    options |= {"splits": call.splits, **_choose_tile(call)}
    kernels.attention_decode(*operands, out, lse, scale, **options)


def check(call: Call, out: Array | None) -> None:
    """Comes before a cache is changed. Only tracing a mask or a score can fail later."""
    if call.is_latent:
        _latent_attention.check(call)
    else:
        call.check_quantization()
    if out is not None:
        call.check_out(out)


def attend(call: Call, out: Array | None, return_lse: bool) -> Array | tuple[Array, Array]:
    if out is None:
        out = call.allocate_out()
    else:
        _arrays.mark_written(out)
    lse = call.allocate(call.lse_shape, "f32") if return_lse else None
    if 0 not in call.out_shape and call.sequences.count:
        (_latent_attention.launch if call.is_latent else _launch)(call, out, lse)
    return out if lse is None else (out, lse)
