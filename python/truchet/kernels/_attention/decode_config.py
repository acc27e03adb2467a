"""Sizes the decoding kernel's blocks, roles and rings for a tile and a target."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import truchet as tr
from truchet.kernels._attention.batch import pad_width
from truchet.kernels._attention.cache import Cache
from truchet.kernels._attention.config import BaseConfig, Knobs
from truchet.kernels._hardware import (
    F32_BYTES,
    OPERAND_BYTES,
    SWIZZLE_COLUMNS,
    THREAD_REGISTERS,
    TMA_BOX_SIDE,
    TMEM_COLUMNS,
    WARP_ROWS,
    WARPGROUP_ROWS,
    WARPGROUP_WARPS,
)
from truchet.kernels._sizes import count_bytes, floor_power_of_two

HEIGHTS = (16, 32, 64, 128)
"""Of a tile."""
NARROW_HEAD = 128
"""Up to this head dim, the accumulators of two warpgroups fit."""
SCORE_STAGES = 2
"""In tensor memory. One block's scores are computed during the softmax of the block before."""
LARGE_SHARED_BYTES = 200 << 10
BLOCK_BYTES = 32 << 10
"""Of K or V, and of the results that wait to be merged. Half of it if shared memory is small."""
RESERVED_BYTES = 3072
"""The shared memory that is left for barriers, jobs and LSEs."""
FEWEST_STAGES = 2
MOST_PIECES = 16
"""Of a block in pages. The load role has a TMA instruction for each."""
MOST_GATHERED_KEYS = 128
"""The load role holds the addresses of a block's rows."""


class Registers(NamedTuple):
    math: int
    merge: int
    load: int


ONE_WARPGROUP = Registers(math=232, merge=160, load=112)
TWO_WARPGROUPS = Registers(math=168, merge=96, load=80)
TWO_ON_SHORT_TILES = Registers(math=176, merge=80, load=80)
TWO_ON_TENSOR_MEMORY = Registers(math=136, merge=136, load=104)


@dataclass(frozen=True, kw_only=True)
class Config(BaseConfig[Registers]):
    """The `stages` are those of K and of V together."""

    d: int
    dv: int
    """The columns of Q and K, and of V and O, with their padding."""
    warps: int
    copies: int
    """So many copies of the math role, of so many warps each, share a block's keys."""
    p_dtype: tr.DType
    uses_tensor_memory: bool
    is_widened_by_math: bool
    """Whether the math role converts an 8-bit cache in its registers, as `mma.sync` allows."""
    is_staged: bool
    """Whether an 8-bit cache is converted into a second buffer instead."""
    is_bound_by_memory: bool
    """Whether the math role has time to spare on every target."""
    q_stages: int
    strip_columns: int
    """The math role hands its results over so many columns at a time."""

    @property
    def own_keys(self) -> int:
        return self.bn // self.copies

    @property
    def k_stages(self) -> int:
        return max(self.stages // 2, 1)

    @property
    def v_stages(self) -> int:
        """A block of V is loaded with its K but used later, so V gets the odd stage."""
        return max(self.stages - self.k_stages, 1)


def get_most_rows(head_dim: int) -> int:
    return HEIGHTS[-1] if head_dim <= NARROW_HEAD else WARPGROUP_ROWS


def configure(q: tr.Tensor, cache: Cache, knobs: Knobs) -> Config:
    target, bm, dtype = tr.target(), knobs.bm, cache.k.dtype
    d, dv = (pad_width(x, count_bytes(dtype, SWIZZLE_COLUMNS)) for x in (cache.k, cache.v))
    heights = [x for x in HEIGHTS if x <= get_most_rows(max(d, dv))]
    assert bm in heights, f"bm is {bm}, but must be one of {heights}"
    mma = target.mma if bm >= WARPGROUP_ROWS else "mma.sync"
    # Only tcgen05 takes 8-bit values as they lie. Beside 16-bit queries P keeps 16 bits too.
    is_widened = dtype.bits == 8 and not (q.dtype == dtype and mma == "tcgen05")
    is_staged = is_widened and mma != "mma.sync"
    block_bytes = BLOCK_BYTES if target.shared_bytes >= LARGE_SHARED_BYTES else BLOCK_BYTES // 2

    key_bytes = max(d, dv) * (OPERAND_BYTES if is_staged else count_bytes(dtype))
    if knobs.stages:
        block_bytes = min(
            block_bytes, floor_power_of_two(target.shared_bytes // (knobs.stages + 2))
        )
    most_keys = MOST_GATHERED_KEYS if cache.is_gathered else TMA_BOX_SIDE
    if cache.page is not None and not cache.is_gathered:
        most_keys = min(most_keys, MOST_PIECES * math.gcd(cache.page, most_keys))
    bn = knobs.bn or min(floor_power_of_two(block_bytes // key_bytes), most_keys)

    # A second warpgroup hides the first one's latencies, if each copy still gets enough keys.
    warps = WARPGROUP_WARPS if mma == "tcgen05" else bm // WARP_ROWS
    copies = 2 * WARPGROUP_WARPS // warps
    fewest_keys = 32 if mma == "mma.sync" else 64
    has_registers = sum(knobs.registers) + sum(knobs.registers[:1]) <= THREAD_REGISTERS
    if dv > NARROW_HEAD or bn < copies * fewest_keys or not has_registers:
        copies = max(copies // 2, 1)
    most_own_keys = 128 if mma == "wgmma" else 32 if dv > NARROW_HEAD and mma == "mma.sync" else 64
    bn = knobs.bn or max(min(bn, copies * most_own_keys), copies * WARP_ROWS)

    uses_tensor_memory = mma == "tcgen05" and copies * dv + SCORE_STAGES * bn <= TMEM_COLUMNS
    if mma == "tcgen05" and not uses_tensor_memory:
        warps, copies = bm // WARP_ROWS, 1
    if warps * copies == WARPGROUP_WARPS:
        registers = ONE_WARPGROUP
    elif uses_tensor_memory:
        registers = TWO_ON_TENSOR_MEMORY
    else:
        registers = TWO_WARPGROUPS if bm >= WARPGROUP_ROWS else TWO_ON_SHORT_TILES

    q_bytes = count_bytes(q.dtype, bm * d)
    q_stages = 2 if q_bytes <= block_bytes // 4 else 1
    column_bytes = copies * bm * F32_BYTES
    strip_columns = min(max(block_bytes // column_bytes, 32), dv & -dv)
    staged_columns = (dv + (0 if q.dtype == dtype else d)) if is_staged else 0
    free_bytes = target.shared_bytes - RESERVED_BYTES - q_stages * q_bytes
    free_bytes -= strip_columns * column_bytes + bn * staged_columns * OPERAND_BYTES
    pairs, rest = divmod(free_bytes, count_bytes(dtype, bn * (d + dv)))
    stages = 2 * pairs + (rest >= count_bytes(dtype, bn * dv))
    return Config(
        bm=bm,
        bn=bn,
        stages=max(stages, FEWEST_STAGES),
        registers=registers,
        d=d,
        dv=dv,
        warps=warps,
        copies=copies,
        p_dtype=tr.f16 if is_widened else dtype,
        uses_tensor_memory=uses_tensor_memory,
        is_widened_by_math=is_widened and not is_staged,
        is_staged=is_staged,
        is_bound_by_memory=dtype.bits == 16 and 2 * bm <= d + dv,
        q_stages=q_stages,
        strip_columns=strip_columns,
    ).override(knobs)
