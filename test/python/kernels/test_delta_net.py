"""The delta-net ops, against golden files and the recurrence in float64.

Each combination of types, alignments and options is a compilation, so tests share them.
"""

import functools
import re
from pathlib import Path

import numpy as np
import pytest
import truchet as tr
from delta_net_reference import BF16, BY_TOKEN, MODELS, assert_close, draw, normalize, recur
from truchet import kernels, ops
from truchet.testing import assert_clean

GOLDEN = Path(__file__).parents[4] / "shared/golden/kernels"
PREFIXES = dict(zip(("delta", "gdn", "kda", "gdn2"), MODELS, strict=True))
FORMS = ("chunk", "fused_recurrent")
slow = functools.partial(pytest.param, marks=pytest.mark.slow)
on_hopper = pytest.mark.parametrize("emulator", ["sm_90a"], indirect=True)
IN_TWO_LAUNCHES = [slow(f"{arch} unfused", "chunk") for arch in ("sm_90a", "sm_100a")]
SCHEDULES = [
    ("sm_90a", "chunk"),
    ("sm_90a", "fused_recurrent"),
    slow("sm_100a", "chunk"),
    IN_TWO_LAUNCHES[0],
]
"""Decoding has one schedule for all targets."""
each_schedule = pytest.mark.parametrize(("emulator", "form"), SCHEDULES, indirect=True)
everywhere = pytest.mark.parametrize(
    ("emulator", "form"),
    [*SCHEDULES[:2], ("sm_100a", "chunk"), slow("sm_100a", "fused_recurrent"), *IN_TWO_LAUNCHES],
    indirect=True,
)


@pytest.fixture
def emulator(request, monkeypatch):
    """Any call fills one SM, so prefill is one launch unless the parameter says otherwise."""
    arch, _, unfused = request.param.partition(" ")
    if unfused:
        monkeypatch.setattr("truchet.ops._delta_net_plan._MOST_FUSED_KEY_CHANNELS", 0)
    with tr.emulate(arch, strict=True, sms=1):
        yield


@pytest.fixture(params=FORMS)
def form(request):
    return request.param


def run(form, model, inputs):
    """A packed batch gets its scalar gates in aligned rows, so that any shape shares one kernel."""
    for name, x in inputs.items() if "cu_seqlens" in inputs else ():
        if name in ("g", "beta") and np.ndim(x) == 3:
            inputs = inputs | {
                name: np.pad(x, [(0, 0), (0, 0), (0, 8 - x.shape[2])])[..., : x.shape[2]]
            }
    return getattr(ops, f"{form}_{model}")(**inputs, output_final_state=True)


def check(form, model, inputs, tolerance=0.005):
    o, final = results = run(form, model, inputs)
    assert (o.dtype, final.dtype) == (inputs["v"].dtype, np.float32)
    references = recur(**inputs)
    assert_close(results, references, tolerance)
    if form == "fused_recurrent":
        # It rounds nothing but the output.
        np.testing.assert_allclose(final, references[1], rtol=1e-4, atol=1e-4)


def pack(inputs):
    """As one sequence of a packed batch with a state, which is compiled already."""
    (_, tokens, heads, width), d = inputs["v"].shape, inputs["q"].shape[3]
    state = np.zeros((1, heads, d, width), np.float32)
    return {"cu_seqlens": np.array([0, tokens], np.int32), "initial_state": state} | inputs


def cut(inputs, start, end):
    part = {name: inputs[name][:, start:end].copy() for name in BY_TOKEN if name in inputs}
    return inputs | part | {"cu_seqlens": np.array([0, end - start], np.int32)}


