"""Attention as custom ops, with its gradient."""

from collections.abc import Callable

import torch
from torch import Tensor

from truchet.library import Mask
from truchet.ops import _attention, _attention_backward, _attention_decode
from truchet.ops._attention_append import refuse_without_new_keys
from truchet.ops._attention_options import SEED_BOUND, choose_alias
from truchet.ops._attention_scores import UNCHANGED, Score, describe_scores, get_dropout
from truchet.ops._attention_sequences import check_longest, check_packing
from truchet.ops._names import give_name, look_up
from truchet.ops._torch import attention_rules
from truchet.ops._torch.constants import evaluate
from truchet.ops._torch.custom_op import (
    Arguments,
    CustomOp,
    follow_determinism,
    get_tensor,
    is_recorded,
    refuse_gradients,
)

_SCORES = "float? softmax_scale, str mask, str? score"
_OPERANDS = "Tensor q, Tensor k, Tensor v, Tensor? cu_seqlens_q, Tensor? cu_seqlens_k"
_RESULTS = "Tensor dout, Tensor? dlse, Tensor out, Tensor lse"
_CACHE = (
    "Tensor? cache_seqlens, SymInt? cache_length, Tensor? cache_batch_idx, Tensor? block_table, "
    "Tensor? page_table, int num_splits"
)
_OPTIONS = (
    "int attention_chunk=0, Tensor[]? aux_tensors=None, Tensor? learnable_sink=None, "
    "Tensor? qv=None, Tensor? gather_kv_indices=None, Tensor? seqused_q=None, "
    "Tensor? seqused_k=None, Tensor? alibi_slopes=None"
)
_DROPOUT = "float dropout_p=0.0, Tensor? dropout_seed=None"
_V_DESCALE = "Tensor? v_descale=None, "
_INFERENCE = (
    f"Tensor? q_descale=None, Tensor? k_descale=None, {_V_DESCALE}"
    "SymInt? max_seqlen_q=None, ScalarType? out_dtype=None"
)
_SERVING = f"{_OPTIONS}, {_INFERENCE}, Tensor? cache_leftpad=None, Tensor? cu_seqlens_q=None"
_APPENDING = (
    "Tensor? cu_seqlens_k_new=None, Tensor? rotary_cos=None, Tensor? rotary_sin=None, "
    "Tensor? rotary_seqlens=None, bool rotary_interleaved=True"
)
_DIFFERENTIABLE = "q", "k", "v", "qv", "learnable_sink"
"""In the order of the backward pass's results."""


def _with_objects(function: Callable[..., object]) -> Callable[..., object]:
    """The function, taking its mask and its score function by name."""

    def run(mask: str, score: str | None, **others: object) -> object:
        with look_up(mask) as mask_object, look_up(score) as score_object:
            return function(mask=mask_object, score=score_object, **others)

    return run


def _allocate_results(
    q: Tensor, out_dtype: torch.dtype | None = None, **others: Tensor
) -> tuple[Tensor, Tensor]:
    *batch, length, heads, _ = q.shape
    values = others["v_cache" if "v_cache" in others else "v"]
    dtype = out_dtype or (torch.bfloat16 if q.dtype.itemsize == 1 else q.dtype)
    out = q.new_empty((*batch, length, heads, values.shape[-1]), dtype=dtype)
    return out, q.new_empty((*batch, heads, length), dtype=torch.float32)


def _allocate_gradients(**arguments: Tensor) -> list[Tensor]:
    given = {name: x for name in _DIFFERENTIABLE if (x := arguments.get(name)) is not None}
    return [
        x.new_empty(x.shape, dtype=torch.float32 if name == "learnable_sink" else None)
        for name, x in given.items()
    ]


def _with_out(arguments: Arguments) -> Arguments:
    """A schema has `out_dtype` where an op has `out`."""
    out = None if arguments["out_dtype"] is None else _allocate_results(**arguments)[0]
    # The kernels may leave rows unwritten, and all rows are copied to the caller's tensor.
    if out is not None and any(arguments[x] is not None for x in ("seqused_q", "cu_seqlens_q")):
        out.zero_()
    others = {name: x for name, x in arguments.items() if name != "out_dtype"}
    return others | {"out": out, "return_lse": True}


