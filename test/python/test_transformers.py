"""Models of transformers with `attn_implementation="truchet"`, against their eager attention."""

import runpy

import pytest
import torch
import transformers
import truchet.transformers
from tiny_models import MODELS, VOCABULARY, make_model
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import masking_utils
from truchet.transformers import _attention, _masks

PROMPT = 37
STEPS = 2
EVERYDAY = {"gpt_oss"}


@pytest.fixture(autouse=True)
def _small_gpu():
    with truchet.emulate(sms=2):
        yield


def draw_batch():
    """One sequence is whole, and one is padded on the left."""
    tokens = torch.randint(2, VOCABULARY, (2, PROMPT + STEPS), generator=torch.manual_seed(1))
    is_real = torch.arange(PROMPT + STEPS) >= torch.tensor([[0], [5]])
    return tokens, is_real


def assert_as_good_as_eager(name, run):
    """`run` gives a model's tensors. In bf16, ours may be twice as far from f32 as eager's are."""
    exact = run(make_model(name, "eager", torch.float32))
    plain = run(make_model(name, "eager", torch.bfloat16))
    ours = run(make_model(name, "truchet", torch.bfloat16))
    for key, x in exact.items():
        allowed = 2 * (plain[key].float() - x).norm()
        assert allowed < 0.25 * x.norm(), f"{key} is too noisy to judge"
        assert (ours[key].float() - x).norm() <= allowed, key


def decode(model, cache):
    tokens, is_real = draw_batch()
    positions = (is_real.cumsum(1) - 1).clamp(min=0)
    logits = []
    for start, end in [(0, PROMPT), *((n, n + 1) for n in range(PROMPT, PROMPT + STEPS))]:
        with torch.no_grad():
            inputs = {"attention_mask": is_real[:, :end], "position_ids": positions[:, start:end]}
            result = model(tokens[:, start:end], **inputs, cache=cache, use_cache=True)
        logits.append(result.logits[is_real[:, start:end]])
    return logits[0], torch.cat(logits[1:])


def train(model, tokens, is_real, **inputs):
    logits = model(tokens, use_cache=False, **inputs).logits[is_real]
    torch.nn.functional.cross_entropy(logits.float(), tokens[is_real].flip(0)).backward()
    gradients = {n: x.grad.flatten() for n, x in model.named_parameters() if x.grad is not None}
    return {
        "logits": logits.detach(),
        "gradients": torch.cat(list(gradients.values())),
        "attention's gradients": torch.cat([x for n, x in gradients.items() if "attn" in n]),
    }


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[] if x in EVERYDAY else pytest.mark.slow) for x in MODELS]
)
def test_a_model_prefills_decodes_and_trains(name):
    def run(model):
        cache = transformers.DynamicCache(config=model.config)
        results = dict(zip(("prefill", "decoding"), decode(model.eval(), cache), strict=True))
        tokens, is_real = draw_batch()
        return results | train(model.train(), tokens, is_real, attention_mask=is_real)

    assert_as_good_as_eager(name, run)


class OpRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, op, types, arguments, keywords=None):
        self.names.add(str(op.overloadpacket))
        return op(*arguments, **keywords or {})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "rule"), [("qwen3_next", "gated_delta_rule"), ("kimi_linear", "kda")]
)
def test_a_hybrid_generates_with_the_delta_net_ops(name, rule):
    tokens, is_real = draw_batch()
    called = {}

    def run(model):
        with OpRecorder() as recorder:
            result = model.eval().generate(
                tokens,
                attention_mask=is_real,
                max_new_tokens=3,
                prefix_allowed_tokens_fn=lambda *place: [7],
                output_logits=True,
                return_dict_in_generate=True,
            )
        called[model.config._attn_implementation] = recorder.names
        return dict(enumerate(result.logits))

    assert_as_good_as_eager(name, run)
    assert {f"truchet.chunk_{rule}", f"truchet.fused_recurrent_{rule}"} <= called["truchet"]
    assert not any("truchet" in op for op in called["eager"])


@pytest.mark.slow
def test_the_hybrid_example_learns(root):
    losses = runpy.run_path(str(root / "examples/train_hybrid.py"))["train"]("cpu")
    assert losses[-1] < losses[0] / 2


