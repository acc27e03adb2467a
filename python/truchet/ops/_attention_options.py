"""Turns the arguments that the attention ops have in common into a checked call.

Each op hands over its arguments by name, as its `locals()`. One that it lacks is off.
"""

import sys
from collections.abc import Sequence
from typing import Required, TypedDict, cast

from truchet import _arrays
from truchet._arrays import Array
from truchet.kernels._attention.cache import needs_gathers
from truchet.library import Mask
from truchet.ops._arguments import check_dtype, check_tensor, get_integer
from truchet.ops._attention_arguments import (
    WIDE_TYPES,
    Heads,
    check_alike,
    check_heads,
    drop_channels,
    lacks_channels,
)
from truchet.ops._attention_call import MOST_SPLITS, Call
from truchet.ops._attention_scores import (
    Score,
    Weighing,
    check_alibi_slopes,
    check_aux_tensors,
    check_seed,
    check_sinks,
    describe_scores,
    get_dropout,
)
from truchet.ops._attention_sequences import check_longest, check_packing, describe_sequences

SEED_BOUND = 2**62


class Options(TypedDict, total=False):
    q: Required[Array | None]
    softmax_scale: Required[float | None]
    causal: Required[bool]
    window_size: Required[tuple[int | None, int | None]]
    attention_chunk: Required[int]
    softcap: Required[float]
    mask: Required[Mask | None]
    score: Required[Score | None]
    aux_tensors: Required[Sequence[Array] | None]
    learnable_sink: Required[Array | None]
    s_aux: Required[Array | None]
    qv: Required[Array | None]
    gather_kv_indices: Required[Array | None]
    seqused_q: Required[Array | None]
    seqused_k: Required[Array | None]
    num_splits: Required[int]
    alibi_slopes: Array | None
    dropout_p: float
    dropout_seed: Array | None
    q_descale: Array | None
    k_descale: Array | None
    v_descale: Array | None
    cu_seqlens_q: Array | None
    cu_seqlens_k: Array | None
    max_seqlen_q: int | None
    max_seqlen_k: int | None
    page_table: Array | None
    block_table: Array | None
    cache_batch_idx: Array | None
    cache_leftpad: Array | None


def choose_alias(name: str, value: Array | None, alias: str, other: Array | None) -> Array | None:
    if value is not None and other is not None:
        raise ValueError(f"argument '{alias}' is another name for '{name}'; give only one")
    return other if value is None else value


def draw_seed(q: object) -> Array | None:
    """From PyTorch's generator for the device, so that CUDA graphs and checkpoints follow it."""
    if not _arrays.is_from(q, "torch", "Tensor"):
        return None
    seed: Array = sys.modules["torch"].randint(SEED_BOUND, (2,), device=getattr(q, "device", None))
    return seed


def _describe_weighing(options: Options, q: Heads, sequences: int) -> Weighing:
    sinks = choose_alias("learnable_sink", options["learnable_sink"], "s_aux", options["s_aux"])
    dropout = get_dropout(options.get("dropout_p"))
    return Weighing(
        sinks=check_sinks(sinks, q),
        aux=check_aux_tensors(options["aux_tensors"], q),
        alibi_slopes=check_alibi_slopes(options.get("alibi_slopes"), q, sequences),
        dropout=dropout,
        seed=None if dropout is None else check_seed(options.get("dropout_seed"), q),
        q_descale=options.get("q_descale"),
        k_descale=options.get("k_descale"),
        v_descale=options.get("v_descale"),
    )


def _check_qv(qv: Array | None, q: Heads, v: Heads) -> Heads | None:
    if qv is None:
        return None
    shape = *q.info.shape[:-1], v.dim
    return Heads("qv", qv, check_tensor(qv, "qv", (q.info.dtype,), shape, q.info))


def describe_call(
    options: Options, keys: Array | None, values: Array, names: tuple[str, str] = ("k", "v")
) -> Call:
    """`names` are the op's own for the `keys` and the `values`."""
    cu_seqlens_q = options.get("cu_seqlens_q")
    cu_seqlens_k = options.get("cu_seqlens_k")
    block_table = options.get("block_table")
    table = choose_alias("block_table", block_table, "page_table", options.get("page_table"))
    check_packing(cu_seqlens_q, cu_seqlens_k, table)
    longest = options.get("max_seqlen_q")
    check_longest(max_seqlen_q=longest, max_seqlen_k=options.get("max_seqlen_k"))

    queries, absorbed = options["q"], options["qv"]
    if absorbed is not None and lacks_channels(queries) and lacks_channels(keys):
        latent = check_heads(absorbed, "qv", is_packed=cu_seqlens_q is not None)
        check_dtype(latent.info.dtype, "qv", WIDE_TYPES)
        v = check_heads(values, names[1], is_packed=cu_seqlens_k is not None)
        q = drop_channels(latent, "q", latent.info.dtype)
        k = drop_channels(v, names[0], latent.info.dtype)
    else:
        q = check_heads(cast(Array, queries), "q", is_packed=cu_seqlens_q is not None)
        k = check_heads(cast(Array, keys), names[0], is_packed=cu_seqlens_k is not None)
        v = check_heads(values, names[1], is_packed=cu_seqlens_k is not None)
    check_alike(q, k, v)
    qv = _check_qv(options["qv"], q, v)
    if (indices := options["gather_kv_indices"]) is not None:
        check_tensor(indices, "gather_kv_indices", ("i32",), (*q.info.shape[:-2], "top k"), q.info)

    sequences = describe_sequences(
        q,
        k,
        cu_seqlens_q=cu_seqlens_q,
        cu_seqlens_k=cu_seqlens_k,
        seqused_q=options["seqused_q"],
        seqused_k=options["seqused_k"],
        cache_batch_idx=options.get("cache_batch_idx"),
        cache_leftpad=options.get("cache_leftpad"),
        table=table,
        table_name="page_table" if block_table is None else "block_table",
    )
    if sequences.page is not None:
        is_gathered = needs_gathers(sequences.page, has_left_pads=sequences.left_pads is not None)
        k.is_gathered_pool = v.is_gathered_pool = is_gathered or indices is not None
    scores = describe_scores(
        q.dim if qv is None else q.dim + qv.dim,
        options["softmax_scale"],
        options["causal"],
        options["window_size"],
        options["attention_chunk"],
        options["softcap"],
        options["mask"],
        options["score"],
    )
    return Call(
        q=q,
        k=k,
        v=v,
        qv=qv,
        indices=indices,
        sequences=sequences,
        scores=scores,
        weighing=_describe_weighing(options, q, sequences.count),
        splits=get_integer(options["num_splits"] or 0, "num_splits", 0, MOST_SPLITS),
        longest_queries=longest if isinstance(longest, int) else None,
    )
