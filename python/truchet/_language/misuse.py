"""Says in the language's words what Python, or a library of the host, has against its objects."""

import inspect
import re
from typing import Any

import truchet
from truchet._advice import find_close, suggest, translate
from truchet._language.context import Value
from truchet._language.rings import Ring, Stage
from truchet._language.source import Refusal
from truchet._language.values import Numeric, Tile, TileMethods
from truchet._language.views import Tensor, Tiled, TileSpec

_CLASSES = {it.__name__: it for it in (Numeric, TileMethods, Tensor, TileSpec, Ring, Stage)}
_ELEMENTWISE = (
    *("abs", "clamp", "cos", "erf", "exp", "exp2", "floor"),
    *("log", "log2", "round", "rsqrt", "sin", "sqrt", "tanh"),
)
_HOST_LIBRARIES = ("math", "numpy", "torch", "triton")


def find_host_library(function: object) -> str | None:
    """The name of the library that a function is from, if that knows nothing of the device."""
    module = getattr(function, "__module__", None) or type(function).__module__
    library = str(module).partition(".")[0]
    return library if library in _HOST_LIBRARIES else None


def call_on_host(function: Any, library: str, /, *arguments: Any, **keywords: Any) -> Any:
    for argument in (*arguments, *keywords.values()):
        if isinstance(argument, Value):
            name = getattr(function, "__name__", "function")
            is_ours = name in (*_ELEMENTWISE, "where", "cdiv", "load")
            advice = f"write tr.{name}" if is_ours else translate(name)
            raise Refusal(
                f"{library}'s {name} runs at compile time, so it cannot take {argument!r}; "
                + (advice or "use a tile's operators and methods, and the functions of truchet")
            )
    return function(*arguments, **keywords)


def retell(error: Exception) -> str | None:
    """A better message than the exception's own, if it is about the language."""
    if isinstance(error, AttributeError) and error.name and not isinstance(error, Refusal):
        if error.obj is truchet:
            return str(error)
        if isinstance(error.obj, Value | Tiled):
            advice = _advise(error.obj, error.name)
            return f"{error.obj!r} has no attribute '{error.name}'; {advice}"
    if isinstance(error, TypeError):
        return _retell_operator(str(error)) or _retell_call(str(error))
    return None


def _advise(thing: object, name: str) -> str:
    if isinstance(thing, Ring) and name in thing._buffers:
        return f"a field is reached through a stage: `with ring.produce() as stage: stage.{name}`"
    if isinstance(thing, Numeric) and name in _ELEMENTWISE:
        return f"write tr.{name}(x)"
    if isinstance(thing, Tensor) and name in ("grid", "tile"):
        return "cut it into tiles first, with x = x.tiled(rows, columns)"
    if isinstance(thing, Tensor) and (hasattr(Tile, name) or name in (*_ELEMENTWISE, "load")):
        return "read it into a tile first, with tr.load"
    if isinstance(thing, Tiled) and (hasattr(Tensor, name) or hasattr(Tile, name)):
        return "pick one tile first, as in x[i, j]"
    if hasattr(Tile, name):
        return "only a tile has that"
    return translate(name) or suggest(name, [it for it in dir(thing) if not it.startswith("_")])


def _retell_operator(text: str) -> str | None:
    if found := re.match(r"(\w+)\(\): incompatible function arg.*RunTimeLayout", text, re.DOTALL):
        return (
            f"{found[1]} takes only static layouts; compose a view with the run-time one, and "
            "divide that with .tiled or .reshape"
        )
    if re.match(r"'(method|function)' object does not support the context manager", text):
        return "`with` needs a call, as in `with ring.consume() as stage:`; add the parentheses"
    found = re.match(r"unsupported operand type\(s\) for (.+): '(.+)' and '(.+)'", text)
    if not found:
        return None
    symbol, *operands = found.groups()
    if symbol.startswith("@") and {"Tensor", "Tile", "Accumulator"} & set(operands):
        return "the language has no @; multiply with tr.mma(a, b, acc)"
    if {"Tensor", "Tiled"} & set(operands):
        return (
            f"a view of memory has no {symbol}; take a part of it by a slice, as in x[i : i + 64], "
            "and read that with tr.load"
        )
    return None


def _find_function(qualified: str) -> tuple[str, Any] | None:
    """The name that an author calls one of the language's functions by, and the function."""
    owner, _, name = qualified.rpartition(".")
    if owner:
        return (name, getattr(_CLASSES[owner], name)) if owner in _CLASSES else None
    for prefix, module in (("tr", truchet), ("tr.raw", truchet.raw)):
        for public, function in vars(module).items():
            if inspect.isfunction(function) and function.__name__ == name and public[0] != "_":
                return f"{prefix}.{public}", function
    return None


def _retell_call(text: str) -> str | None:
    found = re.match(r"([\w.]+)\(\) ((?:got|takes|missing) .*)", text)
    if not found or not (known := _find_function(found[1])):
        return None
    name, function = known
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    usage = f"call it as {name}{inspect.Signature(parameters)}"
    keyword = re.match(r"got an unexpected keyword argument '(\w+)'", found[2])
    if not keyword:
        return f"{name} {found[2]}; {usage}"
    advice = translate(keyword[1]) or find_close(keyword[1], [it.name for it in parameters])
    if name in ("tr.max", "tr.min") and keyword[1] == "axis":
        advice = f"it is elementwise, and x{name.removeprefix('tr')}(axis) reduces a tile"
    return f"{name} has no parameter '{keyword[1]}'; {advice or usage}"
