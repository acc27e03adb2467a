"""Attention's forward pass, against golden files and a float64 reference."""

import dataclasses
import mmap
import re
from pathlib import Path

import numpy as np
import pytest
import truchet as tr
from attention_reference import BF16, assert_attends, assert_lse, assert_within, random
from truchet import kernels, library, ops

GOLDEN = Path(__file__).parents[4] / "shared/golden/kernels"
ARCHS = ["sm_90a", "sm_100a"]


@pytest.fixture(params=ARCHS)
def emulator(request):
    with tr.emulate(request.param, strict=True, sms=3):
        yield


def operands(q_shape, k_shape, dtype=BF16):
    shapes = q_shape, k_shape, k_shape
    return [random(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]


def offsets(*lengths):
    return np.cumsum([0, *lengths], dtype=np.int32)


def attend(q, k, v, *cu, **options):
    function = ops.flash_attn_varlen_func if cu else ops.flash_attn_func
    return dict(
        zip(("out", "lse"), function(q, k, v, *cu, return_lse=True, **options), strict=True)
    )


def check(*tensors, **options):
    assert_attends(attend(*tensors, **options), *tensors, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "path",
    sorted(GOLDEN.glob("attn_*.npz")) or [None],
    ids=lambda path: getattr(path, "stem", "absent"),
)
def test_golden(emulator, path):
    if path is None:
        pytest.skip("the golden data in ../shared is absent")
    data = np.load(path, allow_pickle=False)
    cu = [data[name] for name in ("cu_seqlens_q", "cu_seqlens_k") if name in data]
    options = {"causal": bool(data["causal"]), "window_size": tuple(data["window_size"])}
    results = attend(
        *(data[x].astype(BF16) for x in "qkv"), *cu, softmax_scale=data["scale"], **options
    )
    assert_within("out", results["out"], data["o"], float(data["bf16_err_o"]))
    assert_lse(results["lse"], data["lse"])


VARIANTS = [
    (64, np.float16, {}),
    (128, BF16, {"causal": True}),
    (256, BF16, {"window_size": (130, 37), "softcap": 4.0}),
]


@pytest.mark.parametrize("seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in (1, 2, 3))])
@pytest.mark.parametrize(("d", "dtype", "options"), VARIANTS)
def test_random_shapes(emulator, d, dtype, options, seed):
    draw = np.random.default_rng([seed, d]).integers
    batch, key_heads, lq, lk = draw(1, 3), draw(1, 3), draw(70, 400), draw(1, 600)
    heads = key_heads * draw(1, 3)
    check(*operands((batch, lq, heads, d), (batch, lk, key_heads, d), dtype), **options)


@pytest.mark.slow
@pytest.mark.parametrize(("d", "dtype", "options"), VARIANTS)
def test_packed_sequences_keep_to_themselves(emulator, d, dtype, options):
    cu_q, cu_k = offsets(1, 0, 260, 40, 7, 128), offsets(150, 20, 170, 0, 30, 256)
    q, k, v = operands((cu_q[-1], 2, d), (cu_k[-1], 1, d), dtype)
    clean = attend(q, k, v, cu_q, cu_k, **options)
    assert_attends(clean, q, k, v, cu_q, cu_k, **options)
    # Its fourth sequence has no key.
    assert not clean["out"][261:301].any() and (clean["lse"][:, 261:301] == -np.inf).all()

    k[150:170] = v[150:170] = q[301:308] = k[340:370] = v[340:370] = np.nan
    others = np.r_[:301, 308:436]
    assert (
        attend(q, k, v, cu_q, cu_k, **options)["out"][others].tobytes()
        == clean["out"][others].tobytes()
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "cu",
    [[0, 500, 90, 200], [-70, 10, 100, 2**31 - 1], [2**31 - 1, -(2**31), 50, 20], [9, 9, 9, 9]],
)
def test_bad_offsets_stay_within_the_tensors(emulator, cu):
    """The rows round each tensor are NaN, or must stay as they are."""
    wholes = np.full((4, 600, 2, 128), np.nan, BF16)
    q, k, v, out = wholes[:, 200:400]
    q[:], k[:], v[:] = operands(q.shape, q.shape)
    out[:] = 0
    # Sequences that overlap may race for their rows, which is no access outside.
    with tr.emulate(tr._devices.get_emulator().arch, check=False):
        cu = np.array(cu, np.int32)
        kernels.attention(q, k, v, out, None, 0.1, cu, cu, mask=library.Window(right=0))
    assert np.isfinite(out).all()
    assert np.isnan(wholes[3, :200]).all() and np.isnan(wholes[3, 400:]).all()


@pytest.mark.slow
def test_rows_before_the_first_sequence_make_no_jobs(emulator):
    """A job that ran twice would race for its rows, and add twice to dq."""
    cu, live = offsets(70, 30) + 600, slice(600, 700)
    q, k, v = operands((710, 1, 64), (710, 1, 64))
    for x in q, k, v:
        x[:600] = x[700:] = np.nan
    out, lse = attend(q, k, v, cu, cu, causal=True).values()
    gradients = ops.flash_attn_backward(
        q, q, k, v, out, lse, cu_seqlens_q=cu, cu_seqlens_k=cu, causal=True
    )
    results = zip(("out", "dq", "dk", "dv"), (out, *gradients), strict=True)
    results = {name: x[live] for name, x in results}
    q, k, v, cu = q[live], k[live], v[live], cu - 600
    assert_attends(results, q, k, v, cu, cu, dout=q, causal=True)


def test_rows_that_see_nothing_are_zero(emulator):
    q, k, v = operands((1, 300, 1, 128), (1, 20, 1, 128))
    results = attend(q, k, v, causal=True)
    assert_attends(results, q, k, v, causal=True)
    assert not results["out"][0, :280].any() and (results["lse"][0, 0, :280] == -np.inf).all()
    assert not attend(q, k[:, :0], v[:, :0], causal=True)["out"].any()
    assert attend(q[:, :0], k, v)["lse"].shape == (1, 1, 0)


def test_strided_views(emulator):
    qkv = random(2, 140, 3, 2, 128)
    check(qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2], causal=True)
    # Heads first, one broadcast over the batch, and one that has to be copied.
    q, k, v = operands((2, 2, 140, 128), (2, 90, 2, 128))
    check(
        q.transpose(0, 2, 1, 3), np.broadcast_to(k[:1], k.shape), np.asfortranarray(v), causal=True
    )


@pytest.mark.slow
@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("packed", [False, True])
def test_offsets_past_2_to_the_31(arch, packed):
    """The second sequence starts 2^32 elements in. Pages that are never touched take no memory."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | getattr(mmap, "MAP_NORESERVE", 0x4000)
    memory = mmap.mmap(-1, 2**34, flags)
    # Rows of 2^25 elements, which hold the four tensors side by side.
    whole = np.ndarray((4, 2, 128, 1, 128), BF16, memory, strides=(256, 2**33, 2**26, 256, 2))
    whole[:3] = operands(whole.shape[1:], whole.shape[1:])
    cu = (offsets(150, 106),) * 2 if packed else ()
    q, k, v, out = whole.reshape(4, 256, 1, 128) if packed else whole
    with tr.emulate(arch, check=False):
        kernels.attention(q, k, v, out, None, 128**-0.5, *cu, mask=library.Window(right=0))
    assert_attends({"out": out}, q, k, v, *cu, causal=True)


@dataclasses.dataclass(frozen=True)
class Chunks(library.Mask):
    """Queries see the keys of their own chunk."""

    size: int

    def keep(self, sequence, i, j):
        return i // self.size == j // self.size


class SkippingChunks(Chunks):
    def keys(self, sequence, first, last):
        low, high = first // self.size * self.size, last // self.size * self.size
        return (low, high + self.size), (high, low + self.size)


def alibi(s, sequence, i, j):
    return s - tr.abs(i - j).to(tr.f32) * 0.02 * (sequence.head + 1).to(tr.f32)


@pytest.mark.slow
def test_a_user_s_mask_and_scores(emulator):
    q, k, v = operands((1, 520, 2, 64), (1, 520, 1, 64))
    meaning = {
        "keep": lambda i, j: i // 260 == j // 260,
        "change": lambda s, head, i, j: s - abs(i - j) * 0.02 * (head + 1),
    }
    for mask in Chunks(260), SkippingChunks(260):
        assert_attends(attend(q, k, v, mask=mask, score=alibi), q, k, v, **meaning)


@pytest.mark.slow
def test_the_manual_s_example():
    page = (Path(__file__).parents[3] / "docs/attention-masks.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    own_mask = next(block for block in blocks if "class PrefixCausal" in block)
    names = {"__name__": __name__}
    with tr.emulate("sm_90a"):
        exec(blocks[0] + own_mask, names)
    assert_attends(
        {"out": names["out"]},
        *(names[x] for x in "qkv"),
        keep=lambda i, j: (j < 150) | (j <= i),
    )


class EvenKeys(library.Window):
    def keep(self, sequence, i, j):
        return super().keep(sequence, i, j) & (j % 2 == 0)


def test_a_new_keep_does_not_inherit_spans():
    q, k, v = operands((1, 130, 1, 64), (1, 400, 1, 64))
    with tr.emulate("sm_90a"):
        results = attend(q, k, v, mask=EvenKeys(right=0))
    assert_attends(results, q, k, v, causal=True, keep=lambda i, j: j % 2 == 0)


class Prefix(library.Mask):
    def __init__(self, size):
        self.size = size


@pytest.mark.slow
def test_blocks_that_a_mask_hides_are_never_loaded(emulator):
    q, k, v = operands((1, 100, 1, 128), (1, 900, 1, 128))
    options = {"window_size": (100, 0)}
    expected = attend(q, k, v, **options)["out"]
    v[0, :640] = np.nan
    assert attend(q, k, v, **options)["out"].tobytes() == expected.tobytes()


@pytest.mark.slow
@pytest.mark.parametrize("scale", [-0.1, 0.0])
def test_a_scale_that_is_not_positive(emulator, scale):
    check(*operands((1, 130, 1, 64), (1, 150, 1, 64)), softmax_scale=scale, causal=True)


Q, K = np.zeros((1, 8, 4, 64), BF16), np.zeros((1, 8, 2, 64), BF16)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"dropout_p": 0.1}, ValueError, "'dropout_p' needs 'dropout_seed'"),
        ({"dropout_p": 1}, ValueError, "'dropout_p' is 1, but must be at least 0 and below 1"),
        ({"learnable_sink": Q[0, 0, :3, 0]}, ValueError, r"'learnable_sink' .* must be \[4\]"),
        ({"learnable_sink": Q, "s_aux": Q}, ValueError, "give only one"),
        ({"aux_tensors": Q}, TypeError, "must be a list of tensors"),
        ({"k_descale": np.ones((1, 4), "f4")}, ValueError, r"'k_descale' .* must be \[1, 2\]"),
        ({"seqused_k": np.ones(2, "i4")}, ValueError, r"'seqused_k' .* must be \[1\]"),
        ({"attention_chunk": -1}, ValueError, "'attention_chunk' is -1"),
        ({"out": K}, ValueError, r"'out' .* must be \[1, 8, 4, 64\]"),
        ({"out": Q}, ValueError, "'out' shares its memory with 'q'"),
        ({"out": np.zeros((1, 8, 64, 4), BF16).mT}, ValueError, "'out' must be contiguous along"),
        ({"alibi_slopes": np.ones(4)}, TypeError, "'alibi_slopes' is f64"),
        ({"casual": True}, TypeError, "has no argument 'casual'"),
        (
            dict.fromkeys("qkv", Q[..., :44]),
            ValueError,
            "head dim of 'q' is 44, but in bf16 it must be a positive multiple of 8",
        ),
        ({"q": Q[:, :, :3]}, ValueError, "the 2 heads of 'k' must divide the 3 of 'q'"),
        ({"v": K[:, :7]}, ValueError, r"'v' has shape \(1, 7, 2, 64\), but 'k' has"),
        ({"q": np.concatenate([Q, Q])}, ValueError, "must have one batch size"),
        ({"q": Q[0]}, ValueError, r"must be \[batch, length, heads, head dim\]"),
        ({"q": Q.astype(np.float32)}, TypeError, "'q' is f32, but must be f16, bf16 or e4m3"),
        ({"k": K.astype(np.float16)}, TypeError, "'k' is f16, but 'q' is bf16"),
        ({"window_size": (-2, 0)}, ValueError, "'window_size' is"),
        ({"window_size": 5}, ValueError, "'window_size' is"),
        ({"softcap": -1}, ValueError, "'softcap' is -1.0, but must not be negative"),
        ({"softmax_scale": np.nan}, ValueError, "'softmax_scale' is nan"),
        ({"mask": Chunks(4), "causal": True}, ValueError, "'mask' takes the place of 'causal'"),
        ({"mask": Prefix(4)}, TypeError, "attribute 'size' that == ignores; make Prefix a frozen"),
        ({"mask": library.Window(-1, 0)}, ValueError, "sides must be counts below"),
        ({"mask": library.Window(2**31 - 1)}, ValueError, "sides must be counts below"),
        ({"window_size": ([1], 2)}, ValueError, "'window_size' is"),
        ({"softcap": 1e39}, ValueError, "'softcap' is 1e.39, but must be finite, and below"),
        ({"causal": "no"}, TypeError, "'causal' is 'no', but must be True or False"),
        ({"causal": np.ones((8, 8))}, TypeError, "but must be True or False"),
        ({"num_splits": -1}, ValueError, "'num_splits' is -1"),
        ({"score_mod": alibi}, ValueError, "'score_mod' is not supported"),
        ({"score": lambda s, *place: None}, tr.CompileError, "'score' must return an f32 tile"),
        ({"mask": alibi}, TypeError, "must be a truchet.library.Mask"),
        ({"score": alibi, "softcap": 1}, ValueError, "'score' takes the place of 'softcap'"),
    ],
)
def test_bad_input(changes, error, message):
    with pytest.raises(error, match=message):
        ops.flash_attn_func(**{"q": Q, "k": K, "v": K} | changes)


@pytest.mark.parametrize(
    ("cu_k", "error", "message"),
    [
        (offsets(8).astype(np.int64), TypeError, "'cu_seqlens_k' is i64, but must be i32"),
        (offsets(4, 4), ValueError, r"'cu_seqlens_k' has shape \(3,\), but must be \[2\]"),
    ],
)
def test_bad_offsets(cu_k, error, message):
    with pytest.raises(error, match=message):
        ops.flash_attn_varlen_func(Q[0], K[0], K[0], offsets(8), cu_k, 8, 8)


def test_bad_longest_length():
    with pytest.raises(ValueError, match="'max_seqlen_k' is -3, but must be a count"):
        ops.flash_attn_varlen_func(Q[0], K[0], K[0], offsets(8), offsets(8), 8, -3)
