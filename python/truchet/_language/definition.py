"""Finds the syntax tree of a function."""

import ast
import functools
import linecache
import os
import re
from collections.abc import Iterator
from types import CodeType, FunctionType

from truchet._language import names
from truchet._language.source import IMPORTED_AT, Refusal

_PRIVATE_NAME = re.compile(r"\b__\w+\b(?<!__)")


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _first_line(node: ast.AST) -> int:
    return getattr((getattr(node, "decorator_list", None) or [node])[0], "lineno", 0)


def _definitions(node: ast.AST, line: int, owner: str = "") -> Iterator[tuple[names.Function, str]]:
    """The functions that start on a line, outermost first, each with the class that it is in."""
    for child in ast.iter_child_nodes(node):
        first = _first_line(child)
        if first <= line <= getattr(child, "end_lineno", line):
            if first == line and isinstance(child, names.Function):
                yield child, owner
            inner = child.name if isinstance(child, ast.ClassDef) else owner
            yield from _definitions(child, line, inner)


def _defines(node: names.Function, code: CodeType) -> bool:
    if not isinstance(node, ast.Lambda):
        return node.name == code.co_name
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    return code.co_name == "<lambda>" and all(start <= a and b <= end for a, b in _spans(code))


def _spans(code: CodeType) -> list[tuple[tuple[int, int], tuple[int, int]]]:
    return [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and column is not None and end_column
    ]


def _behaviour(code: CodeType) -> tuple[object, ...]:
    """All of a function's code but its place."""
    constants = [_behaviour(it) if isinstance(it, CodeType) else repr(it) for it in code.co_consts]
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    variables = code.co_names, code.co_varnames, code.co_freevars
    return code.co_code, code.co_qualname, constants, counts, variables


def _find_lambda(source: str, code: CodeType) -> tuple[names.Function, str]:
    """Tells the lambdas of a line apart without columns, by what each compiles to."""
    line, beyond = code.co_firstlineno, source.count("\n") + 2
    marked = ast.parse(source)
    for number, (node, _) in enumerate(list(_definitions(marked, line))):
        node.lineno = node.end_lineno = beyond + number
        node.col_offset = node.end_col_offset = 0
    for other in nested_code(compile(marked, code.co_filename, "exec", dont_inherit=True)):
        if other.co_firstlineno >= beyond and _behaviour(other) == _behaviour(code):
            return list(_definitions(ast.parse(source), line))[other.co_firstlineno - beyond]
    raise Refusal("this lambda cannot be told from the others on its line; give it its own line")


def _indentation(line: str) -> int:
    return len(line) - len(line.lstrip())


def _parse_alone(lines: list[str], code: CodeType) -> names.Function | None:
    """Parses only the lines of a `def`, since a kernel calls few of the functions in a file.

    Gives None if they cannot stand alone. Indentation misleads within a string or brackets, but
    what is cut off there does not parse. A private name needs its class.
    """
    first = code.co_firstlineno
    last = max(first, *(line or 0 for _, _, line in code.co_lines()))
    if last > len(lines):
        return None
    depth = _indentation(lines[first - 1])
    for line in lines[last:]:
        if _indentation(line) <= depth and line.lstrip()[:1] not in ("", "#"):
            break
        last += 1
    text = "".join(lines[first - 1 : last])
    if "__" in text and _PRIVATE_NAME.search(text):
        return None
    # Every node keeps its line and its column.
    above = "if True:" * (depth > 0) + "\n" * (first - 1)
    try:
        module = ast.parse(above + text)
    except SyntaxError:
        return None
    node = next(
        (it for it in names.statements(module.body) if isinstance(it, names.Function)), None
    )
    return node if node and _first_line(node) == first and _defines(node, code) else None


class _Statement:
    """Whole lines at the top level of a file, which can be parsed alone."""

    def __init__(self, first: int, last: int, nodes: list[ast.stmt]) -> None:
        self.first, self.last, self.nodes = first, last, nodes

    def take(self, lines: list[str]) -> ast.Module:
        """A tree for the caller to change. Only the first caller is spared the parsing."""
        if nodes := vars(self).pop("nodes", None):
            return ast.Module(nodes, [])
        return ast.parse("\n" * (self.first - 1) + "".join(lines[self.first - 1 : self.last]))


@functools.lru_cache(maxsize=32)
def _statements(source: str) -> list[_Statement]:
    statements: list[_Statement] = []
    for node in ast.parse(source).body:
        first, nodes = _first_line(node), [node]
        if statements and statements[-1].last >= first:
            before = statements.pop()
            first, nodes = before.first, before.nodes + nodes
        statements.append(_Statement(first, node.end_lineno or first, nodes))
    return statements


def _is_stale(function: FunctionType, source: str) -> bool:
    code = function.__code__
    # Only a file that may have changed is compared, since an import hook may have changed the code.
    if not os.path.isfile(code.co_filename) or os.path.getmtime(code.co_filename) < IMPORTED_AT:
        return False
    try:
        module = compile(source, code.co_filename, "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return True
    hooked = any(name.startswith("@") for name in function.__globals__)
    return not hooked and code not in nested_code(module)


def find_definition(function: FunctionType) -> tuple[names.Function, str] | None:
    """A fresh tree, and the name of the class that the function is in, if it has a source.

    The class's name may be left out if the function has no private name to mangle with it.
    """
    code = function.__code__
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename, function.__globals__)
    source, line = "".join(lines), code.co_firstlineno
    if lines and _is_stale(function, source):
        raise Refusal(f"the file has changed since {code.co_name} was defined; import it again")
    if code.co_name != "<lambda>" and (node := _parse_alone(lines, code)):
        return node, ""
    try:
        statements = [it for it in _statements(source) if it.first <= line <= it.last]
    except SyntaxError:
        return None
    for statement in statements:
        found = [it for it in _definitions(statement.take(lines), line) if _defines(it[0], code)]
        if len(found) > 1 and code.co_name == "<lambda>" and not _spans(code):
            return _find_lambda(source, code)
        if found:
            return found[-1]
    return None