def _run_forward(**arguments: object) -> object:
    return _attention.flash_attn_varlen_func(**_with_out(arguments))


def _run_backward(**arguments: object) -> list[Tensor]:
    return list(_attention_backward.flash_attn_backward(**follow_determinism(arguments)))


def _run_decode(cache_seqlens: Tensor | None, cache_length: int | None, **others: object) -> object:
    lengths = cache_length if cache_seqlens is None else cache_seqlens
    return _attention_decode.flash_attn_with_kvcache(**_with_out(others), cache_seqlens=lengths)


_FORWARD = CustomOp(
    "attention",
    f"({_OPERANDS}, {_SCORES}, bool deterministic, {_OPTIONS}, {_DROPOUT}, {_INFERENCE}, "
    "int num_splits=0, Tensor? page_table=None) -> (Tensor, Tensor)",
    _with_objects(_run_forward),
    _allocate_results,
    attention_rules.FORWARD,
)
_BACKWARD = CustomOp(
    "attention_gradients",
    f"({_RESULTS}, {_OPERANDS}, {_SCORES}, bool deterministic, {_OPTIONS}, {_DROPOUT}) -> Tensor[]",
    _with_objects(_run_backward),
    _allocate_gradients,
    attention_rules.BACKWARD,
)
_DECODE = CustomOp(
    "attention_decode",
    f"(Tensor q, Tensor k_cache, Tensor v_cache, {_CACHE}, {_SCORES}, {_SERVING}) "
    "-> (Tensor, Tensor)",
    _with_objects(_run_decode),
    _allocate_results,
    attention_rules.CACHED,
)
_APPEND_AND_DECODE = CustomOp(
    "attention_append_and_decode",
    "(Tensor q, Tensor(a!) k_cache, Tensor(b!) v_cache, Tensor k, Tensor v, "
    f"{_CACHE}, {_SCORES}, {_SERVING}, {_APPENDING}) -> (Tensor, Tensor)",
    _with_objects(_run_decode),
    _allocate_results,
    attention_rules.CACHED,
)
# PyTorch cannot take an optional argument that is written, so the scales need an op of their own.
_QUANTIZE_AND_DECODE = CustomOp(
    "attention_quantize_and_decode",
    "(Tensor q, Tensor(a!) k_cache, Tensor(b!) v_cache, Tensor(c!) v_descale, Tensor k, "
    f"Tensor v, {_CACHE}, {_SCORES}, {_SERVING.replace(_V_DESCALE, '')}, {_APPENDING}) "
    "-> (Tensor, Tensor)",
    _with_objects(_run_decode),
    _allocate_results,
    attention_rules.CACHED,
)

# Saved graphs name this one, whose results are always three.
CustomOp(
    "attention_backward",
    f"({_RESULTS}, {_OPERANDS}, {_SCORES}, bool deterministic) -> (Tensor, Tensor, Tensor)",
    _with_objects(lambda **arguments: tuple(_run_backward(**arguments))),
    lambda **arguments: tuple(_allocate_gradients(**arguments)),
    attention_rules.BACKWARD,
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
    lambda **arguments: tuple(_allocate_gradients(**arguments)),
)


def _differentiate(
    arguments: Arguments, results: list[Tensor], gradients: list[Tensor]
) -> dict[str, Tensor]:
    _check_trainable(arguments)
    (out, lse), (dout, dlse) = results, gradients
    found = _BACKWARD.call(arguments | {"out": out, "lse": lse, "dout": dout, "dlse": dlse})
    names = [name for name in _DIFFERENTIABLE if arguments[name] is not None]
    return {name: x.to(arguments[name].dtype) for name, x in zip(names, found, strict=True)}


_FORWARD.register_gradient(_differentiate)


