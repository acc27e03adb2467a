"""The shapes and inputs that attention's forward and backward cases share."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypedDict

import torch
from families._attention_reference import CAUSAL, UNMASKED, Scores, level_queries
from torch import Tensor
from truchet import ops


class Options(TypedDict):
    window_size: tuple[int | None, int | None]
    softcap: float


def get_options(scores: Scores) -> Options:
    return {"window_size": (scores.left, scores.right), "softcap": scores.softcap}


class Sample:
    """The sequences whose outputs are compared: about so many, evenly spread, and the last."""

    def __init__(self, keys: Sequence[int], scores: Scores, most: int | None) -> None:
        """`keys` has those of each sequence. Without `most`, all the sequences are compared."""
        count = len(keys)
        step = 1 if most is None else -(-count // most)
        self._keys = {b: keys[b] for b in sorted({*range(0, count, step), count - 1})}
        self._scores = scores

    def collect(self, get_output: Callable[[int], Tensor]) -> Tensor:
        """Joins the levelled outputs, given a function from a sequence's number to its output."""
        return torch.cat(
            [level_queries(get_output(b), keys, self._scores) for b, keys in self._keys.items()]
        )


def describe_form(heads: tuple[int, int], head_dim: int, scores: Scores, dtype: torch.dtype) -> str:
    words = [f"{heads[0]}/{heads[1]} heads of {head_dim}"]
    if scores.causal:
        words.append("causal")
    elif (scores.left, scores.right) != (None, None):
        words.append(f"window {scores.left}+{scores.right}")
    if scores.softcap:
        words.append("softcap")
    if dtype == torch.float16:
        words.append("f16")
    return ", ".join(words)


@dataclass(frozen=True)
class Piece:
    """Some heads of one sequence, whose results are compared."""

    sequence: int | slice
    length: int
    heads: slice
    key_heads: slice

    def of_queries(self, x: Tensor) -> Tensor:
        return x[self.sequence][:, self.heads]

    def of_keys(self, x: Tensor) -> Tensor:
        return x[self.sequence][:, self.key_heads]


@dataclass(frozen=True)
class Shape:
    lengths: tuple[int, ...]
    """A batch of unequal sequences is packed."""
    heads: tuple[int, int]
    """Of the queries and of the keys."""
    head_dim: int
    scores: Scores = UNMASKED
    dtype: torch.dtype = torch.bfloat16
    value_dim: int | None = None
    """Where values are of another width than keys. Such a batch cannot be packed."""

    @property
    def is_packed(self) -> bool:
        return len(set(self.lengths)) > 1

    @property
    def name(self) -> str:
        size = f"{len(self.lengths)}x{self.lengths[0]}"
        size = f"packed {sum(self.lengths)}" if self.is_packed else size
        name = f"{size}, {describe_form(self.heads, self.head_dim, self.scores, self.dtype)}"
        return name if self.value_dim is None else f"{name}, values of {self.value_dim}"

    @property
    def product_flops(self) -> float:
        """Of one product over all scores. By custom a causal mask halves them."""
        scores = self.heads[0] * sum(length**2 for length in self.lengths)
        return 2 * self.head_dim * scores / (2 if self.scores.causal else 1)

    def list_pieces(self, sampled: bool) -> list[Piece]:
        """All, or the first sequence's first group of heads and the last one's last."""
        spans = itertools.pairwise([0, *itertools.accumulate(self.lengths)])
        sequences = [slice(*span) if self.is_packed else b for b, span in enumerate(spans)]
        if not sampled:
            pairs = zip(sequences, self.lengths, strict=True)
            return [Piece(*pair, slice(None), slice(None)) for pair in pairs]
        group = self.heads[0] // self.heads[1]
        return [
            Piece(sequences[0], self.lengths[0], slice(group), slice(1)),
            Piece(sequences[-1], self.lengths[-1], slice(-group, None), slice(-1, None)),
        ]


class Batch:
    """Random inputs. Packed ones are slices of one tensor, as a fused projection leaves them."""

    def __init__(self, shape: Shape, device: str) -> None:
        self.shape, self.device = shape, device
        heads, key_heads = shape.heads
        self.offsets: Tensor | None = None
        if shape.is_packed:
            offsets = [0, *itertools.accumulate(shape.lengths)]
            self.offsets = torch.tensor(offsets, dtype=torch.int32, device=device)
            fused = self.draw(heads + 2 * key_heads)
            self.q, self.k, self.v = fused.tensor_split([heads, heads + key_heads], 1)
        else:
            self.q, self.k = self.draw(heads), self.draw(key_heads)
            self.v = self.draw(key_heads, shape.value_dim)

    def draw(self, heads: int, width: int | None = None) -> Tensor:
        shape, lengths = self.shape, self.shape.lengths
        rows = [sum(lengths)] if shape.is_packed else [len(lengths), lengths[0]]
        width = width or shape.head_dim
        return torch.randn(*rows, heads, width, dtype=shape.dtype, device=self.device)

    def select_operands(self, piece: Piece) -> tuple[Tensor, Tensor, Tensor]:
        return piece.of_queries(self.q), piece.of_keys(self.k), piece.of_keys(self.v)

    def attend(self, return_lse: bool = False) -> Tensor | tuple[Tensor, Tensor]:
        operands, options = (self.q, self.k, self.v), get_options(self.shape.scores)
        results: Tensor | tuple[Tensor, Tensor]
        if self.offsets is None:
            results = ops.flash_attn_func(*operands, return_lse=return_lse, **options)
        else:
            offsets = self.offsets, self.offsets
            results = ops.flash_attn_varlen_func(
                *operands, *offsets, return_lse=return_lse, **options
            )
        return results


def make_llama(length: int, scores: Scores) -> Shape:
    """The shape for which cuDNN's times are published."""
    return Shape((length,) * 2, (64, 8), 128, scores)


def make_classic(length: int, head_dim: int, scores: Scores) -> Shape:
    """As in FlashAttention's papers: 16384 tokens, and a hidden size of 2048."""
    return Shape((length,) * (16384 // length), (2048 // head_dim,) * 2, head_dim, scores)


MASKS = CAUSAL, UNMASKED
LOCAL = Scores(left=300, right=0, softcap=5)
"""The cap is low enough to change scores of a normal size."""
RAGGED = 1000, 0, 1, 4097, 128, 333
DOCUMENTS = Shape((8192, *(1 + 977 * b % 4096 for b in range(1, 16))), (32, 8), 128, CAUSAL)
TINY_PADDED = Shape((200,), (2, 1), 64, CAUSAL)
TINY_PACKED = Shape((150, 0, 3), (2, 1), 64, Scores(left=40, right=0, softcap=5), torch.float16)