@everywhere
@pytest.mark.parametrize(
    "path",
    [path for name in PREFIXES for path in sorted(GOLDEN.glob(f"{name}_*.npz"))] or [None],
    ids=lambda path: getattr(path, "stem", "absent"),
)
def test_golden(emulator, form, path):
    if path is None:
        pytest.skip("the golden data in ../shared is absent")
    data, model = np.load(path, allow_pickle=False), PREFIXES[path.stem.partition("_")[0]]
    inputs = {x: data[x].astype(BF16) for x in ("q", "k", "v", "beta", "b", "w") if x in data}
    inputs |= {x: data[x] for x in ("g", "initial_state", "cu_seqlens", "scale") if x in data}
    results = run(form, model, pack(inputs) | {"use_qk_l2norm_in_kernel": data["use_qk_l2norm"]})
    tolerance = 0.025 if "correlated" in path.stem else 0.006 if model == "delta_rule" else 0.005
    assert_close(results, (data["o"], data["final_state"]), tolerance)


@each_schedule
@pytest.mark.parametrize("model", MODELS)
def test_packed_sequences_keep_to_themselves(emulator, form, model):
    inputs = draw(model, [65, 0, 1, 130, 17], heads=(1, 1))
    clean = run(form, model, inputs)
    assert_close(clean, recur(**inputs))
    assert (clean[1][1] == inputs["initial_state"][1]).all()

    for name in inputs.keys() & BY_TOKEN:
        inputs[name][:, 65] = inputs[name][:, 196:] = np.nan
    inputs["initial_state"][[2, 4]] = np.nan
    o, final = run(form, model, inputs)
    others = np.r_[:65, 66:196]
    assert o[:, others].tobytes() == clean[0][:, others].tobytes()
    assert final[[0, 1, 3]].tobytes() == clean[1][[0, 1, 3]].tobytes()


@each_schedule
@pytest.mark.parametrize("model", ["gated_delta_rule", "gdn2"])
def test_a_sequence_can_be_continued(emulator, form, model):
    inputs = draw(model, [150], heads=(1, 1))
    first, state = run("chunk", model, cut(inputs, 0, 83))
    outputs = [first]
    for start, end in (83, 84), (84, 150):
        o, state = run(form, model, cut(inputs, start, end) | {"initial_state": state})
        outputs.append(o)
    results = np.concatenate(outputs, 1), state
    assert_close(results, recur(**inputs))
    assert_close(results, run("chunk", model, inputs))


@pytest.mark.parametrize(
    ("emulator", "model"),
    [("sm_90a", "gdn2"), slow("sm_100a", "gdn2"), slow("sm_90a", "gated_delta_rule")],
    indirect=["emulator"],
)
def test_a_long_sequence_with_weak_decay(emulator, model):
    inputs = draw(model, [4096], heads=(1, 1))
    inputs["g"] /= 200
    check("chunk", model, inputs)


@each_schedule
@pytest.mark.parametrize("model", MODELS[1:])
def test_any_decay(emulator, form, model):
    """Each head has a long run of one strength, and single tokens of it among slow ones."""
    inputs = draw(model, [80], heads=(1, 4))
    for head, strength in enumerate([5, 100, 1e30, np.inf]):
        g = inputs["g"][0, :, head].reshape(80, -1)
        g[:] = -np.random.default_rng(head).random(g.shape) / 20
        g[[3, 17], ::3] = g[30:70, ::2] = -strength
    assert np.isneginf(inputs["g"]).any()
    check(form, model, inputs)


@each_schedule
@pytest.mark.parametrize("model", ["gated_delta_rule", "gdn2"])
def test_nearly_parallel_keys(emulator, form, model):
    """The powers of the triangular matrix are huge here, though its inverse is not."""
    inputs = draw(model, [128], heads=(1, 1))
    k, gate = inputs["k"].astype(float), "b" if model == "gdn2" else "beta"
    inputs["k"] = normalize(k[:, :1] + k / 4).astype(BF16)
    inputs[gate] = (0.9 + inputs[gate].astype(float) / 10).astype(BF16)
    inputs["g"] /= 20
    check(form, model, inputs, tolerance=0.025)


SIGMOID = {"use_beta_sigmoid_in_kernel": True}


