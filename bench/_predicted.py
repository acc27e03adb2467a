"""Asks the timing model about a script of peers/."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from _peers import PACKAGE, get_command, get_environment


def predict_launches(gpu: str, script: str, *arguments: object) -> list[float]:
    """The microseconds of each launch that the script makes."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "launches.json")
        profile = [str(PACKAGE / "bin/truchet"), "profile", "--gpu", gpu, "-o", str(output), "--"]
        run = subprocess.run(
            [*profile, *get_command(script, *arguments)],
            cwd=folder,
            env=get_environment(folder),
            capture_output=True,
            text=True,
        )
        if run.returncode:
            sys.exit(f"{run.stderr}error: {script} has no prediction")
        return [launch["microseconds"] for launch in json.loads(output.read_text())["launches"]]
