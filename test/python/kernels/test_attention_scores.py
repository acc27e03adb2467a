"""Chunks, sinks, ALiBi, dropout, and masks and score functions that read tensors."""

import itertools

import numpy as np
import pytest
import truchet as tr
from attention_reference import BF16, assert_attends, random
from dropout_reference import draw_bytes, find_factors
from truchet import kernels, library, ops
from truchet.library import BlockSparse, Chunked, DenseMask, KeyPadding, Window
from truchet.ops._names import give_name, look_up
from truchet.testing import assert_clean

SLOW = pytest.mark.slow
TARGETS = ["sm_90a", pytest.param("sm_100a", marks=SLOW)]
SEED = np.array([-(2**62) - 5, 2**40 + 77])
WILD = np.array([2**31 - 1, -(2**31), -1, 10**6, 2**31 - 70], np.int32)


def flip_coins(odds, *shape):
    return np.random.default_rng(shape).random(shape) < odds


def check(options, mean, *, queries, keys, heads=(2, 1), d=64, gradients=True):
    """Lists of lengths make a packed batch. `mean(b)` is the reference's options for sequence b."""
    offsets = {}
    if isinstance(queries, list):
        cu_q, cu_k = (np.cumsum([0, *x], dtype=np.int32) for x in (queries, keys))
        offsets = {"cu_seqlens_q": cu_q, "cu_seqlens_k": cu_k}
        q_rows, k_rows = (cu_q[-1],), (cu_k[-1],)
        spans = [itertools.starmap(slice, itertools.pairwise(cu)) for cu in (cu_q, cu_k)]
    else:
        q_rows, k_rows, spans = (2, queries), (2, keys), [range(2)] * 2
    q, dout = (random(*q_rows, heads[0], d, seed=seed) for seed in (0, 1))
    k, v = (random(*k_rows, heads[1], d, seed=seed) for seed in (2, 3))

    out, lse = ops.flash_attn_varlen_func(q, k, v, **offsets, **options, return_lse=True)
    of_queries, of_keys = {"out": out}, {}
    if gradients:
        dq, dk, dv, *_ = ops.flash_attn_backward(dout, q, k, v, out, lse, **offsets, **options)
        of_queries["dq"], of_keys = dq, {"dk": dk, "dv": dv}
    for b, (rows, columns) in enumerate(zip(*spans, strict=True)):
        results = {name: x[None, rows] for name, x in of_queries.items()}
        results |= {name: x[None, columns] for name, x in of_keys.items()}
        results["lse"] = lse[None, :, rows] if offsets else lse[None, b]
        operands = q[None, rows], k[None, columns], v[None, columns]
        assert_attends(results, *operands, dout=dout[None, rows], **mean(b))


def keep_chunks(size, lead):
    return lambda i, j: (i + lead) // size == j // size


@pytest.mark.parametrize("arch", TARGETS)
def test_chunks_sinks_and_dropout(arch):
    queries, keys = [300, 290, 40], [420, 130, 40]
    sinks = np.array([2, -np.inf], BF16)
    options = {"attention_chunk": 200, "window_size": (150, 30), "learnable_sink": sinks}

    def mean(b):
        return {
            "keep": keep_chunks(200, keys[b] - queries[b]),
            "window_size": (150, 30),
            "sinks": sinks,
            "dropout": find_factors(0.3, SEED, b, 2, queries[b], keys[b]),
        }

    with tr.emulate(arch, strict=True):
        check(options | {"dropout_p": 0.3, "dropout_seed": SEED}, mean, queries=queries, keys=keys)


