"""The indexer's ops as custom ops, with the gradients of its scores and its loss."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction, FunctionCtx

from truchet.ops import _indexer, _indexer_backward, _indexer_loss, _indexer_topk
from truchet.ops._torch.custom_op import Arguments, CustomOp, Rules, follow_determinism, is_recorded
from truchet.ops._torch.sharding import Modes

_OPERANDS = "Tensor q, Tensor k, Tensor w"
_OPTIONAL = "Tensor? starts, Tensor? ends, Tensor? q_scale, Tensor? k_scale"
_TABLE = "Tensor? block_table=None"


def _count_keys(k: Tensor, block_table: Tensor | None) -> int:
    return k.shape[1] * (1 if block_table is None else block_table.shape[-1])


def _allocate_scores(q: Tensor, k: Tensor, block_table: Tensor | None, **others: object) -> Tensor:
    return q.new_empty((*q.shape[:2], _count_keys(k, block_table)), dtype=torch.float32)


def _allocate_selection(q: Tensor, top_k: int, **others: object) -> tuple[Tensor, Tensor]:
    shape = *q.shape[:2], top_k
    return q.new_empty(shape, dtype=torch.int32), q.new_empty(shape, dtype=torch.float32)


def _allocate_gradients(q: Tensor, k: Tensor, w: Tensor, **others: object) -> tuple[Tensor, ...]:
    return tuple(x.new_empty(x.shape) for x in (q, k, w))


def _allocate_loss(scores: Tensor, target: Tensor, reduction: str) -> tuple[Tensor, Tensor]:
    shape = scores.shape[:2] if reduction == "none" else ()
    return scores.new_empty(shape), scores.new_empty(scores.shape)


def _run_backward(**arguments: object) -> tuple[Tensor, Tensor, Tensor]:
    return _indexer_backward.indexer_backward(**follow_determinism(arguments))


def _count_scores(q: Tensor, k: Tensor, block_table: Tensor | None, **others: object) -> int:
    return q.numel() * _count_keys(k, block_table)


def _count_backward(q: Tensor, grad_scores: Tensor, **others: object) -> int:
    """The products again, and then dQ and dK."""
    return 3 * q.numel() * grad_scores.shape[-1]


def _shard_batch(results: int) -> Callable[..., Modes]:
    """The heads stay together, since they are summed before the keys are ranked."""

    def name_modes(**arguments: object) -> Modes:
        pool = () if arguments.get("block_table") is None else ("k", "k_scale")
        return Modes({name: "b" for name in arguments if name not in pool}, ("b",) * results, "b")

    return name_modes


def _name_loss(reduction: str, **others: object) -> Modes:
    """A mean's gradient depends on the size of the whole batch."""
    results = "b" if reduction == "none" else "", "b"
    return Modes({"scores": "b", "target": "b"}, results, "" if reduction == "mean" else "b")


_SCORES = CustomOp(
    "indexer_scores",
    f"({_OPERANDS}, float scale, SymInt ratio, SymInt offset, {_OPTIONAL}, {_TABLE}) -> Tensor",
    _indexer.indexer_scores,
    _allocate_scores,
    Rules(operands=("q", "k"), count_multiply_adds=_count_scores, name_modes=_shard_batch(1)),
)
_SELECTION = CustomOp(
    "indexer_topk",
    f"({_OPERANDS}, SymInt top_k, float scale, bool deterministic, SymInt ratio, SymInt offset, "
    f"SymInt scratch_bytes, {_OPTIONAL}, {_TABLE}) -> (Tensor, Tensor)",
    _indexer_topk.indexer_topk,
    _allocate_selection,
    Rules(operands=("q", "k"), count_multiply_adds=_count_scores, name_modes=_shard_batch(2)),
)
_BACKWARD = CustomOp(
    "indexer_backward",
    f"({_OPERANDS}, Tensor? indices, Tensor grad_scores, float scale, bool deterministic, "
    "SymInt ratio=1, SymInt offset=0, Tensor? starts=None, Tensor? ends=None) "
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


def _check_trainable(op: str, arguments: Arguments) -> None:
    q = arguments["q"]
    if q.dtype.itemsize == 1 or any(arguments[x] is not None for x in ("q_scale", "k_scale")):
        raise NotImplementedError(
            f"{op} has no gradient in e4m3 or with scales; pass bf16 operands without scales, or "
            "detach the arguments"
        )
    if arguments["block_table"] is not None:
        raise NotImplementedError(f"{op} has no gradient with 'block_table'; detach the arguments")


def _differentiate_scores(
    arguments: Arguments, results: list[Tensor], gradients: list[Tensor]
) -> dict[str, Tensor]:
    _check_trainable("indexer_scores", arguments)
    dense = {"indices": None, "grad_scores": gradients[0], "deterministic": False}
    return dict(zip("qkw", _BACKWARD.call(arguments | dense), strict=True))


def _differentiate_selection(
    arguments: Arguments, results: list[Tensor], gradients: list[Tensor]
) -> dict[str, Tensor]:
    _check_trainable("indexer_topk", arguments)
    selection = {"indices": results[0], "grad_scores": gradients[1]}
    no_ranges = {"ratio": 1, "offset": 0, "starts": None, "ends": None}
    return dict(zip("qkw", _BACKWARD.call(arguments | selection | no_ranges), strict=True))


def _save_gradient(
    ctx: FunctionCtx, inputs: tuple[object, ...], output: tuple[Tensor, Tensor]
) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(output[1])


def _differentiate_loss(
    ctx: BackwardCFunction, dloss: Tensor | None, dgrad: Tensor | None
) -> tuple[Tensor | None, ...]:
    if dgrad is not None:
        raise NotImplementedError("indexer_kl_loss has no second derivative")
    _, needs_target, *_ = list(ctx.needs_input_grad)
    if needs_target:
        raise NotImplementedError("indexer_kl_loss has no gradient by 'target'; detach it")
    return None if dloss is None else ctx.saved_tensors[0] * dloss[..., None], None, None


_SCORES.register_gradient(_differentiate_scores)
_SELECTION.register_gradient(_differentiate_selection)
_LOSS.definition.register_autograd(_differentiate_loss, setup_context=_save_gradient)


def _call_scoring(op: CustomOp, name: str, arguments: Arguments) -> object:
    """What has no gradient is refused at once, rather than in the backward pass."""
    results = op.call(arguments)
    if is_recorded(arguments.values()):
        _check_trainable(name, arguments)
        _indexer_backward.check_trainable(*arguments["q"].shape[2:])
    return results


def _score(arguments: Arguments) -> object:
    return _call_scoring(_SCORES, "indexer_scores", arguments)


def _select(arguments: Arguments) -> object:
    top_k = _indexer_topk.check_top_k(arguments["top_k"])
    return _call_scoring(_SELECTION, "indexer_topk", arguments | {"top_k": top_k})


def _judge(arguments: Arguments) -> tuple[Tensor, Tensor]:
    """The loss is defined with a constant target, as in distillation."""
    _indexer_loss.check_reduction(arguments["reduction"])
    if isinstance(target := arguments["target"], Tensor):
        arguments = {**arguments, "target": target.detach()}
    loss, grad = _LOSS.call(arguments)
    return loss, grad.detach()


CALLS: dict[str, Callable[[Arguments], object]] = {
    "indexer_backward": _BACKWARD.call,
    "indexer_kl_loss": _judge,
    "indexer_scores": _score,
    "indexer_topk": _select,
}