@pytest.mark.slow
@pytest.mark.parametrize("is_padded", [False, True])
def test_generation_with_a_static_cache(is_padded):
    tokens, is_real = draw_batch()

    def run(model):
        result = model.eval().generate(
            tokens,
            attention_mask=is_real | (not is_padded),
            max_new_tokens=3,
            prefix_allowed_tokens_fn=lambda *place: [7],
            cache_implementation="static",
            disable_compile=True,
            output_logits=True,
            return_dict_in_generate=True,
        )
        return dict(enumerate(result.logits))

    assert_as_good_as_eager("gpt_oss", run)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["positions", "offsets", "dense", "compiled"])
def test_packed_sequences(form):
    tokens = draw_batch()[0][:1]
    lengths = torch.tensor([20, tokens.shape[1] - 20])
    inputs = {"position_ids": torch.cat([torch.arange(n) for n in lengths])[None]}
    if form == "offsets":
        offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
        inputs |= {"cu_seq_lens_q": offsets, "cu_seq_lens_k": offsets}
    is_visible = torch.block_diag(*[torch.ones(n, n).tril() for n in lengths]).bool()[None, None]

    def run(model):
        own = {}
        if form == "dense":
            bias = torch.where(is_visible, is_visible.cumsum(-1) / 4, torch.finfo(model.dtype).min)
            own["attention_mask"] = bias.to(model.dtype)
        if form == "compiled" and model.config._attn_implementation == "truchet":
            model.compile(fullgraph=True, backend="aot_eager")
        return train(model, tokens, tokens > 0, **inputs, **own)

    assert_as_good_as_eager("mistral", run)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["llama4_text", "deepseek_v32"])
def test_offsets_leave_chunks_and_selections_in_force(name, monkeypatch):
    narrow = {"attention_chunk_size": 4} if name == "llama4_text" else {"index_topk": 1}
    monkeypatch.setitem(MODELS, name, MODELS[name] | narrow | {"num_hidden_layers": 1})
    offsets = torch.tensor([0, 20, 24], dtype=torch.int32)
    inputs = {"cu_seq_lens_q": offsets, "cu_seq_lens_k": offsets, "use_cache": False}
    inputs["position_ids"] = torch.cat([torch.arange(n) for n in offsets.diff()])[None]
    tokens = draw_batch()[0][:1, :24]

    with torch.no_grad():
        ours, plain = (
            make_model(name, x, torch.bfloat16)(tokens, **inputs).logits.float()
            for x in ("truchet", "eager")
        )
    assert (ours - plain).norm() < 0.02 * plain.norm()


def test_offsets_run_on_through_a_batch():
    offsets = torch.tensor([0, 2, 2, 4, 7], dtype=torch.int32)
    table = _masks.tabulate_offsets(offsets, offsets, batch=2, queries=4, keys=4)[:, 0, :, :4]
    assert table[:, _masks.Row.START].tolist() == [[0, 0, 2, 2], [0, 0, 0, 3]]
    assert table[:, _masks.Row.END].tolist() == [[2, 2, 4, 4], [3, 3, 3, 3]]


def test_nothing_after_the_last_real_key_is_read():
    """Such as right padding, and the empty slots of a static cache."""
    q, k, v = torch.randn(3, 2, 1, 16, 64, generator=torch.manual_seed(0)).bfloat16()
    is_real = torch.arange(16) < torch.tensor([[9], [4]])
    mask = _masks.make_mask(2, 1, 16, q_offset=8, attention_mask=is_real)
    is_unused = ~is_real[:, None, :, None]
    clean, poisoned = (
        _attention.attend(None, q[:, :, :1], *(x.masked_fill(is_unused, y) for x in (k, v)), mask)
        for y in (0, torch.nan)
    )
    assert torch.equal(clean[0], poisoned[0])


def test_a_model_that_reads_its_mask_gets_eagers():
    """BLOOM computes attention itself, and without a mask would see later tokens."""
    config = transformers.BloomConfig(vocab_size=VOCABULARY, hidden_size=16, n_layer=1, n_head=2)
    results = []
    for implementation in "eager", "truchet":
        torch.manual_seed(0)
        model = transformers.AutoModel.from_config(config, attn_implementation=implementation)
        results.append(model(draw_batch()[0]).last_hidden_state)
    assert torch.equal(*results)


def test_a_very_low_bias_hides_its_key():
    bias = torch.tensor([0, -1e4, -1e30, torch.finfo(torch.bfloat16).min]).view(1, 1, 1, 4)
    (is_seen,) = _attention._read_mask(bias, False, 1, 4).tensors
    assert is_seen.flatten().tolist() == [True, True, False, False]


