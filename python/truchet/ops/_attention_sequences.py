"""Checks the arguments that say where each sequence of an attention op lies."""

from dataclasses import dataclass

from truchet._arrays import Array
from truchet.ops._arguments import check_tensor, is_count
from truchet.ops._attention_arguments import Heads, describe_mismatch


@dataclass(kw_only=True, slots=True)
class Sequences:
    """But for `count`, these are the kernels' parameters. Each is None where it is off.

    Only types and shapes are checked. Whatever the tensors hold, the kernels stay within bounds.
    """

    count: int
    cu_q: Array | None = None
    cu_k: Array | None = None
    query_lengths: Array | None = None
    lengths: Array | None = None
    more: int | None = None
    """Sequence b has `lengths[b] + more` keys. If both are None, it has all that there are."""
    rows: Array | None = None
    table: Array | None = None
    page: int | None = None
    left_pads: Array | None = None
    capacity: int
    """The most keys that a sequence can have."""

    def list_arguments(self) -> dict[str, object]:
        names = "cu_q", "cu_k", "query_lengths", "lengths", "more", "rows", "table", "page"
        arguments = {name: getattr(self, name) for name in (*names, "left_pads")}
        return {name: value for name, value in arguments.items() if value is not None}

    def check_each(self, tensor: Array | None, name: str, q: Heads) -> Array | None:
        """An optional tensor with a number for each sequence."""
        if tensor is not None:
            check_tensor(tensor, name, ("i32",), (self.count,), q.info)
        return tensor


def check_longest(**lengths: object) -> None:
    """No result depends on them, but something else in their place is a mistake."""
    for name, length in lengths.items():
        # A tensor is not read, since that would wait for its GPU.
        if not (length is None or hasattr(length, "__dlpack__") or is_count(length)):
            raise ValueError(f"argument '{name}' is {length!r}, but must be a count or None")


def _count_sequences(q: Heads, cu_seqlens_q: Array | None) -> int:
    if cu_seqlens_q is None:
        return q.info.shape[0]
    shape = check_tensor(cu_seqlens_q, "cu_seqlens_q", ("i32",), ("batch + 1",), q.info).shape
    if shape == (0,):
        raise ValueError(f"argument 'cu_seqlens_q' has shape {shape}, but must be [batch + 1]")
    return shape[0] - 1


def check_packing(cu_seqlens_q: object, cu_seqlens_k: object, table: object) -> None:
    """Comes before the checks of q and k, whose ranks depend on these."""
    if cu_seqlens_k is not None and cu_seqlens_q is None:
        raise ValueError("a packed batch needs both 'cu_seqlens_q' and 'cu_seqlens_k'")
    if cu_seqlens_k is not None and table is not None:
        raise ValueError(
            "argument 'cu_seqlens_k' is not supported with a page table; give the sequences' "
            "lengths as 'seqused_k'"
        )


def describe_sequences(
    q: Heads,
    k: Heads,
    *,
    cu_seqlens_q: Array | None = None,
    cu_seqlens_k: Array | None = None,
    seqused_q: Array | None = None,
    seqused_k: Array | None = None,
    cache_batch_idx: Array | None = None,
    cache_leftpad: Array | None = None,
    table: Array | None = None,
    table_name: str = "page_table",
) -> Sequences:
    count = _count_sequences(q, cu_seqlens_q)
    capacity = k.info.shape[-3]
    sequences = Sequences(count=count, cu_q=cu_seqlens_q, cu_k=cu_seqlens_k, capacity=capacity)
    sequences.query_lengths = sequences.check_each(seqused_q, "seqused_q", q)
    sequences.lengths = sequences.check_each(seqused_k, "seqused_k", q)
    sequences.rows = sequences.check_each(cache_batch_idx, "cache_batch_idx", q)
    sequences.left_pads = sequences.check_each(cache_leftpad, "cache_leftpad", q)

    if cu_seqlens_k is not None:
        check_tensor(cu_seqlens_k, "cu_seqlens_k", ("i32",), (count + 1,), q.info)
    elif table is not None:
        rows = count if cache_batch_idx is None else "rows"
        _, pages = check_tensor(table, table_name, ("i32",), (rows, "pages"), q.info).shape
        sequences.table = table
        sequences.page = k.info.shape[1]
        sequences.capacity = pages * sequences.page
        if sequences.page == 0:
            raise ValueError(f"argument '{k.name}' has pages of 0 keys")
    elif cache_batch_idx is None and k.info.shape[0] != count:
        if cu_seqlens_q is None:
            raise describe_mismatch(q, k, "batch size")
        raise ValueError(
            f"argument 'cu_seqlens_q' has {count} sequences, but '{k.name}' has {k.info.shape[0]}"
        )
    return sequences