@SLOW
@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
def test_dropout_and_skipped_blocks_with_wide_heads(arch):
    blocks = flip_coins(0.6, 3, 5)
    options = {"mask": BlockSparse(128, 64), "aux_tensors": [blocks]}

    def mean(b):
        factors = find_factors(0.1, SEED, b, 1, 270, 300)
        return {"keep": lambda i, j: blocks[i // 128, j // 64], "dropout": factors}

    with tr.emulate(arch):
        options |= {"dropout_p": 0.1, "dropout_seed": SEED}
        check(options, mean, queries=270, keys=300, heads=(1, 1), d=256)


def test_dropout_s_bytes_are_uniform_and_independent():
    x = draw_bytes(SEED, *np.ogrid[:2, :2, :256, :256]).astype(np.int64)
    expected = x.size / 256
    chi_square = ((np.bincount(x.ravel(), minlength=256) - expected) ** 2 / expected).sum()
    assert 170 < chi_square < 350  # It has 255 degrees of freedom.
    shifts = [(0, 1), (1, 1), *itertools.product((2, 3), (1, 2, 8, 9, 16))]
    others = [np.roll(x, step, axis) for axis, step in shifts] + [x.swapaxes(2, 3)]
    others += [draw_bytes(SEED + step, *np.ogrid[:2, :2, :256, :256]) for step in ([1, 0], [0, 1])]
    for other in others:
        assert abs(np.corrcoef(x.ravel(), other.ravel())[0, 1]) < 0.015


def test_dropout_keeps_the_mean_at_any_probability():
    q = np.zeros((1, 256, 1, 64), np.float16)
    for probability in 0.001, 0.1, 0.9, 0.9999:
        out = ops.flash_attn_func(q, q, q + 1, dropout_p=probability, dropout_seed=SEED)
        means = find_factors(probability, SEED, 0, 1, 256, 256).mean(-1)
        np.testing.assert_allclose(out[0, :, 0, 0], means[0], rtol=1e-3)
        assert abs(means.mean() - 1) < 4 * np.sqrt(min(probability / (1 - probability), 255)) / 256


class Bias:
    def __call__(self, s, sequence, i, j):
        return s + sequence.aux_tensors[-1][sequence.batch, sequence.head, i, j].to(tr.f32)

    def slope(self, s, sequence, i, j):
        return 1.0


@pytest.mark.parametrize(
    ("arch", "queries"),
    [
        pytest.param("sm_90a", 150, marks=SLOW),
        pytest.param("sm_100a", 150, marks=SLOW),
        pytest.param("sm_90a", 3, id="decoding"),
    ],
)
def test_dense_masks_a_bias_and_alibi(arch, queries):
    keys = 259
    dense, padding = flip_coins(0.7, 2, 1, queries, keys), flip_coins(0.8, 2, keys).astype(np.int64)
    dense[0, 0, 1] = False
    bias = np.broadcast_to(random(2, 1, queries, keys, dtype=np.float16), (2, 2, queries, keys))
    slopes, sinks = np.array([[0.1, 0.01], [0, 0.03]], np.float32), np.array([1, -3], np.float16)
    options = {"mask": DenseMask() & KeyPadding(1), "score": Bias(), "learnable_sink": sinks}
    options |= {"aux_tensors": [dense, padding, bias], "alibi_slopes": slopes}

    def mean(b):
        def change(s, head, i, j):
            return s + bias[b] - slopes[b, head] * abs(i + keys - queries - j)

        keep = dense[b] & (padding[b] != 0)
        return {"keep": lambda i, j: keep, "change": change, "sinks": sinks}

    with tr.emulate(arch):
        check(options, mean, queries=queries, keys=keys, gradients=queries > 3)


class Documents(library.Mask):
    """Reads, for each row of a packed batch, where in its sequence its document starts and ends."""

    has_exact_spans = True
    is_same_for_all_heads = True

    def keep(self, sequence, i, j):
        starts, _ = sequence.aux_tensors
        return starts[sequence.query_offset + i] == starts[sequence.key_offset + j]

    def keys(self, sequence, first, last):
        starts, ends = sequence.aux_tensors
        first, last = first + sequence.query_offset, last + sequence.query_offset
        return (starts[first], ends[last]), (starts[last], ends[first])

    queries = keys


@pytest.mark.parametrize("arch", TARGETS)
def test_spans_read_a_packed_batch_s_tensors(arch):
    edges = [np.array([0, 30, 420, 425, 600]), np.array([0, 77])]
    starts, ends = [
        [np.repeat(x[part], np.diff(x)).astype(np.int32) for x in edges]
        for part in (slice(-1), slice(1, None))
    ]
    aux = [np.concatenate(starts), np.concatenate(ends)]

    def mean(b):
        return {"keep": lambda i, j: starts[b][i] == starts[b][j]}

    with tr.emulate(arch, strict=True):
        check({"mask": Documents(), "aux_tensors": aux}, mean, queries=[600, 77], keys=[600, 77])

        # The checker would report an access outside a tensor, or a role that waits for ever.
        x, cu = random(677, 2, 64), np.array([0, 600, 677], np.int32)
        for length in 677, 100:
            wild = [np.random.default_rng(seed).choice(WILD, length) for seed in (0, 1)]
            options = {"mask": Documents(), "aux_tensors": wild}
            options |= {"cu_seqlens_q": cu, "cu_seqlens_k": cu}
            out, lse = ops.flash_attn_varlen_func(x, x, x, **options, return_lse=True)
            ops.flash_attn_backward(x, x, x, x, out, lse, **options)


@pytest.mark.slow
def test_decoding_finds_a_packed_query_s_row():
    class Limits(library.Mask):
        def keep(self, sequence, i, j):
            return sequence.key_offset + j < sequence.aux_tensors[0][sequence.query_offset + i]

    q, k = random(3, 2, 64), random(2, 200, 1, 64)
    cu_q, pads, limits = (np.array(x, np.int32) for x in ([0, 1, 3], [5, 9], [50, 9, 170]))
    options = {"cache_leftpad": pads, "mask": Limits(), "aux_tensors": [limits]}
    out = ops.flash_attn_with_kvcache(q, k, k, cu_seqlens_q=cu_q, **options)
    for row, b in enumerate([0, 1, 1]):
        seen = k[None, b, pads[b] : limits[row]]
        assert_attends({"out": out[None, None, row]}, q[None, None, row], seen, seen)


@pytest.mark.parametrize("arch", TARGETS)
def test_a_sparse_mask_skips_blocks(arch):
    mask = BlockSparse(128, 128) & Window(right=0)
    blocks = flip_coins(0.5, 2, 2, 3, 5)
    blocks[1, :, 0] = blocks[0, :, :, 1] = False

    def mean(b):
        return {"keep": lambda i, j: blocks[b][:, i // 128, j // 128], "causal": True}

    with tr.emulate(arch, strict=True):
        options = {"mask": mask, "aux_tensors": [blocks], "deterministic": True}
        check(options, mean, queries=330, keys=600, d=128)

        # An MMA on a hidden block would spread its NaN. The gap is wider than one search.
        q, k = random(1, 128, 2, 128), random(1, 40 * 128, 1, 128)
        blocks = np.isin(np.arange(40), (1, 36)).reshape(1, 1, 1, 40).repeat(2, 2)
        is_seen = blocks[0, 0, 0].repeat(128)
        k[:, ~is_seen] = np.nan
        options["aux_tensors"] = [blocks]
        out, lse = ops.flash_attn_func(q, k, k, **options, return_lse=True)
        dq, dk, _ = ops.flash_attn_backward(q, q, k, k, out, lse, **options)
    results = {"out": out, "dq": dq, "dk": dk[:, is_seen]}
    assert_attends(results, q, k[:, is_seen], k[:, is_seen], dout=q)
    assert not dk[:, ~is_seen].any()


@pytest.mark.slow
@pytest.mark.parametrize(("queries", "keys"), [(1, 3000), (2, 0), (100, 30)])
def test_a_sink_counts_once_however_large(queries, keys):
    sinks = np.array([3e38, 200, 5, -3e38, -np.inf, 0], np.float32)
    sizes = {"queries": queries, "keys": keys, "heads": (6, 1), "gradients": False}
    check(
        {"learnable_sink": sinks, "causal": True},
        lambda b: {"sinks": sinks, "causal": True},
        **sizes,
    )


def test_a_mask_cannot_read_an_array_of_the_host():
    documents = np.arange(40) // 15

    class SameDocument(library.Mask):
        def keep(self, sequence, i, j):
            return documents[i] == documents[j]

    line = SameDocument.keep.__code__.co_firstlineno + 1
    message = f"scores.py:{line}:.*'documents' is no argument.* aux_tensors"
    with pytest.raises(tr.CompileError, match=message):
        kernels.attention.compile(mask=SameDocument())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mask": DenseMask()}, r"reads aux_tensors\[0\], but the number of aux_tensors is 0"),
        ({"mask": KeyPadding(), "aux": ("i1[3]",)}, "whose rank is 1, not 2"),
        ({"mask": DenseMask(), "aux": ("f32[3,3]",)}, "holds f32, not booleans or integers"),
        ({"score": Bias(), "aux": ("f32[3,3]",)}, r"'aux\[0\]' has rank 2, but got 4 indices"),
    ],
)
def test_a_tensor_that_does_not_suit_its_reader(arguments, message):
    with pytest.raises(tr.CompileError, match=message):
        kernels.attention.compile(**arguments)


@pytest.mark.parametrize("size", [0, -1, 2**30 + 1, 1.5])
def test_a_bad_size(size):
    for make in Chunked, lambda size: BlockSparse(128, size):
        with pytest.raises(ValueError, match="must be an integer from 1"):
            make(size)


def test_any_process_can_make_the_library_s_masks_from_their_names():
    mask = BlockSparse(64, 32, 1) & Chunked(9) & DenseMask(2) & KeyPadding() & Window(right=0)
    name = give_name(mask)
    with look_up(name) as found:
        assert "#" not in name and found == mask


@SLOW
@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
def test_is_clean(arch):
    x = "bf16[1,256,1,128]"
    case = dict.fromkeys("qkvo", x) | {"lse": "f32[1,1,256]", "sinks": "f32[1]"}
    case |= {"mask": BlockSparse(128, 128), "aux": (np.tri(2, dtype=bool),)}
    case |= {"dropout": 0.1, "seed": SEED}
    assert_clean(
        kernels.attention,
        [],
        full_tiles=case,
        # The whole table of blocks is smaller than a sector.
        unjudged=["tr.gather(self._tensor"],
        targets=[arch],
        sms=2,
        seeds=[1],
    )
