"""truchet.tune. Without a GPU, a timer of the test's own stands in for the clock."""

import json
import multiprocessing
import os
import shutil
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
import torch
import truchet as tr
from truchet import kernels
from truchet._tuning.store import Entry

CONFIGS = [{"block": 128}, {"block": 512}, {"block": 256}]
COSTS = {128: 3e-6, 256: 1e-6, 512: 2e-6}


@tr.kernel(example={"x": "f32[1024]", "y": "f32[1024]"})
def double(x, y, *, block=128, warps=4, racy=False, then=None):
    assert block % 32 == 0, "block must be a multiple of 32"
    if block == 1024:
        tr.require(x.shape[0] % block == 0, "x must hold whole blocks")
    index = tr.grid(x.tiled(block).grid[0])
    with tr.role("double", warps=warps):
        tile = tr.load(x.tiled(block)[index]) * 2
        tr.copy(then(tile) if then else tile, y.tiled(block)[0 if racy else index])


class Clock:
    """Launches what it is given, and reports the cost in a table."""

    def __init__(self):
        self.timed = []

    def __call__(self, config, launch):
        launch()
        self.timed.append(config["block"])
        return COSTS.get(config["block"], 0.0)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def tune(clock, tmp_path):
    def tune(configs=CONFIGS, size=600, dtype=np.float32, kernel=double, **options):
        x, y = np.ones(size, dtype), np.zeros(size, dtype)
        defaults = {"timer": clock, "store": tmp_path, "progress": False}
        tuning = tr.tune(kernel, configs, x, y, **defaults | options)
        assert tuning.reused or options.get("check") is False or (y == 2).all()
        return tuning

    return tune


def test_the_fastest_wins_and_the_rounds_interleave(tune, clock, capsys):
    tuning = tune(progress=True)
    assert tuning.config == {"block": 256}
    assert [trial.seconds for trial in tuning.trials] == [3e-6, 2e-6, 1e-6]
    assert clock.timed == [128, 512, 256] * 5
    assert str(tuning).splitlines()[0] == "      1.0 us  block=256"
    output = capsys.readouterr()
    assert "compiling double" in output.err and "timing double" in output.err and not output.out


def test_one_outlier_does_not_decide(tune):
    times = iter([1.0, 2.0, 9.0, 2.0, 1.0, 0.1, 1.0, 2.0, 1.0, 2.0])
    assert tune(CONFIGS[:2], timer=lambda _, launch: launch() or next(times)).config == CONFIGS[0]


def test_faulty_configurations_are_dropped_untimed(tune, clock):
    reasons = {
        "multiple of 32": {"block": 100},
        "does not compile": {"block": 64, "warps": 33},
        "spills": {"block": 96 * 1024, "warps": 32},
        "fails the check": {"block": 64, "racy": True},
        "x must hold whole blocks": {"block": 1024},
    }
    tuning = tune([*reasons.values(), CONFIGS[0]])
    for reason, trial in zip(reasons, tuning.trials, strict=False):
        assert reason in trial.dropped and trial.seconds is None
    assert tuning.config == CONFIGS[0]
    assert set(clock.timed) == {128}


def test_the_check_can_be_skipped_and_no_survivor_is_an_error(tune, tmp_path):
    racy = {"block": 64, "racy": True}
    assert tune([racy], check=False).config == racy
    with pytest.raises(tr.CompileError, match=r"(?s)was dropped.*racy=True: fails the check"):
        tune([racy])
    assert len(list(tmp_path.iterdir())) == 1


def test_the_check_is_of_the_code_that_is_timed(tune):
    with pytest.raises(ValueError, match=r"'x' is .*f16.* to time, but .*f32.* to check"):
        tune(dtype=np.float16)
    small = {"x": "f16[300]", "y": np.zeros(300, np.float16)}
    assert tune(CONFIGS[:1], dtype=np.float16, check=small).config == CONFIGS[0]
    with pytest.raises(ValueError, match="has no example of 'x'"):
        tune(kernel=tr.kernel(double.function))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["threads", "spawn", "forkserver"])
def test_any_executor_serves_and_stays_open(tune, kind):
    executor = (
        ThreadPoolExecutor(2)
        if kind == "threads"
        else ProcessPoolExecutor(2, multiprocessing.get_context(kind))
    )
    # No other process could import a lambda.
    configs = [*CONFIGS, {"block": 64, "racy": True, "then": lambda x: -x}]
    with executor:
        tuning = tune(configs, executor=executor)
        assert executor.submit(abs, -1).result() == 1
    assert tuning.config == {"block": 256}
    assert "fails the check" in tuning.trials[-1].dropped


