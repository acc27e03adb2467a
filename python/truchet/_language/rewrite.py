"""Makes a function's control flow call `flow`, so that it can depend on run-time values.

No body moves into a closure or appears twice, so scopes, tracebacks and compile-time control flow
stay as Python has them. With `x` the one name that the statement assigns,

    if c:                   s = flow.If(c, names)
        x = f(x)            if s.then:
    else:                       x = call(f)(x)
        x = 0               if s.device:
                                x, = s.switch()
                            if s.otherwise:
                                x = 0
                            if s.device:
                                x, = s.close()

`call` rewrites the functions that a kernel calls, when it first calls them.
"""

from __future__ import annotations
import __future__

import ast
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any, TypeVar

from truchet._language import flow, jumps, misuse, names
from truchet._language.context import Value, active, current
from truchet._language.definition import find_definition, nested_code
from truchet._language.functions import maximum, minimum
from truchet._language.schedule import DeviceIterable, device_range
from truchet._language.source import is_authored

# No author can write these names.
_FLOW, _CALL = "@flow", "@call"

_Node = TypeVar("_Node", bound=ast.AST)


def _load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _member(owner: str, name: str) -> ast.Attribute:
    return ast.Attribute(_load(owner), name, ast.Load())


def _invoke(function: ast.expr, *arguments: Any) -> ast.Call:
    nodes = [a if isinstance(a, ast.expr) else ast.Constant(a) for a in arguments]
    return ast.Call(function, nodes, [])


def _flow(name: str, *arguments: Any) -> ast.Call:
    return _invoke(_member(_FLOW, name), *arguments)


def _lambda(body: ast.expr, *parameters: str) -> ast.Lambda:
    return ast.Lambda(
        ast.arguments([], [ast.arg(p) for p in parameters], None, [], [], None, []), body
    )


def _at(node: _Node, origin: ast.stmt | ast.expr) -> _Node:
    """Places the new parts of a node at the start of another.

    Python would place a call on the last line of a method's name, so these take up no room.
    """
    if not hasattr(node, "lineno"):
        if "lineno" in node._attributes:
            line, column = origin.lineno, origin.col_offset
            vars(node).update(
                lineno=line, end_lineno=line, col_offset=column, end_col_offset=column
            )
        for child in names.children(node):
            _at(child, origin)
    return node


