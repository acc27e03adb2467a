"""Which names a statement reads and assigns."""

import ast
import functools
from collections.abc import Container, Iterable, Iterator, Sequence

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_OPERATORS = (ast.expr_context, ast.boolop, ast.operator, ast.unaryop, ast.cmpop)
LEAVES = {ast.Name, ast.Constant, *(kind for base in _OPERATORS for kind in base.__subclasses__())}
_OPAQUE = {*LEAVES, ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda}
_HIDE_BINDINGS = {*_OPAQUE, ast.ClassDef, ast.comprehension}
_HIDE_READS = {*_OPAQUE, *_COMPREHENSIONS}
_MAY_NOT_BIND = (ast.Try, ast.TryStar, ast.Match, ast.Delete, ast.AsyncFor, ast.AsyncWith)


def children(node: ast.AST) -> list[ast.AST]:
    """Those that can hold a name. This is several times as quick as `ast.iter_child_nodes`."""
    if type(node) in LEAVES:
        return []
    if type(node) is ast.Attribute:
        return [node.value]
    if type(node) is ast.Call:
        return [node.func, *node.args, *node.keywords]
    if type(node) is ast.BinOp:
        return [node.left, node.right]
    found: list[ast.AST] = []
    for field in node._fields:
        value = getattr(node, field, None)
        if type(value) is list:
            found += [item for item in value if isinstance(item, ast.AST)]
        elif isinstance(value, ast.AST) and value._fields:
            found.append(value)
    return found


def _walk(nodes: Iterable[ast.AST], stops: Container[type]) -> list[ast.AST]:
    """These nodes and all below them, in the order of the source, but nothing within `stops`."""
    found, stack = [], list(nodes)[::-1]
    while stack:
        found.append(node := stack.pop())
        if type(node) not in stops:
            stack += children(node)[::-1]
    return found


def assigned(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """The names of the enclosing function that these may bind or delete."""
    for node in _walk(nodes, _HIDE_BINDINGS):
        if type(node) is ast.Name:
            if type(node.ctx) is not ast.Load:
                yield node.id
        elif isinstance(node, ast.expr):
            continue
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, ast.comprehension):
            yield from assigned(node.ifs)
        elif isinstance(name := getattr(node, "name", getattr(node, "rest", None)), str):
            yield name


def read(nodes: Iterable[ast.AST]) -> set[str]:
    """The names of enclosing scopes that these read, now or when a function in them is called."""
    names = set()
    for node in _walk(nodes, _HIDE_READS):
        if type(node) is ast.Name:
            if type(node.ctx) is not ast.Store:
                names.add(node.id)
        elif type(node) is ast.AugAssign and type(node.target) is ast.Name:
            names.add(node.target.id)
        elif type(node) not in _HIDE_READS:
            continue
        elif isinstance(node, Function):
            names |= read([node.args, *getattr(node, "decorator_list", ())]) | free(node)
        elif isinstance(node, _COMPREHENSIONS):
            own = set(assigned(generator.target for generator in node.generators))
            names |= read(children(node)) - own | read([node.generators[0].iter])
    return names


def read_whole(nodes: Iterable[ast.AST]) -> set[str]:
    """The names that these read otherwise than to take a subscript."""
    found = _walk(nodes, ())
    indexed = {node.value for node in found if type(node) is ast.Subscript}
    loads = (node for node in found if type(node) is ast.Name and type(node.ctx) is ast.Load)
    return {node.id for node in loads if node not in indexed}


def read_at_start(node: ast.stmt) -> set[str]:
    """The names that a statement reads itself, as opposed to the statements within it."""
    if isinstance(node, Function):
        return read([node.args, *node.decorator_list])
    if isinstance(node, ast.Match):
        heads = [part for case in node.cases for part in (case.pattern, case.guard) if part]
        return read([node.subject, *heads])
    if isinstance(node, ast.ClassDef) or not hasattr(node, "body"):
        return read([node])
    return read(part for part in children(node) if isinstance(part, ast.expr | ast.withitem))


def body_of(function: Function) -> Sequence[ast.AST]:
    return [function.body] if isinstance(function, ast.Lambda) else function.body


def free(function: Function) -> set[str]:
    body = body_of(function)
    own = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    outer = declared(body, ast.Nonlocal) | declared(body, ast.Global)
    return read(body) - (own | set(assigned(body))) | outer


def in_scope(nodes: Iterable[ast.AST]) -> list[ast.AST]:
    """These nodes and all below them, but for the insides of functions."""
    return _walk(nodes, _OPAQUE)


def statements(body: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """These and the statements within them, but for those of functions."""
    for node in body:
        yield node
        if not isinstance(node, Function | ast.expr):
            for field in ("body", "orelse", "finalbody", "handlers", "cases"):
                if block := getattr(node, field, None):
                    yield from statements(block)


def declared(body: Iterable[ast.AST], kind: type[ast.Global] | type[ast.Nonlocal]) -> set[str]:
    nodes = (node for node in statements(body) if isinstance(node, ast.Global | ast.Nonlocal))
    return {name for node in nodes if isinstance(node, kind) for name in node.names}


class Cleanup(ast.Try):
    """A `try` of the language's own, whose handler raises the exception again."""


def exposed(body: Iterable[ast.AST], bound: set[str], swallowing: bool = False) -> set[str]:
    """The names that may be read before they are assigned. Adds to `bound` what is assigned.

    With `swallowing`, the body of a `with` may stop anywhere.
    """
    within = functools.partial(exposed, swallowing=swallowing)
    names: set[str] = set()
    for node in body:
        if isinstance(node, ast.If):
            yes, no = set(bound), set(bound)
            names |= within([node.test, *node.body], yes) | within([node.test, *node.orelse], no)
            bound |= yes & no
        elif isinstance(node, ast.For | ast.While):
            head = [node.iter, node.target] if isinstance(node, ast.For) else [node.test]
            names |= within([*head, *node.body], set(bound)) | within(node.orelse, set(bound))
        elif isinstance(node, ast.With):
            names |= within(node.items, bound)
            names |= within(node.body, set(bound) if swallowing else bound)
        elif isinstance(node, Cleanup):
            names |= within(node.body, bound)
        elif not (isinstance(node, ast.AnnAssign) and node.value is None):
            names |= read([node]) - bound
            if not isinstance(node, _MAY_NOT_BIND):
                walrus = (n.target for n in in_scope([node]) if isinstance(n, ast.NamedExpr))
                bound |= set(assigned([node])) - set(assigned(walrus))
    return names
