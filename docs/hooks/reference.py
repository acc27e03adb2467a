"""Fills in the references, where a page says `<!-- generate KIND NAME -->`.

The kinds are `module`, for a Python module, and `dialect`, `interfaces` and `passes`, for a
TableGen file. What lacks its documentation is a warning, and so fails the build.
"""

import importlib
import inspect
import logging
import re
import shutil
import subprocess
import types
from pathlib import Path

log = logging.getLogger("mkdocs.hooks.reference")

GENERATORS = {
    "dialect": ["-gen-dialect-doc", "-dialect=truchet"],
    "interfaces": ["-gen-op-interface-docs"],
    "passes": ["-gen-pass-doc"],
}
# Their classes are made by their functions, so the constructors are not public.
FACTORIES = ("truchet", "truchet.raw")
# The functions of these run in kernels, and are shown with their types.
TYPED = ("truchet._language", "truchet.raw", "truchet.layout", "truchet.library")
WIDTH = 90


def describe_tablegen(kind, source, include):
    tool = Path(shutil.which("mlir-tblgen-22") or "mlir-tblgen").resolve()
    command = [tool, *GENERATORS[kind], f"-I{include}", f"-I{tool.parents[1]}/include", source]
    text = subprocess.check_output(command, cwd=include, text=True)
    for name in re.findall(r"^### `-([\w-]+)`\n+(?!\n|_\w)", text, re.MULTILINE):
        log.warning(f"the pass {name} has no summary")
    # The page has its own title and contents.
    text = re.sub(r"^(# .*|\[TOC\])\n| \(::truchet::\w+\)$", "", text, flags=re.MULTILINE)
    return text.replace("\n#", "\n##") if kind == "interfaces" else text


def is_native(item):
    return type(getattr(item, "fget", item)).__module__ == "nanobind" and not inspect.isclass(item)


def get_docstring(item):
    """What the author wrote, without what Python and nanobind make up."""
    text = inspect.cleandoc(item.__doc__ or "") if inspect.isclass(item) else inspect.getdoc(item)
    if is_native(item):
        overloads = getattr(item, "fget", item).__nb_signature__
        return " ".join(doc for _, doc, *_ in overloads if doc)
    if inspect.isclass(item) and text.startswith(f"{item.__name__}("):
        return ""
    return text or ""


def to_markdown(docstring):
    """Fences the doctests, and makes lists of sections such as `Args:`."""

    def as_list(match):
        return f"{match[1]}\n\n" + re.sub(r"(?m)^    (\*{0,2}\w+):", r"- `\1`:", match[2])

    text = re.sub(r"(?m)^(>>> .*\n?(?:.+\n?)*)", r"```pycon\n\1\n```\n", docstring)
    return re.sub(r"(?m)^(\w+:)\n((?:    .*\n?)+)", as_list, text)


class Verbatim(str):
    """A postponed annotation, which a signature then shows without quotes."""

    __repr__ = str.__str__


def shorten(text):
    """Leaves out the modules of types, which are mostly private."""
    text = re.sub(r"<class '([\w.]+)'>", r"\1", text).replace("~", "")
    return re.sub(r"\b(truchet|collections|contextlib|typing)(\.\w+)*\.", "", text)


def get_typed_signature(name, function):
    def unquote(annotation):
        return Verbatim(annotation) if isinstance(annotation, str) else annotation

    signature = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=unquote(parameter.annotation))
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    typed = inspect.Signature(parameters, return_annotation=unquote(signature.return_annotation))
    text = name + shorten(str(typed))
    if len(text) <= WIDTH:
        return text
    listed, _, result = text.removeprefix(f"{name}(").rpartition(") -> ")
    lines = re.sub(r", (?=\*|/|\w+:)", ",\n    ", listed)
    return f"{name}(\n    {lines},\n) -> {result}"


def get_signatures(name, item):
    if inspect.isfunction(item) and item.__module__.startswith(TYPED):
        return get_typed_signature(name, item)
    if is_native(item):
        lines = [line.removeprefix("def ") for line, *_ in item.__nb_signature__]
        lines = [name + line[line.index("(") :] for line in lines]
    else:
        signature = inspect.signature(item)
        parameters = [
            parameter.replace(annotation=parameter.empty)
            for parameter in signature.parameters.values()
            if not parameter.name.startswith("_")
        ]
        lines = [name + str(inspect.Signature(parameters))]
    text = re.sub(r"<(?:function|class) '?([\w.]+)[^>]*>", r"\1", "\n".join(lines))
    text = re.sub(r"(?<=\()self(, /)?(, )?|\b(truchet\.layout|collections\.abc)\.", "", text)
    return re.sub(r"(.{60,90},) (?=.{10})", r"\1\n    ", text) if len(lines) == 1 else text


def get_members(cls):
    """The public methods and properties, with those that it inherits from Truchet's classes."""
    own = [base for base in cls.__mro__ if base.__module__.split(".")[0] != "builtins"]
    names = {name for base in own for name in vars(base) if not name.startswith("_")}
    members = {name: getattr(cls, name) for name in sorted(names)}
    return {
        name: item
        for name, item in members.items()
        if inspect.isfunction(item) or isinstance(item, property) or is_native(item)
    }


def describe(level, path, item, shows_call):
    docstring = get_docstring(item)
    if not docstring:
        log.warning(f"{path} has no docstring")
    text = f"{'#' * level} `{path}`\n\n"
    if shows_call:
        called = item.__init__ if is_native(getattr(item, "__init__", None)) else item
        text += f"```python\n{get_signatures(path.rpartition('.')[2], called)}\n```\n\n"
    return text + to_markdown(docstring) + "\n\n"


def describe_module(name):
    module = importlib.import_module(name)
    text = describe(2, name, module, shows_call=False)
    for public in sorted(module.__all__, key=str.lower):
        path, item = f"{name}.{public}", getattr(module, public)
        if inspect.isclass(item):
            text += describe(3, path, item, shows_call=name not in FACTORIES)
            for member, value in get_members(item).items():
                text += describe(4, f"{path}.{member}", value, not isinstance(value, property))
        elif isinstance(item, types.UnionType):
            text += f"### `{path}`\n\n```python\n{public} = {shorten(str(item))}\n```\n\n"
        elif not inspect.ismodule(item):
            text += describe(3, path, item, shows_call=callable(item))
    return text


def on_page_markdown(markdown, config, **_):
    def generate(match):
        if match[1] == "module":
            return describe_module(match[2])
        return describe_tablegen(match[1], match[2], Path(config.docs_dir).parent / "include")

    return re.sub(r"^<!-- generate (\w+) (\S+) -->$", generate, markdown, flags=re.MULTILINE)
