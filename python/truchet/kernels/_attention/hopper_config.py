"""The tiles of the forward pass whose accumulators are in registers: Hopper's and sm_120a's.

A table gives the largest tiles that the registers hold. They then shrink until shared memory holds
them too.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import truchet as tr
from truchet.kernels._attention.batch import MMA_DEPTH_BYTES, Batch, count_bytes, pad_width
from truchet.kernels._attention.config import BaseConfig, Knobs
from truchet.kernels._attention.hardware import WARPGROUP_ROWS

BARRIER_BYTES = 1024
"""The shared memory that is left for the rings' barriers and the tickets."""
WIDEST_PING_PONG = 128
"""The products of wider values take long enough to hide the softmax without turns."""


class Registers(NamedTuple):
    math: int
    load: int
    """The role that converts 8-bit blocks shares its warpgroup, and so this number."""


class Shape(NamedTuple):
    """For values of up to `dv` columns. A thread holds dv / 2 of O and 3 bn / 4 of S and P."""

    dv: int
    bm: int
    bn: int


THREE_WARPGROUPS = (Shape(dv=64, bm=192, bn=128), Shape(dv=96, bm=192, bn=96))
"""Narrow heads spend most of their time in the softmax, which a third warpgroup helps to hide."""
TWO_WARPGROUPS = (
    Shape(dv=160, bm=128, bn=128),
    Shape(dv=192, bm=128, bn=112),
    Shape(dv=256, bm=128, bn=80),
)
ALL_E4M3 = (Shape(dv=192, bm=128, bn=128), Shape(dv=256, bm=128, bn=96))
WARP_MMA = (Shape(dv=128, bm=128, bn=64), Shape(dv=256, bm=128, bn=32))
"""`mma.sync` takes Q, K and V in registers too."""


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
        pv = tr.f16 if v.dtype != q.dtype else v.dtype
        return Operands(qk=q.dtype, pv=pv, d=pad_width(k), dv=pad_width(v))


@dataclass(frozen=True, kw_only=True)
class Config(BaseConfig[Registers]):
    operands: Operands
    has_output_buffer: bool = False
    """Without one, O leaves from where Q was."""

    @property
    def warpgroups(self) -> int:
        return self.bm // WARPGROUP_ROWS

    @property
    def ping_pong(self) -> bool:
        return self.warpgroups > 1 and self.operands.dv <= WIDEST_PING_PONG

    def fits(self, batch: Batch) -> bool:
        """Whether shared memory holds it."""
        x = self.operands
        q_row, o_row = count_bytes(x.qk, x.d), count_bytes(batch.o.dtype, x.dv)
        query_bytes = q_row + o_row if self.has_output_buffer else max(q_row, o_row)
        key_bytes = q_row + count_bytes(x.pv, x.dv)
        # What has to be converted arrives in a ring of its own.
        if batch.k.dtype != x.qk:
            key_bytes += count_bytes(batch.k.dtype, x.d)
        if batch.v.dtype == tr.e4m3:
            key_bytes += count_bytes(batch.v.dtype, x.dv)
        total = self.bm * query_bytes + self.stages * self.bn * key_bytes + BARRIER_BYTES
        return total <= tr.target().shared_bytes


def list_shapes(batch: Batch, *, is_plain: bool) -> tuple[Shape, ...]:
    if tr.target().mma == "mma.sync":
        return WARP_MMA
    if batch.q.dtype == tr.e4m3:
        return ALL_E4M3
    return THREE_WARPGROUPS + TWO_WARPGROUPS if is_plain else TWO_WARPGROUPS


def choose_config(batch: Batch, knobs: Knobs, *, has_dropout: bool) -> Config:
    operands = Operands.of(batch)
    is_load_light = batch.v.dtype != tr.e4m3 and not batch.sequences.cache.is_gathered
    shapes = list_shapes(batch, is_plain=is_load_light and not has_dropout)
    shape = next(shape for shape in shapes if operands.dv <= shape.dv)
    if shape.bm == 3 * WARPGROUP_ROWS:
        registers = Registers(math=160, load=32)
    else:
        registers = Registers(math=232, load=40) if is_load_light else Registers(math=224, load=56)
    largest = Config(bm=shape.bm, bn=shape.bn, stages=2, registers=registers, operands=operands)
    largest = largest.override(knobs)

    step = MMA_DEPTH_BYTES // count_bytes(operands.pv)
    assert largest.bm in (64, 128, 192), f"bm is {largest.bm}, but must be 64, 128 or 192"
    assert largest.bn > 0 and largest.bn % step == 0, (
        f"bn is {largest.bn}, not a multiple of {step}"
    )
    heights = [knobs.bm] if knobs.bm else range(largest.bm, 0, -WARPGROUP_ROWS)
    lengths = [knobs.bn] if knobs.bn else range(largest.bn, 0, -step)
    candidates = [
        replace(largest, bm=bm, bn=bn, has_output_buffer=has_output_buffer)
        for bm in heights
        for bn in lengths
        for has_output_buffer in (True, False)
    ]
    # If none fits, the compiler's error lists the buffers.
    return next((config for config in candidates if config.fits(batch)), candidates[-1])
