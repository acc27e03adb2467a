"""Turns a model's mask function into what the attention kernels read.

A dense mask costs a byte for each pair of tokens. But in the usual masks (causal, sliding, chunked,
packed, with padding or a static cache) a query sees one span of keys, less those that are padding.
For these the mask is a table of spans, from which the kernels also learn what blocks to skip. It is
a tensor of rank 4, since transformers hands on such a mask as it is.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, cast

import torch
from torch import Tensor
from transformers import PreTrainedConfig, masking_utils

import truchet as tr
from truchet.library import Mask, Sequence
from truchet.library._masks import Position, Span
from truchet.transformers._closures import open_closure
from truchet.transformers._models import may_read_masks

MaskFunction = Callable[..., object]

_OWN_FILE = masking_utils.and_masks.__code__.co_filename
_FAR = 2**30
"""Further than any two tokens are apart."""


class Row(IntEnum):
    """Of the table `[batch, 1, rows, queries + keys]`, which holds positions on the other side.

    Each row is monotonic, so the two ends of a block speak for all of it.
    """

    START = 0
    END = 1
    """The token is paired with nothing outside this span."""
    SOLID_START = 2
    SOLID_END = 3
    """It is paired with everything in this one, which never goes past a hole of padding."""
    LIVE_END = 4
    """A key's END, or 0 if it is padding. This row alone is not monotonic."""


class Reach(NamedTuple):
    """How many keys each query sees before and after its own position."""

    before: Tensor
    after: Tensor


def _find_reach(function: MaskFunction, positions: Tensor) -> Reach | None:
    """For queries at `positions`, `[batch, queries]`. None if the mask may be no span."""
    far = torch.full_like(positions, _FAR)
    if function is masking_utils.causal_mask_function:
        return Reach(far, torch.zeros_like(far))
    if function is masking_utils.bidirectional_mask_function:
        return Reach(far, far)

    file, factory, variables = open_closure(function)
    if file != _OWN_FILE:
        return None
    if factory == "and_masks":
        reach = Reach(far, far)
        for part in cast("tuple[MaskFunction, ...]", variables["mask_functions"]):
            if (own := _find_reach(part, positions)) is None:
                return None
            reach = Reach(reach.before.minimum(own.before), reach.after.minimum(own.after))
        return reach
    if factory == "sliding_window_overlay":
        return Reach(far.clamp(max=cast(int, variables["sliding_window"]) - 1), far)
    if factory == "sliding_window_bidirectional_overlay":
        side = far.clamp(max=cast(int, variables["sliding_window"]))
        return Reach(side, side)
    if factory == "chunked_overlay":
        size = cast(int, variables["chunk_size"])
        before = (positions - cast(Tensor, variables["left_padding"])[:, None]) % size
        return Reach(before, size - 1 - before)
    if factory == "packed_sequence_mask_function":
        numbers = cast(Tensor, variables["packed_sequence_mask"]).contiguous()
        first = torch.searchsorted(numbers, numbers)
        end = torch.searchsorted(numbers, numbers, right=True)
        index = torch.arange(numbers.shape[1], device=numbers.device)
        return Reach(index - first, end - 1 - index)
    if factory == "remap_positions_for_packed_sequence":
        # It comes with the mask of packed sequences, within each of which positions go up by 1.
        inner = cast(MaskFunction, variables["mask_function"])
        return _find_reach(inner, cast(Tensor, variables["position_ids"]))
    return None


def _tabulate(starts: Tensor, ends: Tensor, is_real: Tensor) -> Tensor:
    """From each query's span of keys, and which keys `[batch, keys]` are not padding."""
    batch, keys = is_real.shape
    queries = starts.shape[1]
    j = torch.arange(keys, device=is_real.device).expand(batch, keys).contiguous()
    first_real = torch.where(is_real, j, keys).amin(1, keepdim=True)
    end_of_real = torch.where(is_real, j + 1, 0).amax(1, keepdim=True)
    end_of_run = torch.where(~is_real & (j > first_real), j, keys).amin(1, keepdim=True)
    key_starts = starts.maximum(first_real)
    of_queries = {
        Row.START: key_starts,
        Row.END: ends.minimum(end_of_real),
        Row.SOLID_START: key_starts,
        Row.SOLID_END: ends.minimum(end_of_run),
        Row.LIVE_END: ends,
    }

    query_starts = torch.searchsorted(ends, j, right=True)
    query_ends = torch.searchsorted(starts, j, right=True)
    of_keys = {
        Row.START: query_starts,
        Row.END: query_ends,
        Row.SOLID_START: torch.where(j < end_of_run, query_starts, queries),
        Row.SOLID_END: torch.where(j >= first_real, query_ends, 0),
        Row.LIVE_END: torch.where(is_real, query_ends, 0),
    }
    rows = [torch.cat([of_queries[row], of_keys[row]], 1) for row in of_queries]
    return torch.stack(rows, 1)[:, None].int()