def test_a_stored_choice_is_reused_only_for_the_same_question(tune, clock):
    first = tune()
    clock.timed.clear()
    again = tune()
    assert (first.reused, again.reused, clock.timed) == (False, True, [])
    assert again.trials == first.trials

    assert not tune(retune=True).reused
    assert not tune(size=700).reused
    assert not tune(CONFIGS[::-1]).reused
    with tr.emulate(sms=2):
        assert not tune().reused
    assert not tune(key="any size").reused
    assert tune(key="any size", size=800).reused


def test_a_change_to_a_helper_tunes_again(tune):
    def configs(offset):
        return [{"block": 128, "then": lambda x: tr.max(x, offset)}]

    assert [tune(configs(offset)).reused for offset in (0.0, 0.0, 1.0)] == [False, True, False]


def test_a_damaged_newer_or_stale_entry_costs_only_a_tuning(tune, tmp_path):
    tune(CONFIGS[:1])
    (path,) = tmp_path.glob("*.v1.json")
    text = path.read_text()
    entry = json.loads(text)

    def answer(**changes):
        return json.dumps(entry | {"answer": entry["answer"] | changes})

    for damaged in (
        text[:50],
        "[]",
        json.dumps(entry | {"version": 2}),
        answer(seconds=[]),
        answer(seconds=["fast"]),
        answer(seconds=[None], dropped=["all"]),
        answer(code="of another compiler"),
    ):
        path.write_text(damaged)
        assert not tune(CONFIGS[:1]).reused
        assert path.read_text() == text


def test_a_store_of_version_1_is_read_and_left_whole(tune, root, tmp_path):
    """The first release wrote it. Its hashes of code are of that compiler, so they are set anew."""
    (kept,) = (root / "test/Inputs/tuning-v1").iterdir()
    shutil.copy(kept, tmp_path)
    old = json.loads(kept.read_text())
    assert Entry(tmp_path, old["question"]).load(3).best == 1

    def clock(config, launch):
        return launch() or 1.0

    clock.__qualname__ = "clock"
    configs = [{"block": 128}, {"block": 256}, {"block": 100}]
    assert tune(configs, timer=clock).config == {"block": 128}
    assert (tmp_path / kept.name).read_bytes() == kept.read_bytes()

    (path,) = {*tmp_path.glob("*.json")} - {tmp_path / kept.name}
    new = json.loads(path.read_text())
    old["question"]["sources"] = new["question"]["sources"]
    old["answer"] |= {"code": new["answer"]["code"], "seconds": [1e-6, 3e-6, None]}
    path.write_text(json.dumps(old))
    again = tune(configs, timer=clock)
    assert again.reused and [trial.seconds for trial in again.trials] == [1e-6, 3e-6, None]


def test_an_unwritable_store_gives_a_warning(tune, tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(RuntimeWarning, match="cannot store the tuning"):
        assert tune(CONFIGS[:1], store=tmp_path / "file").config == CONFIGS[0]


def test_the_default_store_is_in_the_cache(tune, tmp_path, monkeypatch):
    monkeypatch.setenv("TRUCHET_CACHE_DIR", str(tmp_path))
    tune(CONFIGS[:1], store=None)
    assert len(list(tmp_path.glob("tuning/*.json"))) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"configs": []}, "no configurations"),
        ({"configs": {"block": [128, 256]}}, "a list of dictionaries"),
        ({"configs": [{"blok": 128}]}, "did you mean 'block'"),
        ({"check": {"z": "f32[8]"}}, "no run-time parameter 'z'"),
        ({"kernel": print}, "a function marked @kernel"),
        ({"timer": None}, "the tensors are on the CPU"),
        ({"timer": lambda *_: float("nan")}, "the timer gave nan"),
    ],
)
def test_wrong_usage(tune, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tune(**options)


@pytest.mark.gpu
def test_on_a_gpu_the_events_surround_the_launch(tmp_path):
    n = 256 if "TRUCHET_STAND_IN" in os.environ else 4096
    a, b = (torch.randint(-3, 4, (n, n), device="cuda").bfloat16() for _ in range(2))
    c = torch.empty_like(a)
    configs = [{"bn": 64, "stages": 2}, {"bn": 256, "stages": 4}, {"stages": 9}]
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        tuning = tr.tune(kernels.gemm, configs, a, b, c, store=tmp_path)
    assert tuning.config in configs[:2]
    assert "shared memory" in tuning.trials[2].dropped
    # Events on another stream than the launch's would give a rate that no GPU has.
    assert 2 * n**3 / tuning.trials[1].seconds < 5e15
    assert torch.equal(c, (a.double() @ b.double().T).bfloat16())
    assert tr.tune(kernels.gemm, configs, a, b, c, store=tmp_path).reused
