"""The gradients of Q, E, K and a decay by channel, from those of a chunk's products.

Q and -E both *read* what the state held on entry, and what earlier tokens wrote under K. With
P = dM for Q, P = -dL for -E, and D[i, j] = exp(G[i] - G[j]) in each channel,

    dReader[i] = exp(G[i]) * (dReader through S)[i] + sum(P[i, j] * K[j] * D[i, j]) over j
    dK[j]      = exp(G[-1] - G[j]) * (U dS.T)[j]    + sum(P[i, j] * Reader[i] * D[i, j]) over i

Tensor cores need D as a factor for each token. Between blocks of 16 tokens these are the decays to
the end of the earlier block and from the start of the later one. Within a block, D is split at the
middle, and if the decay is too strong for that, again at the middle of each half, and so on.

A pair of tokens adds its size to dg for each token from j + 1 to i. So dg is a running sum, which
the pair enters at j and leaves at i. Both take the size from the same rounded operands, or else
their errors would stay in the sum, and under a strong decay be larger than the gradient.

All tiles are transposed, with a row for each channel, so a factor suits an operand and a product.
"""

from typing import NamedTuple

import truchet as tr
from truchet.kernels._delta_net.batch import CHUNK

BLOCK = 16
BLOCKS = CHUNK // BLOCK
READERS = 2
"""Q and -E, in that order wherever they are stacked."""
SPLITS = 4
"""So many halvings part all the tokens of a block."""
LARGEST_EXPONENTS = {tr.bf16: 60.0, tr.f16: 4.0}
"""To base 2, of a factor that leaves an operand and its products far from the ends of their range."""


class Operands(NamedTuple):
    """A strip of a chunk's channels in shared memory, with a row for each token."""

    q: tr.Tensor
    k: tr.Tensor
    b: tr.Tensor | None
    g_sums: tr.Tensor
    """The running sums of the log decays, to base 2, which start again in each block."""
    q_scales: tr.Tensor
    k_scales: tr.Tensor
    beta: tr.Tensor
    """The erase gate, if there is no `b`."""


class Results(NamedTuple):
    """Where the strip's gradients go. `db` may be `b`, and `dg_steps` may be `g_sums`."""

    dq: tr.Tensor
    dk: tr.Tensor
    """Both are of the rows after their scales."""
    db: tr.Tensor
    """Its sum over channels is beta's gradient as the erase gate."""
    dg_steps: tr.Tensor
    """How much larger the next token's dg is."""


class Block(NamedTuple):
    """Of the operands, in f32."""

    g: tr.Tile
    k: tr.Tile
    b: tr.Tile
    readers: tuple[tr.Tile, tr.Tile]


class Sums(NamedTuple):
    """A block's gradients so far."""

    dreaders: list[tr.Tile]
    dk: tr.Tile
    dg_steps: tr.Tile


def select_block(x: tr.Tensor, n: int) -> tr.Tensor:
    return x[n * BLOCK : (n + 1) * BLOCK]


def slice_block(x: tr.Tile, n: int) -> tr.Tile:
    return x[:, n * BLOCK : (n + 1) * BLOCK]


