"""Trains a small indexer to predict a fixed attention, on the emulator if there is no GPU.

Each step selects the best keys of every query, and moves their scores towards the attention that
those keys get. The indexer's inputs are constants, as they are in DeepSeek's recipe.
"""

import sys
from collections.abc import Iterator

import torch
from truchet import ops

TOKENS, WIDTH, HEADS, HEAD_DIM, TOP_K = 24, 16, 32, 128, 16


class Indexer(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.q = torch.nn.Linear(WIDTH, HEADS * HEAD_DIM)
        self.k = torch.nn.Linear(WIDTH, HEAD_DIM)
        self.w = torch.nn.Linear(WIDTH, HEADS)

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        q, k = self.q(x).unflatten(2, (HEADS, HEAD_DIM)).bfloat16(), self.k(x).bfloat16()
        return ops.indexer_topk(q, k, self.w(x), TOP_K, scale=(HEADS * HEAD_DIM) ** -0.5)


def make_attention(x: torch.Tensor, heads: int = 4) -> torch.Tensor:
    """The weights [B, queries, keys] of a random causal attention, summed over its heads."""
    q, k = x[:, None] @ torch.randn(2, 1, heads, WIDTH, WIDTH).to(x.device) / WIDTH**0.5
    is_later = torch.ones(TOKENS, TOKENS, dtype=torch.bool, device=x.device).triu(1)
    scores: torch.Tensor = q @ k.mT / 2
    return scores.masked_fill(is_later, -torch.inf).softmax(3).sum(1)


def train(steps: int = 10) -> Iterator[float]:
    """Yields the loss before each step."""
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x, indexer = torch.randn(1, TOKENS, WIDTH).to(device), Indexer().to(device)
    attention = make_attention(x)
    optimizer = torch.optim.Adam(indexer.parameters(), lr=0.02)
    for _ in range(steps):
        indices, scores = indexer(x)
        # An empty slot has the index -1, and the loss ignores its target.
        loss, _ = ops.indexer_kl_loss(scores, attention.gather(2, indices.clamp(min=0).long()))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def main() -> int:
    losses = []
    for step, loss in enumerate(train()):
        print(f"step {step:2}: loss {loss:.4f}")
        losses.append(loss)
    return 0 if losses[-1] < losses[0] / 2 else 1


if __name__ == "__main__":
    sys.exit(main())
