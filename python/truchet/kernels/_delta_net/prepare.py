"""What a chunk needs that does not depend on the state.

With G the running sum of a chunk's log decays, and e = b * k:

    L[i, j] = sum(e[i] * k[j] * exp(G[i] - G[j])) for j < i, of which I + L is inverted
    M[i, j] = sum(q[i] * k[j] * exp(G[i] - G[j])) for j <= i, the scores

Norms, the scale and beta multiply rows and columns afterwards, which spares a rounding.
"""

from typing import Any

import truchet as tr
from truchet.kernels._delta_net.chunks import (
    CHUNK,
    ERASE,
    INVERSE,
    QUERY,
    SCORES,
    STATE,
    WRITE,
    Batch,
    Prepared,
)
from truchet.kernels._delta_net.gates import Gates, get_inverse_norms
from truchet.library import find_head, invert_unit_lower

BLOCK, STRIP = 16, 32
HALVES = (8, 4, 2, 1)


def prepare(
    q: Any, k: Any, scale: Any, gates: Gates, normalize: bool, batch: Batch, prepared: Prepared
) -> None:
    row = tr.grid(batch.slots * prepared.heads)
    slot, head = divmod(row, prepared.heads)
    chunk, d = Chunk(q, gates), q.shape[3]

    with tr.role("prepare"):
        sequence = batch.find(slot)
        n = slot - sequence.first_slot

        def select(x: tr.Tensor, head: Any) -> tr.Tensor:
            tokens = sequence.select(x, head)
            return tokens.tiled(CHUNK, d)[n, 0] if len(x.shape) == 4 else tokens.tiled(CHUNK)[n]

        if n >= 0 and n * CHUNK < sequence.length:
            for x, buffer in (q, chunk.q), (k, chunk.k):
                tr.copy(select(x, find_head(head, prepared.heads, q.shape[2])), buffer)
            if gates.w is not None:
                tr.copy(select(gates.b, head), chunk.b)
            g = tr.zeros((CHUNK,))
            if gates.g is not None:
                g = gates.get_log2_decay(tr.load(select(gates.g, head)), head)
            if gates.is_per_channel:  # One thread sums each channel.
                g = g.with_layout(f"(({d},{128 // d}),{CHUNK}):(({CHUNK},0),1)")
            # Beyond the sequence a gate reads as 0, which its activation may have changed.
            live = tr.coords(g)[0] < sequence.length - n * CHUNK
            tr.copy(tr.where(live, g, 0).cumsum(0), chunk.sums)
            beta = 1.0 if gates.w is not None else gates.get_beta(tr.load(select(gates.b, head)))
            chunk.beta[:] = beta
            chunk.q_scales[:] = scale * (get_inverse_norms(tr.load(chunk.q)) if normalize else 1)
            chunk.k_scales[:] = get_inverse_norms(tr.load(chunk.k)) if normalize else 1
            if prepared.rescales:
                keys = tr.load(chunk.k).to(tr.f32) * tr.load(chunk.k_scales)[:, None]
                chunk.k[:] = keys.to(q.dtype)
                chunk.k_scales[:] = 1
            if prepared.keys is not None:
                tr.copy(chunk.k, prepared.keys[row])

            if prepared.operands is not None:
                chunk.score_by_channel()
                chunk.decay_operands(prepared.operands[row], prepared.factors[row])
            else:
                chunk.score_by_token(prepared.factors[row])
            tr.copy(chunk.square, prepared.squares[row, SCORES])
            invert_unit_lower(chunk.lower)
            tr.copy((tr.load(chunk.lower) * tr.load(chunk.beta)).to(q.dtype), chunk.square)
            tr.copy(chunk.square, prepared.squares[row, INVERSE])


