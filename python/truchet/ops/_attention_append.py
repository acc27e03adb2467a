"""Checks the new keys and values of a call against a cache, and appends them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, cast

from truchet import _arrays, kernels
from truchet._arrays import Array
from truchet.ops._arguments import check_device, check_tensor
from truchet.ops._attention_arguments import (
    WIDE_TYPES,
    Heads,
    check_heads,
    describe_mismatch,
    drop_channels,
    lacks_channels,
)
from truchet.ops._attention_call import Call

_ROTARY_TYPES = (*WIDE_TYPES, "f32", "e4m3")


class Rotation(NamedTuple):
    """The op's arguments for rotary embedding."""

    cos: Array | None
    sin: Array | None
    seqlens: Array | None
    is_interleaved: bool


@dataclass(kw_only=True, slots=True)
class Appending:
    k: Heads
    v: Heads
    cu_new: Array | None
    rotation: Rotation

    @property
    def count(self) -> int:
        """The new keys of each sequence, as far as the host knows: none if they are packed."""
        return self.k.info.shape[1] if self.cu_new is None else 0

    def launch(self, call: Call, held: int) -> None:
        """Also points the call at the rotated queries, and at a packed batch's new lengths."""
        sequences, q = call.sequences, call.q
        if sequences.count == 0:
            return
        place = sequences.lengths, held, sequences.table, sequences.rows
        options: dict[str, object] = {}
        if self.k.info.dtype != call.k.info.dtype:
            options["k_descale"] = call.weighing.k_descale
        if self.v.info.dtype != call.v.info.dtype:
            options["v_descale"] = call.weighing.v_descale
        if self.cu_new is not None:
            sequences.lengths = _arrays.empty((sequences.count,), "i32", like=q.tensor)
            sequences.more = 0
            options |= {"cu_new": self.cu_new, "new_lengths": sequences.lengths}
        cos, sin, positions, is_interleaved = self.rotation
        if cos is not None:
            rotated = _arrays.empty(q.info.shape, q.info.dtype, like=q.tensor)
            call.q = check_heads(rotated, q.name, is_packed=sequences.cu_q is not None)
            options |= {"cos": cos, "sin": sin, "positions": positions}
            options |= {"q": q.tensor, "rotated_q": rotated, "cu_q": sequences.cu_q}
            options["interleaved"] = bool(is_interleaved)
            # FlashAttention's rule: each query has its own position only if causal or local.
            options["queries_advance"] = not call.scores.mask.hides_nothing
        if options or self.count:
            caches = call.k.tensor, call.v.tensor
            kernels.append_to_cache(self.k.tensor, self.v.tensor, *caches, *place, **options)
            _arrays.mark_written(*caches)
            if call.is_latent and call.weighing.v_descale is not None:
                _arrays.mark_written(call.weighing.v_descale)


def _check_new(new: Heads, cache: Heads, descale: Array | None, call: Call) -> None:
    check_device(new.info, new.name, call.q.info)
    if cache.info.dtype not in (new.info.dtype, "e4m3"):
        raise TypeError(
            f"argument '{new.name}' is {new.info.dtype}, but '{cache.name}' is {cache.info.dtype}"
        )
    if new.count != cache.count:
        raise ValueError(
            f"argument '{new.name}' has {new.count} heads, but '{cache.name}' has {cache.count}"
        )
    if new.dim != cache.dim:
        raise describe_mismatch(new, cache, "head dim")
    if descale is not None and len(getattr(descale, "shape", ())) > 2 and new.info.dtype == "e4m3":
        raise TypeError(
            f"argument '{new.name}' is e4m3, but must be f16 or bf16 where '{new.name}_descale' "
            "has scales for each key, since appending computes those"
        )


def _check_rotation(rotation: Rotation, call: Call) -> None:
    cos, sin, seqlens, _ = rotation
    if (cos is None) != (sin is None):
        raise ValueError("arguments 'rotary_cos' and 'rotary_sin' must be given together")
    # FlashAttention's callers pass the positions even where nothing is rotated.
    if cos is None:
        return
    q = call.q
    info = check_tensor(cos, "rotary_cos", _ROTARY_TYPES, ("positions", "rotary dim / 2"), q.info)
    check_tensor(sin, "rotary_sin", (info.dtype,), info.shape, q.info)
    if not 0 < 2 * info.shape[1] <= q.dim:
        raise ValueError(
            f"argument 'rotary_cos' has shape {info.shape}, which turns {2 * info.shape[1]} "
            f"channels, but it must turn from 2 to the {q.dim} of a head"
        )
    call.sequences.check_each(seqlens, "rotary_seqlens", q)


def refuse_without_new_keys(arguments: Mapping[str, object]) -> None:
    for name in "cu_seqlens_k_new", "rotary_cos", "rotary_sin":
        if arguments.get(name) is not None:
            raise ValueError(f"argument '{name}' needs the new keys and values 'k' and 'v'")


def describe_appending(
    call: Call, k: Array | None, v: Array | None, cu_new: Array | None, rotation: Rotation
) -> Appending | None:
    _check_rotation(rotation, call)
    if k is None and v is None:
        refuse_without_new_keys({"cu_seqlens_k_new": cu_new, "rotary_cos": rotation.cos})
        return None
    if v is None or (k is None and call.k.dim):
        raise ValueError("arguments 'k' and 'v' must be given together")
    if call.k.dim == 0 and lacks_channels(k):
        new_v = check_heads(v, "v", is_packed=cu_new is not None)
        new_k = drop_channels(new_v, "k", call.k.info.dtype)
    else:
        new_k = check_heads(cast(Array, k), "k", is_packed=cu_new is not None)
        new_v = check_heads(v, "v", is_packed=cu_new is not None)
    _check_new(new_k, call.k, call.weighing.k_descale, call)
    _check_new(new_v, call.v, call.weighing.v_descale, call)
    if new_k.info.shape[:-1] != new_v.info.shape[:-1]:
        raise ValueError(
            f"argument 'v' has shape {new_v.info.shape}, but 'k' has {new_k.info.shape}"
        )
    count = call.sequences.count
    if cu_new is not None:
        check_tensor(cu_new, "cu_seqlens_k_new", ("i32",), (count + 1,), call.q.info)
    elif new_k.info.shape[0] != count:
        if call.sequences.cu_q is None:
            raise describe_mismatch(call.q, new_k, "batch size")
        raise ValueError(
            f"argument 'cu_seqlens_q' has {count} sequences, but 'k' has {new_k.info.shape[0]}"
        )
    return Appending(k=new_k, v=new_v, cu_new=cu_new, rotation=rotation)
