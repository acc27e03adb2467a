"""The indexer's selection and its loss as custom ops, with their gradients."""

from typing import Any

import torch
from torch import Tensor

from truchet import ops
from truchet.ops._arguments import get_index, get_number
from truchet.ops._indexer_arguments import get_rule
from truchet.ops._indexer_loss import check_reduction
from truchet.ops._indexer_topk import SCRATCH_BYTES, check_top_k
from truchet.torch._arguments import check_kinds


@torch.library.custom_op("truchet::indexer_topk", mutates_args=())
def _select(
    q: Tensor,
    k: Tensor,
    w: Tensor,
    top_k: int,
    scale: float,
    deterministic: bool,
    ratio: int,
    offset: int,
    scratch_bytes: int,
    starts: Tensor | None,
    ends: Tensor | None,
    q_scale: Tensor | None,
    k_scale: Tensor | None,
) -> tuple[Tensor, Tensor]:
    options: dict[str, Any] = {"ratio": ratio, "offset": offset, "starts": starts, "ends": ends}
    options |= {"scale": scale, "q_scale": q_scale, "k_scale": k_scale}
    return ops.indexer_topk(q, k, w, top_k, scratch_bytes=scratch_bytes, **options)


@_select.register_fake
def _allocate_selection(q: Tensor, k: Tensor, w: Tensor, top_k: int, *others: Any) -> Any:
    shape = *q.shape[:2], top_k
    return q.new_empty(shape, dtype=torch.int32), q.new_empty(shape, dtype=torch.float32)


@torch.library.custom_op("truchet::indexer_backward", mutates_args=())
def _backward(
    q: Tensor,
    k: Tensor,
    w: Tensor,
    indices: Tensor,
    grad_scores: Tensor,
    scale: float,
    deterministic: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    ordered = deterministic or torch.are_deterministic_algorithms_enabled()
    return ops.indexer_backward(q, k, w, indices, grad_scores, scale=scale, deterministic=ordered)


@_backward.register_fake
def _allocate_gradients(*arguments: Any) -> tuple[Tensor, ...]:
    return tuple(x.new_empty(x.shape) for x in arguments[:3])


def _save_selection(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(*inputs[:3], output[0])
    ctx.options = inputs[4:6]


def _differentiate_selection(ctx: Any, _: Any, grad_scores: Tensor) -> tuple[Tensor | None, ...]:
    return *_backward(*ctx.saved_tensors, grad_scores, *ctx.options), *[None] * 10


_select.register_autograd(_differentiate_selection, setup_context=_save_selection)


def indexer_topk(
    q: Tensor,
    k: Tensor,
    w: Tensor,
    top_k: int,
    *,
    scale: float = 1.0,
    ratio: int = 1,
    offset: int = 0,
    starts: Tensor | None = None,
    ends: Tensor | None = None,
    q_scale: Tensor | None = None,
    k_scale: Tensor | None = None,
    scratch_bytes: int = SCRATCH_BYTES,
    deterministic: bool = False,
) -> tuple[Tensor, Tensor]:
    """`truchet.ops.indexer_topk`, whose scores are differentiable in `q`, `k` and `w`."""
    optional = {"starts": starts, "ends": ends, "q_scale": q_scale, "k_scale": k_scale}
    given = {name: x for name, x in optional.items() if x is not None}
    check_kinds(q=q, k=k, w=w, **given)
    is_recorded = torch.is_grad_enabled() and any(
        x.requires_grad for x in (q, k, w, *given.values())
    )
    if is_recorded and (q.dtype.itemsize == 1 or q_scale is not None or k_scale is not None):
        raise NotImplementedError(
            "indexer_topk has no gradient in e4m3 or with scales; pass bf16 operands without "
            "scales, or detach the arguments"
        )
    numbers = check_top_k(top_k), get_number(scale, "scale"), bool(deterministic)
    limits = *get_rule(ratio, offset), get_index(scratch_bytes, "scratch_bytes")
    indices, scores = _select(q, k, w, *numbers, *limits, *optional.values())
    return indices, scores


@torch.library.custom_op("truchet::indexer_kl_loss", mutates_args=())
def _judge(scores: Tensor, target: Tensor, reduction: str) -> tuple[Tensor, Tensor]:
    return ops.indexer_kl_loss(scores, target, reduction=reduction)


@_judge.register_fake
def _allocate_loss(scores: Tensor, target: Tensor, reduction: str) -> tuple[Tensor, Tensor]:
    shape = scores.shape[:2] if reduction == "none" else ()
    return scores.new_empty(shape), scores.new_empty(scores.shape)


def _save_gradient(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(output[1])


def _differentiate_loss(ctx: Any, dloss: Tensor | None, _: Any) -> tuple[Tensor | None, ...]:
    return None if dloss is None else ctx.saved_tensors[0] * dloss[..., None], None, None


_judge.register_autograd(_differentiate_loss, setup_context=_save_gradient)


def indexer_kl_loss(
    scores: Tensor, target: Tensor, *, reduction: str = "mean"
) -> tuple[Tensor, Tensor]:
    """`truchet.ops.indexer_kl_loss`, whose loss is differentiable in `scores`."""
    check_kinds(scores=scores, target=target)
    check_reduction(reduction)
    loss, grad = _judge(scores, target.detach(), reduction)
    return loss, grad