class Chunk:
    """One chunk in shared memory."""

    def __init__(self, q: tr.Tensor, gates: Gates) -> None:
        self.dtype, self.d, self.has_b = q.dtype, q.shape[3], gates.w is not None
        self.operands = tr.shared(tr.tile(q.dtype, 2 + gates.is_per_channel, CHUNK, self.d))
        self.sums = tr.shared(tr.tile(tr.f32, CHUNK, *[self.d] * gates.is_per_channel))
        self.lower = tr.shared(tr.tile(tr.f32, CHUNK, CHUNK))
        self.square = tr.shared(tr.tile(q.dtype, CHUNK, CHUNK))
        scales = tr.shared(tr.tile(tr.f32, 3 * CHUNK))
        self.q, self.b, self.k = self.operands[QUERY], self.operands[ERASE], self.operands[-1]
        self.q_scales, self.k_scales, self.beta = (scales.tiled(CHUNK)[i] for i in range(3))

    def store_scores(self, lower: Any, scores: Any, row: Any, column: Any) -> None:
        """Scales and stores a block of L and of M."""
        size = lower.shape[0]
        erases = tr.load(self.k_scales.tiled(size)[row]) * tr.load(self.beta.tiled(size)[row])
        queries, keys = (
            tr.load(self.q_scales.tiled(size)[row]),
            tr.load(self.k_scales.tiled(size)[column]),
        )
        self.lower.tiled(size, size)[row, column] = lower * erases[:, None] * keys
        scores = scores * queries[:, None] * keys
        self.square.tiled(size, size)[row, column] = scores.to(self.dtype)

    def score_by_token(self, factors: tr.Tensor) -> None:
        lower, scores = tr.mma(self.k, self.k.T), tr.mma(self.q, self.k.T)
        sums, last, keys = tr.load(self.sums), tr.load(self.sums[-1]), tr.load(self.k_scales)
        factors[QUERY] = tr.exp2(sums) * tr.load(self.q_scales)
        factors[ERASE] = tr.exp2(sums) * keys
        factors[WRITE] = tr.exp2(last - sums) * keys
        factors[STATE] = tr.exp2(last)
        (i, j), decay = tr.coords(lower), tr.exp2(tr.load(self.sums)[:, None] - tr.load(self.sums))
        self.store_scores(
            tr.where(j < i, lower * decay, 0), tr.where(j <= i, scores * decay, 0), 0, 0
        )

    def load_rows(self, height: int, width: int, row: Any, column: Any) -> tuple[Any, ...]:
        """A tile of G, q, e and k, in f32."""

        def load(x: tr.Tensor) -> Any:
            return tr.load(x.tiled(height, width)[row, column]).to(tr.f32)

        key = load(self.k)
        return load(self.sums), load(self.q), key * load(self.b) if self.has_b else key, key

    def score_by_channel(self) -> None:
        """A decay between two tokens is split at one between them, so no exponent is positive."""
        with tr.each_warp() as w:
            self.score_diagonal(w)
            if w > 0:
                self.score_below_diagonal(w)
            for column in range(w + 1, CHUNK // BLOCK):
                self.lower.tiled(BLOCK, BLOCK)[w, column] = 0
                self.square.tiled(BLOCK, BLOCK)[w, column] = 0

    def score_below_diagonal(self, w: Any) -> None:
        """The split is at the last token before this warp's rows."""
        between = self.sums[w * BLOCK - 1]
        sums, query, erase, _ = self.load_rows(BLOCK, self.d, w, 0)
        decay = tr.exp2(sums - tr.load(between))
        query, erase = (query * decay).to(self.dtype), (erase * decay).to(self.dtype)
        for column in range(w):
            sums, _, _, key = self.load_rows(BLOCK, self.d, column, 0)
            key = (key * tr.exp2(tr.load(between) - sums)).to(self.dtype)
            self.store_scores(tr.mma(erase, key.T), tr.mma(query, key.T), w, column)

    def score_diagonal(self, w: Any) -> None:
        """Halves the block again and again. A split serves the pairs that it is first to part."""
        levels = [[tr.accumulator(tr.f32, (BLOCK, BLOCK)) for _ in "LM"] for _ in HALVES]
        undecayed = tr.accumulator(tr.f32, (BLOCK, BLOCK))
        for c in tr.range(self.d // STRIP):
            sums, query, erase, key = self.load_rows(BLOCK, STRIP, w, c)
            tr.mma(query.to(self.dtype), key.to(self.dtype).T, undecayed)
            for half, (lower, scores) in zip(HALVES, levels, strict=True):
                between = repeat_middle_rows(self.sums.tiled(BLOCK, STRIP)[w, c], half)
                decay = tr.exp2(-tr.abs(sums - tr.load(between)))
                decayed = (key * decay).to(self.dtype).T
                tr.mma((erase * decay).to(self.dtype), decayed, lower)
                tr.mma((query * decay).to(self.dtype), decayed, scores)
        i, j = tr.coords(undecayed)
        block = [tr.zeros((BLOCK, BLOCK)), tr.where(i == j, undecayed, 0)]
        for half, level in zip(HALVES, levels, strict=True):
            is_parted = (j < i) & ((i ^ j) // half == 1)
            block = [tr.where(is_parted, new, old) for new, old in zip(level, block, strict=True)]
        self.store_scores(block[0], block[1], w, w)

    def decay_operands(self, operands: tr.Tensor, factors: tr.Tensor) -> None:
        """Reads are decayed from the chunk's start, and writes up to its end."""
        for c in tr.range(self.d // CHUNK):
            sums, query, erase, key = self.load_rows(CHUNK, CHUNK, 0, c)
            last, decay = tr.load(self.sums[-1].tiled(CHUNK)[c]), tr.exp2(sums)
            queries, keys = tr.load(self.q_scales)[:, None], tr.load(self.k_scales)[:, None]
            results = (
                query * decay * queries,
                erase * decay * keys,
                key * tr.exp2(last - sums) * keys,
            )
            for index, x in enumerate(results):
                self.operands.tiled(CHUNK, CHUNK)[index, 0, c] = x.to(self.dtype)
        tr.copy(self.operands, operands)
        tr.copy(tr.exp2(tr.load(self.sums[-1])), factors)


def repeat_middle_rows(block: tr.Tensor, half: int) -> tr.Tensor:
    """In each run of twice `half` rows, all become the last of the first half."""
    size, runs = 2 * half, BLOCK // (2 * half)
    middles = block.compose(f"({size},{runs},{STRIP}):(1,{size},{BLOCK})")[half - 1]
    return middles.compose(f"(({size},{runs}),{STRIP}):((0,1),{runs})")
