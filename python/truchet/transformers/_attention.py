"""Attention in the form that transformers' models call."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

import truchet as tr
from truchet import library, ops
from truchet.library import Mask, Sequence, Softcap
from truchet.ops._names import give_name
from truchet.transformers._masks import Tabulated, count_used_keys, is_table, tabulate_offsets


@dataclass(frozen=True)
class Biased:
    """Adds the last of the `aux_tensors`, `[batch, heads, queries, keys]`, to the capped scores."""

    softcap: Softcap | None

    def __call__(self, s: tr.Tile, sequence: Sequence, i: tr.Tile, j: tr.Tile) -> tr.Tile:
        capped = s if self.softcap is None else self.softcap(s, sequence, i, j)
        return capped + sequence.aux_tensors[-1][sequence.batch, sequence.head, i, j].to(tr.f32)

    def slope(self, s: tr.Tile, sequence: Sequence, i: tr.Tile, j: tr.Tile) -> tr.Tile | float:
        return 1.0 if self.softcap is None else self.softcap.slope(s, sequence, i, j)


class Masking(NamedTuple):
    mask: Mask
    tensors: list[Tensor]
    """What the mask reads."""
    bias: Tensor | None = None
    used_keys: Tensor | None = None
    """Of each sequence. The others are never read."""


_HIDING_BIAS = -(2.0**20)
"""A mask this low means to hide a key. Far lower ones would overflow in the kernels' base 2."""
_REFUSED = "block_indices", "sinks"
"""Some models pass these, and no mask stands in for them."""

_TABULATED = Tabulated()
_DENSE = library.DenseMask()
_CAUSAL = library.Window(right=0)
_EVERYTHING = library.Window()
# A saved graph names its mask, and the process that loads it must know that name.
give_name(_TABULATED)
give_name(Biased(None))


def _read_mask(mask: Tensor | None, is_causal: bool, queries: int, keys: int) -> Masking:
    if mask is None:
        return Masking(_CAUSAL if is_causal else _EVERYTHING, [])
    if mask.ndim != 4:
        raise ValueError(
            f"the attention mask has shape {tuple(mask.shape)}, but must be [batch, heads, "
            "queries, keys]: this model does not make its masks with transformers.masking_utils"
        )
    if is_table(mask, queries, keys):
        return Masking(_TABULATED, [mask], used_keys=count_used_keys(mask, queries))
    mask = mask[..., :keys].expand(-1, -1, queries, keys)
    if not mask.is_floating_point():
        return Masking(_DENSE, [mask.bool()])
    return Masking(_DENSE, [mask > max(torch.finfo(mask.dtype).min, _HIDING_BIAS)], bias=mask)


def _narrow(*tensors: Tensor) -> list[Tensor]:
    """Norms and rotary embeddings in f32 widen some of q, k and v in a 16-bit model."""
    dtype = next((x.dtype for x in tensors if x.dtype != torch.float32), torch.float32)
    return [x.to(dtype) for x in tensors]


def attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    learnable_sink: Tensor | None = None,
    position_bias: Tensor | None = None,
    cu_seq_lens_q: Tensor | None = None,
    cu_seq_lens_k: Tensor | None = None,
    output_attentions: bool | None = None,
    **others: object,
) -> tuple[Tensor, None]:
    """From `[batch, heads, length, head dim]` to `[batch, length, heads, head dim]`."""
    if output_attentions:
        raise ValueError("'output_attentions' is not supported, since the weights are never stored")
    for name in _REFUSED:
        if others.get(name) is not None:
            raise ValueError(f"this model's attention takes '{name}', which is not supported")
    q, k, v = (x.transpose(1, 2) for x in _narrow(query, key, value))
    # Learned queries may serve the whole batch.
    q = q.expand(k.shape[0], -1, -1, -1)
    batch, queries, heads, _ = q.shape
    keys = k.shape[1]
    if is_causal is None:
        is_causal = getattr(module, "is_causal", True)
    sinks = learnable_sink if s_aux is None else s_aux

    is_plain = attention_mask is None and position_bias is None
    if cu_seq_lens_q is not None and cu_seq_lens_k is not None and is_plain:
        reach = -1 if sliding_window is None else sliding_window - 1
        packed = ops.flash_attn_varlen_func(
            q.flatten(0, 1),
            k.flatten(0, 1),
            v.flatten(0, 1),
            cu_seq_lens_q.int(),
            cu_seq_lens_k.int(),
            softmax_scale=scaling,
            causal=bool(is_causal),
            window_size=(reach, reach),
            softcap=softcap or 0.0,
            learnable_sink=sinks,
            dropout_p=dropout,
        )
        return packed.unflatten(0, (batch, queries)), None

    mask, tensors, bias, used_keys = _read_mask(attention_mask, bool(is_causal), queries, keys)
    if cu_seq_lens_q is not None and cu_seq_lens_k is not None:
        mask = mask & Tabulated(len(tensors))
        sizes = {"batch": batch, "queries": queries, "keys": keys}
        tensors = [*tensors, tabulate_offsets(cu_seq_lens_q, cu_seq_lens_k, **sizes)]
    if position_bias is not None:
        bias = position_bias if bias is None else bias + position_bias
    score: Softcap | Biased | None = Softcap(softcap) if softcap else None
    if bias is not None:
        score = Biased(Softcap(softcap) if softcap else None)
        tensors = [*tensors, bias.expand(batch, heads, queries, keys)]
    out = ops.flash_attn_func(
        q,
        k,
        v,
        softmax_scale=scaling,
        mask=mask,
        score=score,
        aux_tensors=tensors or None,
        seqused_k=used_keys,
        learnable_sink=sinks,
        dropout_p=dropout,
    )
    return out, None