def make_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    mask_function: MaskFunction = masking_utils.causal_mask_function,
    attention_mask: Tensor | None = None,
    allow_is_causal_skip: bool = False,
    allow_is_bidirectional_skip: bool = False,
    use_vmap: bool = False,
    device: torch.device | str = "cpu",
    dtype: torch.dtype = torch.float32,
    config: PreTrainedConfig | None = None,
    **others: object,
) -> Tensor | None:
    """None if the layer's `is_causal` says it all, else a table of spans or a dense mask."""

    def make_dense() -> Tensor:
        mask = masking_utils.sdpa_mask(
            batch_size,
            q_length,
            kv_length,
            q_offset,  # type: ignore[arg-type]
            kv_offset,
            mask_function,
            attention_mask,
            allow_is_causal_skip=False,
            use_vmap=use_vmap,
            device=device,
        )
        return cast(Tensor, mask)

    if config is not None and may_read_masks(type(config).__module__):
        zero = torch.zeros((), dtype=dtype, device=device)
        return torch.where(make_dense(), zero, torch.finfo(dtype).min)

    if attention_mask is None:
        is_aligned = isinstance(q_offset, int) and q_offset + q_length == kv_offset + kv_length
        is_causal = mask_function is masking_utils.causal_mask_function
        if is_causal and is_aligned and allow_is_causal_skip:
            return None
        is_full = mask_function is masking_utils.bidirectional_mask_function
        if is_full and allow_is_bidirectional_skip:
            return None

    positions = (torch.arange(q_length, device=device) + q_offset).expand(batch_size, q_length)
    reach = _find_reach(mask_function, positions)
    if reach is None:
        return make_dense()

    padding = masking_utils.prepare_padding_mask(attention_mask, kv_length, kv_offset)
    if padding is None:
        is_real = torch.ones(batch_size, kv_length, dtype=torch.bool, device=device)
    else:
        is_real = padding[:, kv_offset : kv_offset + kv_length].bool()
    own = positions - kv_offset
    starts = (own - reach.before).clamp(0, kv_length).contiguous()
    ends = (own + reach.after + 1).clamp(0, kv_length).contiguous()
    return _tabulate(starts, ends, is_real)


def tabulate_offsets(cu_q: Tensor, cu_k: Tensor, *, batch: int, queries: int, keys: int) -> Tensor:
    """Keeps each query to its own packed sequence. The offsets run on through the batch's rows."""
    tokens = torch.arange(batch * queries, device=cu_q.device).view(batch, queries)
    number = torch.searchsorted(cu_q[1:].long(), tokens, right=True)
    row_start = torch.arange(batch, device=cu_q.device)[:, None] * keys
    starts, ends = (
        (cu_k[n.clamp(max=cu_k.shape[0] - 1)] - row_start).clamp(0, keys)
        for n in (number, number + 1)
    )
    return _tabulate(starts, ends, cu_k.new_ones((batch, keys), dtype=torch.bool))


def count_used_keys(table: Tensor, queries: int) -> Tensor:
    """After these come only right padding and a static cache's empty slots."""
    return table[:, 0, int(Row.END), queries - 1]


def is_table(mask: Tensor, queries: int, keys: int) -> bool:
    return mask.dtype == torch.int32 and mask.shape[1:] == (1, len(Row), queries + keys)


@dataclass(frozen=True)
class Tabulated(Mask):
    """Reads a table of spans, which has the place `tensor` in the `aux_tensors`."""

    tensor: int = 0

    def keep(self, sequence: Sequence, i: tr.Tile, j: tr.Tile) -> tr.Tile:
        table = sequence.aux_tensors[self.tensor]
        column = sequence.queries + j
        start = table[sequence.batch, 0, int(Row.START), column]
        end = table[sequence.batch, 0, int(Row.LIVE_END), column]
        return (i >= start) & (i < end)

    def keys(self, sequence: Sequence, first: Position, last: Position) -> tuple[Span, Span]:
        return self._read_spans(sequence, first, tr.min(last, sequence.queries - 1))

    def queries(self, sequence: Sequence, first: Position, last: Position) -> tuple[Span, Span]:
        last = tr.min(last, sequence.keys - 1)
        return self._read_spans(sequence, sequence.queries + first, sequence.queries + last)

    @property
    def is_same_for_all_heads(self) -> bool:
        return True

    def _read_spans(self, sequence: Sequence, first: Position, last: Position) -> tuple[Span, Span]:
        def read(row: Row, column: Position) -> Position:
            return sequence.aux_tensors[self.tensor][sequence.batch, 0, int(row), column]

        reached = read(Row.START, first), read(Row.END, last)
        solid = read(Row.SOLID_START, last), read(Row.SOLID_END, first)
        return reached, solid
