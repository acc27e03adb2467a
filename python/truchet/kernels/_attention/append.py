"""Writes new keys and values into a cache, rotating and quantizing them on the way."""

from dataclasses import dataclass
from typing import NamedTuple

import truchet as tr
from truchet.kernels._attention.cache import Cache
from truchet.kernels._attention.rotary import Columns, Rotary
from truchet.library import find_sequence, read_span

HEADS_PER_JOB = 8
SCALED_CHANNELS = 128
"""So many channels of a token share a descale, in a cache that has descales for each token."""
E4M3_MAX = 448
LEAST_DESCALE = 2.0**-100
"""A token of zeros has this one, so that nothing is divided by zero."""


class Token(NamedTuple):
    exists: bool | tr.Scalar
    batch: tr.Int
    number: tr.Int
    """Within its sequence."""
    place: tuple[tr.Int, ...]
    """Its subscript in the batch's tensors."""


@dataclass
class Tokens:
    """Numbers the tokens of x[B,L,H,D], or with `offsets` those of x[total,H,D]."""

    x: tr.Tensor
    offsets: tr.Tensor | None

    def __post_init__(self) -> None:
        x, offsets = self.x, self.offsets
        tr.require_shape(x, (None,) * (4 if offsets is None else 3))
        tr.require_shape(offsets, (None,))
        self.sequences = x.shape[0] if offsets is None else offsets.shape[0] - 1
        # Each sequence of a packed batch has a spare number; see `library.find_sequence`.
        self.count = x.shape[0] * x.shape[1] if offsets is None else x.shape[0] + self.sequences
        self.head_tiles = tr.cdiv(x.shape[-2], HEADS_PER_JOB)

    def count_in(self, batch: tr.Int) -> tr.Int:
        if self.offsets is None:
            return self.x.shape[1]
        return read_span(self.offsets, batch, self.x.shape[0])[1]

    def locate(self, number: tr.Int) -> Token:
        if self.offsets is None:
            batch, own = divmod(number, tr.max(self.x.shape[1], 1))
            return Token(number < self.count, batch, own, (batch, own))
        batch = find_sequence(self.offsets, number, 1)
        start, length = read_span(self.offsets, batch, self.x.shape[0])
        own = number - start - batch
        return Token((own >= 0) & (own < length), batch, own, (start + own,))


def select_heads(x: tr.Tensor, place: tuple[tr.Int, ...], head_tile: tr.Int) -> tr.Tensor:
    return x.tiled(HEADS_PER_JOB, x.shape[-1])[*place, head_tile, 0]


def store(parts: list[Columns], target: tr.Tensor, divisors: tr.Tile | None = None) -> None:
    """The conversion to e4m3 saturates."""
    for channels, values in parts:
        scaled = values if divisors is None else values.to(tr.f32) / divisors[:, None]
        target[:, channels] = scaled.to(target.dtype)


def quantize_tokens(source: tr.Tensor, target: tr.Tensor, descales: tr.Tensor) -> None:
    """Gives each run of channels the descale that takes its largest to the top of e4m3."""
    heads, channels = source.shape
    runs = tr.load(source).to(tr.f32).reshape(heads, -1, SCALED_CHANNELS)
    descale = tr.max(tr.abs(runs).max(2) / E4M3_MAX, LEAST_DESCALE)
    tr.copy(descale, descales)
    tr.copy((runs / descale[:, :, None]).reshape(heads, channels).to(target.dtype), target)


EXAMPLE = {
    **dict.fromkeys(("new_k", "new_v"), "bf16[2,3,4,128]"),
    **dict.fromkeys(("k", "v"), "bf16[2,64,4,128]"),
}
STATIC = {name: [-1] for name in ("new_k", "new_v", "k", "v", "cos", "sin", "q", "rotated_q")}


