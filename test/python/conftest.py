"""Fixtures that the Python tests share."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import truchet
from truchet import _devices

# The tests run side by side, and PyTorch's threads spin while they wait for a busy core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# The models are random, and transformers must not look for kernels on its hub.
os.environ["HF_HUB_OFFLINE"] = "1"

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


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            _devices.get_device(0)
        except RuntimeError as error:
            pytest.skip(str(error))


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Keeps the tests out of the user's cache, and makes them run the compiler."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRUCHET_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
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
