"""The Python half of the `truchet` command, which starts it for .py input and shipped kernels.

Its words are the descriptor to reply on, then `list ARCH`, or
`trace PATH NAME ARCH required|preferred (-D NAME=VALUE | --arg NAME=SPEC)...`.
"""

import _thread
import ast
import importlib
import os
import select
import sys
import types
from typing import NoReturn

from truchet._advice import suggest
from truchet._errors import CompileError
from truchet._kernel import Kernel

_COMPILE_ERROR = 1
_USAGE_ERROR = 2


class _UsageError(Exception):
    pass


def _get_shipped_names() -> list[str]:
    return list(vars(importlib.import_module("truchet.kernels"))["__all__"])


def _get_shipped(name: str) -> Kernel:
    names = _get_shipped_names()
    if name not in names:
        advice = suggest(name, names)
        raise _UsageError(f"'{name}' is neither a file nor a shipped kernel; {advice}")
    kernel: Kernel = getattr(sys.modules["truchet.kernels"], name)
    return kernel


def _list(arch: str) -> list[bytes]:
    kernels = {name: _get_shipped(name) for name in _get_shipped_names()}
    width = max(map(len, kernels))
    lines = []
    for name, kernel in kernels.items():
        if not arch or kernel._find_target(arch):
            summary = (kernel.function.__doc__ or "").strip().partition("\n")[0]
            targets = ",".join(kernel.targets) or "any"
            lines.append(f"{name:{width}}  {targets:8}  {summary}\n")
    return [os.fsencode(arch), b"", "".join(lines).encode()]


def _load_file(path: str, name: str) -> Kernel:
    """Runs a file as a module, which may import its neighbours, and picks a kernel from it."""
    stem = os.path.splitext(os.path.basename(path))[0]
    module = types.ModuleType(f"_{stem}_kernels" if stem in sys.modules else stem)
    module.__file__ = path
    sys.modules[module.__name__] = module
    sys.argv = [path]
    sys.path.append(os.path.dirname(os.path.abspath(path)))
    with open(path, "rb") as file:
        source = file.read()
    exec(compile(source, path, "exec"), vars(module))

    found = {key: value for key, value in vars(module).items() if isinstance(value, Kernel)}
    if name:
        if name not in found:
            raise _UsageError(f"'{path}' has no kernel '{name}'; {suggest(name, found)}")
        return found[name]
    own = {key: k for key, k in found.items() if k.function.__module__ == module.__name__} or found
    if not own:
        raise _UsageError(f"'{path}' has no kernel; mark a function with @truchet.kernel")
    if len(set(own.values())) > 1:
        raise _UsageError(
            f"'{path}' has several kernels ({', '.join(own)}); "
            f"name one as in {path}:{next(iter(own))}"
        )
    return next(iter(own.values()))


def _parse_constant(text: str) -> object:
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text
    return tuple(value) if isinstance(value, list) else value


def _parse_options(kernel: Kernel, words: list[str]) -> dict[str, object]:
    keywords: dict[str, object] = {}
    flags = dict.fromkeys(kernel._arguments, "--arg") | dict.fromkeys(kernel._constants, "-D")
    for flag, assignment in zip(words[::2], words[1::2], strict=True):
        name, equals, text = assignment.partition("=")
        kind = "compile-time" if flag == "-D" else "run-time"
        if not equals:
            raise _UsageError(f"-D needs NAME=VALUE, not '{assignment}'")
        if flags.get(name) != flag:
            advice = suggest(name, (known for known in flags if flags[known] == flag))
            if name in flags:
                advice = f"set it with {flags[name]}"
            raise _refuse_usage(
                kernel, f"'{kernel.name}' has no {kind} parameter '{name}'; {advice}"
            )
        keywords[name] = _parse_constant(text) if flag == "-D" else text

    for name, parameter in (kernel._arguments | kernel._constants).items():
        if parameter.default is parameter.empty and name not in keywords | kernel.example:
            option = f"-D {name}=VALUE" if flags[name] == "-D" else f"--arg {name}=f32[256,64]"
            raise _refuse_usage(
                kernel, f"'{kernel.name}' needs a value for '{name}', as in {option}"
            )
    return keywords


def _refuse_usage(kernel: Kernel, message: str) -> _UsageError:
    return _UsageError(message, kernel._location)


def _trace(path: str, name: str, arch: str, need: str, *words: str) -> list[bytes]:
    kernel = _load_file(path, name) if path else _get_shipped(name)
    keywords = _parse_options(kernel, list(words))
    target = kernel._find_target(arch)
    if target is None and need == "required":
        raise kernel._refuse(
            f"'{kernel.name}' is written for {', '.join(kernel.targets)}, not {arch}"
        )
    target = target or kernel.targets[0]
    try:
        arguments, constants = kernel._bind((), keywords, with_examples=True)
        _, specs = kernel._specify(arguments, constants)
        kernel._check_ranks(specs, constants)
    except (TypeError, ValueError) as error:
        raise _refuse_usage(kernel, str(error)) from None

    examples = [
        os.fsencode(f"{key}={_spell(kernel.example.get(key, parameter.default))}")
        for key, parameter in kernel._arguments.items()
        if key not in keywords
    ]
    return [target.encode(), *examples, b"", kernel._trace(specs, constants, target)]


def _spell(value: object) -> str:
    return str(int(value) if isinstance(value, bool) else value)


def _locate(error: BaseException) -> str:
    """The innermost place outside Truchet and the standard library that an exception passed."""
    import traceback

    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}:{error.lineno or 1}:{error.offset or 1}"
    libraries = (os.path.dirname(__file__) + os.sep, os.path.dirname(os.__file__) + os.sep, "<")
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(libraries) and "site-packages" not in frame.filename:
            return f"{frame.filename}:{frame.lineno}:{(frame.colno or 0) + 1}"
    return "truchet"


def _exit(status: int, message: str = "") -> NoReturn:
    sys.stdout.flush()
    if message:
        print(message.rstrip("\n"), file=sys.stderr)
    sys.stderr.flush()
    # The command is waiting, and nothing here needs the interpreter's slow shutdown.
    os._exit(status)


def _end_with_command(channel: int) -> NoReturn:
    """A signal that ends the command alone closes the other end of the reply's pipe."""
    closing = select.poll()
    closing.register(channel, select.POLLERR)
    closing.poll()
    os._exit(_COMPILE_ERROR)


def main(words: list[str]) -> NoReturn:
    channel, action, *rest = words
    os.set_inheritable(int(channel), False)
    _thread.start_new_thread(_end_with_command, (int(channel),))
    # What a kernel's file prints must not end up in the command's output.
    os.dup2(2, 1)
    try:
        reply = _list(*rest) if action == "list" else _trace(*rest)
    except _UsageError as error:
        message, location, *_ = (*error.args, "truchet")
        _exit(_USAGE_ERROR, f"{location}: error: {message}")
    except CompileError as error:
        _exit(_COMPILE_ERROR, str(error))
    except KeyboardInterrupt:
        _exit(_COMPILE_ERROR)
    except SyntaxError as error:
        _exit(_COMPILE_ERROR, f"{_locate(error)}: error: {error.msg}")
    except BaseException as error:
        _exit(_COMPILE_ERROR, f"{_locate(error)}: error: {type(error).__name__}: {error}")
    with open(int(channel), "wb", closefd=False) as pipe:
        pipe.write(b"\0".join(reply))
    _exit(0)
