"""The host side of the indexer's selection, which scores a slab of queries at a time."""

import itertools

from truchet import _arrays, kernels
from truchet._arrays import Array, ArrayT
from truchet.kernels._indexer.topk import CACHE_LINE, MOST_SELECTED
from truchet.kernels._sizes import round_up
from truchet.ops import _views
from truchet.ops._addressable import make_addressable
from truchet.ops._arguments import get_index, get_integer, get_number
from truchet.ops._indexer_arguments import check_operands, check_ranges, check_scales, check_table

SCRATCH_BYTES = 256 * 2**20

_WHOLE_TILES = 128
"""So many queries fill the tiles of every schedule."""


def check_top_k(top_k: object) -> int:
    return get_integer(top_k, "top_k", 1, MOST_SELECTED)


def _choose_slab(batches: int, queries: int, rows: int) -> tuple[int, int]:
    """Whole sequences if one fits in so many rows, and otherwise a part of one."""
    if queries <= rows:
        return min(rows // queries, batches), queries
    return 1, rows // _WHOLE_TILES * _WHOLE_TILES or rows


def _cut(slices: tuple[slice, ...], *tensors: Array | None) -> list[Array | None]:
    return [_views.cut(x, *slices) if slices and x is not None else x for x in tensors]


def indexer_topk(
    q: ArrayT,
    k: Array,
    w: Array,
    top_k: int,
    *,
    scale: float = 1.0,
    ratio: int = 1,
    offset: int = 0,
    starts: Array | None = None,
    ends: Array | None = None,
    q_scale: Array | None = None,
    k_scale: Array | None = None,
    block_table: Array | None = None,
    scratch_bytes: int = SCRATCH_BYTES,
    deterministic: bool = False,
) -> tuple[ArrayT, ArrayT]:
    """Returns each query's best keys by `indexer_scores`, as `(indices, scores)`.

    Both are `[B, Sq, top_k]`, in i32 and f32. The indices ascend, and slots left over hold -1 and
    -inf. Of equal scores the smaller index wins. NaN ranks above everything, and -inf is never
    selected. The result is bitwise the same in every run.

    Args:
        top_k: From 1 to 2048.
        scratch_bytes: The most memory for scores at any time. It must hold one query's.
        deterministic: For the gradient under PyTorch, as in `indexer_backward`.

    The other arguments are those of `indexer_scores`.
    """
    q_info, k_info, _ = check_operands(q, k, w, is_paged=block_table is not None)
    keys, page = check_table(q_info, k_info, block_table)
    ratio, offset = check_ranges(q_info, starts, ends, ratio, offset)
    check_scales(q_info, k_info, q_scale, k_scale)
    scale, top_k = get_number(scale, "scale"), check_top_k(top_k)
    batches, queries = q_info.shape[:2]
    width = round_up(max(keys, 1), CACHE_LINE)
    if (rows := get_index(scratch_bytes, "scratch_bytes") // (4 * width)) < 1:
        raise ValueError(
            f"argument 'scratch_bytes' is {scratch_bytes}, but one query's scores need {4 * width}"
        )
    indices, scores = (_arrays.empty((batches, queries, top_k), x, like=q) for x in ("i32", "f32"))
    if not batches or not queries:
        return indices, scores

    q, k = make_addressable(q, q_info), make_addressable(k, k_info)
    depth, height = _choose_slab(batches, queries, rows)
    scratch = _arrays.empty((depth, height, width), "f32", like=q)
    is_whole = (depth, height) == (batches, queries)
    for b, t in itertools.product(range(0, batches, depth), range(0, queries, height)):
        here = slice(b, min(b + depth, batches)), slice(t, min(t + height, queries))
        slab = _views.cut(scratch, slice(batches - b), slice(queries - t), slice(keys))
        of_queries, of_keys = ((), ()) if is_whole else (here, here[:1])
        ranges = *_cut(of_queries, starts, ends), ratio, offset + t
        if keys:
            q_here, w_here, q_scale_here = _cut(of_queries, q, w, q_scale)
            k_here, k_scale_here = _cut(of_keys if page is None else (), k, k_scale)
            options = *ranges, q_scale_here, k_scale_here, *_cut(of_keys, block_table)
            kernels.indexer(q_here, k_here, w_here, slab, scale, *options, fill=False, page=page)
        kernels.indexer_topk(slab, *_cut(of_queries, indices, scores), *ranges)
    return indices, scores