@on_hopper
@pytest.mark.parametrize(
    ("model", "parts", "options"),
    [
        ("gdn2", ["A_log", "dt_bias"], {}),
        ("gated_delta_rule", ["A_log", "dt_bias"], SIGMOID | {"allow_neg_eigval": True}),
        slow("kda", ["A_log", "dt_bias"], SIGMOID | {"lower_bound": -3.0}),
        slow("gdn2", [], {"lower_bound": -0.5}),
    ],
)
def test_activations(emulator, form, model, parts, options):
    inputs, random = draw(model, [70, 9], heads=(1, 2)), np.random.default_rng(1)
    shape = inputs["g"].shape
    inputs["g"] = random.normal(-4, 2, shape).astype(BF16)
    inputs["g"][:, 20], inputs["g"][:, 21] = 200, -200
    for name in inputs.keys() & {"q", "k", "beta"}:
        is_raw = name != "beta" or "use_beta_sigmoid_in_kernel" in options
        inputs[name] = (
            random.normal(0, 2, inputs[name].shape).astype(BF16) if is_raw else inputs[name]
        )
    inputs["q"][:, 5] = inputs["k"][:, 6] = 0
    sizes = {"A_log": 2, "dt_bias": np.prod(shape[2:])}
    inputs |= {name: random.uniform(-1, 1, sizes[name]).astype(np.float32) for name in parts}
    inputs |= options | {"use_gate_in_kernel": True, "use_qk_l2norm_in_kernel": True}
    check(form, model, inputs)


@each_schedule
@pytest.mark.parametrize(
    ("model", "dims", "dtype", "v_first"),
    [
        ("gdn2", (64, 128), np.float16, True),
        slow("gated_delta_rule", (128, 64), np.float16, False),
        slow("kda", (64, 64), BF16, True),
    ],
)
def test_batches_of_other_shapes(emulator, form, model, dims, dtype, v_first):
    inputs = draw(model, 75, batch=2, heads=(1, 3), dims=dims, dtype=dtype)
    if v_first:
        inputs["initial_state"] = inputs["initial_state"].swapaxes(2, 3).copy()
    check(form, model, inputs | {"state_v_first": v_first, "scale": 0.3})


@each_schedule
@pytest.mark.parametrize("gate_heads", [2, 4])
def test_grouped_heads_may_share_gates(emulator, form, gate_heads):
    check(form, "gdn2", draw("gdn2", [20], heads=(2, 4), gate_heads=gate_heads))


@pytest.mark.parametrize(("arch", "form"), [x for x in SCHEDULES if x not in IN_TWO_LAUNCHES])
def test_few_states_are_split_among_more_ctas(arch, form):
    inputs = draw("gdn2", 70, heads=(1, 1))
    del inputs["initial_state"]
    with tr.emulate(arch, strict=True):
        check(form, "gdn2", inputs)


@pytest.mark.slow
@on_hopper
def test_views(emulator, form):
    inputs = draw("gdn2", [70, 3])
    views = dict(
        zip("qkv", np.split(np.concatenate([inputs[x] for x in "qkv"], 2), 3, 2), strict=True)
    )
    views["b"], views["g"] = inputs["b"].repeat(2, 3)[..., ::2], np.asfortranarray(inputs["g"])
    views["w"] = np.pad(inputs["w"], [(0, 0)] * 3 + [(1, 0)])[..., 1:]
    assert_close(run(form, "gdn2", inputs | views), run(form, "gdn2", inputs), 1e-3)


