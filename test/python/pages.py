"""Runs the examples on a page of the manual. docs/writing-docs.md has the convention."""

import contextlib
import os
import re
import runpy
import shutil
import subprocess
import sys
import textwrap
import traceback
from dataclasses import dataclass
from pathlib import Path

import truchet

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = Path(truchet.__file__).parent
TOOLS = PACKAGE.parents[1] / "bin"

FENCE = re.compile(
    r"^(?:[ >]*<!-- (?P<key>run by|saved as) (?P<value>[^\n]+?) -->\n+)?"
    r"(?P<indent>[ >]*)(?P<fence>```+|~~~+)(?P<kind>[^\n]*)\n"
    r"(?:(?P<text>.*?)^(?P=indent)(?P=fence)$)?",
    re.MULTILINE | re.DOTALL,
)
SUFFIXES = {"python": ".py", "mlir": ".mlir", "c": ".c", "ptx": ".ptx", "cmake": ".cmake"}
COMMANDS = ("sh", "console")
KINDS = (*SUFFIXES, *COMMANDS, "pycon", "text")


class PageError(AssertionError):
    pass


@dataclass
class Block:
    place: str
    kind: str
    text: str
    run_by: str | None
    file: str | None

    def fail(self, message):
        raise PageError(f"{self.place}: error: {message}")


def read_blocks(page):
    source, blocks = page.read_text(), []
    files = {kind: page.stem + suffix for kind, suffix in SUFFIXES.items()}
    for match in FENCE.finditer(source):
        kind, line = match["kind"].strip(), source.count("\n", 0, match.start("fence")) + 1
        if match["key"] == "saved as":
            files[kind] = match["value"]
        run_by = match["value"] if match["key"] == "run by" else None
        text = textwrap.dedent(match["text"] or "")
        block = Block(f"{page.name}:{line}", kind, text, run_by, files.get(kind))
        if kind not in KINDS:
            block.fail(f"a block of the unknown kind '{kind}'; use one of {', '.join(KINDS)}")
        if not text:
            block.fail("the block is empty or has no end")
        if run_by and kind != "sh":
            block.fail("only an sh block can be run by something else")
        blocks.append(block)
    return blocks


def write_files(blocks, folder):
    """Saves the page's sources in `folder`, and returns each file's first block."""
    first = {}
    for block in blocks:
        if block.file:
            gap = "" if first.setdefault(block.file, block) is block else "\n\n"
            with open(folder / block.file, "a") as file:
                file.write(gap + block.text)
    return first


def run(block, folder, command, may_fail=False, stdin=""):
    folders = [PACKAGE / "bin", TOOLS, Path(sys.executable).parent, os.environ["PATH"]]
    result = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", command],
        cwd=folder,
        env=os.environ | {"PATH": os.pathsep.join(map(str, folders)), "PYTHONUNBUFFERED": "1"},
        input=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if result.returncode and not may_fail:
        block.fail(f"`{command.strip()}` ends with status {result.returncode}:\n{result.stdout}")
    return result.stdout


def run_python(block, folder):
    """In this process, so that PyTorch is imported once for all the pages."""
    with contextlib.chdir(folder):
        try:
            runpy.run_path(str(folder / block.file), run_name="__main__")
        except Exception:
            block.fail(f"{block.file} fails:\n{traceback.format_exc()}")


def matches(shown, printed):
    """Whether the two agree, where `...` stands for anything."""
    shown, printed = (re.sub(r" +$", "", x.rstrip(), flags=re.M) + "\n" for x in (shown, printed))
    pieces = re.split(r"(?m)^ *\.\.\.\n|\.\.\.", shown)
    return re.fullmatch(".*?".join(map(re.escape, pieces)), printed, re.DOTALL) is not None


def run_console(block, folder):
    before, *steps = re.split(r"^\$ ((?:.*\\\n)*.*)\n", block.text, flags=re.MULTILINE)
    if before:
        block.fail("a console block must start with `$ command`")
    for command, shown in zip(steps[::2], steps[1::2], strict=True):
        printed = run(block, folder, command, may_fail="error:" in shown)
        if not matches(shown, printed):
            block.fail(f"`{command}` prints something else:\n{printed}")


def check_run_by(block):
    """Checks that the tests and Makefile targets that a comment names hold the block's commands."""
    makefile = (ROOT / "Makefile").read_text()
    rules = dict(re.findall(r"^([\w-]+):(?!=)(.*\n(?:\t.*\n)*)", makefile, re.MULTILINE))
    runners = ""
    for name in re.split(r", | and ", block.run_by.replace("`", "")):
        if name.startswith("make ") and name[5:] in rules:
            runners += rules[name[5:]]
        elif re.fullmatch(r"test/.*/test_\w+\.py", name) and (ROOT / name).is_file():
            runners += (ROOT / name).read_text()
        else:
            block.fail(f"'{name}' is neither a test nor `make` and a target")
    for line in block.text.replace("\\\n", " ").splitlines():
        words = re.sub(r'#.*|^(\w+=("[^"]*"|\S*) )+', "", line).split()
        words = [Path(word).name for word in words if not re.search(r"(^|/)python3?$", word)]
        if words[:1] == ["make"]:
            missing = [word for word in words[1:] if word not in rules and "=" not in word]
        else:
            missing = [word for word in words[:2] if word not in runners]
        if missing:
            block.fail(f"{block.run_by} does not run `{line.strip()}`: it lacks '{missing[0]}'")


def check_pictures(page, folder):
    """A picture that the page both draws and shows must be up to date."""
    for link in re.findall(r"!\[[^]]*\]\(([^)]+)\)", page.read_text()):
        drawn, shown = folder / Path(link).name, page.parent / link
        if drawn.exists() and shown.exists() and drawn.read_bytes() != shown.read_bytes():
            raise PageError(
                f"{page.name}: error: {link} differs from what the page's command draws"
            )


def run_page(page, folder):
    """Runs a page's examples in the empty `folder`. Raises `PageError` at the first that fails."""
    blocks = read_blocks(page)
    shutil.copytree(ROOT / "examples", folder / "examples")
    (folder / ".venv/bin").mkdir(parents=True)
    (folder / ".venv/bin/truchet").symlink_to(PACKAGE / "bin/truchet")
    commands = "".join(b.text for b in blocks if b.kind in COMMANDS and not b.run_by)
    for name, block in write_files(blocks, folder).items():
        use = {"c": f"./{Path(name).stem}", "cmake": "cmake --build", "ptx": name}.get(block.kind)
        if use and use not in commands:
            block.fail(f"no command of the page runs this; one should hold `{use}`")
        if block.kind == "python":
            run_python(block, folder)
    for block in blocks:
        if block.run_by:
            check_run_by(block)
        elif block.kind == "sh":
            run(block, folder, block.text)
        elif block.kind == "console":
            run_console(block, folder)
        elif block.kind == "mlir":
            run(block, folder, "truchet-opt", stdin=block.text)
    if sessions := [block for block in blocks if block.kind == "pycon"]:
        (folder / "session.txt").write_text("\n".join(block.text for block in sessions))
        run(sessions[0], folder, "python -m doctest -o ELLIPSIS session.txt")
    check_pictures(page, folder)
