"""Checks the options that say how attention's scores are made, masked and weighed."""

import functools
import itertools
import operator
from collections.abc import Callable
from collections.abc import Sequence as Several
from dataclasses import dataclass
from typing import NamedTuple, SupportsIndex

from truchet import _arrays, library
from truchet._arrays import Array
from truchet.library import Mask, Softcap, Window
from truchet.ops._arguments import check_device, check_tensor, get_integer, get_number, is_count
from truchet.ops._attention_arguments import Heads

Score = Callable[..., object]
"""A function like `truchet.library.Softcap`."""

_MOST = 2**30
"""A window this wide hides nothing, and a wider one would overflow."""
_LEAST_SCALE = 2**-100
"""Below it, the kernels cannot put off scaling until they have each row's maximum."""


class Scores(NamedTuple):
    """What the kernels need to know of how scores are made."""

    scale: float
    mask: Mask
    score: Score | None


def _is_side(side: object, least: int) -> bool:
    return side is None or is_count(side, least)


def _check_mask(mask: object) -> None:
    if not isinstance(mask, Mask):
        raise TypeError(f"argument 'mask' is {mask!r}, but must be a truchet.library.Mask")
    sides = (mask.left, mask.right) if isinstance(mask, Window) else ()
    if not all(x is None or (is_count(x) and x < _MOST) for x in sides):
        raise ValueError(
            f"argument 'mask' is {mask!r}, but a window's sides must be counts below 2**30, "
            "or None for no limit"
        )


_intern_window = functools.lru_cache(maxsize=256)(Window)
_NO_WINDOW = Window()


def _get_side(side: SupportsIndex | None) -> int | None:
    keys = -1 if side is None else operator.index(side)
    return keys if 0 <= keys < _MOST else None


def _make_window(causal: object, *sides: SupportsIndex | None) -> Window:
    if getattr(causal, "shape", ()) or causal not in (None, False, True):
        raise TypeError(f"argument 'causal' is {causal!r}, but must be True or False")
    if len(sides) != 2 or not all(_is_side(x, -1) for x in sides):
        raise ValueError(
            f"argument 'window_size' is {sides}, but must be two counts, or -1 for no limit"
        )
    left, right = map(_get_side, sides)
    return _intern_window(left, 0 if causal else right)


class _Unchanged:
    """Makes the kernels scale before they take maxima, as a scale that is not positive needs."""

    def __call__(self, s: object, *place: object) -> object:
        return s

    def slope(self, s: object, *place: object) -> float:
        return 1.0


UNCHANGED = _Unchanged()


def _describe_mask(
    causal: object,
    window_size: Several[int | None],
    attention_chunk: int | None,
    mask: Mask | None,
) -> Mask:
    sides = window_size if hasattr(window_size, "__iter__") else (window_size,)
    window = _make_window(causal, *sides)
    if mask is None:
        mask = window
    else:
        _check_mask(mask)
        if window != _NO_WINDOW:
            raise ValueError("argument 'mask' takes the place of 'causal' and 'window_size'")
    if attention_chunk is None or not get_integer(attention_chunk, "attention_chunk", 0, _MOST):
        return mask
    chunks = library.Chunked(int(attention_chunk))
    return chunks if mask == _NO_WINDOW else mask & chunks


def describe_scores(
    head_dim: int,
    softmax_scale: float | None,
    causal: bool,
    window_size: Several[int | None],
    attention_chunk: int | None,
    softcap: float | None,
    mask: Mask | None,
    score: Score | None,
) -> Scores:
    scale = head_dim**-0.5 if softmax_scale is None else get_number(softmax_scale, "softmax_scale")
    mask = _describe_mask(causal, window_size, attention_chunk, mask)
    if score is not None and not callable(score):
        raise TypeError(f"argument 'score' is {score!r}, but must be a function")
    if cap := 0 if softcap is None else get_number(softcap, "softcap"):
        if cap < 0:
            raise ValueError(f"argument 'softcap' is {cap}, but must not be negative")
        if score is not None:
            raise ValueError("argument 'score' takes the place of 'softcap'")
        score = Softcap(cap)
    if score is None and scale < _LEAST_SCALE:
        score = UNCHANGED
    return Scores(scale, mask, score)


@dataclass(kw_only=True, slots=True)
class Weighing:
    """The tensors that bear on the keys' weights, as the kernels' parameters. None is off."""

    sinks: Array | None = None
    aux: tuple[Array, ...] | None = None
    alibi_slopes: Array | None = None
    dropout: float | None = None
    seed: Array | None = None
    q_descale: Array | None = None
    k_descale: Array | None = None
    v_descale: Array | None = None

    def list_arguments(self) -> dict[str, object]:
        arguments = {name: getattr(self, name) for name in self.__slots__}
        return {name: value for name, value in arguments.items() if value is not None}


def check_sinks(sinks: Array | None, q: Heads) -> Array | None:
    if sinks is not None:
        check_tensor(sinks, "learnable_sink", ("f16", "bf16", "f32"), (q.count,), q.info)
    return sinks


def check_aux_tensors(tensors: Several[Array] | None, q: Heads) -> tuple[Array, ...] | None:
    if tensors is None:
        return None
    if not isinstance(tensors, list | tuple):
        raise TypeError(
            f"argument 'aux_tensors' is a {type(tensors).__name__}, but must be a list of tensors"
        )
    for number, tensor in enumerate(tensors):
        name = f"aux_tensors[{number}]"
        check_device(_arrays.describe(tensor, name), name, q.info)
    return tuple(tensors) or None


def make_row_major(tensor: Array) -> Array:
    """A tile that packs several heads reads an aux tensor by one index, for heads and queries."""
    info = _arrays.describe(tensor)
    modes = zip(info.shape, info.strides, strict=True)
    long = [(extent, stride) for extent, stride in modes if extent > 1]
    if all(outer == extent * inner for (_, outer), (extent, inner) in itertools.pairwise(long)):
        return tensor
    is_torch = _arrays.is_from(tensor, "torch", "Tensor")
    copy: Array = getattr(tensor, "contiguous" if is_torch else "copy")()
    return copy


def check_alibi_slopes(slopes: Array | None, q: Heads, sequences: int) -> Array | None:
    if slopes is not None:
        is_batched = len(_arrays.describe(slopes, "alibi_slopes").shape) > 1
        shape = (sequences, q.count) if is_batched else (q.count,)
        check_tensor(slopes, "alibi_slopes", ("f32",), shape, q.info)
    return slopes


def get_dropout(dropout_p: float | None) -> float | None:
    probability = 0.0 if dropout_p is None else get_number(dropout_p, "dropout_p")
    if not 0 <= probability < 1:
        raise ValueError(f"argument 'dropout_p' is {dropout_p}, but must be at least 0 and below 1")
    return probability or None


def check_seed(seed: Array | None, q: Heads) -> Array:
    if seed is None:
        raise ValueError("argument 'dropout_p' needs 'dropout_seed', two i64 numbers in a tensor")
    check_tensor(seed, "dropout_seed", ("i64",), (2,), q.info)
    return seed
