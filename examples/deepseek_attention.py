"""DeepSeek V3.2's attention layer with its indexer, which trains and then decodes from pages.

The head dims are the real ones. The width, the heads and the tokens are few, so that it runs on
the emulator if there is no GPU. PyTorch does the projections, and Truchet all the rest.
"""

import sys
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from truchet import ops

VOCABULARY, WIDTH, TOKENS = 32, 64, 16
HEADS, QUERY_RANK, LATENT = 8, 64, 512
PLAIN, ROTARY, VALUE = 128, 64, 128
"""The channels of a head: those of its key without and with a rotation, and those of its value."""
INDEX_HEADS, INDEX_DIM, TOP_K = 8, 128, 8
PAGE = 8

SCALE = (PLAIN + ROTARY) ** -0.5
INDEX_SCALE = (INDEX_HEADS * INDEX_DIM) ** -0.5


def rotate(x: Tensor, positions: Tensor) -> Tensor:
    """RoPE on the first 64 channels of x[B, L, heads, D]."""
    frequencies = 10000 ** -(torch.arange(0, ROTARY, 2, device=x.device) / ROTARY)
    angles = positions[:, :, None, None] * frequencies
    cos, sin = angles.cos(), angles.sin()
    a, b, rest = x[..., : ROTARY // 2], x[..., ROTARY // 2 : ROTARY], x[..., ROTARY:]
    return torch.cat([a * cos - b * sin, a * sin + b * cos, rest], -1)


class Cache:
    """A token takes 576 channels for all the attention's heads, and 128 for the indexer."""

    def __init__(self, sequences: int, tokens: int, device: torch.device) -> None:
        pages = sequences * -(-tokens // PAGE)
        self.table = torch.randperm(pages, device=device).int().view(sequences, -1)
        self.lengths = self.table.new_zeros(sequences)
        pool = torch.empty(pages, PAGE, 1, LATENT + ROTARY, dtype=torch.bfloat16, device=device)
        self.v, self.k = pool.split([LATENT, ROTARY], -1)
        self.index_k = pool.new_empty(pages, PAGE, INDEX_DIM)


class Operands(NamedTuple):
    """In bf16. The scores are q k' + qv v', where v is the latent."""

    q: Tensor
    qv: Tensor
    k: Tensor
    v: Tensor
    index_q: Tensor
    index_k: Tensor
    index_w: Tensor


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()

        def linear(inputs: int, outputs: int) -> nn.Linear:
            return nn.Linear(inputs, outputs, bias=False)

        self.q_down = nn.Sequential(linear(WIDTH, QUERY_RANK), nn.RMSNorm(QUERY_RANK))
        self.q_up = linear(QUERY_RANK, HEADS * (ROTARY + PLAIN))
        self.kv_down = nn.Sequential(linear(WIDTH, LATENT), nn.RMSNorm(LATENT))
        self.k_rotary = linear(WIDTH, ROTARY)
        # Large keys make the attention as uneven as a trained model's, for the indexer to learn.
        self.k_up = nn.Parameter(4 * torch.randn(HEADS, PLAIN, LATENT) * LATENT**-0.5)
        self.v_up = nn.Parameter(torch.randn(HEADS, VALUE, LATENT) * LATENT**-0.5)
        self.out = linear(HEADS * VALUE, WIDTH)
        self.index_q = linear(QUERY_RANK, INDEX_HEADS * INDEX_DIM)
        self.index_k = nn.Sequential(linear(WIDTH, INDEX_DIM), nn.LayerNorm(INDEX_DIM))
        self.index_w = linear(WIDTH, INDEX_HEADS)

    def project(self, x: Tensor, positions: Tensor) -> Operands:
        low_rank = self.q_down(x)
        q = rotate(self.q_up(low_rank).unflatten(2, (HEADS, -1)), positions)
        # The indexer learns from its own loss alone, and that loss changes nothing else.
        index_q = self.index_q(low_rank.detach()).unflatten(2, (INDEX_HEADS, -1))
        operands = Operands(
            q=q[..., :ROTARY],
            # The queries absorb the keys' up-projection, so no head's keys are ever made.
            qv=torch.einsum("blhd,hdc->blhc", q[..., ROTARY:], self.k_up),
            k=rotate(self.k_rotary(x)[:, :, None], positions),
            v=self.kv_down(x)[:, :, None],
            index_q=rotate(index_q, positions),
            index_k=rotate(self.index_k(x.detach())[:, :, None], positions)[:, :, 0],
            index_w=self.index_w(x.detach()),
        )
        return Operands(*(operand.bfloat16() for operand in operands))

    def project_out(self, latents: Tensor) -> Tensor:
        values = torch.einsum("blhc,hdc->blhd", latents.float(), self.v_up)
        result: Tensor = self.out(values.flatten(2))
        return result

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the layer's output and the indexer's loss, for whole sequences x[B, L, width]."""
        positions = torch.arange(x.shape[1], device=x.device)[None]
        q, qv, k, v, index_q, index_k, index_w = self.project(x, positions)
        # The indexer selects no later key, so the attention needs no mask.
        indices, scores = ops.indexer_topk(index_q, index_k, index_w, TOP_K, scale=INDEX_SCALE)
        latents, lse = ops.flash_attn_func(
            q, k, v, qv=qv, gather_kv_indices=indices, softmax_scale=SCALE, return_lse=True
        )
        target = ops.indexer_target(q, k, v, lse, indices, qv=qv, softmax_scale=SCALE)
        index_loss, _ = ops.indexer_kl_loss(scores, target)
        return self.project_out(latents), index_loss

    @torch.no_grad()
    def decode(self, x: Tensor, cache: Cache) -> Tensor:
        """Returns the output for the next tokens of each sequence, which join the cache."""
        positions = cache.lengths[:, None] + torch.arange(x.shape[1], device=x.device)
        q, qv, k, v, index_q, index_k, index_w = self.project(x, positions)
        cache.index_k[cache.table.gather(1, positions // PAGE), positions % PAGE] = index_k
        indices, _ = ops.indexer_topk(
            index_q,
            cache.index_k,
            index_w,
            TOP_K,
            scale=INDEX_SCALE,
            ends=positions.int() + 1,
            block_table=cache.table,
        )
        latents = ops.flash_attn_with_kvcache(
            q,
            cache.k,
            cache.v,
            k,
            v,
            qv=qv,
            gather_kv_indices=indices,
            cache_seqlens=cache.lengths,
            page_table=cache.table,
            softmax_scale=SCALE,
        )
        cache.lengths += x.shape[1]
        return self.project_out(latents)


class Model(nn.Module):
    """One layer, with no residual path, so that all it knows passes through the attention."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.attention = Attention()
        self.head = nn.Linear(WIDTH, VOCABULARY)


def train(model: Model, text: Tensor, steps: int) -> Iterator[tuple[float, float]]:
    """Learns a text[B, L] by heart. Yields the model's loss and the indexer's before each step."""
    parameters = dict(model.named_parameters())
    indexer = [parameters.pop(name) for name in list(parameters) if ".index_" in name]
    # The indexer's target moves as the model learns, so the indexer must learn faster.
    groups = [{"params": parameters.values(), "lr": 0.001}, {"params": indexer, "lr": 0.01}]
    optimizer = torch.optim.Adam(groups)
    for _ in range(steps):
        output, index_loss = model.attention(model.embedding(text[:, :-1]))
        loss = nn.functional.cross_entropy(model.head(output).mT, text[:, 1:])
        optimizer.zero_grad()
        (loss + index_loss).backward()
        optimizer.step()
        yield loss.item(), index_loss.item()


def generate(model: Model, prompt: Tensor, count: int) -> Tensor:
    """The `count` likeliest tokens after a prompt[B, L]."""
    cache = Cache(len(prompt), prompt.shape[1] + count, prompt.device)
    pieces = [prompt]
    for _ in range(count):
        output = model.attention.decode(model.embedding(pieces[-1]), cache)
        pieces.append(model.head(output[:, -1:]).argmax(2))
    return torch.cat(pieces[1:], 1)


def main(steps: int = 10) -> int:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model, text = Model().to(device), torch.randperm(VOCABULARY)[None, : TOKENS + 1].to(device)
    losses = []
    for step, (loss, index_loss) in enumerate(train(model, text, steps)):
        print(f"step {step:2}: loss {loss:.4f}, indexer's loss {index_loss:.4f}")
        losses.append((loss, index_loss))
    prompt, rest = text.tensor_split([TOKENS - 3], 1)
    print(f"decoded {generate(model, prompt, rest.shape[1]).tolist()}, expected {rest.tolist()}")
    return 0 if all(last < first for first, last in zip(losses[0], losses[-1], strict=True)) else 1


if __name__ == "__main__":
    sys.exit(main())
