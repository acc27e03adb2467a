"""The tiles of the forward pass whose accumulators are in registers: Hopper's and sm_120a's.

A table gives the largest tiles that the registers hold. They then shrink until shared memory holds
them too.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import truchet as tr
from truchet.kernels._attention.aux_tensors import MaskWithTensors
from truchet.kernels._attention.batch import MMA_DEPTH_BYTES, Batch, pad_width
from truchet.kernels._attention.config import BaseConfig, Knobs
from truchet.kernels._attention.scoring import Scoring
from truchet.kernels._hardware import WARPGROUP_ROWS, WARPGROUP_WARPS
from truchet.kernels._sizes import count_bytes
from truchet.library import Softcap

BARRIER_BYTES = 1024
"""The shared memory that is left for the rings' barriers and the tickets."""
PING_PONG_BYTES = 256
"""With longer rows of V, the products take long enough to hide the softmax without turns."""
STAGES = 2
TRANSPOSING_WARPS = 2
"""They share a warpgroup with those that load."""


class Registers(NamedTuple):
    math: int
    load: int
    """Also of the role that converts blocks of e4m3."""


class Tiles(NamedTuple):
    """For values of up to `dv` columns. A thread holds dv / 2 of O, and 3 bn / 4 of S and P."""

    dv: int
    bn: int


@dataclass(frozen=True, kw_only=True)
class Family:
    """The calls whose roles need the same warps and registers."""

    tiles: tuple[Tiles, ...]
    registers: Registers
    bm: int = 2 * WARPGROUP_ROWS
    convert_warps: int = 0


PLAIN = Family(
    tiles=(Tiles(dv=160, bn=128), Tiles(dv=192, bn=112), Tiles(dv=256, bn=80)),
    registers=Registers(math=232, load=40),
)
NARROW = Family(
    tiles=(Tiles(dv=64, bn=128), Tiles(dv=96, bn=96)),
    registers=Registers(math=160, load=32),
    bm=3 * WARPGROUP_ROWS,
)
"""Narrow heads spend most of their time in the softmax, which a third warpgroup helps to hide."""
IN_PAGES = replace(PLAIN, registers=Registers(math=216, load=72))
"""The load role holds the pages of a block, and a TMA copy's operands for each."""
IN_PAGES_WITH_LOOKUPS = replace(PLAIN, registers=Registers(math=224, load=56))
"""The math role needs those registers more, if it may hold a value or a position for each key."""
WITH_DROPOUT = replace(
    PLAIN, tiles=(Tiles(dv=128, bn=128), Tiles(dv=192, bn=64), Tiles(dv=256, bn=48))
)
ALL_E4M3 = Family(
    tiles=(Tiles(dv=128, bn=192), Tiles(dv=256, bn=96)),
    registers=Registers(math=224, load=56),
    convert_warps=TRANSPOSING_WARPS,
)
ALL_E4M3_IN_PAGES = replace(ALL_E4M3, tiles=(Tiles(dv=192, bn=128), Tiles(dv=256, bn=96)))
WIDENED = Family(
    tiles=(Tiles(dv=128, bn=96), Tiles(dv=256, bn=64)),
    registers=Registers(math=208, load=48),
    convert_warps=WARPGROUP_WARPS,
)
WIDENED_IN_PAGES = replace(WIDENED, tiles=WIDENED.tiles[:1], registers=Registers(math=192, load=64))
"""Wider values leave no registers to give to the load role."""
WARP_MMA_TILES = (Tiles(dv=128, bn=64), Tiles(dv=256, bn=32))
"""For every family, since `mma.sync` takes Q, K and V in registers too."""


@dataclass(frozen=True, kw_only=True)
class Operands:
    """The types and the padded widths of the tiles that the MMAs read."""

    qk: tr.DType
    pv: tr.DType
    d: int
    dv: int

    @staticmethod
    def of(batch: Batch) -> "Operands":
        q, k, v = batch.q, batch.k, batch.v
        # One instruction widens two e4m3 to f16, and three more are needed for bf16.
        pv = tr.f16 if k.dtype != q.dtype else v.dtype
        return Operands(qk=q.dtype, pv=pv, d=pad_width(k), dv=pad_width(v))


