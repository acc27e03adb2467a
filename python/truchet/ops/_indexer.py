"""The host side of the indexer's scores."""

from truchet import _arrays, kernels
from truchet._arrays import Array, ArrayT
from truchet.ops._addressable import make_addressable
from truchet.ops._arguments import get_number
from truchet.ops._indexer_arguments import check_operands, check_ranges, check_scales, check_table


def indexer_scores(
    q: ArrayT,
    k: Array,
    w: Array,
    *,
    scale: float = 1.0,
    ratio: int = 1,
    offset: int = 0,
    starts: Array | None = None,
    ends: Array | None = None,
    q_scale: Array | None = None,
    k_scale: Array | None = None,
    block_table: Array | None = None,
) -> ArrayT:
    """Returns `scale * sum(w[t, h] * relu(q[t, h] @ k[s]) for h)`, as `[B, Sq, Sk]` in f32.

    A key outside its query's range has the score -inf.

    Args:
        q: `[B, Sq, H, D]` in bf16 or e4m3. H is at most 64, and D a multiple of 16 up to 256.
        k: `[B, Sk, D]`, of the same type, or with a table `[pages, page size, D]`.
        w: `[B, Sq, H]` in f32 or bf16. It may be negative.
        ratio: The tokens that one key stands for. Query t has the keys before
            `(offset + t + 1) // ratio`.
        offset: The position of the first query.
        starts: `[B, Sq]` in i32: each query's first key, by default 0.
        ends: Likewise the key after its last, in place of `ratio` and `offset`.
        q_scale: `[B, Sq, H]` in f32, not negative. It multiplies `q`.
        k_scale: Like `k` without its last mode, in f32, not negative. It multiplies `k`.
        block_table: `[B, pages of a sequence]` in i32. Sk is then the slots of so many pages, and
            `ends` says how many of them each query has.

    Under PyTorch it is differentiable in `q`, `k` and `w`, in bf16 without scales or pages.
    """
    q_info, k_info, _ = check_operands(q, k, w, is_paged=block_table is not None)
    keys, page = check_table(q_info, k_info, block_table)
    rule = check_ranges(q_info, starts, ends, ratio, offset)
    check_scales(q_info, k_info, q_scale, k_scale)
    scale = get_number(scale, "scale")
    shape = (*q_info.shape[:2], keys)
    scores: ArrayT = _arrays.empty(shape, "f32", like=q)
    if 0 not in shape:
        q, k = make_addressable(q, q_info), make_addressable(k, k_info)
        options = starts, ends, *rule, q_scale, k_scale, block_table
        kernels.indexer(q, k, w, scores, scale, *options, page=page)
    return scores
