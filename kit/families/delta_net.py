"""The delta rule beside flash-linear-attention. It is bound by bandwidth at best."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from cases import Case, Sweep, Variant
from families._delta_layer import Layer
from families._delta_pool import Pooled
from families._published import read_published

KERNELS = ("delta_net", "delta_net_decode", "delta_net_scales")

MODELS = "gdn2", "kda", "gated_delta_rule", "delta_rule"
PACKED = [63, 129, 257, 31, 512, 65, 128, 17, 333, 91, 211, 7, 401, 255, 144, 73, 289, 377, 19, 694]

_decode = partial(Layer, decodes=True, has_initial=True)


def get_smoke_cases(small: bool) -> Iterator[Case]:
    if small:
        layers = [
            Layer("gdn2", [70, 5], 1, 2, d=64, has_initial=True),
            Layer("kda", [70], 1, 1, d=64, is_raw=True),
            Layer("gated_delta_rule", [70], 1, 2, d=64),
            Layer("delta_rule", [70], 1, 1, d=64, dtype=torch.float16, has_final=False),
            Layer("gated_delta_rule", [70], 1, 1, d=60, value_dim=20, dtype=torch.float32),
            _decode("gdn2", [1, 3], 1, 1, d=64),
            *(_decode(model, [1] * 2, 1, 2, d=64) for model in MODELS),
        ]
    else:
        # With few states a CTA has half of one, and with many a whole one.
        layers = [Layer(model, [600] * 3, 16, 32, has_initial=True) for model in MODELS]
        # These have states enough for one launch, as the first four do.
        layers += [
            Layer("gated_delta_rule", PACKED, 4, 8, has_initial=True, dtype=torch.float16),
            Layer("gated_delta_rule", [600], 16, 64),
        ]
        layers += [_decode(model, [2] * 16, 16, 32) for model in MODELS]
        layers += [
            Layer("gdn2", PACKED, 8, 8, has_initial=True),
            Layer("gdn2", [1000], 4, 4, has_final=False),
            Layer("kda", [600], 8, 8, is_raw=True),
            # These are split over SMs.
            Layer("delta_rule", [4000], 1, 2, has_initial=True),
            Layer("gdn2", [7000, 1, 2000], 2, 2, has_initial=True),
            Layer("gated_delta_rule", PACKED[:8], 4, 8, d=64, dtype=torch.float16),
            Layer("gated_delta_rule", [600], 4, 4, d=60, value_dim=100, dtype=torch.float32),
            Layer("gated_delta_rule", [600] * 3, 30, 30, d=96, value_dim=192, has_initial=True),
            Layer("gated_delta_rule", [300] * 4, 6, 6, d=256, value_dim=512, has_initial=True),
            Layer("kda", [300], 2, 2, d=256, value_dim=256),
            _decode("gdn2", [1, 3, 2], 2, 4),
            _decode("gated_delta_rule", [1] * 4, 6, 6, d=256, value_dim=512),
        ]
    yield from (layer.as_case() for layer in layers)
    drafts = _decode("gdn2", [2] * 2, 1, 1, d=64) if small else _decode("gdn2", [4] * 16, 16, 32)
    yield Pooled(drafts, torch.bfloat16).as_case()


def _list_timed_layers() -> Iterator[Layer]:
    """The peer compiles again for each model and count of heads, so those stay together."""
    gdn2 = partial(Layer, "gdn2", group="GDN2 prefill")
    yield gdn2([8192], 16, 16)
    yield _decode("gdn2", [1] * 256, 16, 16)
    yield gdn2([1024], 16, 16, has_initial=True)
    yield gdn2([64], 16, 16, has_final=False)
    yield gdn2([8192], 64, 64)
    yield gdn2([1024], 16, 64, has_initial=True)
    yield Layer("gated_delta_rule", [8192], 16, 64)
    yield Layer("kda", [8192], 96, 96, is_raw=True)
    yield gdn2(PACKED, 16, 16)
    yield gdn2([1024], 16, 32)
    yield gdn2([8192], 96, 96)
    yield Layer("gated_delta_rule", [32768], 2, 8)
    yield _decode("gdn2", [1], 16, 16)
    yield _decode("kda", [1] * 64, 32, 32)
    yield _decode("gated_delta_rule", [4] * 64, 16, 32)
    for model in "kda", "gated_delta_rule":
        for lengths in [8192], [1024] * 8:
            yield Layer(model, lengths, 64, 64)


def get_cases(small: bool) -> Iterator[Case]:
    if small:
        yield Layer("gdn2", [70, 5], 1, 2, d=64, has_initial=True).as_case()
        yield _decode("gated_delta_rule", [1] * 2, 1, 2, d=64).as_case()
        return
    cases = {case.name: case for case in map(Layer.as_case, _list_timed_layers())}
    for model in MODELS:
        by_heads = sorted(read_published(model).items(), key=lambda item: item[0][::-1])
        for (count, length, key_heads, value_heads), times in by_heads:
            # KDA's published times include the norms and the gates' activations.
            layer = Layer(model, [length] * count, key_heads, value_heads, is_raw=model == "kda")
            case = layer.as_case()
            cases[case.name] = replace(cases.get(case.name, case), published=times)
    yield from cases.values()
    for tokens, dtype in (1, torch.bfloat16), (4, torch.bfloat16), (4, torch.float32):
        yield Pooled(_decode("gated_delta_rule", [tokens] * 64, 16, 32), dtype).as_case()


def get_sweeps(small: bool, arch: str) -> Iterator[Sweep]:
    def scan(columns: int, stages: int) -> Variant:
        constants = {"columns": columns, "stages": stages, "fused": False}
        return Variant(f"{columns} columns, {stages} stages", {"delta_net": constants})

    fused = [
        Variant(f"{n} columns, one launch", {"delta_net": {"columns": n, "fused": True}})
        for n in (64, 128)
    ]

    steps = [Variant(f"{n} columns", {"delta_net_decode": {"columns": n}}) for n in (64, 32, 16)]
    if small:
        yield Sweep(Layer("gated_delta_rule", [70], 1, 2, d=64).as_case(), [scan(64, 2)])
        return
    for heads in 16, 64:
        # With 16 heads the op splits the scan, which one launch does not.
        variants = [scan(64, 2), scan(128, 2), scan(64, 1), *(fused if heads > 16 else ())]
        yield Sweep(Layer("gdn2", [8192], heads, heads).as_case(), variants)
    variants = [scan(64, 2), scan(64, 3), scan(128, 2), scan(128, 3), *fused]
    for count in 1, 4:
        yield Sweep(Layer("gated_delta_rule", [2048] * count, 16, 64).as_case(), variants)
    for count in 256, 1:
        yield Sweep(_decode("gdn2", [1] * count, 16, 16).as_case(), steps)
