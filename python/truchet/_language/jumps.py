"""Restates a loop's `break` and `continue` as branches and flags, which the device can have.

    if c:                   if c:
        break                   broke = skipping = True
    rest()                  else:
                                rest()

Where the jump lies deeper, the rest goes under `if not skipping`.
"""

import ast
from collections.abc import Iterator, Sequence

_Jump = ast.Break | ast.Continue


def _blocks(node: ast.stmt) -> Iterator[list[ast.stmt]]:
    """Those of a statement from which a jump belongs to the loop round it."""
    if isinstance(node, ast.For | ast.While):
        yield node.orelse
    elif isinstance(node, ast.If):
        yield from (node.body, node.orelse)
    elif isinstance(node, ast.With):
        yield node.body
    elif isinstance(node, ast.Match):
        yield from (case.body for case in node.cases)
    elif isinstance(node, ast.Try | ast.TryStar):
        yield from (node.body, node.orelse, node.finalbody)
        yield from (handler.body for handler in node.handlers)


def _jumps(body: Sequence[ast.stmt]) -> Iterator[_Jump]:
    for node in body:
        if isinstance(node, _Jump):
            yield node
        for block in _blocks(node):
            yield from _jumps(block)


def _always_jumps(body: Sequence[ast.stmt]) -> bool:
    return any(
        isinstance(node, _Jump)
        or (isinstance(node, ast.If | ast.With) and all(map(_always_jumps, _blocks(node))))
        for node in body
    )


def _placed(node: ast.stmt, origin: ast.stmt) -> ast.stmt:
    """A new statement takes up no room, at the start of the one that gave rise to it."""
    node.lineno = node.end_lineno = origin.lineno
    node.col_offset = node.end_col_offset = origin.col_offset
    return ast.fix_missing_locations(node)


def set_flags(flags: Sequence[str], value: bool, origin: ast.stmt) -> ast.stmt:
    targets: list[ast.expr] = [ast.Name(flag, ast.Store()) for flag in flags]
    return _placed(ast.Assign(targets, ast.Constant(value)), origin)


def is_clear(flag: str) -> ast.expr:
    return ast.UnaryOp(ast.Not(), ast.Name(flag, ast.Load()))


def unless(flag: str, body: list[ast.stmt], origin: ast.stmt) -> list[ast.stmt]:
    return [_placed(ast.If(is_clear(flag), body, []), origin)] if body else []


def _restate(body: list[ast.stmt], skipping: str, broke: str) -> list[ast.stmt]:
    first = next((i for i, node in enumerate(body) if any(_jumps([node]))), None)
    if first is None:
        return body
    node, rest = body[first], body[first + 1 :]
    if isinstance(node, _Jump):
        flags = [skipping, broke] if isinstance(node, ast.Break) else [skipping]
        return [*body[:first], set_flags(flags, True, node)]
    if isinstance(node, ast.If) and any(map(_always_jumps, _blocks(node))):
        # The rest then sees the names, and holds the stages, of the arm that goes on.
        (node.orelse if _always_jumps(node.body) else node.body).extend(rest)
        rest = []
    if isinstance(node, ast.Try | ast.TryStar) and any(_jumps(node.body)):
        node.orelse = unless(skipping, node.orelse, node)
    for block in _blocks(node):
        block[:] = _restate(block, skipping, broke)
    return [*body[: first + 1], *unless(skipping, _restate(rest, skipping, broke), node)]


def remove(loop: ast.For | ast.While, site: int) -> str | None:
    """Changes the loop's body. If it can break, gives the flag that says that a trip has."""
    found = list(_jumps(loop.body))
    if not found:
        return None
    skipping, broke = f"@skipping{site}", f"@broke{site}"
    loop.body = [set_flags([skipping, broke], False, loop), *_restate(loop.body, skipping, broke)]
    return broke if any(isinstance(jump, ast.Break) for jump in found) else None
