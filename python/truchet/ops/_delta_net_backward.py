"""The gradients of the four chunked delta-net ops."""

from truchet import _arrays, kernels
from truchet._arrays import Array
from truchet.ops import _views
from truchet.ops._addressable import make_addressable
from truchet.ops._arguments import get_number

DIFFERENTIABLE = ("q", "k", "v", "g", "b", "w", "initial_state", "A_log", "dt_bias")
"""In the order of the gradients. `b` also stands for `beta`."""
_SCANS = 2
"""The state and its gradient are scanned side by side."""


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
    """One gradient for each of `DIFFERENTIABLE` that is given. The forward call has checked them."""
    inputs = zip(DIFFERENTIABLE, (q, k, v, g, b, w, initial_state, A_log, dt_bias), strict=True)
    tensors = {name: x for name, x in inputs if x is not None}
    infos = {name: _arrays.describe(x, name) for name, x in tensors.items()}
    count, _, heads, _ = infos["v"].shape
    if cu_seqlens is not None:
        count = _arrays.describe(cu_seqlens).shape[0] - 1

    is_idle = count == 0 or 0 in infos["v"].shape
    allocate = _arrays.zeros if is_idle else _arrays.empty
    gradients = {name: allocate(info.shape, info.dtype, like=q) for name, info in infos.items()}
    results = list(gradients.values())
    if is_idle:
        # Without tokens the final state is the initial one.
        if initial_state is not None and dfinal is not None and count * heads:
            kernels.repack(dfinal, gradients["initial_state"])
        return results

    for name in tensors.keys() & set("qkvgbw"):
        if len(infos[name].shape) == 4:
            tensors[name] = make_addressable(tensors[name], infos[name])
    if dt_bias is not None:
        for group in tensors, gradients:
            group["dt_bias"] = group["dt_bias"].reshape(-1)
    states = [initial_state, gradients.get("initial_state"), dfinal]
    if state_v_first:
        states = [x if x is None else _views.transpose(x) for x in states]

    def pair(*names: str) -> list[Array | None]:
        return [group.get(name) for name in names for group in (tensors, gradients)]

    is_few = 2 * _SCANS * count * heads <= infos["q"].device.sm_count
    kernels.delta_net_backward(
        *(tensors[name] for name in "qkv"),
        make_addressable(dout, _arrays.describe(dout, "dout")),
        *(gradients[name] for name in "qkv"),
        infos["q"].shape[3] ** -0.5 if scale is None else get_number(scale, "scale"),
        *pair("g", "b", "w"),
        *states,
        cu_seqlens,
        *pair("A_log", "dt_bias"),
        normalize=normalize,
        activate=activate,
        lower_bound=lower_bound,
        beta_range=beta_range,
        columns=64 if is_few else 128,
    )
    return results
