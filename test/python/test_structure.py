"""The rules of docs/architecture.md on which library may use which."""

import re

import pytest
from truchet import kernels

LIBRARIES = [
    "Bundle",
    "Cuda",
    "Emulator",
    "Runtime",
    "Layout",
    "Target",
    "Dialect",
    "Conversion",
    "Compiler",
    "Profile",
    "StandIn",
    "Command",
]
WITHOUT_MLIR = set(LIBRARIES) - {"Dialect", "Conversion", "Compiler"}


def list_sources(root, library):
    folders = root / "lib" / library, root / "include/truchet" / library
    paths = (path for folder in folders for path in folder.rglob("*"))
    return [path for path in paths if path.suffix in (".h", ".cpp", ".td")]


def find_breaches(library, text):
    """The includes in `text` that `library` may not have."""
    above = ["Cuda"] if library == "Emulator" else LIBRARIES[: LIBRARIES.index(library)]
    for header in re.findall(r'^#?\s*include\s*[<"]([^>"]+)', text, re.MULTILINE):
        first, second, *_ = *header.split("/"), ""
        if (
            (first == "truchet" and second not in (*above, library))
            or (first == "mlir" and library in WITHOUT_MLIR)
            or ".." in header
        ):
            yield header


def test_every_folder_has_its_place(root):
    for parent in "lib", "include/truchet":
        assert {path.name for path in (root / parent).iterdir() if path.is_dir()} <= set(LIBRARIES)
    page = (root / "docs/architecture.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE)
    assert [row for row in rows if row in LIBRARIES] == LIBRARIES


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_library_uses_only_those_above_it(root, library):
    sources = list_sources(root, library)
    assert sources
    breaches = [
        (path.name, x) for path in sources for x in find_breaches(library, path.read_text())
    ]
    assert breaches == []


@pytest.mark.parametrize(
    ("library", "header"),
    [
        ("Emulator", "truchet/Layout/Swizzle.h"),
        ("Emulator", "truchet/Bundle/Bundle.h"),
        ("Runtime", "mlir/IR/Value.h"),
        ("Dialect", "truchet/Conversion/Passes.h"),
        ("Dialect", "../Conversion/Emitter.h"),
    ],
)
def test_a_breach_is_found(library, header):
    assert list(find_breaches(library, f'#include "{header}"\n')) == [header]


def test_the_compiler_names_no_kernel(root):
    sources = [path for name in LIBRARIES[5:10] for path in list_sources(root, name)]
    sources += (root / "python/truchet/_language").glob("*.py")
    names = re.compile(rf"\b({'|'.join(kernels.__all__)})\b", re.IGNORECASE)
    assert [path.name for path in sources if names.search(path.read_text())] == []


def test_shipped_kernels_use_only_the_public_language(root):
    package = root / "python/truchet"
    sources = [*(package / "kernels").rglob("*.py"), *(package / "library").rglob("*.py")]
    sources.remove(package / "kernels/__init__.py")  # It only lists the kernels.
    private = re.compile(r"truchet\._|from truchet import _|\btr\._|raw\.ptx")
    assert len(sources) > 20
    assert [path.name for path in sources if private.search(path.read_text())] == []
