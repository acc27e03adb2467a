"""Checks the tensors of a grouped product, and puts them as `kernels.grouped_gemm` takes them."""

import enum
import functools
from dataclasses import dataclass
from typing import NamedTuple, cast

from truchet._arrays import TensorInfo
from truchet._language import dtypes
from truchet.kernels._matmul.gated import SCALED_MULTIPLE
from truchet.kernels._matmul.product import count_packed
from truchet.ops._arguments import check_device, check_dtype
from truchet.ops._grouped_plan import choose
from truchet.ops._matmul_operands import (
    OperandPlan,
    View,
    describe_operands,
    pack_along_k,
    transpose,
    unpack_shape,
)
from truchet.ops._matmul_plan import Launch, get_target
from truchet.ops._matmul_problem import RESULTS, TMA_ROW_BITS, Scaling, check_out, orient_scales

_INDICES = ("i32", "i64")

Shape = tuple[int, ...]


class Form(enum.Enum):
    """What the groups divide, by the ranks of a and b."""

    ROWS = 2, 3
    COLUMNS = 3, 2
    DEPTH = 2, 2
    NOTHING = 3, 3


@dataclass(frozen=True)
class Tensors:
    a: TensorInfo
    b: TensorInfo
    offs: TensorInfo | None
    bias: TensorInfo | None
    index: TensorInfo | None
    out: TensorInfo | None


class Problem(NamedTuple):
    shape: Shape
    dtype: str
    """Of the result."""
    is_turned: bool
    """Whether the kernel computes the transpose, so that its a is the caller's b."""
    a: OperandPlan
    b: OperandPlan
    c: View
    bias: View | None
    constants: dict[str, object]
    """The kernel's compile-time parameters, but for the activation and the stages."""
    most_stages: int | None
    launches: dict[object, Launch]
    """One for each activation that has been used."""


def find_result_shape(
    a: Shape, b: Shape, offs: Shape | None, index: Shape | None, gate: str | None
) -> Shape:
    """Also refuses shapes that fit no form."""

    def refuse(rule: str) -> ValueError:
        return ValueError(f"argument 'a' has shape {a} and 'b' has shape {b}, {rule}")

    if len(a) not in (2, 3) or len(b) not in (2, 3):
        raise refuse("but each must be a matrix, or a matrix for each group")
    if a[-1] != b[-2]:
        raise refuse("but b must have a row for each column of a")
    form = Form((len(a), len(b)))
    if (offs is None) != (form is Form.NOTHING):
        raise refuse("so 'offs' is needed" if offs is None else "so 'offs' must be None")
    for name, shape in ("offs", offs), ("index", index):
        if shape is not None and len(shape) != 1:
            raise ValueError(f"argument '{name}' has shape {shape}, but must be a vector")
    groups = a[0] if offs is None else offs[0]
    if any(len(x) == 3 and x[0] != groups for x in (a, b)):
        raise refuse(f"but {'a' if offs is None else 'offs'} has {groups} groups")
    if index is not None and form is not Form.ROWS:
        raise refuse("but with an 'index' they must be [M, K] and [G, K, N]")
    rows, columns = a[-2] if index is None else index[0], b[-1]
    if gate is not None and (len(b) != 3 or columns % 2):
        raise refuse("but with a 'gate' b must be [G, K, 2 * N]")
    columns = columns if gate is None else columns // 2
    return (groups, rows, columns) if len(a) == len(b) else (rows, columns)


def _view_bias(bias: TensorInfo, groups: int, length: int, is_turned: bool) -> View:
    """As `[length]` or `[groups, length]`. It never varies along what the groups divide."""
    matrix = (length, 1) if is_turned else (1, length)
    shapes = [matrix, (groups, *matrix)] if is_turned else [(length,), (groups, length)]
    if bias.shape not in (*shapes, matrix, (groups, *matrix)):
        listed = " or ".join(str(list(shape)) for shape in shapes)
        raise ValueError(f"argument 'bias' has shape {bias.shape}, but must be {listed}")
    stride = bias.strides[-2 if is_turned else -1]
    if bias.shape in (shapes[0], matrix):
        return View((length,), (stride,))
    return View((groups, length), (bias.strides[0], stride))


def _is_dense_along(info: TensorInfo, mode: int) -> bool:
    return info.suits_tma and info.unit_stride == len(info.shape) + mode


def _force_copy(info: TensorInfo) -> TensorInfo:
    return info._replace(suits_tma=False)


