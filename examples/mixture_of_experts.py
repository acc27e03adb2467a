"""A mixture-of-experts layer, forward and backward, captured in a CUDA graph.

The host never learns how many tokens an expert has, so one graph serves every routing. The kernel
`route` picks each token's experts and sorts the choices, and `ops.grouped_mm` does the rest.

Try: truchet check --strict -- python examples/mixture_of_experts.py
"""

import torch
import truchet as tr
from truchet import ops
from truchet.library import topk

TOKENS = 32
"""Those of one CTA."""


@tr.kernel(
    example={
        "logits": "f32[100,16]",
        "choices": "i32[100,2]",
        "places": "i32[100,2]",
        "index": "i32[200]",
        "offs": "i32[16]",
    },
    dependent_launch=True,
)
def route(
    logits: tr.Tensor,
    choices: tr.Tensor,
    places: tr.Tensor,
    index: tr.Tensor,
    offs: tr.Tensor,
    *,
    experts: int = 16,
    k: int = 2,
) -> None:
    """Chooses each token's `k` experts, and gives every choice a place in the order of the experts.

    `index[place]` is the token of a place, and `offs[e]` is where expert e's places end.
    """
    tokens = logits.shape[0]
    tr.require_shape(logits, (tokens, experts))
    tr.require_shape(choices, (tokens, k))
    tr.require_shape(places, (tokens, k))
    tr.require_shape(index, (tokens * k,))
    tr.require_shape(offs, (experts,))
    counts = tr.workspace(tr.i32, experts, zeroed=True)
    choice_tiles, place_tiles = choices.tiled(TOKENS, k), places.tiled(TOKENS, k)

    def number_tokens(i: tr.Scalar) -> tr.Tile:
        return i * TOKENS + tr.arange(TOKENS)[:, None] + tr.zeros((TOKENS, k), tr.i32)

    def choose() -> None:
        i = tr.grid(choice_tiles.grid[0])
        with tr.role("choose", warps=4):
            _, chosen = topk(tr.load(logits.tiled(TOKENS, experts)[i, 0]), k)
            choice_tiles[i, 0] = chosen
            # An index of -1 touches nothing, so the rows beyond the last token are not counted.
            counted = tr.where(number_tokens(i) < tokens, chosen, -1)
            # The count that an atomic returns is the choice's rank among those of its expert.
            place_tiles[i, 0] = tr.atomic("add", counts[counted], 1)

    def place() -> None:
        i = tr.grid(tr.max(choice_tiles.grid[0], 1))
        starts = tr.shared(tr.tile(tr.i32, experts))
        with tr.role("place", warps=4):
            sizes = tr.load(counts[:experts])
            ends = sizes.cumsum(0)
            starts[:] = ends - sizes
            if i == 0:
                offs[:experts] = ends
            own = tr.load(starts[tr.load(choice_tiles[i, 0])]) + tr.load(place_tiles[i, 0])
            place_tiles[i, 0] = own
            index[tr.where(number_tokens(i) < tokens, own, -1)] = number_tokens(i)

    tr.launches(choose, place)


class MixtureOfExperts(torch.nn.Module):
    """Each token's result is a weighted sum over `k` experts, each a SwiGLU network."""

    def __init__(self, width: int, hidden: int, experts: int, k: int) -> None:
        super().__init__()
        self.k = k
        self.router = torch.nn.Parameter(torch.randn(experts, width) / width**0.5)
        self.gate_up = torch.nn.Parameter(torch.randn(experts, 2 * hidden, width) / width**0.5)
        self.down = torch.nn.Parameter(torch.randn(experts, width, hidden) / hidden**0.5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        tokens, experts, k = len(x), len(self.router), self.k
        logits = ops.matmul(x, self.router.T, out_dtype=torch.float32)
        shapes = (tokens, k), (tokens, k), (tokens * k,), (experts,)
        choices, places, index, offs = (x.new_empty(shape, dtype=torch.int32) for shape in shapes)
        route(logits.detach(), choices, places, index, offs, experts=experts, k=k)

        # The first product gathers its rows from x, and applies SwiGLU before it stores them.
        hidden = ops.grouped_mm(
            x, self.gate_up.mT, offs=offs, index=index, activation="silu", gate="halves"
        )
        y = ops.grouped_mm(hidden, self.down.mT, offs=offs)

        weights = logits.gather(1, choices.long()).softmax(1)
        parts: torch.Tensor = y.index_select(0, places.flatten()).unflatten(0, (tokens, k))
        return (parts * weights[..., None]).sum(1).to(x.dtype)


def capture(
    layer: MixtureOfExperts, x: torch.Tensor, dy: torch.Tensor
) -> tuple[torch.cuda.CUDAGraph, tuple[torch.Tensor, ...]]:
    """A graph of one step, and where it puts y and the gradients of x and of the parameters."""

    def step() -> tuple[torch.Tensor, ...]:
        y = layer(x)
        return y.detach(), *torch.autograd.grad(y, (x, *layer.parameters()), dy)

    # The kernels are compiled in a first step, which PyTorch wants on a stream of its own.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        results = step()
    return graph, results


def main() -> None:
    layer = MixtureOfExperts(width=64, hidden=64, experts=8, k=2).to("cuda", torch.bfloat16)
    x = torch.zeros(40, 64, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    graph, (y, dx, *_) = capture(layer, x, torch.ones_like(x))
    for _ in range(2):
        x.detach().normal_()  # New tokens go to other experts.
        graph.replay()
        print(f"|y| = {y.norm().item():.1f}, |dx| = {dx.norm().item():.1f}")


if __name__ == "__main__":
    main()
