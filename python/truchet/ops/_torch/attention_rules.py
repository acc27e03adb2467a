"""Attention's rules for autocast, the FLOP counter and DTensor."""

import itertools

from torch import Tensor

from truchet.ops._torch.custom_op import Rules
from truchet.ops._torch.flops import read_integers
from truchet.ops._torch.sharding import Modes


def _list_lengths(x: Tensor, offsets: Tensor | None, used: Tensor | None, count: int) -> list[int]:
    """Of each sequence, or one for all: a list of `count` would fix a traced batch's size.

    Where there are no values to read, packed sequences count as equal.
    """
    if (lengths := read_integers(used)) is not None:
        return lengths
    if offsets is None:
        return [x.shape[1]]
    if (bounds := read_integers(offsets)) is None:
        return [x.shape[0] // max(count, 1)]
    return [end - start for start, end in itertools.pairwise(bounds)]


def _count_scores(
    q: Tensor,
    k: Tensor,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    seqused_q: Tensor | None,
    seqused_k: Tensor | None,
    gather_kv_indices: Tensor | None,
    table: Tensor | None = None,
    length: int | None = None,
    more: int = 0,
    **others: object,
) -> int:
    """As PyTorch does for its own attention, this counts masked scores too."""
    count = q.shape[0] if cu_seqlens_q is None else cu_seqlens_q.shape[0] - 1
    queries = _list_lengths(q, cu_seqlens_q, seqused_q, count)
    keys = _list_lengths(k, cu_seqlens_k, seqused_k, count)
    if length is not None:
        keys = [length]
    elif table is not None and read_integers(seqused_k) is None:
        keys = [table.shape[1] * k.shape[1]]
    keys = [held + more for held in keys]
    if gather_kv_indices is not None:
        keys = [gather_kv_indices.shape[-1]]
    if len(queries) == len(keys) == 1:
        return q.shape[-2] * count * queries[0] * keys[0]
    if 1 in (len(queries), len(keys)):
        return q.shape[-2] * sum(queries) * sum(keys)
    return q.shape[-2] * sum(rows * columns for rows, columns in zip(queries, keys, strict=True))


def _get_depth(q: Tensor, qv: Tensor | None) -> int:
    """Of the product that makes the scores."""
    return q.shape[-1] + (0 if qv is None else qv.shape[-1])


def _count_forward(
    q: Tensor, v: Tensor, qv: Tensor | None, page_table: Tensor | None = None, **others: object
) -> int:
    scores = _count_scores(q, table=page_table, **others)  # type: ignore[arg-type]
    return scores * (_get_depth(q, qv) + v.shape[-1])


def _count_backward(q: Tensor, v: Tensor, qv: Tensor | None = None, **others: object) -> int:
    """S, dQ and dK have the scores' depth, and dP and dV that of the values."""
    off = dict.fromkeys(("seqused_q", "seqused_k", "gather_kv_indices"))
    scores = _count_scores(q, **off | others)  # type: ignore[arg-type]
    return scores * (3 * _get_depth(q, qv) + 2 * v.shape[-1])


def _count_target(q: Tensor, qv: Tensor | None, indices: Tensor | None, **others: object) -> int:
    scores = _count_scores(q, seqused_q=None, gather_kv_indices=indices, **others)  # type: ignore[arg-type]
    return scores * _get_depth(q, qv)


def _count_cached(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    qv: Tensor | None,
    cache_seqlens: Tensor | None,
    cache_length: int | None,
    block_table: Tensor | None,
    page_table: Tensor | None,
    cu_seqlens_q: Tensor | None,
    seqused_q: Tensor | None,
    seqused_k: Tensor | None,
    gather_kv_indices: Tensor | None,
    k: Tensor | None = None,
    **others: object,
) -> int:
    count = q.shape[0] if cu_seqlens_q is None else cu_seqlens_q.shape[0] - 1
    new = 0 if k is None else k.shape[:-2].numel() // max(count, 1)
    used = seqused_k if cache_seqlens is None else cache_seqlens
    table = block_table if page_table is None else page_table
    scores = _count_scores(
        q, k_cache, cu_seqlens_q, None, seqused_q, used, gather_kv_indices, table, cache_length, new
    )
    return scores * (_get_depth(q, qv) + v_cache.shape[-1])


_PER_SEQUENCE = (
    "cache_batch_idx",
    "cache_leftpad",
    "cache_seqlens",
    "gather_kv_indices",
    "indices",
    "rotary_seqlens",
    "seqused_k",
    "seqused_q",
)


def _name_inputs(arguments: dict[str, object]) -> tuple[dict[str, str], str]:
    """The modes of every attention op's arguments, and which may be sharded."""

    def get_shape(name: str) -> tuple[int, ...]:
        return getattr(arguments.get(name), "shape", ())

    def is_given(*names: str) -> bool:
        return any(arguments.get(name) is not None for name in names)

    keys = "k_cache" if is_given("k_cache") else "k"
    # A single head of keys serves every shard of the queries' heads.
    key_head = "." if get_shape(keys)[-2] == 1 else "h"
    is_pool = is_given("block_table", "page_table", "cache_batch_idx")

    def name_heads(name: str, head: str, batch: str = "b") -> str:
        return f"{batch}.{head}." if len(get_shape(name)) == 4 else f".{head}."

    modes = {name: name_heads(name, "h") for name in ("q", "qv", "out", "dout")}
    modes |= {name: name_heads(name, key_head) for name in "kv"}
    for name in keys, keys.replace("k", "v", 1):
        modes[name] = name_heads(name, key_head, "." if is_pool else "b")
    modes |= dict.fromkeys(("lse", "dlse"), "bh." if len(get_shape("q")) == 4 else "h.")
    modes |= dict.fromkeys(_PER_SEQUENCE, "b")
    if not is_given("cache_batch_idx"):
        modes |= dict.fromkeys(("block_table", "page_table"), "b")
    for name in "q_descale", "k_descale", "v_descale":
        is_per_token = len(get_shape(name)) > 2
        modes[name] = modes[keys] if is_per_token else "b" + key_head
    modes["learnable_sink"] = "h"
    modes["alibi_slopes"] = "bh" if len(get_shape("alibi_slopes")) == 2 else "h"

    # A user's own functions, and dropout, see the numbers of the sequence and the head.
    is_own = any("#" in str(arguments.get(name)) for name in ("mask", "score"))
    if is_own or is_given("aux_tensors", "dropout_seed"):
        return modes, ""
    is_packed = is_given("cu_seqlens_q", "cu_seqlens_k_new")
    # Each rank would append only its own sequences to its copy of a pool.
    is_pool_written = is_pool and is_given("k_cache") and is_given("k")
    return modes, "h" if is_packed or is_pool_written else "bh"


def _name_forward(**arguments: object) -> Modes:
    modes, shardable = _name_inputs(arguments)
    return Modes(modes, (modes["q"], modes["lse"]), shardable)


def _name_backward(**arguments: object) -> Modes:
    modes, shardable = _name_inputs(arguments)
    names = "q", "k", "v", "qv", "learnable_sink"
    results = tuple(modes[name] for name in names if arguments.get(name) is not None)
    return Modes(modes, results, shardable)


def _name_target(**arguments: object) -> Modes:
    """It is normalized over all the heads, so those are not sharded."""
    modes, shardable = _name_inputs(arguments)
    return Modes(modes, (modes["q"][:-2] + ".",), shardable.replace("h", ""))


FORWARD = Rules(
    operands=("q", "k", "v", "qv"), count_multiply_adds=_count_forward, name_modes=_name_forward
)
BACKWARD = Rules(
    operands=("q", "k", "v", "qv", "out", "dout"),
    count_multiply_adds=_count_backward,
    name_modes=_name_backward,
)
TARGET = Rules(
    operands=("q", "k", "v", "qv"), count_multiply_adds=_count_target, name_modes=_name_target
)
CACHED = Rules(
    operands=("q", "k", "v", "qv"),
    caches=("k_cache", "v_cache"),
    count_multiply_adds=_count_cached,
    name_modes=_name_forward,
)
