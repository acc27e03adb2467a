"""The chunked delta-net ops on sequences whose tokens lie on several ranks.

Each rank finds the map of what it has of a sequence, and the ranks exchange those. The ordinary op
then starts from the true states. The backward pass does the same for the states' gradients, which
it hands to the ordinary op's as those of its final states.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction, FunctionCtx, once_differentiable

from truchet.ops._arguments import get_number
from truchet.ops._delta_net_arguments import check_activation, check_tensors
from truchet.ops._delta_net_maps import find_map
from truchet.ops._torch.context_parallel import Ranks
from truchet.ops._torch.custom_op import Arguments, get_tensor
from truchet.ops._torch.delta_net_backward import translate_options

Results = tuple[Tensor | None, ...]

_TENSORS = "q", "k", "v", "g", "beta", "b", "w", "A_log", "dt_bias"
_STATE_OPTIONS = "initial_state", "output_final_state", "ssm_state_indices", "inplace_final_state"
"""A rank holds only parts of sequences, so it has no states of its own."""
_PER_CHANNEL = "chunk_kda", "chunk_gdn2"


class _Exchange:
    """Finds what flows into this rank's sequences. It holds none of the op's tensors."""

    def __init__(self, ranks: Ranks, arguments: Arguments) -> None:
        self._ranks = ranks
        self._options = translate_options(arguments)
        del self._options["state_v_first"]
        scale = arguments["scale"]
        self._scale = (
            arguments["q"].shape[3] ** -0.5 if scale is None else get_number(scale, "scale")
        )

    @torch.no_grad()
    def run(self, given: dict[str, Tensor], *, of_gradient: bool) -> Tensor:
        """The states, or with the output's gradient in the place of `v`, their gradients."""
        tensors = {"b" if name == "beta" else name: x.detach() for name, x in given.items()}
        offsets = self._ranks.offsets

        def summarize(sequence: int) -> Tensor:
            # A copy is aligned, so that one compiled kernel serves any sequence.
            one = tensors | {"cu_seqlens": offsets[sequence : sequence + 2].clone()}
            found = find_map(dict(one), self._scale, of_gradient=of_gradient, **self._options)
            return torch.cat([torch.as_tensor(x) for x in found], -1)[0]

        (*_, heads, width), d = tensors["v"].shape, tensors["q"].shape[3]
        states = tensors["v"].new_zeros(len(offsets) - 1, heads, d, width, dtype=torch.float32)
        return self._ranks.relay(summarize, states, is_reverse=of_gradient)


class _RelayGradient(torch.autograd.Function):
    """Passes the output on. Its gradient also gives that of the final states, from other ranks."""

    @staticmethod
    def forward(
        ctx: FunctionCtx, o: Tensor, final: Tensor, exchange: _Exchange, tensors: dict[str, Tensor]
    ) -> Tensor:
        # An input that comes back unmarked would be a view that nobody may change in place.
        ctx.mark_dirty(o)
        ctx.save_for_backward(*tensors.values())
        vars(ctx).update(exchange=exchange, names=list(tensors))
        return o

    @staticmethod
    @once_differentiable
    def backward(ctx: BackwardCFunction, do: Tensor) -> Results:
        tensors = dict(zip(vars(ctx)["names"], ctx.saved_tensors, strict=True))
        return do, vars(ctx)["exchange"].run(tensors | {"v": do}, of_gradient=True), None, None


@torch.compiler.disable  # type: ignore[untyped-decorator]
def call_over_ranks(
    name: str, call: Callable[[Arguments], Results], arguments: Arguments
) -> Results:
    """`call` runs the op of that name on one rank."""
    for option in _STATE_OPTIONS:
        if arguments[option] is not None and arguments[option] is not False:
            raise ValueError(f"argument '{option}' is not supported with 'cp_context'")
    ranks = Ranks(arguments["cp_context"])
    tensors = {key: arguments[key] for key in _TENSORS if arguments.get(key) is not None}
    _check(name, tensors | {"cu_seqlens": ranks.offsets}, arguments)

    exchange = _Exchange(ranks, arguments)
    entries = exchange.run(tensors, of_gradient=False)
    is_v_first = arguments["state_v_first"] or arguments["transpose_state_layout"]
    local = {
        "cp_context": None,
        "cu_seqlens": ranks.offsets,
        "cu_seqlens_cpu": None,
        "initial_state": entries.mT if is_v_first else entries,
        "output_final_state": True,
    }
    o, final, *intermediate = call(arguments | local)
    assert o is not None and final is not None
    if o.requires_grad:
        final = final.mT if is_v_first else final
        o = _RelayGradient.apply(o, final, exchange, tensors)  # type: ignore[no-untyped-call]
    return o, None, *intermediate


def _check(name: str, tensors: dict[str, Tensor], arguments: Arguments) -> None:
    """As the op will, but before the maps' kernel sees them."""
    detached = {key: get_tensor(x, key).detach() for key, x in tensors.items()}
    options = translate_options(arguments)
    parameters = tensors.get("A_log"), tensors.get("dt_bias")
    check_activation(options["activate"], *parameters, options["lower_bound"])
    check_tensors(detached, is_per_channel=name in _PER_CHANNEL)
