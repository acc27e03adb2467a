"""Every op is documented, and every example in the TableGen files parses, verifies and prints."""

import re
import subprocess
import textwrap
from pathlib import Path

import pytest
import truchet

ROOT = Path(__file__).parents[2]
OPT = Path(truchet.__file__).parents[2] / "bin/truchet-opt"
SOURCES = "".join(
    path.read_text() for path in sorted(ROOT.glob("include/truchet/Dialect/IR/*Ops.td"))
)
OPS = dict(re.findall(r"^def Truchet_(\w+Op)\b(.*?)^}$", SOURCES, re.MULTILINE | re.DOTALL))
EXAMPLES = {
    name: textwrap.dedent(match[1])
    for name, text in OPS.items()
    if (match := re.search(r"```mlir\n(.*?) *```", text, re.DOTALL))
}
DECLARATIONS = (
    "WorkspaceOp",
    "OverlayOp",
    "SliceOp",
    "GridOp",
    "RequireOp",
    "RoleOp",
    "SharedOp",
    "RingOp",
    "TensorMemoryOp",
)
KERNEL = """truchet.kernel @example(%global: !truchet.view<?x?xbf16, global>, %i: i32)
    attributes {{arch = "sm_100a"}} {{
  %shared = truchet.shared "shared" : <64x64xbf16, shared>
  {}
}}"""
ROLE = """%ring = truchet.ring "ring" stages 2 holders 2
truchet.role "example" warps 4 {{
  {}
}}"""
TILE = "%tile = arith.constant dense<1.0> : tensor<64x64xf32>\n"


def reprint(text):
    result = subprocess.run([OPT], input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_survives_a_round_trip(name):
    text = EXAMPLES[name]
    if name != "KernelOp":
        is_declaration = name in DECLARATIONS or "truchet.role" in text
        body = text if "%tile =" in text else TILE + text
        text = KERNEL.format(text if is_declaration else ROLE.format(body))
    printed = reprint(text)
    assert reprint(printed) == printed


def test_every_op_is_described_and_shown():
    shown = "".join(EXAMPLES.values())
    assert len(OPS) > 40
    for name, text in OPS.items():
        mnemonic = re.search(r'<\s*"(\w+)"', text)[1]
        assert "let summary" in text and "let description" in text, name
        assert re.search(rf"truchet\.{mnemonic}\b", shown), name
