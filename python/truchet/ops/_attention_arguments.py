"""Checks the tensors and the options that the attention ops share."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from truchet._arrays import TensorInfo
from truchet.library import Mask, Softcap, Window
from truchet.ops._arguments import check_device, check_tensor, get_number

Score = Callable[..., object]
"""A function like `truchet.library.Softcap`."""

_MOST = 2**30
"""A window this wide hides nothing, and a wider one would overflow."""


class Scores(NamedTuple):
    """What the kernels need to know of how scores are made."""

    scale: float
    mask: Mask
    score: Any


def describe_heads(tensor: object, name: str, rank: int) -> TensorInfo:
    """Of a tensor like q, k or v."""
    modes = ("batch", "length") if rank == 4 else ("total",)
    return check_tensor(tensor, name, ("f16", "bf16"), (*modes, "heads", "head dim"))


def check_alike(infos: dict[str, TensorInfo], head_dims: tuple[int, ...], batched: bool) -> None:
    """`infos` starts with those of q, k and v. `batched` says that q and k share a first mode."""
    (q_name, q), (k_name, k), (v_name, v) = list(infos.items())[:3]
    for name, info in infos.items():
        if info.dtype != q.dtype:
            raise TypeError(f"argument '{name}' is {info.dtype}, but '{q_name}' is {q.dtype}")
        check_device(info, name, q)
    if q.shape[-1] not in head_dims:
        listed = ", ".join(map(str, head_dims))
        raise ValueError(f"the head dim is {q.shape[-1]}, but must be one of {listed}")
    if k.shape != v.shape:
        raise ValueError(f"argument '{v_name}' has shape {v.shape}, but '{k_name}' has {k.shape}")
    if k.shape[-1] != q.shape[-1] or (batched and k.shape[0] != q.shape[0]):
        what = "head dim" if k.shape[-1] != q.shape[-1] else "batch size"
        raise ValueError(
            f"argument '{q_name}' has shape {q.shape} and '{k_name}' has {k.shape}, "
            f"but they must have one {what}"
        )
    if k.shape[-2] == 0 or q.shape[-2] % k.shape[-2]:
        raise ValueError(
            f"the {k.shape[-2]} heads of '{k_name}' must divide the {q.shape[-2]} of '{q_name}'"
        )


def check_offsets(cu_seqlens_q: object, cu_seqlens_k: object) -> None:
    """Only their types and shapes. Whatever they hold, the kernels stay within the tensors."""
    shape = check_tensor(cu_seqlens_q, "cu_seqlens_q", ("i32",), ("batch + 1",)).shape
    if shape == (0,):
        raise ValueError(f"argument 'cu_seqlens_q' has shape {shape}, but must be [batch + 1]")
    check_tensor(cu_seqlens_k, "cu_seqlens_k", ("i32",), shape)


def _is_limit(side: Any, least: int) -> bool:
    return side is None or (hasattr(side, "__index__") and side >= least)


def check_longest(**lengths: Any) -> None:
    """No result depends on them, but something else in their place is a mistake."""
    for name, length in lengths.items():
        # A tensor is not read, since that would wait for its GPU.
        if not (hasattr(length, "__dlpack__") or _is_limit(length, 0)):
            raise ValueError(f"argument '{name}' is {length!r}, but must be a count or None")


def _check_mask(mask: Any) -> None:
    if not isinstance(mask, Mask):
        raise TypeError(f"argument 'mask' is {mask!r}, but must be a truchet.library.Mask")
    sides = (mask.left, mask.right) if isinstance(mask, Window) else ()
    if not all(x is None or (_is_limit(x, 0) and x < _MOST) for x in sides):
        raise ValueError(
            f"argument 'mask' is {mask!r}, but a window's sides must be counts below 2**30, "
            "or None for no limit"
        )


_intern_window = functools.lru_cache(maxsize=256)(Window)


def _make_window(causal: Any, *sides: Any) -> Window:
    if getattr(causal, "shape", ()) or causal not in (None, False, True):
        raise TypeError(f"argument 'causal' is {causal!r}, but must be True or False")
    if len(sides) != 2 or not all(_is_limit(x, -1) for x in sides):
        raise ValueError(
            f"argument 'window_size' is {sides}, but must be two counts, or -1 for no limit"
        )
    left, right = (int(x) if x is not None and 0 <= x < _MOST else None for x in sides)
    return _intern_window(left, 0 if causal else right)


class _Unchanged:
    """Makes the kernels scale before they take maxima, as a scale that is not positive needs."""

    def __call__(self, s: Any, *place: Any) -> Any:
        return s

    def slope(self, s: Any, *place: Any) -> Any:
        return 1.0


UNCHANGED = _Unchanged()


def describe_scores(
    head_dim: int,
    softmax_scale: Any,
    causal: Any,
    window_size: Any,
    softcap: Any,
    mask: Any,
    score: Any,
) -> Scores:
    scale = head_dim**-0.5 if softmax_scale is None else get_number(softmax_scale, "softmax_scale")
    sides = window_size if hasattr(window_size, "__iter__") else (window_size,)
    window = _make_window(causal, *sides)
    if mask is not None:
        _check_mask(mask)
    if mask is not None and window != Window():
        raise ValueError("argument 'mask' takes the place of 'causal' and 'window_size'")
    if score is not None and not callable(score):
        raise TypeError(f"argument 'score' is {score!r}, but must be a function")
    if cap := 0 if softcap is None else get_number(softcap, "softcap"):
        if cap < 0:
            raise ValueError(f"argument 'softcap' is {cap}, but must not be negative")
        if score is not None:
            raise ValueError("argument 'score' takes the place of 'softcap'")
        score = Softcap(cap)
    if score is None and scale < 2**-100:
        score = UNCHANGED
    return Scores(scale, window if mask is None else mask, score)