@pytest.mark.parametrize("name", ["block_indices", "sinks"])
def test_an_option_that_would_be_lost_is_refused(name):
    x = torch.zeros(1, 1, 1, 64, dtype=torch.bfloat16)
    with pytest.raises(ValueError, match=f"takes '{name}', which is not supported"):
        _attention.attend(None, x, x, x, None, **{name: x})


@pytest.mark.slow
def test_dropout_follows_pytorchs_seed():
    model = make_model("gpt2", "truchet", torch.bfloat16).train()
    for block in model.transformer.h:
        block.attn.attn_dropout.p = 0.3
    tokens, _ = draw_batch()

    def run(seed):
        torch.manual_seed(seed)
        model.zero_grad()
        return train(model, tokens, tokens > 0)["gradients"]

    assert torch.equal(run(1), run(1)) and not torch.equal(run(1), run(2))


PACKED = torch.tensor([[0] * 9 + [1] * 21, [0] * 30])
RESTARTING = torch.stack([torch.cat([torch.arange(9), torch.arange(21)]), torch.arange(30)])
CHUNKED = masking_utils.chunked_causal_mask_function(8, torch.tensor([0, 3]))


@pytest.mark.parametrize(
    ("function", "queries", "q_offset", "kv_offset"),
    [
        (masking_utils.causal_mask_function, 30, 0, 0),
        (masking_utils.causal_mask_function, 4, torch.tensor(11), 0),
        (masking_utils.bidirectional_mask_function, 7, 0, 0),
        (masking_utils.sliding_window_causal_mask_function(6), 5, 29, 4),
        (masking_utils.sliding_window_bidirectional_mask_function(3), 30, 0, 0),
        (CHUNKED, 12, 20, 2),
        (
            masking_utils.and_masks(
                masking_utils.remap_positions_for_packed_sequence(CHUNKED, RESTARTING),
                masking_utils.packed_sequence_mask_function(PACKED),
            ),
            30,
            0,
            0,
        ),
    ],
)
def test_the_table_says_what_the_mask_does(function, queries, q_offset, kv_offset):
    keys = 30
    is_real = torch.ones(2, keys + kv_offset, dtype=torch.bool)
    is_real[1, [0, 1, 2, 3, 4, 17, 18, -1]] = False
    arguments = 2, queries, keys, q_offset, kv_offset, function, is_real
    dense = masking_utils.sdpa_mask(*arguments, allow_is_causal_skip=False)[:, 0]
    table = _masks.make_mask(*arguments)[:, 0]
    of_queries, of_keys = table.split([queries, keys], -1)

    i = torch.arange(queries)
    starts, ends = of_keys[:, _masks.Row.START, :, None], of_keys[:, _masks.Row.LIVE_END, :, None]
    assert torch.equal((i >= starts) & (i < ends), dense.mT)
    for rows, visible in (of_queries, dense), (of_keys, dense.mT):
        other = torch.arange(visible.shape[-1])
        start, end, solid_start, solid_end, _ = rows[..., None].unbind(1)
        assert (rows[:, : _masks.Row.LIVE_END].diff() >= 0).all()
        assert not (visible & ((other < start) | (other >= end))).any()
        solid = (other >= solid_start) & (other < solid_end)
        assert visible[solid].all() and torch.equal(solid[0], visible[0])


def test_a_compiled_model_gets_the_same_table():
    def make(numbers):
        window = masking_utils.sliding_window_causal_mask_function(6)
        packed = masking_utils.packed_sequence_mask_function(numbers)
        return _masks.make_mask(2, 30, 30, mask_function=masking_utils.and_masks(window, packed))

    assert torch.equal(torch.compile(make, fullgraph=True, backend="eager")(PACKED), make(PACKED))


def test_any_other_mask_is_dense():
    function = masking_utils.or_masks(masking_utils.causal_mask_function, lambda b, h, i, j: j == 3)
    mask = _masks.make_mask(1, 4, 4, mask_function=function)
    assert torch.equal(mask[0, 0], torch.ones(4, 4).tril().bool() | (torch.arange(4) == 3))


def test_the_weights_cannot_be_returned():
    model = make_model("llama", "truchet", torch.bfloat16)
    with pytest.raises(ValueError, match="'output_attentions' is not supported"):
        model(draw_batch()[0], output_attentions=True)
