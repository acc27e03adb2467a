"""Reads the recipes and swizzles by which PyTorch's `scaled_mm` describes its scales."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from truchet._arrays import TensorInfo
from truchet._language.functions import cdiv
from truchet.kernels._matmul.product import Block
from truchet.kernels._sizes import round_up
from truchet.ops._matmul_operands import ScaleInfo, count_swizzled, transpose

_BLOCKS = {
    "BlockWise1x16": Block(1, 16),
    "BlockWise1x32": Block(1, 32),
    "BlockWise1x128": Block(1, 128),
    "BlockWise128x128": Block(128, 128),
}
_RECIPES = ("TensorWise", "RowWise", *_BLOCKS)
_SWIZZLES = ("NO_SWIZZLE", "SWIZZLE_32_4_4")
_PADDED_BLOCKS = 4
"""cuBLAS wants the scales of 128x128 blocks padded to a multiple of this along K."""


class Recipes(NamedTuple):
    a: tuple[str, ...]
    b: tuple[str, ...]
    """One for each scale."""
    swizzled_a: bool
    swizzled_b: bool
    fast_accum: bool


def _list_names(members: object, name: str, known: tuple[str, ...]) -> tuple[str, ...]:
    """Takes a member of one of PyTorch's enumerations, its name, or a list of such."""
    names = []
    for member in members if isinstance(members, list | tuple) else (members,):
        text = member if isinstance(member, str) else getattr(member, "name", None)
        if text not in known:
            raise ValueError(
                f"argument '{name}' is {member!r}, but must be one of {', '.join(known)}"
            )
        names.append(str(text))
    return tuple(names)


def list_recipes(recipes: object, name: str) -> tuple[str, ...]:
    return _list_names(recipes, name, _RECIPES)


def is_swizzled(swizzles: object, name: str) -> bool:
    """Of a pair, only the first scale has a layout to speak of."""
    return swizzles is not None and _list_names(swizzles, name, _SWIZZLES)[:1] == _SWIZZLES[1:]


def _is_dense(info: TensorInfo) -> bool:
    modes = enumerate(zip(info.shape, info.strides, strict=True))
    return all(n <= 1 or stride == math.prod(info.shape[i + 1 :]) for i, (n, stride) in modes)


def _apply(
    scale: ScaleInfo, recipe: str, swizzled: bool, operand: TensorInfo, name: str
) -> ScaleInfo:
    rows, depth = operand.shape
    shape = () if scale is None else scale.shape
    count = math.prod(shape)

    def refuse(wanted: str) -> ValueError:
        return ValueError(f"argument '{name}' has shape {shape}, but {recipe} needs {wanted}")

    if recipe == "TensorWise":
        if count != 1:
            raise refuse("one element")
        return scale
    if recipe == "RowWise":
        if scale is None or shape not in ((rows,), (rows, 1), (1, rows)):
            raise refuse(f"a vector of {rows}")
        return scale._replace(shape=(rows, 1), strides=(scale.strides[shape.index(rows)], 0))

    block = _BLOCKS[recipe]
    down, across = cdiv(rows, block.rows), cdiv(depth, block.depth)
    if swizzled:
        total = count_swizzled(rows, depth, block)
        if scale is None or count != total or not _is_dense(scale):
            raise refuse(f"{total} contiguous elements when swizzled")
        return scale._replace(shape=(total,), strides=(1,))
    if block.rows == 1:
        if scale is None or shape != (down, across):
            raise refuse(str((down, across)))
        return scale
    padded = round_up(across, _PADDED_BLOCKS)
    if scale is None or shape not in ((across, down), (padded, down)):
        raise refuse(str((padded, down)))
    return transpose(scale)._replace(shape=(down, across))


def apply_recipes(
    scales: Sequence[ScaleInfo],
    recipes: Sequence[str],
    swizzled: bool,
    operand: TensorInfo,
    side: str,
) -> tuple[ScaleInfo, ...]:
    """The scales of `operand[rows, K]`, with shapes that say what their recipes do."""
    if len(operand.shape) != 2:
        raise ValueError(
            f"argument 'mat_{side}' has {len(operand.shape)} modes, but must be a matrix"
        )
    if len(scales) != len(recipes):
        raise ValueError(
            f"argument 'scale_recipe_{side}' has {len(recipes)} recipes, "
            f"but 'scale_{side}' has {len(scales)} scales"
        )
    return tuple(
        _apply(scale, recipe, swizzled, operand, f"scale_{side}")
        for scale, recipe in zip(scales, recipes, strict=True)
    )