def _check_trainable(arguments: Arguments) -> None:
    for name in "q_descale", "k_descale", "v_descale", "page_table", "out":
        if arguments.get(name) is not None:
            raise NotImplementedError(
                f"a tensor requires a gradient, but with '{name}' attention has no backward pass"
            )
    if arguments["k"].dtype.itemsize == 1:
        raise NotImplementedError(
            "a tensor requires a gradient, but with e4m3 keys attention has no backward pass"
        )
    if arguments["cu_seqlens_q"] is not None and arguments["cu_seqlens_k"] is None:
        raise NotImplementedError(
            "a tensor requires a gradient, but without 'cu_seqlens_k' a packed batch has no "
            "backward pass"
        )


def _name_scores(
    gradient_dim: int | None,
    softmax_scale: float | None,
    causal: bool,
    window_size: tuple[int | None, int | None],
    softcap: float,
    mask: Mask | None,
    score: Score | None,
) -> tuple[str, str | None]:
    """`gradient_dim` is the widest head dim that will need a gradient. Chunks go by number."""
    scores = describe_scores(1, softmax_scale, causal, window_size, 0, softcap, mask, score)
    if gradient_dim is not None:
        _attention_backward.check_differentiable(gradient_dim, scores.score)
    has_score = scores.score is not None and scores.score is not UNCHANGED
    return give_name(scores.mask), give_name(scores.score) if has_score else None


def _check_heads(arguments: Arguments, name: str, rank: int | None = None) -> Tensor:
    x = get_tensor(arguments[name], name)
    if x.ndim not in ((3, 4) if rank is None else (rank,)):
        raise ValueError(
            f"argument '{name}' has shape {tuple(x.shape)}, but must have rank {rank or '3 or 4'}"
        )
    return x


def fill_rotary_part(arguments: Arguments, keys: str, values: str) -> Arguments:
    """MLA may have None for q and k, where a schema has tensors without channels."""
    qv = arguments["qv"]
    if not (isinstance(qv, Tensor) and arguments["q"] is None and arguments[keys] is None):
        return arguments
    like = {"q": qv, keys: arguments[values]}
    if keys != "k" and arguments["k"] is None:
        like["k"] = arguments["v"]
    empty = {n: qv.new_empty((*x.shape[:-1], 0)) for n, x in like.items() if isinstance(x, Tensor)}
    return arguments | empty


def _for_schema(arguments: Arguments, values: str = "v", differentiable: bool = False) -> Arguments:
    """Puts an op's arguments in the forms that a schema has."""
    q = _check_heads(arguments, "q", 4 if arguments["cu_seqlens_q"] is None else 3)
    v = _check_heads(arguments, values)
    gradient_dim = None
    if differentiable:
        is_latent = arguments["qv"] is not None or arguments["gather_kv_indices"] is not None
        gradient_dim = q.shape[-1] if is_latent else max(q.shape[-1], v.shape[-1])
    names = "softmax_scale", "causal", "window_size", "softcap", "mask", "score"
    mask, score = evaluate(_name_scores, gradient_dim, *[arguments[name] for name in names])

    sinks = choose_alias("learnable_sink", arguments["learnable_sink"], "s_aux", arguments["s_aux"])
    longest = arguments.get("max_seqlen_q")
    if not torch.compiler.is_compiling():
        check_longest(max_seqlen_q=longest, max_seqlen_k=arguments.get("max_seqlen_k"))
    return arguments | {
        "mask": mask,
        "score": score,
        "learnable_sink": sinks,
        "attention_chunk": arguments["attention_chunk"] or 0,
        "num_splits": arguments["num_splits"] or 0,
        "dropout_p": get_dropout(arguments.get("dropout_p")) or 0.0,
        "max_seqlen_q": longest if isinstance(longest, int | torch.SymInt) else None,
    }


