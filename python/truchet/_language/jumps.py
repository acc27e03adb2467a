"""Restates a loop's `break` and `continue` as branches and flags, which the device can have.

    if c:                   if c:
        break                   broke = skipping = True
    rest()                  else:
                                rest()

Where the jump lies deeper, the rest goes under `if not skipping`.
"""

import ast
from collections.abc import Iterator, Sequence

from truchet._language.names import Cleanup

FLOW = "@flow"
"""The name of the module `flow` in a rewritten function. No author can write it."""

_Jump = ast.Break | ast.Continue


def _blocks(node: ast.stmt) -> Iterator[list[ast.stmt]]:
    """Those of a statement from which a jump belongs to the loop round it."""
    if isinstance(node, ast.For | ast.AsyncFor | ast.While):
        yield node.orelse
    elif isinstance(node, ast.If):
        yield from (node.body, node.orelse)
    elif isinstance(node, ast.With | ast.AsyncWith):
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


def _check(name: str, flags: Sequence[str], origin: ast.stmt) -> ast.stmt:
    function = ast.Attribute(ast.Name(FLOW, ast.Load()), name, ast.Load())
    arguments: list[ast.expr] = [ast.Name(flag, ast.Load()) for flag in flags]
    return _placed(ast.Expr(ast.Call(function, arguments, [])), origin)


def _copy_flags(targets: Sequence[str], sources: Sequence[str], origin: ast.stmt) -> list[ast.stmt]:
    return [
        _placed(ast.Assign([ast.Name(target, ast.Store())], ast.Name(source, ast.Load())), origin)
        for target, source in zip(targets, sources, strict=True)
    ]


def _let_finally_override(node: ast.Try | ast.TryStar, flags: list[str]) -> ast.stmt:
    """A jump in `finally` takes the place of one that is under way. Gives what precedes the try."""
    place = f"{node.lineno}_{node.col_offset}"
    saved, abrupt = [f"{flag}_{place}" for flag in flags], f"@abrupt{place}"
    if node.handlers:
        node.body = [_placed(type(node)(node.body, node.handlers, node.orelse, []), node)]
    node.body.append(set_flags([abrupt], False, node))
    node.handlers, node.orelse = [], []
    node.finalbody = [
        *_copy_flags(saved, flags, node),
        set_flags(flags, False, node),
        *node.finalbody,
        _check("check_finally", [abrupt, flags[0]], node),
        *unless(flags[0], _copy_flags(flags, saved, node), node),
    ]
    return set_flags([abrupt], True, node)


def _cancel_on_error(node: ast.stmt, flags: list[str]) -> ast.stmt:
    """An exception from `finally` or `__exit__` ends a jump that is under way."""
    handler = ast.ExceptHandler(None, None, [set_flags(flags, False, node), ast.Raise()])
    return _placed(Cleanup([node], [handler], [], []), node)


def _restate(body: list[ast.stmt], skipping: str, broke: str) -> list[ast.stmt]:
    first = next((i for i, node in enumerate(body) if any(_jumps([node]))), None)
    if first is None:
        return body
    node, rest = body[first], body[first + 1 :]
    if isinstance(node, _Jump):
        flags = [skipping, broke] if isinstance(node, ast.Break) else [skipping]
        return [*body[:first], set_flags(flags, True, node)]
    leaves_with = False
    if isinstance(node, ast.If) and any(map(_always_jumps, _blocks(node))):
        # The rest then sees the names, and holds the stages, of the arm that goes on.
        jumping, other = node.body, node.orelse
        if not _always_jumps(jumping):
            jumping, other = other, jumping
        other.extend(rest)
        leaves_with = bool(rest) and not any(isinstance(it, _Jump) for it in jumping)
        rest = []
    if isinstance(node, ast.With) and len(node.items) > 1:
        node.body = [_placed(ast.With(node.items[1:], node.body), node)]
        del node.items[1:]
    overrides = isinstance(node, ast.Try | ast.TryStar) and any(_jumps(node.finalbody))
    if isinstance(node, ast.Try | ast.TryStar) and any(_jumps(node.body)):
        node.orelse = unless(skipping, node.orelse, node)
    for block in _blocks(node):
        block[:] = _restate(block, skipping, broke)
    before = body[:first]
    if leaves_with:
        jumping.append(_check("check_jumped", [skipping], node))
    if overrides and isinstance(node, ast.Try | ast.TryStar):
        before.append(_let_finally_override(node, [skipping, broke]))
    if isinstance(node, ast.With | ast.AsyncWith) or getattr(node, "finalbody", None):
        node = _cancel_on_error(node, [skipping, broke])
    return [*before, node, *unless(skipping, _restate(rest, skipping, broke), node)]


def remove(loop: ast.For | ast.While, site: int) -> str | None:
    """Changes the loop's body. If it can break, gives the flag that says that a trip has."""
    found = list(_jumps(loop.body))
    if not found:
        return None
    skipping, broke = f"@skipping{site}", f"@broke{site}"
    loop.body = [set_flags([skipping, broke], False, loop), *_restate(loop.body, skipping, broke)]
    return broke if any(isinstance(jump, ast.Break) for jump in found) else None
