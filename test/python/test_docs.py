"""Every example of the manual runs, and a page with a broken one fails."""

import pytest
from pages import ROOT, PageError, run_page

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_examples_run(page, tmp_path):
    run_page(page, tmp_path)


def block(kind, text, comment=None):
    return (f"<!-- {comment} -->\n" if comment else "") + f"```{kind}\n{text}\n```\n\n"


def run_text(text, tmp_path):
    (tmp_path / "page.md").write_text("# A page\n\n" + text)
    (tmp_path / "picture.svg").write_text("<svg/>")
    run_page(tmp_path / "page.md", tmp_path / "scratch")


def test_a_sound_page_passes(tmp_path):
    run_text(
        block("python", "x = 6")
        + block("python", "print(x * 7, 'it is')")
        + block("console", "$ python \\\n  page.py\n...\n42 ...\n$ true")
        + block("sh", "make demo\npip install .", "run by test/python/test_wheel.py")
        + block("text", "anything"),
        tmp_path,
    )


BROKEN = [
    (block("", "x"), "page.md:3: error: a block of the unknown kind ''"),
    ("- An item\n\n  ~~~rust\n  x\n  ~~~\n", "page.md:5: error: .* unknown kind 'rust'"),
    ("```sh\ntrue\n", "has no end"),
    (block("python", "x = 1") + block("python", "assert x == 2"), "AssertionError"),
    (block("pycon", ">>> 1 + 1\n3"), "Failed example"),
    (block("mlir", "truchet.no_such_op"), "truchet-opt. ends with status 1"),
    (block("sh", "false | cat\ntrue"), "ends with status 1"),
    (block("console", "$ echo one; echo two\none"), "prints something else"),
    (block("console", "$ echo one; false\n..."), "ends with status 1"),
    (block("console", "one"), "must start with"),
    (block("c", "int main() {}"), "no command of the page runs this"),
    (block("c", "int main() { return 3; }") + block("sh", "cc page.c -o page\n./page"), "status 3"),
    (block("ptx", ".version 9.0"), "no command of the page runs this"),
    (block("python", "x", "run by make test"), "only an sh block"),
    (block("sh", "true", "run by test/python/test_nothing.py"), "is neither a test nor"),
    (block("sh", "true", "run by make nothing"), "is neither a test nor"),
    (block("sh", "make nothing", "run by make test"), "lacks 'nothing'"),
    (block("sh", "cargo build", "run by test/python/test_wheel.py"), "lacks 'cargo'"),
    (block("sh", "truchet layout 4:1 --svg picture.svg") + "![](picture.svg)", "differs from"),
]


@pytest.mark.parametrize(("text", "message"), BROKEN, ids=range(len(BROKEN)))
def test_a_broken_page_fails(text, message, tmp_path):
    with pytest.raises(PageError, match=message):
        run_text(text, tmp_path)