def count_splits(g_sums: tr.Tile, dtype: tr.DType) -> tr.Scalar:
    """One split serves a whole block if no factor is large. `g_sums` is [block, token, channel]."""
    exponents = g_sums - g_sums[:, BLOCK // 2 - 1][:, None]
    return tr.where(tr.abs(exponents).max().item() <= LARGEST_EXPONENTS[dtype], 1, SPLITS)


class Pairs:
    """P for each reader, in shared memory."""

    def __init__(self, dtype: tr.DType) -> None:
        stacked_pairs = tr.shared(tr.tile(dtype, READERS * CHUNK, CHUNK))
        parted_pairs = tr.shared(tr.tile(dtype, SPLITS, READERS, BLOCK, CHUNK))
        own_pairs = tr.shared(tr.tile(tr.f32, CHUNK))
        self.stacked = stacked_pairs
        """With anything at all above the diagonals."""
        self.parted = parted_pairs
        """The diagonal blocks side by side, with only the pairs that each split serves."""
        self.own = own_pairs
        """The diagonal of dM: each token reads its own write, through no decay."""

    def select(self, reader: int, later: tr.Int, earlier: tr.Int) -> tr.Tensor:
        return self.stacked.tiled(BLOCK, BLOCK)[reader * BLOCKS + later, earlier]

    def select_parted(self, split: tr.Int, reader: int, n: tr.Int) -> tr.Tensor:
        return self.parted.tiled(BLOCK, BLOCK)[split, reader, 0, n]

    def part(self, splits: tr.Int) -> None:
        with tr.each_warp(BLOCKS) as n:
            blocks = [tr.load(self.select(reader, n, n)) for reader in range(READERS)]
            i, j = tr.coords(blocks[0])
            self.own.tiled(BLOCK)[n] = tr.where(i == j, blocks[0].to(tr.f32), 0).sum(1)
            for split in range(splits):
                # The highest bit in which i and j differ tells which split parts them.
                is_parted = (i ^ j) >> (SPLITS - 1 - split) == 1
                is_served = (j < i) & (is_parted | (splits == 1))
                for reader, block in enumerate(blocks):
                    tr.copy(tr.where(is_served, block, 0), self.select_parted(split, reader, n))


class Sweeps:
    """Goes through a strip's blocks backwards for what K has written, and then forwards."""

    def __init__(self, operands: Operands, pairs: Pairs, splits: tr.Int) -> None:
        self.operands = operands
        self.pairs = pairs
        self.splits = splits
        self.dtype = operands.q.dtype
        self.decays = [
            tr.exp2(tr.load(select_block(operands.g_sums, n)[-1]))[:, None] for n in range(BLOCKS)
        ]
        """Over each whole block."""

    def run(self, reads: tr.Tile, writes: tr.Tile, kept: tr.Tile, results: Results) -> tr.Tile:
        """Returns dg of the first token.

        `reads` is S times dO.T and dR.T, side by side, `writes` is dS U.T, and `kept` has the
        sums of S * dS.
        """
        dk, first_dg = self._sweep_backwards(reads, writes, kept)
        written: list[tr.Tile] = []
        for n in range(BLOCKS):
            dreaders = [slice_block(reads, reader * BLOCKS + n) for reader in range(READERS)]
            for earlier, keys in enumerate(written):
                dreaders = [
                    dx * self.decays[earlier]
                    + tr.mma(keys, self.pairs.select(reader, n, earlier).T)
                    for reader, dx in enumerate(dreaders)
                ]
            x = self._load(n)
            from_start = tr.exp2(x.g)
            to_end = tr.exp2(tr.load(select_block(self.operands.g_sums, n)[-1])[:, None] - x.g)
            written.append((x.k * to_end).to(self.dtype))
            readers = [(reader * from_start).to(self.dtype) for reader in x.readers]
            sums = Sums(
                dreaders=[dx * from_start for dx in dreaders],
                dk=dk[n] * to_end,
                dg_steps=written[n].to(tr.f32) * dk[n] - weigh(readers, dreaders),
            )
            for split in range(self.splits):
                sums = self._add_split(sums, x, n, split)
            self._store(sums, x, n, results)
        return first_dg

    def _load(self, n: int) -> Block:
        operands = self.operands

        def load(x: tr.Tensor) -> tr.Tile:
            return tr.load(select_block(x, n).T).to(tr.f32)

        q = load(operands.q) * load(operands.q_scales)
        k = load(operands.k) * load(operands.k_scales)
        b = load(operands.beta if operands.b is None else operands.b)
        return Block(g=load(operands.g_sums), k=k, b=b, readers=(q, -b * k))

    def _sweep_backwards(
        self, reads: tr.Tile, writes: tr.Tile, kept: tr.Tile
    ) -> tuple[list[tr.Tile], tr.Tile]:
        """The gradient of each block's keys as decayed to its end, and dg of the first token."""
        dk = [slice_block(writes, n) for n in range(BLOCKS)]
        first_dg = kept[:, None] / BLOCK
        for n in reversed(range(BLOCKS)):
            x = self._load(n)
            from_start = tr.exp2(x.g)
            readers = [(reader * from_start).to(self.dtype) for reader in x.readers]
            dreaders = [slice_block(reads, reader * BLOCKS + n) for reader in range(READERS)]
            products = [
                multiply(readers, [self.pairs.select(reader, n, m) for reader in range(READERS)])
                for m in range(n)
            ]
            first_dg = first_dg * self.decays[n] + weigh(readers, dreaders)
            for earlier, product in enumerate(products):
                dk[earlier] = dk[earlier] * self.decays[n] + product
        return dk, first_dg.sum(1)

    def _add_split(self, sums: Sums, x: Block, n: int, split: tr.Int) -> Sums:
        """Each run of twice `half` tokens is split after the last of its first half."""
        half = BLOCK // 2 >> split
        tokens = tr.arange(BLOCK)
        middles = (tokens & -2 * half) + (half - 1)
        exponent = x.g - tr.load(select_block(self.operands.g_sums, n)[middles]).T
        # A token on the wrong side of a split meets only zeros, but its factor could overflow.
        largest = LARGEST_EXPONENTS[self.dtype]
        is_later = tokens & half != 0
        later = tr.exp2(tr.where(is_later, exponent, tr.min(exponent, largest)))
        earlier = tr.exp2(tr.where(is_later, tr.min(-exponent, largest), -exponent))

        keys = (x.k * earlier).to(self.dtype)
        readers = [(reader * later).to(self.dtype) for reader in x.readers]
        blocks = [self.pairs.select_parted(split, reader, n) for reader in range(READERS)]
        dreaders = [tr.mma(keys, block.T) for block in blocks]
        dk = multiply(readers, blocks)
        return Sums(
            dreaders=[old + dx * later for old, dx in zip(sums.dreaders, dreaders, strict=True)],
            dk=sums.dk + dk * earlier,
            dg_steps=sums.dg_steps + keys.to(tr.f32) * dk - weigh(readers, dreaders),
        )

    def _store(self, sums: Sums, x: Block, n: int, results: Results) -> None:
        q, _ = x.readers
        dq, minus_de = sums.dreaders
        own = tr.load(select_block(self.pairs.own, n))
        gradients = Results(
            dq=dq + own * x.k,
            dk=sums.dk + own * q - x.b * minus_de,
            db=-x.k * minus_de,
            dg_steps=sums.dg_steps,
        )
        for gradient, result in zip(gradients, results, strict=True):
            tr.copy(gradient.to(result.dtype), select_block(result, n).T)


def multiply(readers: list[tr.Tile], blocks: list[tr.Tensor]) -> tr.Tile:
    """The sum of each reader's product with its block of P."""
    (q, minus_e), (dm, minus_dl) = readers, blocks
    return tr.mma(minus_e, minus_dl, tr.mma(q, dm))


def weigh(readers: list[tr.Tile], dreaders: list[tr.Tile]) -> tr.Tile:
    """The size of the pairs in which each token reads."""
    (q, minus_e), (dq, minus_de) = readers, dreaders
    return q.to(tr.f32) * dq + minus_e.to(tr.f32) * minus_de