@tr.kernel(static=STATIC, example=EXAMPLE)
def append_to_cache(
    new_k: tr.Tensor,
    new_v: tr.Tensor,
    k: tr.Tensor,
    v: tr.Tensor,
    lengths: tr.Tensor | None = None,
    more: int = 0,
    table: tr.Tensor | None = None,
    rows: tr.Tensor | None = None,
    cu_new: tr.Tensor | None = None,
    new_lengths: tr.Tensor | None = None,
    k_descale: tr.Tensor | None = None,
    v_descale: tr.Tensor | None = None,
    cos: tr.Tensor | None = None,
    sin: tr.Tensor | None = None,
    positions: tr.Tensor | None = None,
    q: tr.Tensor | None = None,
    rotated_q: tr.Tensor | None = None,
    cu_q: tr.Tensor | None = None,
    *,
    interleaved: bool = True,
    queries_advance: bool = True,
) -> None:
    """Writes new_k[B,L,Hk,D] and new_v[B,L,Hk,Dv] after the keys that `attention` would read.

    What does not fit is dropped. With the offsets `cu_new` they are packed, and have no mode B.
    `new_lengths` gets each sequence's length afterwards. Where the cache is e4m3 and they are not,
    they are divided by their descales [B,Hk]. If instead `v_descale` has the modes of v, with one
    element for each 128 channels, the new tokens' descales are computed and written there.

    With `cos` and `sin`, a sequence's new key i is rotated to position `positions[b] + i`, by
    default that of its slot. So is query i of `q`, into `rotated_q`; unless `queries_advance`, all
    the queries take the first position. With `cu_q` they are packed.
    """
    cache = Cache(k=k, v=v, lengths=lengths, more=more, table=table, rows=rows)
    keys = Tokens(new_k, cu_new)
    sequences = keys.sequences
    cache.check(sequences)
    tr.require_shape(v, (*k.shape[:-1], None))
    has_token_scales = v_descale is not None and len(v_descale.shape) == len(v.shape)
    for new, old, descale in (new_k, k, k_descale), (new_v, v, v_descale):
        tr.require_shape(new, (*new_k.shape[:-2], *old.shape[-2:]))
        assert old.dtype in (new.dtype, tr.e4m3), f"a cache of {old.dtype} cannot take {new.dtype}"
        if old is v and has_token_scales:
            assert v.shape[3] % SCALED_CHANNELS == 0, f"Dv must be a multiple of {SCALED_CHANNELS}"
            tr.require_shape(descale, (*v.shape[:3], v.shape[3] // SCALED_CHANNELS))
        else:
            tr.require_shape(descale, (sequences, k.shape[2]))
    for name, x in ("new_lengths", new_lengths), ("positions", positions):
        assert x is None or x.dtype == tr.i32, f"{name} must be i32"
        tr.require_shape(x, (sequences,))

    rotary = None
    if cos is not None or sin is not None:
        assert cos is not None and sin is not None, "a rotation needs both cos and sin"
        rotary = Rotary(cos=cos, sin=sin, is_interleaved=interleaved)
        rotary.check(int(k.shape[3]))
    queries = None if q is None else Tokens(q, cu_q)
    head_tiles, numbers = keys.head_tiles, keys.count
    if queries is not None:
        assert rotary is not None and rotated_q is not None, "q needs cos, sin and rotated_q"
        tr.require_shape(rotated_q, queries.x.shape)
        tr.require(queries.x.shape[-1] == k.shape[3], "q must have the head dim of k")
        tr.require(queries.sequences == sequences, "q must have as many sequences as new_k")
        head_tiles, numbers = head_tiles + queries.head_tiles, tr.max(numbers, queries.count)
    if new_lengths is not None:
        head_tiles, numbers = tr.max(head_tiles, 1), tr.max(numbers, sequences)
    work = tr.persistent((head_tiles, numbers))

    def find_first_position(batch: tr.Int) -> tr.Int:
        return cache.count_filled(batch) if positions is None else tr.load(positions[batch]).item()

    def append(token: Token, head_tile: tr.Int) -> None:
        row = cache.find_row(token.batch)
        filled = cache.count_filled(token.batch)
        slot = filled + token.number
        if table is not None:
            page, slot = divmod(tr.max(slot, 0), tr.max(k.shape[1], 1))
            row = cache.find_page(row, page)
        if token.exists & (token.number < cache.capacity - filled):
            for new, old, descale, turn in (
                (new_k, k, k_descale, rotary),
                (new_v, v, v_descale, None),
            ):
                # MLA may have no rotary part, and then k has no channels.
                if new.shape[-1] == 0:
                    continue
                source = select_heads(new, token.place, head_tile)
                if old is v and descale is not None and has_token_scales:
                    shape = HEADS_PER_JOB, old.shape[3] // SCALED_CHANNELS
                    descales = descale.tiled(*shape)[row, slot, head_tile, 0]
                    quantize_tokens(source, select_heads(old, (row, slot), head_tile), descales)
                    continue
                if turn is None:
                    parts = [Columns(slice(None), tr.load(source))]
                else:
                    parts = turn.rotate(source, find_first_position(token.batch) + token.number)
                divisors = None
                if descale is not None and new.dtype != old.dtype:
                    divisors = tr.load(descale.tiled(HEADS_PER_JOB)[token.batch, head_tile])
                store(parts, select_heads(old, (row, slot), head_tile), divisors)

    def rotate_query(token: Token, head_tile: tr.Int) -> None:
        assert rotary is not None and q is not None and rotated_q is not None
        if token.exists:
            position = find_first_position(token.batch) + (token.number if queries_advance else 0)
            parts = rotary.rotate(select_heads(q, token.place, head_tile), position)
            store(parts, select_heads(rotated_q, token.place, head_tile))

    with tr.role("copy", warps=2):
        for head_tile, number in work:
            if queries is None or head_tile < keys.head_tiles:
                append(keys.locate(number), head_tile)
            else:
                rotate_query(queries.locate(number), head_tile - keys.head_tiles)
            if new_lengths is not None and head_tile == 0 and number < sequences:
                filled = cache.count_filled(number)
                room = cache.capacity - filled
                new_lengths[number] = filled + tr.min(keys.count_in(number), room)
