"""Checks the tensors and the options that the indexer's ops share."""

from typing import NamedTuple

from truchet._arrays import TensorInfo
from truchet.kernels._attention.cache import needs_gathers
from truchet.kernels._indexer.sizes import HEAD_DIM_STEP, MOST_HEAD_DIM, MOST_HEADS
from truchet.ops._addressable import has_gaps
from truchet.ops._arguments import check_tensor, get_integer

_MOST = 2**30
"""Positions and ratios stay below this, so that their sums fit in i32."""


def check_operands(
    q: object,
    k: object,
    w: object,
    dtypes: tuple[str, ...] = ("bf16", "e4m3"),
    *,
    is_paged: bool = False,
) -> tuple[TensorInfo, TensorInfo, TensorInfo]:
    """Describes q, k and w. The first two must have one of `dtypes`."""
    q_info = check_tensor(q, "q", dtypes, ("batch", "queries", "heads", "head dim"))
    batches, _, heads, head_dim = q_info.shape
    if not 0 < heads <= MOST_HEADS:
        raise ValueError(f"argument 'q' has {heads} heads, but must have from 1 to {MOST_HEADS}")
    if not 0 < head_dim <= MOST_HEAD_DIM or head_dim % HEAD_DIM_STEP:
        raise ValueError(
            f"the head dim is {head_dim}, but must be a multiple of {HEAD_DIM_STEP} up to "
            f"{MOST_HEAD_DIM}"
        )
    places = ("pages", "page size") if is_paged else (batches, "keys")
    k_info = check_tensor(k, "k", (q_info.dtype,), (*places, head_dim), q_info)
    return q_info, k_info, check_tensor(w, "w", ("f32", "bf16"), q_info.shape[:3], q_info)


class Paging(NamedTuple):
    keys: int
    """Of each sequence."""
    page: int | None


def check_table(q: TensorInfo, k: TensorInfo, block_table: object) -> Paging:
    if block_table is None:
        return Paging(keys=k.shape[1], page=None)
    _, pages = check_tensor(block_table, "block_table", ("i32",), (q.shape[0], "pages"), q).shape
    page = k.shape[1]
    if has_gaps(k) and needs_gathers(page, has_left_pads=False):
        raise ValueError(
            f"argument 'k' has gaps between its pages of {page} keys, which only pages of 1 key or "
            "of a multiple of 8 may have"
        )
    return Paging(keys=pages * page, page=page)


def get_rule(ratio: object, offset: object) -> tuple[int, int]:
    return get_integer(ratio, "ratio", 1, _MOST - 1), get_integer(
        offset, "offset", -_MOST, _MOST - 1
    )


def check_ranges(
    q: TensorInfo, starts: object, ends: object, ratio: object, offset: object
) -> tuple[int, int]:
    """Returns the ratio and the offset. Whatever the tensors hold, the kernels stay in bounds."""
    for name, x in ("starts", starts), ("ends", ends):
        if x is not None:
            check_tensor(x, name, ("i32",), q.shape[:2], q)
    rule = get_rule(ratio, offset)
    if ends is not None and rule != (1, 0):
        raise ValueError("argument 'ends' takes the place of 'ratio' and 'offset'")
    return rule


def check_scales(q: TensorInfo, k: TensorInfo, q_scale: object, k_scale: object) -> None:
    for name, x, info in ("q_scale", q_scale, q), ("k_scale", k_scale, k):
        if x is not None:
            check_tensor(x, name, ("f32",), info.shape[:-1], q)