def _check_out(arguments: Arguments) -> Tensor:
    """Comes before the op, which may write a cache."""
    out, q = _check_heads(arguments, "out"), arguments["q"]
    shape = *q.shape[:-1], arguments["v_cache" if "v_cache" in arguments else "v"].shape[-1]
    if out.shape != shape:
        raise ValueError(f"argument 'out' has shape {tuple(out.shape)}, but must be {list(shape)}")
    if out.device != q.device:
        raise ValueError(f"argument 'out' is on {out.device}, but 'q' is on {q.device}")
    return out


def _call_forward(op: CustomOp, arguments: Arguments) -> Tensor | tuple[Tensor, Tensor]:
    """Copies the result into `out`, if there is one. The op checks its type."""
    out = None if arguments["out"] is None else _check_out(arguments)
    result, lse = op.call(arguments | {"out_dtype": None if out is None else out.dtype})
    if out is not None:
        result = out.copy_(result)
    names = "return_lse", "return_attn_probs", "return_softmax_lse"
    return (result, lse) if any(arguments[name] for name in names) else result


def _attend(arguments: Arguments) -> Tensor | tuple[Tensor, Tensor]:
    unpacked = {"cu_seqlens_q": None, "cu_seqlens_k": None, "page_table": None, "block_table": None}
    arguments = unpacked | fill_rotary_part(arguments, "k", "v")
    table = choose_alias(
        "block_table", arguments["block_table"], "page_table", arguments["page_table"]
    )
    check_packing(arguments["cu_seqlens_q"], arguments["cu_seqlens_k"], table)
    differentiable = is_recorded([arguments[name] for name in (*_DIFFERENTIABLE, "s_aux")])
    arguments = _for_schema(arguments, differentiable=differentiable) | {"page_table": table}
    if differentiable:
        _check_heads(arguments, "k")
        _check_trainable(arguments)
    constants = "aux_tensors", "alibi_slopes", "q_descale", "k_descale", "v_descale"
    refuse_gradients("attention", {name: arguments[name] for name in constants}, by_them=True)
    if arguments["dropout_p"] and arguments["dropout_seed"] is None:
        # Beside a DTensor, the seed must be one too.
        like = arguments["q"].new_empty(2, dtype=torch.int64)
        arguments["dropout_seed"] = torch.randint_like(like, SEED_BOUND)
    return _call_forward(_FORWARD, arguments)


def _attend_backward(arguments: Arguments) -> tuple[Tensor, ...]:
    return tuple(_BACKWARD.call(_for_schema(fill_rotary_part(arguments, "k", "v"))))


def _cut_from_base(x: object) -> object:
    """The same view, of which `torch.compile` writes back only its own elements.

    It writes back all of a view's base. But bytes that are viewed in several types have a base for
    each, and the last would undo the writes to the others.
    """
    if torch.compiler.is_compiling() and isinstance(x, Tensor) and x._base is not None:
        return x.view(x.dtype)
    return x


def _attend_to_cache(arguments: Arguments) -> Tensor | tuple[Tensor, Tensor]:
    refuse_gradients("flash_attn_with_kvcache", arguments)
    arguments = _for_schema(fill_rotary_part(arguments, "k_cache", "v_cache"), "v_cache")
    lengths = arguments["cache_seqlens"]
    arguments["cache_seqlens"] = lengths if isinstance(lengths, Tensor) else None
    arguments["cache_length"] = None if isinstance(lengths, Tensor) else lengths
    if arguments["k"] is not None or arguments["v"] is not None:
        scales = arguments["v_descale"]
        if isinstance(scales, Tensor) and scales.ndim > 2:
            written = {x: _cut_from_base(arguments[x]) for x in ("k_cache", "v_cache", "v_descale")}
            return _call_forward(_QUANTIZE_AND_DECODE, arguments | written)
        return _call_forward(_APPEND_AND_DECODE, arguments)
    refuse_without_new_keys(arguments)
    return _call_forward(_DECODE, arguments)


CALLS: dict[str, Callable[[Arguments], object]] = {
    "flash_attn_backward": _attend_backward,
    "flash_attn_func": _attend,
    "flash_attn_varlen_func": _attend,
    "flash_attn_with_kvcache": _attend_to_cache,
}
