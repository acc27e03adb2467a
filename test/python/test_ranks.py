"""The ops on two ranks of torch.distributed, on this machine's loopback interface."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import truchet

pytestmark = pytest.mark.slow


def run_on_two_ranks(program):
    """As `torchrun --nproc-per-node=2 examples/attention_over_ranks.py` does, on a free port."""
    launcher = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"
    rendezvous = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    environment = {
        "CUDA_VISIBLE_DEVICES": "",
        "GLOO_SOCKET_IFNAME": "lo",
        "PYTHONPATH": str(Path(truchet.__file__).parent.parent),
    }
    result = subprocess.run(
        [*launcher, *rendezvous, program],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_sharded_heads_and_sharded_keys(root):
    output = run_on_two_ranks(root / "examples/attention_over_ranks.py")
    errors = dict(re.findall(r"sharded (\w+): relative error (\S+)", output))
    assert errors.keys() == {"heads", "keys"}
    assert all(float(error) < 0.005 for error in errors.values())


def test_ops_run_on_shards(root):
    run_on_two_ranks(root / "test/Inputs/sharded_ops.py")
