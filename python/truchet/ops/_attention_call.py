"""A checked call of attention's forward pass, whichever op it came through."""

from dataclasses import dataclass

from truchet import _arrays
from truchet._arrays import Array
from truchet._native import runtime
from truchet.kernels._attention.batch import WIDEST_HEAD
from truchet.ops._arguments import check_tensor
from truchet.ops._attention_arguments import WIDE_TYPES, Heads
from truchet.ops._attention_scores import Scores, Weighing
from truchet.ops._attention_sequences import Sequences

MOST_SPLITS = 2**31 - 1


@dataclass(kw_only=True, slots=True)
class Call:
    q: Heads
    k: Heads
    v: Heads
    qv: Heads | None
    indices: Array | None
    """Of the keys that each query attends to, in sparse MLA."""
    sequences: Sequences
    scores: Scores
    weighing: Weighing
    splits: int
    """Among how many CTAs one head's keys may be split; 0 is no limit."""
    longest_queries: int | None = None
    """The caller's hint for a packed batch. No result may depend on it."""

    @property
    def is_latent(self) -> bool:
        """Whether it needs the schedule for MLA and for wide heads."""
        is_wide = max(self.q.dim, self.v.dim) > WIDEST_HEAD
        return is_wide or self.qv is not None or self.indices is not None

    @property
    def out_shape(self) -> tuple[int, ...]:
        return *self.q.info.shape[:-1], self.v.dim

    @property
    def lse_shape(self) -> tuple[int, ...]:
        *batch, length, heads, _ = self.q.info.shape
        return *batch, heads, length

    def check_quantization(self) -> None:
        k, v = self.k, self.v
        if k.info.dtype != v.info.dtype:
            raise TypeError(
                f"argument '{v.name}' is {v.info.dtype}, but '{k.name}' is {k.info.dtype}"
            )
        for name in "q_descale", "k_descale", "v_descale":
            if (descale := getattr(self.weighing, name)) is not None:
                check_tensor(descale, name, ("f32",), (self.sequences.count, k.count), self.q.info)
        if self.weighing.seed is not None and k.info.dtype == "e4m3":
            raise ValueError("argument 'dropout_p' is not supported with e4m3 keys")

    def allocate(self, shape: tuple[int, ...], dtype: str) -> Array:
        """The kernels do not write the rows of unused queries."""
        make = _arrays.empty if self.sequences.query_lengths is None else _arrays.zeros
        result: Array = make(shape, dtype, like=self.q.tensor)
        return result

    def allocate_out(self) -> Array:
        dtype = self.q.info.dtype
        return self.allocate(self.out_shape, dtype if dtype in WIDE_TYPES else "bf16")

    def check_out(self, out: Array) -> None:
        dtype = self.q.info.dtype
        dtypes = (dtype,) if dtype in WIDE_TYPES else WIDE_TYPES
        info = check_tensor(out, "out", dtypes, self.out_shape, self.q.info)
        if 0 in info.shape:
            return
        if not info.suits_tma or info.unit_stride != len(info.shape) - 1:
            raise ValueError(
                "argument 'out' must be contiguous along its last mode, with its address and its "
                "other strides multiples of 16 bytes"
            )
        # One CTA may store its rows while another has yet to read them.
        for x in self.q, self.k, self.v, self.qv:
            if x is not None and runtime.get_address(x.tensor) == runtime.get_address(out):
                raise ValueError(f"argument 'out' shares its memory with '{x.name}', but must not")
