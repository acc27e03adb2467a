"""The host side of the indexer's scores."""

from truchet import _arrays, kernels
from truchet._arrays import Array, ArrayT
from truchet.ops._addressable import make_addressable
from truchet.ops._arguments import get_number
from truchet.ops._indexer_arguments import check_operands, check_ranges, check_scales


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
) -> ArrayT:
    """Returns `scale * sum(w[t, h] * relu(q[t, h] @ k[s]) for h)`, as `[B, Sq, Sk]` in f32.

    A key outside its query's range has the score -inf.

    Args:
        q: `[B, Sq, H, 128]` in bf16 or e4m3, where H is 32 or 64.
        k: `[B, Sk, 128]`, of the same type.
        w: `[B, Sq, H]` in f32 or bf16. It may be negative.
        ratio: The tokens that one key stands for. Query t has the keys before
            `(offset + t + 1) // ratio`.
        offset: The position of the first query.
        starts: `[B, Sq]` in i32: each query's first key, by default 0.
        ends: Likewise the key after its last, in place of `ratio` and `offset`.
        q_scale: `[B, Sq, H]` in f32, not negative. It multiplies `q`.
        k_scale: `[B, Sk]` in f32, not negative. It multiplies `k`.
    """
    q_info, k_info, _ = check_operands(q, k, w)
    rule = check_ranges(q_info, starts, ends, ratio, offset)
    check_scales(q_info, k_info, q_scale, k_scale)
    scale = get_number(scale, "scale")
    shape = (*q_info.shape[:2], k_info.shape[1])
    scores: ArrayT = _arrays.empty(shape, "f32", like=q)
    if 0 not in shape:
        q, k = make_addressable(q, q_info), make_addressable(k, k_info)
        kernels.indexer(q, k, w, scores, scale, starts, ends, *rule, q_scale, k_scale)
    return scores
