"""Checks the queries, keys and values of the attention ops."""

from dataclasses import dataclass

from truchet import _arrays
from truchet._arrays import Array, TensorInfo
from truchet.ops._addressable import has_gaps, make_addressable, make_dense_copy
from truchet.ops._arguments import check_device, check_tensor

WIDE_TYPES = ("f16", "bf16")
_HEAD_DIM_STEPS = {"f16": 8, "bf16": 8, "e4m3": 16}
"""TMA needs rows of whole multiples of 16 bytes."""


@dataclass(slots=True)
class Heads:
    """A checked tensor like q: `[batch, length, heads, head dim]`, or packed and of rank 3."""

    name: str
    tensor: Array
    info: TensorInfo
    is_gathered_pool: bool = False
    """Whether its pages are read as one run of slots."""

    @property
    def count(self) -> int:
        return self.info.shape[-2]

    @property
    def dim(self) -> int:
        return self.info.shape[-1]

    def make_addressable(self) -> Array:
        needs_copy = self.is_gathered_pool and has_gaps(self.info)
        make = make_dense_copy if needs_copy else make_addressable
        return make(self.tensor, self.info)


def drop_channels(x: Heads, name: str, dtype: str) -> Heads:
    """An empty tensor with the tokens and heads of `x`, for MLA without a rotary part."""
    rank = len(x.info.shape)
    empty = _arrays.empty((*x.info.shape[:-1], 0), dtype, like=x.tensor)
    return Heads(name, empty, describe_heads(empty, name, rank))


def lacks_channels(x: object) -> bool:
    return x is None or tuple(getattr(x, "shape", ()))[-1:] == (0,)


def describe_heads(
    tensor: object, name: str, rank: int, dtypes: tuple[str, ...] = WIDE_TYPES
) -> TensorInfo:
    modes = ("batch", "length") if rank == 4 else ("total",)
    return check_tensor(tensor, name, dtypes, (*modes, "heads", "head dim"))


def check_heads(tensor: Array, name: str, *, is_packed: bool) -> Heads:
    info = describe_heads(tensor, name, 3 if is_packed else 4, tuple(_HEAD_DIM_STEPS))
    step = _HEAD_DIM_STEPS[info.dtype]
    if info.shape[-1] == 0 or info.shape[-1] % step:
        raise ValueError(
            f"the head dim of '{name}' is {info.shape[-1]}, but in {info.dtype} it must be a "
            f"positive multiple of {step}"
        )
    return Heads(name, tensor, info)


def check_alike(q: Heads, k: Heads, v: Heads) -> None:
    """Keys and values have the type of the queries, unless they are quantized."""
    for x in k, v:
        if x.info.dtype not in (q.info.dtype, "e4m3"):
            raise TypeError(
                f"argument '{x.name}' is {x.info.dtype}, but '{q.name}' is {q.info.dtype}"
            )
        check_device(x.info, x.name, q.info)
    if k.info.shape[:-1] != v.info.shape[:-1]:
        raise ValueError(
            f"argument '{v.name}' has shape {v.info.shape}, but '{k.name}' has {k.info.shape}"
        )
    if k.dim != q.dim:
        raise describe_mismatch(q, k, "head dim")
    if k.count == 0 or q.count % k.count:
        raise ValueError(
            f"the {k.count} heads of '{k.name}' must divide the {q.count} of '{q.name}'"
        )


def describe_mismatch(q: Heads, k: Heads, what: str) -> ValueError:
    return ValueError(
        f"argument '{q.name}' has shape {q.info.shape} and '{k.name}' has {k.info.shape}, "
        f"but they must have one {what}"
    )
