"""The options of the delta-net ops that are for servers, and their checks."""

from dataclasses import dataclass

from truchet import _arrays
from truchet._arrays import Array, TensorInfo
from truchet.kernels._delta_net.batch import CHUNK
from truchet.ops._arguments import check_tensor
from truchet.ops._delta_net_arguments import Infos

_INTEGERS = "i32", "i64"


@dataclass(frozen=True, kw_only=True)
class Serving:
    """By default none is used."""

    indices: Array | None = None
    accepted: Array | None = None
    inplace: bool = False
    out: Array | None = None
    returns_intermediate: bool = False

    @property
    def has_pool(self) -> bool:
        """Whether `initial_state` must reach the kernel as it is, and not as a copy."""
        return self.indices is not None or self.inplace

    def check(self, infos: Infos, sequences: int, *, takes_drafts: bool) -> None:
        """All but the shape of the pool."""
        if self.has_pool and "initial_state" not in infos:
            name = "inplace_final_state" if self.indices is None else "ssm_state_indices"
            raise ValueError(f"argument '{name}' needs 'initial_state'")
        q, v = infos["q"], infos["v"]
        if self.out is not None:
            check_tensor(self.out, "out", (v.dtype,), v.shape, q)
        has_drafts = takes_drafts and self._has_drafts()
        if self.indices is not None:
            shape = (sequences, "drafts") if has_drafts else (sequences,)
            indices = check_tensor(self.indices, "ssm_state_indices", _INTEGERS, shape, q)
            if has_drafts and self.inplace and "cu_seqlens" not in infos:
                _check_drafts(indices, tokens=q.shape[1])
        if self.accepted is not None:
            if not has_drafts:
                raise ValueError(
                    "argument 'num_accepted_tokens' needs 'ssm_state_indices' of [N, drafts]"
                )
            check_tensor(self.accepted, "num_accepted_tokens", _INTEGERS, (sequences,), q)

    def keeps_every_token(self) -> bool:
        """Whether decoding keeps the state after each token, and not only the last."""
        return self._has_drafts() if self.inplace else self.indices is not None

    def _has_drafts(self) -> bool:
        if self.indices is None:
            return False
        return len(_arrays.describe(self.indices, "ssm_state_indices").shape) == 2


def _check_drafts(indices: TensorInfo, tokens: int) -> None:
    if indices.shape[1] < tokens:
        raise ValueError(
            f"argument 'ssm_state_indices' has {indices.shape[1]} slots for each sequence, but "
            f"needs one for each of its {tokens} tokens"
        )


def count_chunks(tokens: int, packed_sequences: int | None) -> int:
    """In a row of the batch. For a packed one it is a bound, since the offsets are not read."""
    chunks = (tokens + CHUNK - 1) // CHUNK
    if packed_sequences is None:
        return chunks
    return chunks + packed_sequences - 1 if packed_sequences else 0


def check_intermediate(return_intermediate_states: bool, chunk_size: int) -> bool:
    """Returns the former."""
    if return_intermediate_states and chunk_size != CHUNK:
        raise ValueError(
            f"argument 'return_intermediate_states' needs chunk_size={CHUNK}, not {chunk_size}"
        )
    return bool(return_intermediate_states)
