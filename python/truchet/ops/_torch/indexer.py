"""The indexer's ops as custom ops, with the gradients of its selection and its loss."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from truchet.ops import _indexer, _indexer_backward, _indexer_loss, _indexer_topk
from truchet.ops._torch.custom_op import Arguments, CustomOp, Rules, is_recorded
from truchet.ops._torch.sharding import Modes

_OPERANDS = "Tensor q, Tensor k, Tensor w"
_OPTIONAL = "Tensor? starts, Tensor? ends, Tensor? q_scale, Tensor? k_scale"


def _allocate_scores(q: Tensor, k: Tensor, **others: object) -> Tensor:
    return q.new_empty((*q.shape[:2], k.shape[1]), dtype=torch.float32)


def _allocate_selection(q: Tensor, top_k: int, **others: object) -> tuple[Tensor, Tensor]:
    shape = *q.shape[:2], top_k
    return q.new_empty(shape, dtype=torch.int32), q.new_empty(shape, dtype=torch.float32)


def _allocate_gradients(q: Tensor, k: Tensor, w: Tensor, **others: object) -> tuple[Tensor, ...]:
    return tuple(x.new_empty(x.shape) for x in (q, k, w))


def _allocate_loss(scores: Tensor, target: Tensor, reduction: str) -> tuple[Tensor, Tensor]:
    shape = scores.shape[:2] if reduction == "none" else ()
    return scores.new_empty(shape), scores.new_empty(scores.shape)


def _run_backward(deterministic: bool, **others: Any) -> tuple[Tensor, Tensor, Tensor]:
    ordered = deterministic or torch.are_deterministic_algorithms_enabled()
    return _indexer_backward.indexer_backward(**others, deterministic=ordered)


def _count_scores(q: Tensor, k: Tensor, **others: object) -> int:
    return q.numel() * k.shape[1]


def _count_backward(q: Tensor, indices: Tensor, **others: object) -> int:
    """The products again, and then dQ and dK."""
    return 3 * q.numel() * indices.shape[-1]


def _shard_batch(results: int) -> Callable[..., Modes]:
    """Every tensor starts with the batch. The heads are summed before the keys are ranked."""
    return lambda **arguments: Modes(dict.fromkeys(arguments, "b"), ("b",) * results, "b")


def _name_loss(reduction: str, **others: object) -> Modes:
    """A mean's gradient depends on the size of the whole batch."""
    results = "b" if reduction == "none" else "", "b"
    return Modes({"scores": "b", "target": "b"}, results, "" if reduction == "mean" else "b")


_SCORES = CustomOp(
    "indexer_scores",
    f"({_OPERANDS}, float scale, SymInt ratio, SymInt offset, {_OPTIONAL}) -> Tensor",
    _indexer.indexer_scores,
    _allocate_scores,
    Rules(operands=("q", "k"), count_multiply_adds=_count_scores, name_modes=_shard_batch(1)),
)
_SELECTION = CustomOp(
    "indexer_topk",
    f"({_OPERANDS}, SymInt top_k, float scale, bool deterministic, SymInt ratio, SymInt offset, "
    f"SymInt scratch_bytes, {_OPTIONAL}) -> (Tensor, Tensor)",
    _indexer_topk.indexer_topk,
    _allocate_selection,
    Rules(operands=("q", "k"), count_multiply_adds=_count_scores, name_modes=_shard_batch(2)),
)
_BACKWARD = CustomOp(
    "indexer_backward",
    f"({_OPERANDS}, Tensor indices, Tensor grad_scores, float scale, bool deterministic) "
    "-> (Tensor, Tensor, Tensor)",
    _run_backward,
    _allocate_gradients,
    Rules(operands=("q", "k"), count_multiply_adds=_count_backward, name_modes=_shard_batch(3)),
)
_LOSS = CustomOp(
    "indexer_kl_loss",
    "(Tensor scores, Tensor target, str reduction) -> (Tensor, Tensor)",
    _indexer_loss.indexer_kl_loss,
    _allocate_loss,
    Rules(operands=(), count_multiply_adds=lambda **arguments: 0, name_modes=_name_loss),
)


def _save_selection(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    q, k, w, _, scale, deterministic, *_, q_scale, k_scale = inputs
    if q.dtype.itemsize == 1 or q_scale is not None or k_scale is not None:
        raise NotImplementedError(
            "indexer_topk has no gradient in e4m3 or with scales; pass bf16 operands without "
            "scales, or detach the arguments"
        )
    ctx.save_for_backward(q, k, w, output[0])
    ctx.options = scale, deterministic


def _differentiate_selection(ctx: Any, _: object, grad: Tensor) -> tuple[Tensor | None, ...]:
    dq, dk, dw = _BACKWARD.definition(*ctx.saved_tensors, grad, *ctx.options)
    return dq, dk, dw, *[None] * (len(ctx.needs_input_grad) - 3)


def _save_gradient(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(output[1])


def _differentiate_loss(
    ctx: Any, dloss: Tensor | None, dgrad: Tensor | None
) -> tuple[Tensor | None, ...]:
    if dgrad is not None:
        raise NotImplementedError("indexer_kl_loss has no second derivative")
    if ctx.needs_input_grad[1]:
        raise NotImplementedError("indexer_kl_loss has no gradient by 'target'; detach it")
    return None if dloss is None else ctx.saved_tensors[0] * dloss[..., None], None, None


_SELECTION.definition.register_autograd(_differentiate_selection, setup_context=_save_selection)
_LOSS.definition.register_autograd(_differentiate_loss, setup_context=_save_gradient)


def _score(arguments: Arguments) -> Any:
    if is_recorded(arguments.values()):
        raise NotImplementedError(
            "indexer_scores has no gradient; use indexer_topk, whose selected scores have one, "
            "or detach the arguments"
        )
    return _SCORES.call(arguments)


def _select(arguments: Arguments) -> Any:
    return _SELECTION.call({**arguments, "top_k": _indexer_topk.check_top_k(arguments["top_k"])})


def _judge(arguments: Arguments) -> tuple[Tensor, Tensor]:
    """The loss is defined with a constant target, as in distillation."""
    _indexer_loss.check_reduction(arguments["reduction"])
    if isinstance(target := arguments["target"], Tensor):
        arguments = {**arguments, "target": target.detach()}
    loss, grad = _LOSS.call(arguments)
    return loss, grad.detach()


CALLS: dict[str, Callable[[Arguments], Any]] = {
    "indexer_backward": _BACKWARD.call,
    "indexer_kl_loss": _judge,
    "indexer_scores": _score,
    "indexer_topk": _select,
}