class _Rewriter(ast.NodeTransformer):
    """Of one function's body."""

    def __init__(self, function: names.Function, sites: Iterator[int]) -> None:
        self._sites = sites
        self._enclosing: list[str] = []
        """The variables of the statements round the current one."""
        self._hints: dict[ast.AST, str] = {}
        body = names.body_of(function)
        self._globals = names.declared(body, ast.Global)
        self._nonlocals = names.declared(body, ast.Nonlocal)
        # Only loops ask about closures.
        loops = any(isinstance(node, ast.For | ast.While) for node in names.statements(body))
        nested = (n for n in names.in_scope(body if loops else ()) if isinstance(n, names.Function))
        self._closures = [(node.lineno, names.free(node)) for node in nested]

    def visit(self, node: ast.AST) -> Any:
        return node if type(node) in names.LEAVES else super().visit(node)

    def _block(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        return self.generic_visit(ast.Module(list(body), [])).body  # type: ignore[attr-defined,no-any-return]

    def _inside(self, variable: str, body: list[ast.stmt]) -> list[ast.stmt]:
        self._enclosing.append(variable)
        block = self._block(body)
        self._enclosing.pop()
        return block

    def _names(self, node: ast.stmt, parts: Sequence[ast.AST]) -> flow.Names:
        assigned = dict.fromkeys(names.assigned(parts))
        exposed: set[str] = set()
        bound: set[str] = set()
        if not isinstance(node, ast.If):
            exposed = names.exposed(parts, bound) | self._nonlocals
            for line, free in self._closures:
                if not node.lineno <= line <= (node.end_lineno or line):
                    exposed |= free
            if isinstance(node, ast.For):
                exposed -= set(names.assigned([node.target]))
        own = tuple(name for name in assigned if name not in self._globals)
        mentioned = tuple(sorted(names.read(parts) | assigned.keys()))
        replaced = tuple(name for name in own if name in bound - exposed)
        return flow.Names(own, tuple(name for name in own if name in exposed), replaced, mentioned)

    def _start(self, kind: str, *arguments: Any) -> tuple[str, ast.stmt]:
        variable = f"@{next(self._sites)}"
        return variable, ast.Assign([ast.Name(variable, ast.Store())], _flow(kind, *arguments))

    def _rebind(self, variable: str, method: str, assigned: Sequence[str]) -> ast.stmt:
        targets = ast.Tuple([ast.Name(name, ast.Store()) for name in assigned], ast.Store())
        body: list[ast.stmt] = [ast.Assign([targets], _invoke(_member(variable, method)))]
        for name in assigned:
            unbound = ast.Compare(_load(name), [ast.Is()], [_member(_FLOW, "UNBOUND")])
            body.append(ast.If(unbound, [ast.Delete([ast.Name(name, ast.Del())])], []))
        return ast.If(_member(variable, "device"), body, [])

    def _test(self, node: ast.expr) -> ast.expr:
        """An expression that serves only as a condition, so its operands' types need not agree."""
        if not isinstance(node, ast.BoolOp):
            return self.visit(node)  # type: ignore[no-any-return]
        operands = [_at(_flow("truth", self._test(value)), value) for value in node.values]
        return self._short_circuit(node, operands)

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        sets = self._names(node, [*node.body, *node.orelse])
        variable, start = self._start("If", self._test(node.test), tuple(sets))
        yes = self._inside(variable, node.body)
        no = self._inside(variable, node.orelse)
        statements = [
            start,
            ast.If(_member(variable, "then"), yes, []),
            self._rebind(variable, "switch", sets.assigned),
            *([ast.If(_member(variable, "otherwise"), no, [])] if no else []),
            self._rebind(variable, "close", sets.assigned),
        ]
        return [_at(statement, node) for statement in statements]

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        broke = jumps.remove(node, next(self._sites))
        sets = self._names(node, [node.target, *node.body])
        variable, start = self._start("For", self.visit(node.iter), tuple(sets), broke)
        target, body, stop = node.target, node.body, []
        if broke:
            # Python goes on unrolling after a run-time `break`, so each trip has a condition.
            target = ast.Name(f"{variable}item", ast.Store())
            body = [ast.Assign([node.target], _load(target.id)), *body]
            trip = ast.If(_invoke(_member(variable, "makes_trip"), _load(broke)), body, [])
            body = [_at(trip, node)]
            stop = [ast.If(_invoke(_member(variable, "stops"), _load(broke)), [ast.Break()], [])]
        body = [*self._inside(variable, body), *stop]
        close = self._rebind(variable, "close", sets.assigned)
        loop = ast.For(target, _member(variable, "items"), body, [close])
        begin = self._rebind(variable, "begin_trip", sets.assigned)
        return self._finish_loop(node, [start, begin, loop], broke)

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        broke = jumps.remove(node, next(self._sites))
        sets = self._names(node, [*node.body, node.test])
        variable, start = self._start("While", tuple(sets))
        if broke:
            node.test = _at(ast.BoolOp(ast.And(), [jumps.is_clear(broke), node.test]), node.test)
        test = _invoke(_member(variable, "test"), self._test(node.test))
        begin = self._rebind(variable, "begin_trip", sets.assigned)
        body = [begin, *self._inside(variable, node.body)]
        close = self._rebind(variable, "close", sets.assigned)
        return self._finish_loop(node, [start, ast.While(test, body, [close])], broke)

    def _finish_loop(
        self, node: ast.For | ast.While, statements: list[ast.stmt], broke: str | None
    ) -> list[ast.stmt]:
        orelse = node.orelse
        if broke:
            statements = [jumps.set_flags([broke], False, node), *statements]
            orelse = jumps.unless(broke, orelse, node)
        return [*(_at(statement, node) for statement in statements), *self._block(orelse)]

    def _jump(self, keyword: str) -> ast.expr:
        return _flow("jump", keyword, *map(_load, reversed(self._enclosing)))

    def visit_Return(self, node: ast.Return) -> list[ast.stmt]:
        check = _at(ast.Expr(self._jump("return")), node)
        self.generic_visit(node)
        return [check, node] if self._enclosing else [node]

    def visit_Yield(self, node: ast.Yield | ast.YieldFrom) -> ast.expr:
        self.generic_visit(node)
        return _at(ast.BoolOp(ast.Or(), [self._jump("yield"), node]), node)

    visit_YieldFrom = visit_Yield

    def visit_Assert(self, node: ast.Assert) -> ast.expr | ast.stmt:
        message = self.visit(node.msg) if node.msg else ast.Constant(ast.unparse(node.test))
        node.test = _at(_flow("holds", self._test(node.test), _lambda(message)), node)
        node.msg = _at(message, node)
        return node

    def _site(self, *operands: ast.expr) -> flow.Site:
        mentioned = names.read(operands) | set(names.assigned(operands))
        return next(self._sites), tuple(sorted(filter(str.isidentifier, mentioned)))

    def _short_circuit(self, node: ast.BoolOp, operands: list[Any]) -> ast.expr:
        is_and = isinstance(node.op, ast.And)
        result: ast.expr = operands[-1]
        for operand in reversed(operands[:-1]):
            site = self._site(result)
            both = ast.BoolOp(node.op, [_flow("left", operand, site, is_and), result])
            result = _flow("right", both, site, is_and)
        return _at(result, node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return self._short_circuit(node, [self.visit(value) for value in node.values])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if not isinstance(node.op, ast.Not):
            return self.generic_visit(node)
        return _at(_flow("negate", self._test(node.operand)), node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        site = self._site(node.body, node.orelse)
        yes, no = (ast.List([self.visit(path)], ast.Load()) for path in (node.body, node.orelse))
        first = ast.BoolOp(ast.And(), [_flow("then", self._test(node.test), site), yes])
        either = ast.BoolOp(ast.Or(), [_flow("otherwise", first, site), no])
        return _at(_flow("chosen", either, site), node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if len(node.ops) == 1 and isinstance(node.ops[0], ast.In | ast.NotIn):
            found = _flow("contains", node.left, node.comparators[0])
            return _at(found if isinstance(node.ops[0], ast.In) else _flow("negate", found), node)
        if len(node.ops) == 1:
            return node
        steps: list[ast.expr] = [node.left]
        for i, (op, operand) in enumerate(zip(node.ops, node.comparators, strict=True)):
            steps.append(_lambda(operand) if i else operand)
            steps.append(_lambda(ast.Compare(_load("a"), [op], [_load("b")]), "a", "b"))
        return _at(_flow("chain", *steps), node)

    def _hint(self, target: ast.expr, value: ast.expr | None) -> None:
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            for pair in zip(target.elts, value.elts, strict=False):
                self._hint(*pair)
        elif isinstance(value, ast.ListComp):
            self._hint(target, value.elt)
        elif isinstance(value, ast.IfExp):
            self._hint(target, value.body)
            self._hint(target, value.orelse)
        elif isinstance(value, ast.Call) and isinstance(target, ast.Name | ast.Attribute):
            name = target.id if isinstance(target, ast.Name) else target.attr.lstrip("_")
            self._hints[value] = name

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self._hint(node.targets[0], node.value)
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        self._hint(node.target, node.value)
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        node.func = _at(_invoke(_load(_CALL), node.func, self._hints.get(node)), node)
        return node

    def rewrite_body(self, node: names.Function) -> ast.AST:
        if isinstance(node, ast.Lambda):
            node.body = self.visit(node.body)
        else:
            node.body = self._block(node.body)
        return node

    def visit_FunctionDef(self, node: names.Function) -> ast.AST:
        return _Rewriter(node, self._sites).rewrite_body(node)

    visit_Lambda = visit_FunctionDef

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> ast.AST:
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        for member in node.body:
            if isinstance(member, ast.FunctionDef):
                self.visit(member)
        return node


# Compiling

_SITES = itertools.count(1)
_CELLS: dict[str, CellType] = {}
_COMPILED: dict[tuple[str, CodeType], CodeType] = {}
_DONE: dict[int, CodeType] = {}
"""Code that needs no rewriting, by id."""


def _compile(function: FunctionType) -> CodeType:
    """Code without a source is left as it is."""
    code = function.__code__
    found = find_definition(function)
    if not found:
        return code
    node, owner = found
    _Rewriter(node, _SITES).rewrite_body(node)

    # Within a function that has the free variables, and a class that mangles private names alike.
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    module = ast.parse("def outer():\n class Owner: pass")
    outer: Any = module.body[0]
    outer.args.args = [_at(ast.arg(name), node) for name in (*code.co_freevars, *_CELLS)]
    outer.body[0].name = owner or "_" * 9  # A name of underscores mangles nothing.
    outer.body[0].body = [_at(ast.Expr(node), node) if isinstance(node, ast.Lambda) else node]
    if owner and owner not in code.co_freevars:
        outer.body.insert(0, _at(ast.Global([owner]), node))
    flags = code.co_flags & __future__.annotations.compiler_flag
    compiled: CodeType = compile(
        module, code.co_filename, "exec", flags, dont_inherit=True, optimize=0
    )
    for _ in range(3):
        compiled = [c for c in compiled.co_consts if isinstance(c, CodeType)][-1]
    compiled = compiled.replace(co_qualname=code.co_qualname)
    _DONE.update((id(inner), inner) for inner in nested_code(compiled))
    return compiled


def rewrite(function: FunctionType) -> FunctionType:
    """The same function, with the same closure, able to branch and loop on run-time values."""
    code = function.__code__
    if id(code) in _DONE or not is_authored(code.co_filename):
        return function
    key = (code.co_filename, code)
    if key not in _COMPILED:
        _COMPILED[key] = _compile(function)
    new = _COMPILED[key]
    cells = _CELLS | dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple(cells[name] for name in new.co_freevars)
    result = FunctionType(new, function.__globals__, None, function.__defaults__, closure)
    result.__kwdefaults__ = function.__kwdefaults__
    return result


# Calls


def _range(*bounds: Any) -> Any:
    return device_range(*bounds) if any(isinstance(b, Value) for b in bounds) else range(*bounds)


def _enumerate(iterable: Any, start: Any = 0) -> Any:
    kind = flow.Enumerated if isinstance(iterable, DeviceIterable) else enumerate
    return kind(iterable, start)


def _extreme(builtin: Any, ours: Callable[..., Any], *values: Any, **options: Any) -> Any:
    if len(values) == 1 and not isinstance(values[0], Value):
        values = (items := tuple(values[0]),)
    else:
        items = values
    if options or not any(isinstance(item, Value) for item in items):
        return builtin(*values, **options)
    return items[0] if len(items) == 1 and items is not values else ours(*items)


def _has_plain_new(kind: type) -> bool:
    return not any("__new__" in vars(base) for base in kind.__mro__[:-1])


def _construct(kind: Any, initialize: FunctionType, /, *arguments: Any, **keywords: Any) -> Any:
    instance = object.__new__(kind)
    initialize(instance, *arguments, **keywords)
    return instance


def _named(function: Any, name: str, /, *arguments: Any, **keywords: Any) -> Any:
    trace = current()
    trace.name_hint = name
    try:
        return function(*arguments, **keywords)
    finally:
        trace.name_hint = None


def call(function: Any, name: str | None = None) -> Any:
    """What to call in the place of `function`. `name` is the variable that takes the result."""
    if library := misuse.find_host_library(function):
        return functools.partial(misuse.call_on_host, function, library)
    if isinstance(function, FunctionType):
        if name and active() and not is_authored(function.__code__.co_filename):
            return functools.partial(_named, function, name)
        return rewrite(function)
    if isinstance(function, MethodType):
        return MethodType(call(function.__func__), function.__self__)
    if function is range:
        return _range
    if function is enumerate:
        return _enumerate
    if function is min or function is max:
        return functools.partial(_extreme, function, minimum if function is min else maximum)
    if type(function) is functools.partial:
        return functools.partial(call(function.func), *function.args, **function.keywords)
    method = type(function).__call__ if callable(function) else None
    if isinstance(method, FunctionType):
        return MethodType(rewrite(method), function)
    if isinstance(function, type) and _has_plain_new(function):
        initialize = function.__init__  # type: ignore[misc]
        if isinstance(initialize, FunctionType):
            return functools.partial(_construct, function, rewrite(initialize))
    return function


_CELLS.update({_FLOW: CellType(flow), _CALL: CellType(call)})
