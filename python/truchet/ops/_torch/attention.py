"""Attention as custom ops, with its gradient."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from truchet.ops import _attention, _attention_backward, _attention_decode
from truchet.ops._attention_arguments import UNCHANGED, check_longest, describe_scores
from truchet.ops._names import give_name, look_up
from truchet.ops._torch.constants import evaluate
from truchet.ops._torch.custom_op import Arguments, CustomOp, is_recorded, refuse_gradients

_SCORES = "float? softmax_scale, str mask, str? score"
_OPERANDS = "Tensor q, Tensor k, Tensor v, Tensor? cu_seqlens_q, Tensor? cu_seqlens_k"
_RESULTS = "Tensor dout, Tensor? dlse, Tensor out, Tensor lse"
_CACHE = (
    "Tensor? cache_seqlens, SymInt? cache_length, Tensor? cache_batch_idx, Tensor? block_table, "
    "Tensor? page_table, int num_splits"
)


def _with_objects(function: Callable[..., object]) -> Callable[..., object]:
    """The function, taking its mask and its score function by name."""

    def run(mask: str, score: str | None, **others: object) -> object:
        with look_up(mask) as mask_object, look_up(score) as score_object:
            return function(mask=mask_object, score=score_object, **others)

    return run


def _run_forward(cu_seqlens_q: Tensor | None, cu_seqlens_k: Tensor | None, **others: Any) -> Any:
    if cu_seqlens_q is None:
        return _attention.flash_attn_func(**others, return_lse=True)
    others |= {"cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k}
    return _attention.flash_attn_varlen_func(**others, return_lse=True)


def _run_backward(deterministic: bool, **others: Any) -> tuple[Tensor, Tensor, Tensor]:
    ordered = deterministic or torch.are_deterministic_algorithms_enabled()
    return _attention_backward.flash_attn_backward(**others, deterministic=ordered)


def _run_decode(cache_seqlens: Tensor | None, cache_length: int | None, **others: Any) -> Any:
    lengths = cache_length if cache_seqlens is None else cache_seqlens
    return _attention_decode.flash_attn_with_kvcache(
        **others, cache_seqlens=lengths, return_lse=True
    )


def _allocate_results(q: Tensor, **others: object) -> tuple[Tensor, Tensor]:
    *batch, length, heads, _ = q.shape
    return q.new_empty(q.shape), q.new_empty((*batch, heads, length), dtype=torch.float32)


def _allocate_gradients(q: Tensor, k: Tensor, v: Tensor, **others: object) -> tuple[Tensor, ...]:
    return tuple(x.new_empty(x.shape) for x in (q, k, v))


_FORWARD = CustomOp(
    "attention",
    f"({_OPERANDS}, {_SCORES}, bool deterministic) -> (Tensor, Tensor)",
    _with_objects(_run_forward),
    _allocate_results,
)
_BACKWARD = CustomOp(
    "attention_backward",
    f"({_RESULTS}, {_OPERANDS}, {_SCORES}, bool deterministic) -> (Tensor, Tensor, Tensor)",
    _with_objects(_run_backward),
    _allocate_gradients,
)
_DECODE = CustomOp(
    "attention_decode",
    f"(Tensor q, Tensor k_cache, Tensor v_cache, {_CACHE}, {_SCORES}) -> (Tensor, Tensor)",
    _with_objects(_run_decode),
    _allocate_results,
)
_APPEND_AND_DECODE = CustomOp(
    "attention_append_and_decode",
    "(Tensor q, Tensor(a!) k_cache, Tensor(b!) v_cache, Tensor k, Tensor v, "
    f"{_CACHE}, {_SCORES}) -> (Tensor, Tensor)",
    _with_objects(_run_decode),
    _allocate_results,
)


def _refuse_index(**arguments: object) -> None:
    raise RuntimeError(
        "this graph was saved by an earlier Truchet, which did not record attention's mask; "
        "export the model again"
    )


# Their `choice` was an index into a list of the saving process. They remain to say so.
_INDEXED = "float? softmax_scale, SymInt choice, bool deterministic"
_OLD_OPERANDS = "Tensor q, Tensor k, Tensor v, Tensor? cu_q, Tensor? cu_k"
CustomOp(
    "flash_attn",
    f"({_OLD_OPERANDS}, {_INDEXED}) -> (Tensor, Tensor)",
    _refuse_index,
    _allocate_results,
)
CustomOp(
    "flash_attn_backward",
    f"({_RESULTS}, {_OLD_OPERANDS}, {_INDEXED}) -> (Tensor, Tensor, Tensor)",
    _refuse_index,
    _allocate_gradients,
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*output, *inputs[:5])
    ctx.options = inputs[5:]


def _differentiate(ctx: Any, dout: Tensor, dlse: Tensor) -> tuple[Tensor | None, ...]:
    dq, dk, dv = _BACKWARD.definition(dout, dlse, *ctx.saved_tensors, *ctx.options)
    return dq, dk, dv, None, None, *[None] * len(ctx.options)


_FORWARD.definition.register_autograd(_differentiate, setup_context=_save)


def _name_scores(differentiable: bool, head_dim: int, *options: object) -> tuple[str, str | None]:
    _, mask, score = describe_scores(head_dim or 1, *options)
    if differentiable:
        _attention_backward.check_differentiable(head_dim, score)
    return give_name(mask), None if score is None or score is UNCHANGED else give_name(score)


def _with_names(arguments: Arguments, rank: int, differentiable: bool = False) -> Arguments:
    q = arguments["q"]
    if not isinstance(q, Tensor):
        raise TypeError(f"argument 'q' is a {type(q).__name__}, but must be a torch.Tensor")
    if q.ndim != rank:
        raise ValueError(f"argument 'q' has shape {tuple(q.shape)}, but must have rank {rank}")
    names = "softmax_scale", "causal", "window_size", "softcap", "mask", "score"
    options = [arguments[name] for name in names]
    mask, score = evaluate(_name_scores, differentiable, q.shape[-1], *options)
    return {**arguments, "mask": mask, "score": score}


def _attend(arguments: Arguments, is_packed: bool) -> Any:
    if not is_packed:
        arguments = {**arguments, "cu_seqlens_q": None, "cu_seqlens_k": None}
    elif arguments["cu_seqlens_q"] is None or arguments["cu_seqlens_k"] is None:
        raise TypeError("a packed batch needs both 'cu_seqlens_q' and 'cu_seqlens_k'")
    elif not torch.compiler.is_compiling():
        check_longest(**{name: arguments[name] for name in ("max_seqlen_q", "max_seqlen_k")})
    differentiable = is_recorded([arguments[name] for name in "qkv"])
    out, lse = _FORWARD.call(_with_names(arguments, 3 if is_packed else 4, differentiable))
    return (out, lse) if arguments["return_lse"] else out


def _attend_backward(arguments: Arguments) -> Any:
    return _BACKWARD.call(_with_names(arguments, 4 if arguments["cu_seqlens_q"] is None else 3))


def _attend_to_cache(arguments: Arguments) -> Any:
    refuse_gradients("flash_attn_with_kvcache", arguments)
    arguments, lengths = _with_names(arguments, 4), arguments["cache_seqlens"]
    arguments["cache_seqlens"] = lengths if isinstance(lengths, Tensor) else None
    arguments["cache_length"] = None if isinstance(lengths, Tensor) else lengths
    op = _DECODE if arguments["k"] is None and arguments["v"] is None else _APPEND_AND_DECODE
    out, lse = op.call(arguments)
    return (out, lse) if arguments["return_lse"] or arguments["return_softmax_lse"] else out


CALLS: dict[str, Callable[[Arguments], Any]] = {
    "flash_attn_backward": _attend_backward,
    "flash_attn_func": functools.partial(_attend, is_packed=False),
    "flash_attn_varlen_func": functools.partial(_attend, is_packed=True),
    "flash_attn_with_kvcache": _attend_to_cache,
}
