"""The gradients of Q, E, K and a decay by channel, from a chunk's sums over the channels of V.

Q and -E both *read* what the state held on entry, and what earlier tokens wrote under K. With
P = dM for Q, P = -dL for -E, and D[i, j] = exp(G[i] - G[j]) in each channel,

    dReader[i] = exp(G[i]) * reads[i]          + sum(P[i, j] * K[j] * D[i, j]) over j
    dK[j]      = exp(G[-1] - G[j]) * writes[j] + sum(P[i, j] * Reader[i] * D[i, j]) over i

Tensor cores need D as a factor for each token, exp(G[i] - R) * exp(R - G[j]). Under a mild decay,
the *reference* R is G at the chunk's middle, for all pairs. Otherwise that serves only the pairs
which the middle parts, and each half is treated in the same way. The accumulators still lack their
own token's factor, so they are rescaled whenever its reference moves.

A pair adds its size to dg for each token from j + 1 to i. So dg is a running sum, which the pair
enters at j and leaves at i. It must have the same size in both places, or the rounding errors would
stay in the sum, and under a strong decay be larger than the gradient. Hence sizes are taken from
the rounded operands, and references are whole powers of two, which change no operand's digits.

All tiles are transposed, with a row for each channel, so a factor suits an operand and a product.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import truchet as tr
from truchet.kernels._delta_net.batch import CHUNK
from truchet.kernels._delta_net.storage import Accumulators
from truchet.layout import Layout, make_layout

OPERAND = tr.bf16
"""Whatever the inputs' type, since the factors need its range."""
LARGEST_EXPONENT = 72
"""To base 2, of a factor. That leaves 2^54 each way for the sizes of inputs and gradients."""
READERS = 2
"""Q and -E, in that order wherever they are stacked."""
PIECE = 16
PIECES = [slice(start, start + PIECE) for start in range(0, CHUNK, PIECE)]
"""The tokens that are worked on at once, since registers would not hold all their tiles."""
PADDING = 4
"""Of each row of G, against bank conflicts. A swizzle would cost a register for many an address."""


class Inputs(NamedTuple):
    """A strip of a chunk's channels in shared memory, with a row for each token."""

    q: tr.Tensor
    k: tr.Tensor
    b: tr.Tensor
    """With channels, or else beta."""
    scale: tr.Float
    inverse_norms: tr.Tensor | None
    """A row for q and one for k."""

    def load_q_and_k(self, tokens: slice) -> tuple[tr.Tile, tr.Tile]:
        q, k = load_columns(self.q, tokens), load_columns(self.k, tokens)
        if self.inverse_norms is not None:
            q *= tr.load(self.inverse_norms[0, tokens])
            k *= tr.load(self.inverse_norms[1, tokens])
        return q * self.scale, k


class Results(NamedTuple):
    """Where a strip's gradients go, with a row for each token."""

    dq: tr.Tensor
    dk: tr.Tensor
    """Both are of the rows after their scale and norms."""
    db: tr.Tensor
    """It may replace `b`. Its sum over the channels is beta's gradient as the erase gate."""
    dg_steps: tr.Tensor
    """How much dg grows after each token. It may replace G."""


class Sums(NamedTuple):
    """The gradients of Q, -E and K, each without its own token's factor."""

    q: Accumulators
    minus_e: Accumulators
    k: Accumulators

    def load(self, tokens: slice) -> list[tr.Tile]:
        return [tr.load(x[:, tokens]) if isinstance(x, tr.Tensor) else x[:, tokens] for x in self]


class Operands(NamedTuple):
    """Q, -E and K of some tokens, each with its own token's factor."""

    q: tr.Tile
    minus_e: tr.Tile
    k: tr.Tile

    def weigh_reads(self, dq: tr.Tile, minus_de: tr.Tile) -> tr.Tile:
        """The size of all that each token has read so far."""
        return self.q.to(tr.f32) * dq + self.minus_e.to(tr.f32) * minus_de


class Added(NamedTuple):
    """What is known once all pairs are in the sums."""

    operands: list[Operands]
    """For each piece."""
    references: tr.Tile
    """For each channel, what to take from the buffer of G to get the operands' exponents."""
    state_reads: tr.Tile
    """For each channel, the size of all that the chunk reads from the state."""


