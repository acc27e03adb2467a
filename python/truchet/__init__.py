"""Truchet: a tile language for NVIDIA GPUs, with an emulator that checks the PTX."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from truchet import _lazy, layout, raw
from truchet._compiled import CompiledKernel, load_bundle
from truchet._devices import emulate
from truchet._errors import CheckError, CompileError
from truchet._kernel import Kernel, kernel
from truchet._language.accesses import copy, load, prefetch
from truchet._language.accumulators import Accumulator, accumulator, mma
from truchet._language.atomics import Semaphores, atomic, semaphores, workspace
from truchet._language.buffers import shared, tensor_memory, tile
from truchet._language.combiners import reduce, scan
from truchet._language.dtypes import (
    DType,
    bf16,
    e2m1,
    e4m3,
    e5m2,
    e8m0,
    f16,
    f32,
    f64,
    i1,
    i8,
    i16,
    i32,
    i64,
    u8,
    u16,
    u32,
    u64,
)
from truchet._language.functions import absolute as abs
from truchet._language.functions import (
    arange,
    cdiv,
    clamp,
    coords,
    exp,
    exp2,
    floor,
    log,
    log2,
    mulhi,
    rcp,
    require,
    rsqrt,
    shift_right_logical,
    sqrt,
    tanh,
    warp_any,
    where,
    zeros,
)
from truchet._language.functions import device_print as print
from truchet._language.functions import maximum as max
from truchet._language.functions import minimum as min
from truchet._language.functions import nearest as round
from truchet._language.gathers import gather
from truchet._language.layouts import convert
from truchet._language.parts import concat
from truchet._language.rings import Ring, Stage, ring
from truchet._language.schedule import device_range as range
from truchet._language.schedule import each_warp, role, turn
from truchet._language.special import cos, erf, sin
from truchet._language.targets import Target, target
from truchet._language.values import Float, Int, Scalar, Tile, full
from truchet._language.views import Tensor, Tiled, TileSpec, require_shape
from truchet._language.work import (
    Work,
    grid,
    grouped,
    launch_dependents,
    launches,
    persistent,
    resident_clusters,
    wait_for_previous_launch,
)
from truchet._profile import Profile, profile

if _TYPE_CHECKING:
    from truchet._tuning import tune
else:
    _lazy.import_on_demand(__name__)

__all__ = [
    "Accumulator",
    "CheckError",
    "CompileError",
    "CompiledKernel",
    "DType",
    "Float",
    "Int",
    "Kernel",
    "Profile",
    "Ring",
    "Scalar",
    "Semaphores",
    "Stage",
    "Target",
    "Tensor",
    "Tile",
    "TileSpec",
    "Tiled",
    "Work",
    "abs",
    "accumulator",
    "arange",
    "atomic",
    "bf16",
    "cdiv",
    "clamp",
    "concat",
    "convert",
    "coords",
    "copy",
    "cos",
    "e2m1",
    "e4m3",
    "e5m2",
    "e8m0",
    "each_warp",
    "emulate",
    "erf",
    "exp",
    "exp2",
    "f16",
    "f32",
    "f64",
    "floor",
    "full",
    "gather",
    "grid",
    "grouped",
    "i1",
    "i8",
    "i16",
    "i32",
    "i64",
    "kernel",
    "launch_dependents",
    "launches",
    "layout",
    "load",
    "load_bundle",
    "log",
    "log2",
    "max",
    "min",
    "mma",
    "mulhi",
    "persistent",
    "prefetch",
    "print",
    "profile",
    "range",
    "raw",
    "rcp",
    "reduce",
    "require",
    "require_shape",
    "resident_clusters",
    "ring",
    "role",
    "round",
    "rsqrt",
    "scan",
    "semaphores",
    "shared",
    "shift_right_logical",
    "sin",
    "sqrt",
    "tanh",
    "target",
    "tensor_memory",
    "tile",
    "tune",
    "turn",
    "u8",
    "u16",
    "u32",
    "u64",
    "wait_for_previous_launch",
    "warp_any",
    "where",
    "workspace",
    "zeros",
]