@each_schedule
@pytest.mark.parametrize("dtype", [np.int32, slow(np.int64)])
def test_bad_offsets_stay_within_the_tensors(emulator, form, dtype):
    inputs, limits = draw("gdn2", [70, 30, 30], heads=(1, 1)), np.iinfo(dtype)
    low, high = limits.min, limits.max
    results = run(form, "gdn2", inputs | {"cu_seqlens": np.array([low, 70, 100, high], dtype)})
    assert_close(results, recur(**inputs))

    # The rows round each tensor are NaN, and must stay so.
    case, around = (
        describe("gdn2", [70, 30, 30], heads=(1, 1)),
        [(0, 0), (200, 200), (0, 0), (0, 0)],
    )
    case["o"][:] = 0
    wholes = {name: np.pad(case[name], around, constant_values=np.nan) for name in "qkvgbwo"}
    case |= {name: whole[:, 200:-200] for name, whole in wholes.items()} | {"scale": 0.1}
    kernel = kernels.delta_net if form == "chunk" else kernels.delta_net_decode
    for offsets in [130, 70, 3, 0], [0, 130, 0, 130], [high, low, high, -1], [-90, 100, 250, 300]:
        # Sequences that overlap may race for their rows, which is no access outside.
        with tr.emulate(tr._devices.get_emulator().arch, check=False):
            kernel(**case | {"cu": np.array(offsets, dtype)})
        assert np.isnan(wholes["o"][:, :200]).all() and np.isnan(wholes["o"][:, -200:]).all()
    assert np.isfinite(case["o"]).all() and np.isfinite(case["final"]).all()


@on_hopper
def test_nothing_to_do(emulator, form):
    inputs = draw("gdn2", [0, 0])
    o, final = run(form, "gdn2", inputs)
    assert o.shape == (1, 0, 2, 128) and (final == inputs["initial_state"]).all()
    o, final = run(form, "gdn2", draw("gdn2", 5, batch=0))
    assert (o.shape, final.shape) == ((0, 5, 2, 128), (0, 2, 128, 128))


@on_hopper
def test_decoding_may_leave_out_gates(emulator):
    inputs = draw("kda", [3, 2])
    g = inputs.pop("g")
    check("fused_recurrent", "gated_delta_rule", inputs | {"gk": g})
    del inputs["beta"]
    for model in "gated_delta_rule", "delta_rule":
        check("fused_recurrent", model, inputs)


@pytest.mark.slow
@on_hopper
def test_hints_and_other_names_change_nothing(emulator):
    def assert_same(form, model, inputs, **options):
        results = run(form, model, inputs), run(form, model, inputs | options)
        assert [x.tobytes() for x in results[0]] == [x.tobytes() for x in results[1]]

    hints = {"cu_seqlens_cpu": [0, 20], "disable_recompute": True, "cp_context": None}
    graph = {"use_graph": True, "max_num_seqs": 1, "chunk_size": 32}
    assert_same("chunk", "gdn2", draw("gdn2", [20]), safe_gate=True, lower_bound=-5, **hints)
    assert_same("chunk", "kda", draw("kda", [20]), safe_gate=True, **hints, **graph)
    inputs = draw("gated_delta_rule", [20])
    assert_same("chunk", "gated_delta_rule", inputs, chunk_indices=[[0, 0]], **hints, **graph)

    inputs = draw("gdn2", [2]) | {"use_gate_in_kernel": True, "state_v_first": True}
    inputs |= {"A_log": np.float32([0, 1]), "dt_bias": np.linspace(-3, 0, 256, dtype=np.float32)}
    others = {"state_v_first": False, "transpose_state_layout": True}
    assert_same(
        "fused_recurrent", "gdn2", inputs, dt_bias=inputs["dt_bias"].reshape(2, -1), **others
    )
    assert ops.fused_recurrent_gdn2(**inputs)[1] is None


def zeros(*shape, dtype=BF16):
    return np.zeros(shape, dtype)