class Pairs(NamedTuple):
    """P for both readers, in shared memory."""

    pending: tr.Tensor
    """Those that are yet to be added. All else is zero, the diagonals included."""
    parted: tr.Tensor

    def store(self, products: tr.Tile, tokens: tr.Int) -> None:
        # Only some digits of a column differ between threads. Were the whole column compared, or
        # with the same limit in every chunk, it would be computed once and kept in a register.
        digits = products.reshape(READERS * CHUNK, 2, 4, 4, 2)
        row, half, eight, pair, one = tr.coords(digits)
        limit = tr.min(row % CHUNK, tokens) - (32 * half + 2 * pair)
        lower = tr.where(8 * eight + one < limit, digits, 0)
        self.pending[:] = lower.reshape(products.shape).to(OPERAND)

    def part(self, half: tr.Int) -> None:
        """Moves to `parted` the pairs that cross the middle of a run of twice `half` tokens."""
        with tr.each_warp(CHUNK // PIECE) as warp:
            for reader in range(READERS):
                slab = reader * (CHUNK // PIECE) + warp
                pending, parted = [x.tiled(PIECE, CHUNK)[slab, 0] for x in self]
                pairs = tr.load(pending)
                i, j = tr.coords(pairs)
                is_parted = ((warp * PIECE + i) & half != 0) & (j & half == 0)
                parted[:] = tr.where(is_parted, pairs, 0)
                pending[:] = tr.where(is_parted, 0, pairs)


class References(NamedTuple):
    """G in shared memory, from which each run of tokens takes its references."""

    buffer: tr.Tensor
    """Its first row holds the zeros that come before the first token."""

    @staticmethod
    def describe(width: int) -> tr.TileSpec:
        shape = 1 + CHUNK, width
        return tr.tile(tr.f32, shape).with_layout(Layout(shape, (width + PADDING, 1)))

    @property
    def g_sums(self) -> tr.Tensor:
        return self.buffer[1:]

    def store(self, g_sums: tr.Tile) -> None:
        self.buffer[0] = 0
        self.g_sums[:] = g_sums

    def load_start(self, run: tr.Int, tokens: slice) -> tr.Tile:
        """Readers come to their run with this reference."""
        return self._load(run, -1, tokens)

    def load_middle(self, run: tr.Int, tokens: slice) -> tr.Tile:
        return self._load(run, run // 2 - 1, tokens)

    def load_end(self, run: tr.Int, tokens: slice) -> tr.Tile:
        """Keys come with this one. The chunk's own end is not rounded, since the scans' was not."""
        if isinstance(run, int) and run == CHUNK:
            return tr.load(self.g_sums[-1])[:, None]
        return self._load(run, run - 1, tokens)

    def _load(self, run: tr.Int, number: tr.Int, tokens: slice) -> tr.Tile:
        """For each token, G of the one with this number in its run, rounded.

        A run is known at compile time unless it lies within a piece.
        """
        if isinstance(run, int):
            return tr.round(tr.load(self.buffer[1 + tokens.start // run * run + number]))[:, None]
        rows = self.buffer[tokens.start : 1 + tokens.stop]
        return tr.round(tr.load(rows[(tr.arange(PIECE) & -run) + (1 + number)]).T)


@dataclass(frozen=True, kw_only=True)
class Decays:
    """Adds the pairs of tokens to `sums`, which start as `reads` and `writes`."""

    inputs: Inputs
    pairs: Pairs
    sums: Sums
    references: References
    held: tr.Tensor | None
    """Room for the operands, if the sums are in tensor memory."""

    def add_pairs(self) -> Added:
        references = self.references
        is_mild = self._is_mild(CHUNK)
        middles = references.load_middle(CHUNK, PIECES[0])
        operands: list[Operands] = []
        sizes = tr.zeros((middles.shape[0], PIECE))
        for tokens in PIECES:
            starts = tr.where(is_mild, middles, references.load_start(CHUNK // 2, tokens))
            ends = tr.where(is_mild, middles, references.load_end(CHUNK // 2, tokens))
            operands.append(self._make_operands(tokens, starts, ends))
            sizes += operands[-1].weigh_reads(*self._rescale(CHUNK, tokens, starts, ends))
        state_reads = sizes.sum(1)
        if not is_mild:
            self._add_parted(operands, CHUNK)
            self._descend(CHUNK // 2)
            operands = [self._make_operands(tokens, 0.0, 0.0) for tokens in PIECES]
        self._add(operands, self.pairs.pending)
        return Added(operands, tr.where(is_mild, middles, 0), state_reads)

    def _is_mild(self, run: tr.Int) -> tr.Scalar:
        """Whether each run of tokens can have one reference for all its pairs."""
        sizes = [tr.abs(self._subtract_middles(run, tokens)) for tokens in PIECES]
        # A warp's lanes take neighbouring channels, which lie in different banks.
        channels = sizes[0].shape[0]
        threads = Layout(shape=(channels, 2), stride=(1, channels * PIECE // 2))
        layout = make_layout(threads, Layout(shape=PIECE // 2, stride=channels))
        largest = functools.reduce(tr.max, sizes).with_layout(layout)
        return largest.max().item() <= LARGEST_EXPONENT

    def _subtract_middles(self, run: tr.Int, tokens: slice) -> tr.Tile:
        references = self.references
        return load_columns(references.g_sums, tokens) - references.load_middle(run, tokens)

    def _descend(self, run: int) -> None:
        """Halves runs until they are mild."""
        if self._is_mild(run):
            self._center(run)
        elif run > PIECE:
            self._halve(run)
            self._descend(run // 2)
        else:
            # Such decays are rare, so one loop serves all the shorter runs.
            short = tr.i32(run)
            while tr.i1(True):
                self._halve(short)
                short //= 2
                # No token's decay is so strong that two cannot share a reference.
                if short == 2 or self._is_mild(short):
                    break
            self._center(short)

    def _halve(self, run: tr.Int) -> None:
        """The end of a run's first half is the start of its second, so those two can meet."""
        operands: list[Operands] = []
        for tokens in PIECES:
            starts = self.references.load_start(run // 2, tokens)
            ends = self.references.load_end(run // 2, tokens)
            operands.append(self._make_operands(tokens, starts, ends))
            self._rescale(run, tokens, starts, ends)
        self._add_parted(operands, run)

    def _center(self, run: tr.Int) -> None:
        """Makes each run's middle its reference, and takes that from the buffer of G."""
        for tokens in PIECES:
            middles = self.references.load_middle(run, tokens)
            self._rescale(run, tokens, middles, middles)
        exponents = [self._subtract_middles(run, tokens) for tokens in PIECES]
        for tokens, piece in zip(PIECES, exponents, strict=True):
            store_columns(piece, self.references.g_sums, tokens)

    def _rescale(
        self, run: tr.Int, tokens: slice, for_readers: tr.Tile, for_keys: tr.Tile
    ) -> tuple[tr.Tile, tr.Tile]:
        """From the start and the end of each run to new references. Returns the readers' sums."""
        reader_factors = tr.exp2(for_readers - self.references.load_start(run, tokens))
        key_factors = tr.exp2(self.references.load_end(run, tokens) - for_keys)
        factors = reader_factors, reader_factors, key_factors
        scaled = [x * factor for x, factor in zip(self.sums.load(tokens), factors, strict=True)]
        for x, values in zip(self.sums, scaled, strict=True):
            x[:, tokens] = values
        return scaled[0], scaled[1]

    def _make_operands(
        self, tokens: slice, for_readers: tr.Tile | float, for_keys: tr.Tile | float
    ) -> Operands:
        """With these references."""
        g_sums = load_columns(self.references.g_sums, tokens)
        q, k = self.inputs.load_q_and_k(tokens)
        reader_factors = tr.exp2(g_sums - for_readers)
        operands = Operands(
            q=(q * reader_factors).to(OPERAND),
            minus_e=(-load_columns(self.inputs.b, tokens) * k * reader_factors).to(OPERAND),
            k=(k * tr.exp2(for_keys - g_sums)).to(OPERAND),
        )
        if self.held is not None:
            for n, operand in enumerate(operands):
                self.held[n, :, tokens] = operand
        return operands

    def _add_parted(self, operands: list[Operands], run: tr.Int) -> None:
        self.pairs.part(run // 2)
        self._add(operands, self.pairs.parted)

    def _add(self, operands: list[Operands], pairs: tr.Tensor) -> None:
        q, minus_e, k = self._join(operands)
        dm, minus_dl = pairs[:CHUNK], pairs[CHUNK:]
        tr.mma(k, dm.T, self.sums.q)
        tr.mma(k, minus_dl.T, self.sums.minus_e)
        tr.mma(q, dm, self.sums.k)
        tr.mma(minus_e, minus_dl, self.sums.k)
        # ptxas serializes all wgmma if one is in flight where the code branches.
        tr.raw.wait("mma")

    def _join(self, operands: list[Operands]) -> list[tr.Tile] | list[tr.Tensor]:
        if self.held is None:
            return [tr.concat(pieces, axis=1) for pieces in zip(*operands, strict=True)]
        return [self.held[n] for n in range(len(Operands._fields))]

    def _recall(self, tokens: slice, made: Operands) -> Operands:
        """Operands that are held in tensor memory need not stay in registers too."""
        if self.held is None:
            return made
        return Operands(*[tr.load(self.held[n, :, tokens]) for n in range(len(made))])

    def store(self, added: Added, diagonal: tr.Tensor, results: Results) -> None:
        """By the `diagonal` of dM each token reads its own write, through no decay."""
        for tokens, made in zip(PIECES, added.operands, strict=True):
            operands = self._recall(tokens, made)
            exponents = load_columns(self.references.g_sums, tokens) - added.references
            b = load_columns(self.inputs.b, tokens)
            own = tr.load(diagonal[tokens])
            dq, minus_de, dk = self.sums.load(tokens)
            q, k = operands.q.to(tr.f32), operands.k.to(tr.f32)
            store_columns(k * dk - operands.weigh_reads(dq, minus_de), results.dg_steps, tokens)
            reader_factors = tr.exp2(exponents)
            store_columns(reader_factors * (dq + own * k), results.dq, tokens)
            de = -reader_factors * minus_de
            store_columns(tr.exp2(-exponents) * (dk + own * q) + b * de, results.dk, tokens)
            store_columns(reader_factors * k * de, results.db, tokens)


def load_columns(x: tr.Tensor, tokens: slice) -> tr.Tile:
    return tr.load(x[tokens].T).to(tr.f32)


def store_columns(columns: tr.Tile, x: tr.Tensor, tokens: slice) -> None:
    tr.copy(columns.to(x.dtype), x[tokens].T)
