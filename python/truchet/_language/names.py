"""Which names a statement reads and assigns."""

import ast
from collections.abc import Iterable, Iterator, Sequence

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_HOLD_NO_DECLARATION = (ast.expr, ast.FunctionDef, ast.AsyncFunctionDef)


def children(node: ast.AST) -> list[ast.AST]:
    """Those that can hold a name. This is several times as quick as `ast.iter_child_nodes`."""
    found: list[ast.AST] = []
    if type(node) is ast.Name or type(node) is ast.Constant:
        return found
    for field in node._fields:
        value = getattr(node, field, None)
        if type(value) is list:
            found += [item for item in value if isinstance(item, ast.AST)]
        elif isinstance(value, ast.AST) and value._fields:
            found.append(value)
    return found


def assigned(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """The names of the enclosing function that these may bind or delete."""
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, ast.comprehension):
            yield from assigned(node.ifs)
        elif not isinstance(node, ast.Lambda):
            for field in ("name", "rest"):
                if isinstance(name := getattr(node, field, None), str):
                    yield name
            yield from assigned(children(node))


def read(nodes: Iterable[ast.AST]) -> set[str]:
    """The names of enclosing scopes that these read, now or when a function in them is called."""
    names = set()
    for node in nodes:
        if isinstance(node, ast.Name):
            names |= {node.id} if not isinstance(node.ctx, ast.Store) else set()
        elif isinstance(node, Function):
            names |= read([node.args, *getattr(node, "decorator_list", ())]) | free(node)
        elif isinstance(node, _COMPREHENSIONS):
            own = set(assigned(generator.target for generator in node.generators))
            names |= read(children(node)) - own | read([node.generators[0].iter])
        else:
            if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                names.add(node.target.id)
            names |= read(children(node))
    return names


def body_of(function: Function) -> Sequence[ast.AST]:
    return [function.body] if isinstance(function, ast.Lambda) else function.body


def free(function: Function) -> set[str]:
    body = body_of(function)
    own = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    outer = declared(body, ast.Nonlocal) | declared(body, ast.Global)
    return read(body) - (own | set(assigned(body))) | outer


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """These nodes and all below them, but for the insides of functions."""
    for node in nodes:
        yield node
        if not isinstance(node, Function):
            yield from in_scope(children(node))


def declared(body: Iterable[ast.AST], kind: type[ast.Global] | type[ast.Nonlocal]) -> set[str]:
    names: set[str] = set()
    for node in body:
        if isinstance(node, ast.Global | ast.Nonlocal) and isinstance(node, kind):
            names.update(node.names)
        elif not isinstance(node, _HOLD_NO_DECLARATION):
            names |= declared(children(node), kind)
    return names


def exposed(body: Iterable[ast.AST], bound: set[str]) -> set[str]:
    """The names that may be read before they are assigned. Adds to `bound` what is assigned."""
    names: set[str] = set()
    for node in body:
        if isinstance(node, ast.If):
            yes, no = set(bound), set(bound)
            names |= exposed([node.test, *node.body], yes) | exposed([node.test, *node.orelse], no)
            bound |= yes & no
        elif isinstance(node, ast.For | ast.While):
            head = [node.iter, node.target] if isinstance(node, ast.For) else [node.test]
            names |= exposed([*head, *node.body], set(bound)) | exposed(node.orelse, set(bound))
        elif isinstance(node, ast.With):
            names |= exposed([*node.items, *node.body], bound)
        elif not (isinstance(node, ast.AnnAssign) and node.value is None):
            names |= read([node]) - bound
            if not isinstance(node, ast.Try | ast.TryStar | ast.Match | ast.Delete):
                walrus = (n.target for n in in_scope([node]) if isinstance(n, ast.NamedExpr))
                bound |= set(assigned([node])) - set(assigned(walrus))
    return names
