"""The host side of the indexer's loss."""

from truchet import _arrays, kernels
from truchet._arrays import Array, ArrayT
from truchet.ops._arguments import check_tensor


def check_reduction(reduction: object) -> None:
    if not isinstance(reduction, str) or reduction not in ("mean", "sum", "none"):
        raise ValueError(
            f"argument 'reduction' is {reduction!r}, but must be 'mean', 'sum' or 'none'"
        )


def indexer_kl_loss(
    scores: ArrayT, target: Array, *, reduction: str = "mean"
) -> tuple[ArrayT, ArrayT]:
    """Returns each query's `KL(target || softmax(scores))`, reduced, and its gradient by `scores`.

    Both are f32, and the same bit for bit in every run. A query with no slot or no target adds
    nothing to either.

    Args:
        scores: `[B, Sq, K]` in f32, with -inf in the empty slots.
        target: The same shape in f32 or bf16, not negative: the attention that each slot's key
            gets. It is normalized over the slots that are not empty, and has no gradient.
        reduction: The `"mean"` or the `"sum"` over all queries, or `"none"` for `[B, Sq]`.
    """
    info = check_tensor(scores, "scores", ("f32",), ("batch", "queries", "slots"))
    check_tensor(target, "target", ("f32", "bf16"), info.shape, info)
    check_reduction(reduction)
    batches, queries, _ = info.shape
    losses, grad = (_arrays.empty(x, "f32", like=scores) for x in ((batches, queries), info.shape))
    total = None if reduction == "none" else _arrays.empty((), "f32", like=scores)
    factor = 1 / max(batches * queries, 1) if reduction == "mean" else 1.0
    kernels.indexer_kl_loss(scores, target, losses, grad, factor, total)
    return losses if total is None else total, grad
