"""Attention as custom ops, with its gradient."""

import dataclasses
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_scalar

from truchet import ops
from truchet.library import Mask
from truchet.ops._attention_arguments import describe_scores, refuse_others
from truchet.ops._attention_backward import check_differentiable
from truchet.torch._arguments import check_kinds

_CHOICES: list[tuple[Mask, Any]] = []
"""The masks and scores that have been used. A custom op takes no objects, so it gets an index."""
_INDICES: dict[tuple[Mask, Any], int] = {}


def _take_apart(x: Any) -> tuple[Any, ...]:
    """Constants that `torch.compile` can hand to `_choose`. If one changes, it traces again."""
    if x is None or isinstance(x, str):
        return "value", x
    if isinstance(x, int | float):
        return "value", guard_scalar(x)
    if type(x) in (tuple, list):
        return "items", tuple(_take_apart(item) for item in x)
    if dataclasses.is_dataclass(x):
        names = tuple(field.name for field in dataclasses.fields(x))
        return "fields", _take_apart([getattr(x, name) for name in names]), type(x), names
    return "value", x, id(x)


def _put_together(kind: str, content: Any, *rest: Any) -> Any:
    if kind != "fields":
        return content if kind == "value" else tuple(_put_together(*item) for item in content)
    x = object.__new__(rest[0])
    for name, value in zip(rest[1], _put_together(*content), strict=True):
        object.__setattr__(x, name, value)
    return x


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _choose(parts: tuple[Any, ...], differentiable: bool) -> int:
    options = _put_together(*parts)
    _, mask, score = describe_scores(*options)
    if differentiable:
        check_differentiable(options[0], score)
    if (mask, score) not in _INDICES:
        _CHOICES.append((mask, score))
        _INDICES[mask, score] = _CHOICES.index((mask, score))
    return _INDICES[mask, score]


def _get_options(softmax_scale: float | None, choice: int) -> dict[str, Any]:
    mask, score = _CHOICES[choice]
    return {"softmax_scale": softmax_scale, "mask": mask, "score": score}


@torch.library.custom_op("truchet::flash_attn", mutates_args=())
def _forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_q: Tensor | None,
    cu_k: Tensor | None,
    softmax_scale: float | None,
    choice: int,
    deterministic: bool,
) -> tuple[Tensor, Tensor]:
    options = _get_options(softmax_scale, choice)
    if cu_q is None:
        out, lse = ops.flash_attn_func(q, k, v, return_lse=True, **options)
    else:
        out, lse = ops.flash_attn_varlen_func(q, k, v, cu_q, cu_k, return_lse=True, **options)
    return out, lse


@_forward.register_fake
def _allocate_results(q: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    *batch, length, heads, _ = q.shape
    return q.new_empty(q.shape), q.new_empty((*batch, heads, length), dtype=torch.float32)


@torch.library.custom_op("truchet::flash_attn_backward", mutates_args=())
def _backward(
    dout: Tensor,
    dlse: Tensor | None,
    out: Tensor,
    lse: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_q: Tensor | None,
    cu_k: Tensor | None,
    softmax_scale: float | None,
    choice: int,
    deterministic: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    options = _get_options(softmax_scale, choice) | {"cu_seqlens_q": cu_q, "cu_seqlens_k": cu_k}
    options["deterministic"] = deterministic or torch.are_deterministic_algorithms_enabled()
    return ops.flash_attn_backward(dout, q, k, v, out, lse, dlse=dlse, **options)


@_backward.register_fake
def _allocate_gradients(*arguments: Any) -> tuple[Tensor, ...]:
    return tuple(x.new_empty(x.shape) for x in arguments[4:7])


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(*output, *inputs[:5])
    ctx.options = inputs[5:]


def _differentiate(ctx: Any, dout: Tensor, dlse: Tensor) -> tuple[Tensor | None, ...]:
    return *_backward(dout, dlse, *ctx.saved_tensors, *ctx.options), *[None] * 5


_forward.register_autograd(_differentiate, setup_context=_save)


def attend(tensors: tuple[Any, ...], return_lse: bool, deterministic: bool, *options: Any) -> Any:
    """`tensors` are q, k, v and any offsets, and `options` are for `describe_scores`."""
    names = ("q", "k", "v", "cu_seqlens_q", "cu_seqlens_k")[: len(tensors)]
    check_kinds(**dict(zip(names, tensors, strict=True)))
    q, k, v, cu_q, cu_k = (*tensors, None, None)[:5]
    if q.ndim != (rank := 4 if cu_q is None else 3):
        raise ValueError(f"argument 'q' has shape {tuple(q.shape)}, but must have rank {rank}")
    given = q.shape[-1] or 1, *options
    choice = _choose(
        _take_apart(given) if torch.compiler.is_dynamo_compiling() else ("value", given),
        torch.is_grad_enabled() and any(x.requires_grad for x in (q, k, v)),
    )
    out, lse = _forward(q, k, v, cu_q, cu_k, options[0], choice, bool(deterministic))
    return (out, lse) if return_lse else out


def _attend(
    function: str,
    tensors: tuple[Any, ...],
    /,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int | None, int | None] = (-1, -1),
    softcap: float = 0.0,
    mask: Mask | None = None,
    score: Any = None,
    deterministic: bool = False,
    return_lse: bool = False,
    **others: Any,
) -> Any:
    refuse_others(function, others)
    options = softmax_scale, causal, window_size, softcap, mask, score
    return attend(tensors, return_lse, deterministic, *options)


def flash_attn_func(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Any:
    """`truchet.ops.flash_attn_func`, differentiable in `q`, `k` and `v`, through the LSE too."""
    return _attend("flash_attn_func", (q, k, v), **options)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    **options: Any,
) -> Any:
    """`truchet.ops.flash_attn_varlen_func`, differentiable as `flash_attn_func` is."""
    return _attend("flash_attn_varlen_func", (q, k, v, cu_seqlens_q, cu_seqlens_k), **options)
