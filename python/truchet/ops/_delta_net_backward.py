"""The gradients of the four chunked delta-net ops."""

from typing import NamedTuple

from truchet import _arrays, kernels
from truchet._arrays import Array
from truchet.ops import _views
from truchet.ops._addressable import make_addressable
from truchet.ops._arguments import get_number
from truchet.ops._delta_net_arguments import Infos
from truchet.ops._delta_net_conversion import Conversion, needs_conversion
from truchet.ops._delta_net_split import choose_columns, choose_cut

DIFFERENTIABLE = ("q", "k", "v", "g", "b", "w", "initial_state", "A_log", "dt_bias")
"""In the order of the gradients. `b` also stands for `beta`."""
_SCANS = 2
"""The state and its gradient are scanned side by side."""


class _Options(NamedTuple):
    scale: float
    normalize: bool
    activate: bool
    lower_bound: float | None
    beta_range: int
    state_v_first: bool


def delta_net_backward(
    dout: Array,
    dfinal: Array | None,
    q: Array,
    k: Array,
    v: Array,
    g: Array | None,
    b: Array,
    w: Array | None,
    initial_state: Array | None,
    A_log: Array | None,
    dt_bias: Array | None,
    cu_seqlens: Array | None,
    scale: float | None,
    normalize: bool,
    activate: bool,
    lower_bound: float | None,
    beta_range: int,
    state_v_first: bool,
) -> list[Array]:
    """One gradient for each of `DIFFERENTIABLE` that is given. The forward call checked them."""
    given = dict(
        zip(DIFFERENTIABLE, (q, k, v, g, b, w, initial_state, A_log, dt_bias), strict=True)
    )
    given |= {"dout": dout, "dfinal": dfinal, "cu_seqlens": cu_seqlens}
    tensors = {name: x for name, x in given.items() if x is not None}
    infos = _describe(tensors)
    if _count_states(infos) == 0 or 0 in infos["v"].shape:
        return _differentiate_nothing(tensors, infos)

    scale = infos["q"].shape[3] ** -0.5 if scale is None else get_number(scale, "scale")
    options = _Options(scale, normalize, activate, lower_bound, beta_range, state_v_first)
    if not needs_conversion(infos):
        return list(_launch(tensors, infos, options).values())
    conversion = Conversion(tensors, infos)
    converted = conversion.convert()
    gradients = _launch(converted, _describe(converted), options)
    return [conversion.restore_gradient(name, x) for name, x in gradients.items()]


def _describe(tensors: dict[str, Array]) -> Infos:
    return {name: _arrays.describe(x, name) for name, x in tensors.items()}


def _count_states(infos: Infos) -> int:
    count, _, heads, _ = infos["v"].shape
    if "cu_seqlens" in infos:
        count = infos["cu_seqlens"].shape[0] - 1
    return count * heads


def _differentiate_nothing(tensors: dict[str, Array], infos: Infos) -> list[Array]:
    """Without tokens the final state is the initial one."""
    gradients = {
        name: _arrays.zeros(infos[name].shape, infos[name].dtype, like=tensors["q"])
        for name in DIFFERENTIABLE
        if name in tensors
    }
    if "initial_state" in tensors and "dfinal" in tensors and _count_states(infos):
        kernels.repack(tensors["dfinal"], gradients["initial_state"])
    return list(gradients.values())


def _launch(given: dict[str, Array], infos: Infos, options: _Options) -> dict[str, Array]:
    results: dict[str, Array] = {
        name: _arrays.empty(infos[name].shape, infos[name].dtype, like=given["q"])
        for name in DIFFERENTIABLE
        if name in given
    }
    tensors, gradients = dict(given), dict(results)
    for name in tensors.keys() & {"q", "k", "v", "g", "b", "w", "dout"}:
        if len(infos[name].shape) == 4:
            tensors[name] = make_addressable(tensors[name], infos[name])
    for group in tensors, gradients:
        for name in group.keys() & {"A_log", "dt_bias"}:
            group[name] = _views.reshape(group[name], -1)
    states = [tensors.get("initial_state"), gradients.get("initial_state"), tensors.get("dfinal")]
    if options.state_v_first:
        states = [x if x is None else _views.transpose(x) for x in states]

    def pair(*names: str) -> list[Array | None]:
        return [group.get(name) for name in names for group in (tensors, gradients)]

    cut = choose_cut(infos, scans=_SCANS)
    kernels.delta_net_backward(
        *(tensors[name] for name in ("q", "k", "v", "dout")),
        *(gradients[name] for name in "qkv"),
        options.scale,
        *pair("g", "b", "w"),
        *states,
        tensors.get("cu_seqlens"),
        *pair("A_log", "dt_bias"),
        cut.segment_chunks,
        normalize=options.normalize,
        activate=options.activate,
        lower_bound=options.lower_bound,
        beta_range=options.beta_range,
        columns=choose_columns(infos, _SCANS * _count_states(infos) * cut.segments),
    )
    return results
