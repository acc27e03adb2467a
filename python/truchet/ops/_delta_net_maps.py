"""What one sequence does to any state that enters it, or to the gradient that leaves it."""

from typing import NamedTuple

from truchet import _arrays
from truchet._arrays import Array
from truchet.kernels._delta_net.whole_maps import delta_net_maps
from truchet.ops import _views
from truchet.ops._addressable import make_addressable
from truchet.ops._delta_net_conversion import Conversion, needs_conversion
from truchet.ops._delta_net_split import choose_map_chunks


class AffineMap(NamedTuple):
    """x -> transition @ x + sum, for each value head, in f32."""

    transition: Array
    """[1, HV, K, K]."""
    sum: Array
    """[1, HV, K, V]."""


def find_map(tensors: dict[str, Array], scale: float, **options: object) -> AffineMap:
    """The tensors are checked, and named as in the backward op. `cu_seqlens` has one sequence.

    The options are those of `delta_net_maps`.
    """
    infos = {name: _arrays.describe(x, name) for name, x in tensors.items()}
    (*_, heads, width), d = infos["v"].shape, infos["q"].shape[3]
    if needs_conversion(infos):
        conversion = Conversion(tensors, infos)
        padded = find_map(conversion.convert(), scale, **options)
        return AffineMap(
            _views.cut(padded.transition, *map(slice, (1, heads, d, d))),
            conversion.restore("final_state", padded.sum, (1, heads, d, width), "f32"),
        )

    def get(name: str) -> Array | None:
        if name not in tensors:
            return None
        x: Array = tensors[name]
        if name in ("A_log", "dt_bias"):
            x = _views.reshape(x, -1)
        elif len(infos[name].shape) == 4:
            x = make_addressable(x, infos[name])
        return x

    result = AffineMap(
        *(_arrays.empty((1, heads, d, n), "f32", like=tensors["q"]) for n in (d, width))
    )
    delta_net_maps(
        *map(get, "qkv"),
        *result,
        scale,
        choose_map_chunks(infos),
        *map(get, ("g", "b", "w", "cu_seqlens", "A_log", "dt_bias")),
        **options,
    )
    return result