@dataclass(frozen=True, kw_only=True)
class Config(BaseConfig[Registers]):
    operands: Operands
    load_warps: int
    convert_warps: int
    loaded_stages: int = STAGES
    """Of the rings in which blocks wait to be converted."""
    has_output_buffer: bool = False
    """Without one, O leaves from where Q was."""

    @property
    def warpgroups(self) -> int:
        return self.bm // WARPGROUP_ROWS

    @property
    def ping_pong(self) -> bool:
        x = self.operands
        return self.warpgroups > 1 and count_bytes(x.pv, x.dv) <= PING_PONG_BYTES

    def fits(self, batch: Batch) -> bool:
        """Whether shared memory holds it."""
        x = self.operands
        q_row, o_row = count_bytes(x.qk, x.d), count_bytes(batch.o.dtype, x.dv)
        query_bytes = q_row + o_row if self.has_output_buffer else max(q_row, o_row)
        key_bytes = self.stages * (q_row + count_bytes(x.pv, x.dv))
        if batch.k.dtype != x.qk:
            key_bytes += self.loaded_stages * count_bytes(batch.k.dtype, x.d)
        if self.convert_warps:
            key_bytes += self.loaded_stages * count_bytes(batch.v.dtype, x.dv)
        total = self.bm * query_bytes + self.bn * key_bytes + BARRIER_BYTES
        return total <= tr.target().shared_bytes


def choose_family(batch: Batch, scoring: Scoring, operands: Operands) -> Family:
    cache = batch.sequences.cache
    if operands.pv == tr.e4m3:
        return ALL_E4M3 if cache.page is None else ALL_E4M3_IN_PAGES
    if operands.pv != batch.v.dtype:
        has_spare_registers = operands.dv <= WIDENED_IN_PAGES.tiles[-1].dv
        return WIDENED_IN_PAGES if cache.page is not None and has_spare_registers else WIDENED
    if scoring.dropout is not None:
        return WITH_DROPOUT
    if cache.page is not None:
        is_simple = scoring.score_mod is None or isinstance(scoring.score_mod, Softcap)
        reads_tensors = isinstance(scoring.mask, MaskWithTensors)
        return IN_PAGES if is_simple and not reads_tensors else IN_PAGES_WITH_LOOKUPS
    # A sparse mask's blocks are seldom multiples of 192.
    suits_three = tr.target().mma == "wgmma" and not scoring.mask.has_empty_blocks
    return NARROW if suits_three and operands.dv <= NARROW.tiles[-1].dv else PLAIN


def find_largest(batch: Batch, scoring: Scoring) -> Config:
    """What the registers allow."""
    operands = Operands.of(batch)
    family = choose_family(batch, scoring, operands)
    table = family.tiles if tr.target().mma == "wgmma" else WARP_MMA_TILES
    tiles = next(tiles for tiles in table if operands.dv <= tiles.dv)
    # A gather takes all that the converting role leaves of a warpgroup.
    spare_warps = WARPGROUP_WARPS - family.convert_warps % WARPGROUP_WARPS
    return Config(
        bm=family.bm,
        bn=tiles.bn,
        stages=STAGES,
        registers=family.registers,
        operands=operands,
        load_warps=spare_warps if batch.sequences.cache.is_gathered else 1,
        convert_warps=family.convert_warps,
    )


def choose_config(batch: Batch, scoring: Scoring, knobs: Knobs) -> Config:
    largest = find_largest(batch, scoring).override(knobs)
    # The depth of PV's instruction. For e4m3, it is also the keys that are widened at a time.
    step = MMA_DEPTH_BYTES // count_bytes(batch.v.dtype)
    bm, bn = largest.bm, largest.bn
    assert bm in (64, 128, 192), f"bm is {bm}, but must be 64, 128 or 192"
    assert bn > 0 and bn % step == 0, f"bn is {bn}, but must be a multiple of {step}"

    # What is given up first comes last.
    candidates = [
        replace(largest, stages=stages, bm=m, bn=n, loaded_stages=loaded, has_output_buffer=has_out)
        for stages in ([knobs.stages] if knobs.stages else range(STAGES, 0, -1))
        for m in ([bm] if knobs.bm else range(bm, 0, -WARPGROUP_ROWS))
        for n in ([bn] if knobs.bn else range(bn, 0, -step))
        for loaded in (stages, 1)
        for has_out in (True, False)
    ]
    # If none fits, the compiler's error lists the buffers.
    return next((config for config in candidates if config.fits(batch)), candidates[-1])
