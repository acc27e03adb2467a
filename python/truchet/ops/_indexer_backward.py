"""The host side of the indexer's backward pass."""

from truchet import _arrays, kernels
from truchet._arrays import Array, ArrayT
from truchet.ops._addressable import make_addressable
from truchet.ops._arguments import check_tensor, get_number
from truchet.ops._indexer_arguments import check_operands


def indexer_backward(
    q: ArrayT,
    k: Array,
    w: Array,
    indices: Array,
    grad_scores: Array,
    *,
    scale: float = 1.0,
    deterministic: bool = False,
) -> tuple[ArrayT, ArrayT, ArrayT]:
    """Returns `(dq, dk, dw)`, in the types of q, k and w, from the selected scores' gradients.

    Slot j of query t has the score `scale * sum(w[t] * relu(q[t] @ k[indices[t, j]]))`. An index
    outside the keys, such as -1, is an empty slot, which adds nothing whatever its gradient is. A
    key that a query names twice counts twice.

    Args:
        q: [B, Sq, H, 128] in bf16, with 32 or 64 heads.
        k: [B, Sk, 128] in bf16.
        w: [B, Sq, H] in f32 or bf16.
        indices: [B, Sq, slots] in i32 or i64. Empty slots cost least at the end of a row.
        grad_scores: [B, Sq, slots] in f32 or bf16. The products take it in bf16, so dw too has
            only that precision.
        deterministic: Makes dk the same bits in every run, as dq and dw always are. It is then
            added up in 64-bit fixed point, with 1028 bytes of scratch memory for a key rather than
            512. A term loses less than `Sq * slots / 2**59` of the key's bound, which is the
            greatest `abs(grad) * sum(abs(w[t])) * max(abs(q[t]))` among the slots that name it. If
            that is not finite, the key's whole row of dk is NaN.
    """
    q_info, k_info, _ = infos = check_operands(q, k, w, ("bf16",))
    slots = check_tensor(indices, "indices", ("i32", "i64"), (*q_info.shape[:2], "slots"), q_info)
    check_tensor(grad_scores, "grad_scores", ("f32", "bf16"), slots.shape, q_info)
    scale = get_number(scale, "scale")
    dq, dk, dw = (_arrays.empty(info.shape, info.dtype, like=q) for info in infos)
    q, k = make_addressable(q, q_info), make_addressable(k, k_info)
    kernels.indexer_backward(
        q, k, w, indices, grad_scores, dq, dk, dw, scale, deterministic=bool(deterministic)
    )
    return dq, dk, dw
