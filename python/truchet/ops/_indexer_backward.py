"""The host side of the indexer's backward pass."""

from truchet import _arrays, kernels
from truchet._arrays import Array, ArrayT
from truchet.kernels._indexer.sizes import MOST_TRAINED_ELEMENTS, pad_heads
from truchet.ops._addressable import make_addressable
from truchet.ops._arguments import check_tensor, get_number
from truchet.ops._indexer_arguments import check_operands, check_ranges


def check_trainable(heads: int, head_dim: int) -> None:
    most = MOST_TRAINED_ELEMENTS // pad_heads(heads, head_dim).depth
    if heads > most:
        raise ValueError(
            f"argument 'q' has {heads} heads, but with a head dim of {head_dim} gradients need "
            f"at most {most}"
        )


def indexer_backward(
    q: ArrayT,
    k: Array,
    w: Array,
    indices: Array | None,
    grad_scores: Array,
    *,
    scale: float = 1.0,
    deterministic: bool = False,
    ratio: int = 1,
    offset: int = 0,
    starts: Array | None = None,
    ends: Array | None = None,
) -> tuple[ArrayT, ArrayT, ArrayT]:
    """Returns `(dq, dk, dw)`, in the types of q, k and w, from the selected scores' gradients.

    Slot j of query t has the score `scale * sum(w[t] * relu(q[t] @ k[indices[t, j]]))`. An index
    outside the keys, such as -1, is an empty slot, which adds nothing whatever its gradient is. A
    key that a query names twice counts twice.

    If `indices` is None, `grad_scores` is the gradient of all of `indexer_scores`, and `ratio`,
    `offset`, `starts` and `ends` are that op's. A gradient outside its query's range is ignored.

    Args:
        q: [B, Sq, H, D] in bf16, with at most 64 heads, or 32 if D is over 128.
        k: [B, Sk, D] in bf16.
        w: [B, Sq, H] in f32 or bf16.
        indices: [B, Sq, slots] in i32 or i64. Empty slots cost least at the end of a row.
        grad_scores: [B, Sq, slots] in f32 or bf16. The products take it in bf16, so dw too has
            only that precision.
        deterministic: Makes dk the same bits in every run, as dq and dw always are. It is then
            added up in 64-bit fixed point, with twice the scratch memory. A term loses less than
            `Sq * slots / 2**59` of the key's bound, which is the greatest
            `abs(grad) * sum(abs(w[t])) * max(abs(q[t]))` among the slots that name it. If that is
            not finite, the key's whole row of dk is NaN.
    """
    q_info, k_info, _ = infos = check_operands(q, k, w, ("bf16",))
    check_trainable(*q_info.shape[2:])
    rule = check_ranges(q_info, starts, ends, ratio, offset)
    shape: tuple[int | str, ...] = *q_info.shape[:2], k_info.shape[1]
    if indices is not None:
        shape = check_tensor(
            indices, "indices", ("i32", "i64"), (*shape[:2], "slots"), q_info
        ).shape
        if starts is not None or ends is not None or rule != (1, 0):
            raise ValueError("argument 'indices' takes the place of the keys' ranges")
    check_tensor(grad_scores, "grad_scores", ("f32", "bf16"), shape, q_info)
    scale = get_number(scale, "scale")
    dq, dk, dw = (_arrays.empty(info.shape, info.dtype, like=q) for info in infos)
    q, k = make_addressable(q, q_info), make_addressable(k, k_info)
    tensors = q, k, w, indices, grad_scores, dq, dk, dw
    ranges = starts, ends, *rule
    kernels.indexer_backward(*tensors, scale, *ranges, deterministic=bool(deterministic))
    return dq, dk, dw
