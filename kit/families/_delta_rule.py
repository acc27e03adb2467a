"""The delta rule in float64, 64 tokens at a time, so that long sequences take few steps.

With G the running sum of a chunk's log decays, E = b * k and S the state before the chunk,

    L[i, j] = sum(E[i] * k[j] * exp(G[i] - G[j])) for j < i, and M likewise of q for j <= i
    U = inverse(I + L) (w * v - (E * exp(G)) S)
    O = (q * exp(G)) S + M U
    S = exp(G[-1]) * S + (k * exp(G[-1] - G)).T U
"""

from functools import partial
from typing import NamedTuple

import torch
from families._rounding import round_to
from torch.utils.checkpoint import checkpoint

CHUNK = 64


class Tokens(NamedTuple):
    """Each is [sequences, heads, tokens, channels], in float64."""

    query: torch.Tensor
    """Times the scale."""
    key: torch.Tensor
    erase: torch.Tensor
    """b * k"""
    target: torch.Tensor
    """w * v"""
    log_decay: torch.Tensor

    def cut(self, start: int, end: int) -> "Tokens":
        return Tokens(*(x[:, :, start:end] for x in self))


def _advance(
    chunk: Tokens, state: torch.Tensor, dtype: torch.dtype
) -> tuple[torch.Tensor, torch.Tensor]:
    rounded = partial(round_to, dtype=dtype)
    sums = chunk.log_decay.cumsum(2)
    last = sums[:, :, -1:]
    # Each side of a product takes a share of the decay between its two tokens.
    share = ((sums[:, :, :, None] - sums[:, :, None]).clamp(max=0) / 2).exp()
    keys = rounded(chunk.key[:, :, None] * share)
    lower = (rounded(chunk.erase[:, :, :, None] * share) * keys).sum(-1).tril(-1)
    scores = (rounded(chunk.query[:, :, :, None] * share) * keys).sum(-1).tril()
    identity = torch.eye(lower.shape[-1], dtype=lower.dtype, device=lower.device)
    inverse = torch.linalg.solve_triangular(identity + lower, identity, upper=False)

    held = rounded(state)
    residue = chunk.target - rounded(chunk.erase * sums.exp()) @ held
    update = rounded(rounded(inverse) @ rounded(residue))
    out = rounded(chunk.query * sums.exp()) @ held + rounded(scores) @ update
    return out, last.exp().mT * state + rounded(chunk.key * (last - sums).exp()).mT @ update


def run_chunks(
    tokens: Tokens, state: torch.Tensor, dtype: torch.dtype = torch.float64
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the output and the final state. Every product's operands are rounded to `dtype`."""
    outputs = []
    advance = _advance
    if tokens.key.requires_grad:
        # Each chunk's decays by pair and channel would fill the memory.
        advance = partial(checkpoint, _advance, use_reentrant=False)
    for start in range(0, tokens.key.shape[2], CHUNK):
        out, state = advance(tokens.cut(start, start + CHUNK), state, dtype)
        outputs.append(out)
    return torch.cat(outputs, 2), state
