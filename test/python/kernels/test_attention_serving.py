"""The forward pass against a cache: prefill and decoding in one launch, deaf to dead slots."""

import linecache

import numpy as np
import pytest
import truchet as tr
from attention_reference import BF16, assert_attends, random
from serving_reference import WILD, Slots, find_offsets, i32
from truchet import kernels, ops
from truchet.library import Mask, Window
from truchet.testing import assert_clean

ARCHS = ["sm_90a", "sm_100a", "sm_120a"]
CAUSAL = Window(right=0)
slow = pytest.mark.slow

QUERIES, KEYS = [1, 290, 0, 3, 40, 2], [300, 330, 7, 129, 30, 0]
ROOM = 400


class Served:
    """A batch whose cache holds NaN in every slot that is not live."""

    def __init__(self, heads=(6, 2), dims=(64, 64), page=None, pads=None, shuffles_rows=False):
        self.pads = pads and i32(pads)
        self.filled = i32(np.add(KEYS, pads or 0))
        self.slots = Slots(self.filled, ROOM, page, shuffles_rows)
        self.q = random(sum(QUERIES), heads[0], dims[0])
        self.k, self.v = (random(sum(KEYS), heads[1], d, seed=1 + i) for i, d in enumerate(dims))
        self.cu_q, self.cu_k = find_offsets(QUERIES), find_offsets(KEYS)
        self.caches = [
            self.slots.fill(np.split(x, self.cu_k[1:-1]), pads) for x in (self.k, self.v)
        ]

    def attend(self, q=None, scale=None, **options):
        """Unless they are given, the queries are packed."""
        cu_q, q = (self.cu_q, self.q) if q is None else (None, q)
        *batch, length, heads, d = q.shape
        out = np.full((*q.shape[:-1], self.v.shape[-1]), 7, BF16)
        lse = np.full((*batch, heads, length), 7, np.float32)
        place = {"table": self.slots.table, "page": self.slots.page, "rows": self.slots.rows}
        place |= {"lengths": self.filled, "left_pads": self.pads}
        kernels.attention(q, *self.caches, out, lse, d**-0.5, cu_q, **place | options)
        return out, lse

    def assert_right(self, out, lse, **options):
        operands = self.q, self.k, self.v, self.cu_q, self.cu_k
        assert_attends({"out": out, "lse": lse}, *operands, **options)


PADS = [5, 0, 9, 70, 1, 3]
# The batch, the kernel's options, and the reference's.
CASES = {
    "pages of 16": ({"page": 16}, {"pack": 4, "mask": CAUSAL}, {"causal": True}),
    "pages of 1": ({"page": 1, "dims": (128, 128)}, {"pack": 2}, {}),
    "padded rows": (
        {"pads": PADS, "shuffles_rows": True, "dims": (96, 40)},
        {"mask": Window(50, 2)},
        {"window_size": (50, 2)},
    ),
    "padded pages of 24": (
        {"page": 24, "pads": PADS, "heads": (20, 1), "dims": (72, 128)},
        {"pack": 16, "mask": CAUSAL},
        {"causal": True},
    ),
    "pages of 256": (
        {"page": 256, "dims": (256, 256), "shuffles_rows": True, "heads": (2, 1)},
        {"pack": 2, "mask": CAUSAL},
        {"causal": True},
    ),
}
EVERYDAY = {("sm_90a", "pages of 16"), ("sm_100a", "pages of 16"), ("sm_90a", "pages of 1")}


@pytest.mark.parametrize(
    ("arch", "case"),
    [
        pytest.param(arch, case, marks=() if (arch, case) in EVERYDAY else slow)
        for arch in ARCHS
        for case in CASES
        if arch != "sm_120a" or case in ("pages of 16", "pages of 1")
    ],
)
def test_a_mixed_batch(arch, case):
    shape, options, reference = CASES[case]
    batch = Served(**shape)
    with tr.emulate(arch, strict=True, sms=5, seed=1):
        batch.assert_right(*batch.attend(**options), **reference)


def tilt(s, sequence, i, j):
    return s + ((sequence.head + i) % 7 * (j % 5)).to(tr.f32) * 0.125


@pytest.mark.parametrize("arch", ["sm_90a", pytest.param("sm_100a", marks=slow)])
def test_packed_heads_keep_their_numbers_and_unused_queries_are_left_alone(arch):
    batch = Served()
    is_used = np.arange(max(QUERIES) + 1) < i32(QUERIES)[:, None]
    q = np.full((*is_used.shape, *batch.q.shape[1:]), np.nan, BF16)
    q[is_used] = batch.q
    with tr.emulate(arch, strict=True, sms=5):
        out, lse = batch.attend(q, query_lengths=i32(QUERIES), pack=4, score=tilt, mask=CAUSAL)
    lse = lse.transpose(0, 2, 1)
    assert (out[~is_used] == 7).all() and (lse[~is_used] == 7).all()

    def change(s, head, i, j):
        return s + (head + i) % 7 * (j % 5) / 8

    batch.assert_right(out[is_used], lse[is_used].T, causal=True, change=change)


@pytest.mark.slow
def test_decoding_rows_read_each_key_once_for_their_group():
    slots, q = Slots([256] * 2, 256, page=16), random(2, 6, 64)
    cache = slots.fill(random(2, 256, 2, 64))
    place = {"lengths": i32([256] * 2), "table": slots.table, "page": 16}
    report = kernels.attention.report(
        q, cache, cache, q.copy(), None, 0.1, i32([0, 1, 2]), pack=4, mask=CAUSAL, **place
    )
    lines = [x for x in report["launches"][0]["lines"] if x["file"].endswith("cache_reader.py")]
    copies = [x for x in lines if "tr.copy" in linecache.getline(x["file"], x["line"])]
    assert sum(x["global_bytes"] for x in copies) == 2 * (2 * 256 * 2 * 64 * 2)