GATE = {"use_gate_in_kernel": True, "A_log": zeros(2)}
ERRORS = [
    ("gdn2", {"q": zeros(5, 2, 128)}, "'q' has shape (5, 2, 128), but must be [batch"),
    ("gdn2", {"q": zeros(1, 5, 2, 128, dtype="f8")}, "'q' is f64, but must be f32, f16 or bf16"),
    ("gdn2", {"v": zeros(1, 5, 2, 64, dtype="i2")}, "'v' is i16, but must be f32, f16 or bf16"),
    ("gdn2", {"g": zeros(1, 5, 2, 128, dtype="i4")}, "'g' is i32, but must be f32, f16, bf16 or"),
    ("gdn2", {"g": None}, "'g'"),
    ("gdn2", {"k": zeros(1, 5, 1, 128)}, "'k' has shape (1, 5, 1, 128), but must be [B, T, H, K]"),
    ("gdn2", {"v": zeros(1, 4, 2, 64)}, "'v' has shape (1, 4, 2, 64), but must be [B, T, HV, V]"),
    ("gdn2", {"v": zeros(1, 5, 2, 0)}, "the head dim of 'v' is 0, but must be at least 1"),
    ("gdn2", dict.fromkeys("qk", zeros(1, 5, 2, 264)), "'q' is 264, but must be from 1 to 256"),
    ("gdn2", {"v": zeros(1, 5, 3, 64)}, "the 2 heads of 'q' must divide the 3 of 'v'"),
    ("gdn2", {"g": zeros(1, 5, 2)}, "'g' has shape (1, 5, 2), but must be [B, T, H, K]"),
    ("gdn2", {"b": zeros(1, 5, 1, 128)}, "'b' has shape (1, 5, 1, 128)"),
    ("gdn2", {"w": zeros(1, 5, 2, 128)}, "'w' has shape (1, 5, 2, 128), but must be [B, T, HV, V]"),
    ("kda", {"beta": zeros(1, 2, 5)}, "'beta' has shape (1, 2, 5), but must be [B, T, HV]"),
    ("gated_delta_rule", {"g": zeros(1, 5, 2, 128)}, "but must be [B, T, HV], here (1, 5, 2)"),
    ("kda", {"initial_state": zeros(1, 2, 128, 64, dtype="f8")}, "'initial_state' is f64, but"),
    (
        "kda",
        {"state_v_first": True},
        "'initial_state' has shape (1, 2, 128, 64), but must be [N, HV, V, K]",
    ),
    ("kda", {"cu_seqlens": np.int32([0, 2, 5])}, "[N, HV, K, V], here (2, 2, 128, 64)"),
    ("kda", {"cu_seqlens": np.float32([0, 5])}, "'cu_seqlens' is f32, but must be i32 or i64"),
    ("kda", {"cu_seqlens": np.int32([])}, "'cu_seqlens' has shape (0,), but must be [N + 1]"),
    ("kda", {"cu_seqlens": [0, 5]}, "'cu_seqlens'"),
    ("kda", draw("kda", 5, batch=2) | {"cu_seqlens": np.int32([0, 5])}, "must be 1, but it is 2"),
    ("kda", {"scale": "1"}, "'scale' is '1', but must be a number"),
    ("kda", {"scale": np.nan}, "'scale' is nan, but must be finite"),
    ("kda", {"allow_neg_eigval": True}, "'allow_neg_eigval' needs use_beta_sigmoid_in_kernel"),
    ("kda", {"use_gate_in_kernel": True}, "'use_gate_in_kernel' needs 'A_log'"),
    ("kda", {"A_log": zeros(2)}, "'A_log' needs use_gate_in_kernel=True"),
    ("kda", {"dt_bias": zeros(256)}, "'dt_bias' needs use_gate_in_kernel=True"),
    ("kda", {"lower_bound": -5}, "'lower_bound' needs use_gate_in_kernel=True"),
    ("kda", GATE | {"lower_bound": 1}, "'lower_bound' is 1, but must be at most 0"),
    ("kda", GATE | {"A_log": zeros(3)}, "'A_log' has shape (3,), but must have HV elements"),
    ("kda", GATE | {"dt_bias": zeros(2)}, "'dt_bias' has shape (2,), but must have HV * K"),
    ("gated_delta_rule", GATE | {"dt_bias": zeros(256)}, "'dt_bias' has shape (256,)"),
    ("kda", {"state_v_first": True, "transpose_state_layout": True}, "give only one"),
    ("gdn2", {"allow_neg_eigval": True}, "gdn2 has no argument 'allow_neg_eigval'"),
    *((model, {"head_first": True}, f"{model} has no argument 'head_first'") for model in MODELS),
]
CHUNK_ERRORS = [
    *((model, {"chunk_size": 48}, "'chunk_size' is 48, but must be") for model in MODELS),
    ("kda", {"cp_context": True}, "'initial_state' is not supported with 'cp_context'"),
    ("gdn2", GATE | {"safe_gate": True}, "'lower_bound' is None, but 'safe_gate' needs it in"),
    ("kda", GATE | {"safe_gate": True, "lower_bound": -6}, "'safe_gate' needs it in [-5, 0)"),
    ("kda", {"use_graph": True, "max_num_seqs": 4, "cu_seqlens": np.int32([0, 5])}, "is 4, but"),
]
DECODING_ERRORS = [
    ({"gv": zeros(1, 5, 2, 64)}, "'gv' is not supported"),
    ({"gk": zeros(1, 5, 2, 128)}, "'gk' takes the place of 'g'"),
    ({"g": None, "gk": zeros(1, 5, 2)}, "'gk' has shape (1, 5, 2)"),
    (GATE | {"g": None}, "'use_gate_in_kernel' needs 'g'"),
    (SIGMOID | {"beta": None}, "'use_beta_sigmoid_in_kernel' needs 'beta'"),
]


