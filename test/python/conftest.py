"""Fixtures that the Python tests share."""

import gc
import os
import subprocess
import sys
import sysconfig
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import pytest
import truchet
from truchet import _devices

# The tests run side by side, and PyTorch's threads spin while they wait for a busy core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# The models are random, and transformers must not look for kernels on its hub.
os.environ["HF_HUB_OFFLINE"] = "1"

# Importing and tracing make many objects and little garbage. The default is to look every 700.
gc.set_threshold(20_000)

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = Path(truchet.__file__).parent

# Rubin's newer tools come after every other place that Truchet searches, so that they serve only
# the target that needs them.
TOOLKITS = (
    os.path.join(sysconfig.get_path("purelib"), "nvidia/cu13"),
    os.environ.get("CUDA_HOME", "/usr/local/cuda"),
    os.path.join(sys.prefix, "rubin/nvidia/cu13"),
)
os.environ["PATH"] += "".join(f"{os.pathsep}{toolkit}/bin" for toolkit in TOOLKITS)


def pytest_addoption(parser):
    parser.addoption("--programs", type=int, default=60, help="how many programs to generate")
    parser.addoption("--examples", type=int, help="how many examples a property test draws")


def pytest_collection_modifyitems(items):
    """Starts with the files of slow tests, so that no long file keeps one core busy at the end."""
    is_slow = defaultdict(list)
    for item in items:
        is_slow[item.path].append(item.get_closest_marker("slow") is not None)
    share = {path: fmean(flags) for path, flags in is_slow.items()}
    items.sort(key=lambda item: -share[item.path])


def pytest_collection_finish():
    # The modules stay to the end, and each full collection would visit all of PyTorch's objects.
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            _devices.get_device(0)
        except RuntimeError as error:
            pytest.skip(str(error))


@pytest.fixture(scope="session", autouse=True)
def _private_cache(request, tmp_path_factory):
    """Keeps the tests out of the user's cache, and makes them run the compiler."""
    folder = tmp_path_factory.getbasetemp()
    if hasattr(request.config, "workerinput"):
        folder = folder.parent  # It is new in each run, and xdist's workers share it.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRUCHET_CACHE_DIR", str(folder / "cache"))
        patch.setenv("TRUCHET_VERIFY_EACH", "1")
        yield


@pytest.fixture
def property_settings(request):
    """Hypothesis's settings: so many seeded examples, or as many new ones as --examples says."""
    import hypothesis  # The GPU kit runs tests without it.

    def make(examples):
        wanted = request.config.getoption("--examples")
        return hypothesis.settings(
            max_examples=wanted or examples,
            derandomize=not wanted,
            database=None,
            deadline=None,
            suppress_health_check=list(hypothesis.HealthCheck),
        )

    return make


@pytest.fixture(scope="session")
def root():
    """The repository's folder."""
    return ROOT


@pytest.fixture
def command(tmp_path):
    """Runs `truchet` in the test's own folder, and checks its exit status."""

    def run(*words, status=0, **environment):
        result = subprocess.run(
            [PACKAGE / "bin/truchet", *map(str, words)],
            cwd=tmp_path,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            errors="replace",
        )
        assert result.returncode == status, result.stdout + result.stderr
        assert "Traceback" not in result.stderr
        return result

    return run