def _check_formats(form: Form, a: OperandPlan, b: OperandPlan, gate: str | None) -> None:
    if a.swizzled or (b.swizzled and (form is Form.DEPTH or gate == "halves")):
        raise ValueError(
            "scales in the blocked layout serve only the weights, and not with gate='halves'; "
            "give the others the rank of their operand"
        )
    if form is Form.DEPTH and (a.kind.dtype.bits < 16) != (b.kind.dtype.bits < 16):
        raise ValueError("where groups divide K, a and b must both be quantized, or neither")
    half = b.values.shape[-2] // 2
    if gate == "halves" and b.kind.block is not None and half % SCALED_MULTIPLE:
        raise ValueError(
            f"each half of 'b' has {half} columns, but with scales for blocks that must be a "
            f"multiple of {SCALED_MULTIPLE}; pad the halves, or interleave them"
        )


@functools.lru_cache(maxsize=4096)
def describe_problem(
    tensors: Tensors, scaling: Scaling, dtype: str | None, gate: str | None, arch: str
) -> Problem:
    a, b, offs, bias, index, out = vars(tensors).values()
    a, b = pack_along_k(a, "a", -1), pack_along_k(b, "b", -2)
    # Where groups divide the columns, a is the weights, which may be packed.
    a_shape = (*a.shape[:-1], *(k * count_packed(dtypes.BY_NAME[a.dtype]) for k in a.shape[-1:]))
    shape = find_result_shape(
        a_shape, unpack_shape(b), offs and offs.shape, index and index.shape, gate
    )
    form, target = Form((len(a.shape), len(b.shape))), get_target(arch)
    groups = (offs or a).shape[0]
    others = {name: (info,) for name, info in vars(tensors).items()}
    for name, infos in (others | {"scale_a": scaling.a, "scale_b": scaling.b}).items():
        for info in filter(None, infos):
            check_device(info, name, a)
    for name, each, allowed in (
        ("offs", offs, _INDICES),
        ("index", index, _INDICES),
        ("bias", bias, RESULTS),
    ):
        if each is not None:
            check_dtype(each.dtype, name, allowed)
    if out is not None:
        check_out(out, shape, dtype)
        dtype = out.dtype
    dtype = dtype or (a.dtype if a.dtype in RESULTS else "bf16")
    c = View.dense(shape) if out is None else View(out.shape, out.strides)

    is_turned = form is Form.COLUMNS
    left, right = a, transpose(b)
    scales_a, scales_b = orient_scales(scaling.a, a, False), orient_scales(scaling.b, b, True)
    if is_turned:
        left, right, scales_a, scales_b = right, left, scales_b, scales_a
        c = View(c.shape[::-1], c.strides[::-1])
    # TMA cannot clip the contiguous mode at a group's end.
    if form in (Form.ROWS, Form.COLUMNS) and not _is_dense_along(left, -1):
        left = _force_copy(left)
    # Nor can it start the second half within 16 bytes.
    half_bits = right.shape[-2] // 2 * dtypes.BY_NAME[right.dtype].bits
    if gate == "halves" and not _is_dense_along(right, -1) and half_bits % TMA_ROW_BITS:
        right = _force_copy(right)
    try:
        entry, a_plan, b_plan = describe_operands(left, right, scales_a, scales_b, target)
    except (TypeError, ValueError) as error:
        if is_turned:
            error.add_note("Where groups divide the columns, 'a' is b.T here, and 'b' is a.mT.")
        raise
    _check_formats(form, a_plan, b_plan, gate)

    constants: dict[str, object] = {
        "block_a": a_plan.kind.block and tuple(a_plan.kind.block),
        "block_b": b_plan.kind.block and tuple(b_plan.kind.block),
        "swizzled_b": b_plan.swizzled,
        "gate": gate,
    }
    config = entry.format.configure(a_plan.kind, b_plan.kind, target)
    if form is Form.DEPTH:
        # The kernel makes any copies itself.
        a_plan, b_plan = (
            plan._replace(source=None, values=View(info.shape, info.strides))
            for plan, info in ((a_plan, left), (b_plan, right))
        )
        is_direct = a.dtype in RESULTS and _is_dense_along(left, -2) and _is_dense_along(right, -2)
        constants["spread"] = not is_direct
    else:
        rows = c.shape[-2] / (1 if form is Form.NOTHING else max(groups, 1))
        constants |= choose(rows, config, target, is_ragged=form is not Form.NOTHING)
    constants = {name: value for name, value in constants.items() if value}
    if c.strides[-1] != 1 or c.shape[-1] * dtypes.BY_NAME[dtype].bits % TMA_ROW_BITS:
        constants["tma_store"] = False
    biases = None if bias is None else _view_bias(bias, groups, right.shape[-2], is_turned)
    most = config.override(bn=cast("int | None", constants.get("bn"))).most_stages
    return Problem(shape, dtype, is_turned, a_plan, b_plan, c, biases, constants, most, launches={})