@pytest.mark.parametrize(
    ("form", "model", "changes", "message"),
    [
        *((form, *error) for form in FORMS for error in ERRORS),
        *(("chunk", *error) for error in CHUNK_ERRORS),
        *(("fused_recurrent", "gated_delta_rule", *error) for error in DECODING_ERRORS),
    ],
)
def test_errors(form, model, changes, message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        run(form, model, draw(model, 5, dims=(128, 64)) | changes)


def describe(model, tokens, **options):
    """The arguments of a kernel."""
    inputs = draw(model, tokens, **options)
    case = {name: inputs.get(name) for name in "qkvgw"} | {"b": inputs.get("b", inputs.get("beta"))}
    case |= {"initial": inputs["initial_state"], "final": np.empty_like(inputs["initial_state"])}
    return case | {"o": np.empty_like(inputs["v"]), "cu": inputs.get("cu_seqlens")}


@pytest.mark.parametrize(("model", "v_first"), [("gdn2", False), slow("gated_delta_rule", True)])
@pytest.mark.parametrize("arch", ["sm_90a", slow("sm_100a")])
def test_decoding_is_clean(arch, model, v_first):
    def orient(case):
        names = ("initial", "final") if v_first else ()
        return case | {name: case[name].swapaxes(2, 3) for name in names}

    raw = {"normalize": True, "activate": True, "a_log": "f32[2]", "columns": 16}
    raw |= {"dt_bias": "f32[2]" if model == "gated_delta_rule" else "f32[256]", "beta_range": 2}
    assert_clean(
        kernels.delta_net_decode,
        [orient(describe(model, [3, 0, 1])) | raw],
        full_tiles=orient(describe(model, 1, batch=2)),
        instructions=[r"ld\.global\S*\.v4\.[bf]32", r"st\.global\.v4\.[bf]32"],
        targets=[arch],
    )


@pytest.mark.parametrize("v_first", [False, True])
def test_decoding_moves_the_state_once_each_way(v_first):
    case = describe("gdn2", 1, batch=2)
    case |= {name: case[name].swapaxes(2, 3) for name in ("initial", "final") if v_first}
    (launch,) = kernels.delta_net_decode.report(**case)["launches"]
    lines = sorted(launch["lines"], key=lambda line: -line["global_bytes"])
    size = case["initial"].nbytes
    for line in lines[:2]:
        assert (line["global_bytes"], line["global_requests"]) == (size, size // (32 * 16))
    assert sum(line["global_bytes"] for line in lines[2:]) < size / 4