@pytest.mark.parametrize("page", [pytest.param(16, marks=slow), 3])
def test_pages_before_the_window_may_be_freed(page):
    batch = Served(page=page)
    for b, (queries, keys) in enumerate(zip(QUERIES, KEYS, strict=True)):
        for cache in batch.caches:
            cache[batch.slots.table[b, : max(keys - queries - 20, 0) // page]] = np.nan
    with tr.emulate(strict=True):
        batch.assert_right(*batch.attend(mask=Window(20, 0)), window_size=(20, 0))


@pytest.mark.slow
@pytest.mark.parametrize("case", ["pages of 16", "pages of 1"])
def test_wild_pages_lengths_and_offsets_stay_within_the_tensors(case):
    shape, options, _ = CASES[case]
    batch = Served(**shape)
    batch.caches = [np.nan_to_num(x.astype(np.float32), nan=1).astype(BF16) for x in batch.caches]
    batch.slots.table[:] = np.resize(WILD, batch.slots.table.shape)
    batch.filled, batch.cu_q = i32(WILD), i32([-9, 1, 5, 9, 200, 2**31 - 1, 2**31 - 1])
    with tr.emulate(strict=True):
        out, _ = batch.attend(**options)
    assert np.isfinite(out).all() and not out[:5].any() and out[5:200].any()


def serve(batch, caches, sequences=slice(None), **options):
    starts = batch.cu_q[:-1][sequences]
    ends = batch.cu_q[1:][sequences]
    return ops.flash_attn_with_kvcache(
        batch.q[starts[0] : ends[-1]],
        *caches,
        cache_seqlens=batch.filled[sequences],
        page_table=batch.slots.table[sequences],
        cu_seqlens_q=i32([*starts, ends[-1]]) - starts[0],
        causal=True,
        return_lse=True,
        **options,
    )


@pytest.mark.slow
def test_the_op_serves_a_mixed_batch_in_one_launch_and_each_sequence_as_if_alone(monkeypatch):
    batch = Served(page=3)
    monkeypatch.setattr(kernels, "attention_decode", None)
    out, lse = serve(batch, batch.caches, max_seqlen_q=max(QUERIES))
    batch.assert_right(out, lse, causal=True)
    alone, _ = serve(batch, batch.caches, slice(3, 4), num_splits=1)
    assert alone.tobytes() == out[batch.cu_q[3] : batch.cu_q[4]].tobytes()

    with_gaps = np.stack(batch.caches, 1)
    assert serve(batch, [with_gaps[:, 0], with_gaps[:, 1]])[0].tobytes() == out.tobytes()


def test_with_one_split_the_padding_of_the_queries_changes_no_bit():
    q, k = random(2, 100, 2, 64), random(2, 500, 1, 64, seed=1)
    used = i32([3, 100])
    together = ops.flash_attn_func(q, k, k, seqused_q=used, num_splits=1)
    alone = ops.flash_attn_func(q[:1, :3], k[:1], k[:1], seqused_q=used[:1], num_splits=1)
    assert alone.tobytes() == together[:1, :3].tobytes()


def describe(page, queries, keys):
    table = np.arange(2 * 384 // page, dtype=np.int32).reshape(2, -1)
    total = sum(queries)
    shapes = dict.fromkeys("qo", f"bf16[{total},3,128]") | {"lse": f"f32[3,{total}]"}
    shapes |= dict.fromkeys("kv", f"bf16[{table.size},{page},1,128]")
    shapes |= {"cu_q": find_offsets(queries), "lengths": i32(keys), "table": table}
    return shapes | {"page": page, "pack": 4, "mask": CAUSAL}


@slow
@pytest.mark.parametrize("page", [1, 16])
@pytest.mark.parametrize("arch", ARCHS[:2])
def test_is_clean(arch, page):
    assert_clean(
        kernels.attention,
        [describe(page, [3, 5], [0, 300])],
        full_tiles=describe(page, [256, 0], [256, 0]),
        instructions=[r"cp\.async\.cg" if page == 1 else r"cp\.async\.bulk\.tensor"],
        # Each warp of a gather reads the table's entries for its own rows.
        unjudged=["tr.load(self.table["],
        sms=2,
        seeds=(1,),
        targets=[arch],
    )


@slow
@pytest.mark.parametrize(("d", "cache_type"), [(128, "bf16"), (256, "bf16"), (128, "e4m3")])
def test_hopper_has_registers_for_small_pages(d, cache_type):
    shapes = dict.fromkeys("qo", f"bf16[2,300,8,{d}]") | {"lse": "f32[2,8,300]"}
    shapes |= dict.fromkeys("kv", f"{cache_type}[2,16,2,{d}]")
    shapes |= {"table": "i32[2,9]", "lengths": "i32[2]"}
    with tr.emulate("sm_90a"):
        compiled = kernels.attention.compile(**shapes, page=16, pack=4, mask=CAUSAL)
    assert "STL" not in compiled.sass


class ByHead(Mask):
    def keep(self, sequence, i, j):
        return j != sequence.head


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pack": 3}, "pack is 3, but must be a power of two"),
        ({"pack": 2, "mask": ByHead()}, "depends on the head"),
        ({"page": 16}, "needs both table and page"),
    ],
)
def test_errors(options, message):
    with pytest.raises(tr.CompileError, match=message):
        Served().attend(**options)
