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
import builtins
import copy
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType
from typing import Any, TypeVar

from truchet._language import aliases, catching, flow, identity, jumps, misuse, names, opaque
from truchet._language.context import Value, active, current
from truchet._language.definition import find_definition, nested_code
from truchet._language.functions import maximum, minimum
from truchet._language.schedule import DeviceIterable, Range, device_range
from truchet._language.source import is_authored

# No author can write these names.
_FLOW, _CALL, _STEP = jumps.FLOW, "@call", "@step"
_CATCHING, _IDENTITY, _OPAQUE = "@catching", "@identity", "@opaque"

_READ_ALL_NAMES = {"locals", "vars", "eval", "exec"}
_DIVISIONS = (ast.Div, ast.FloorDiv, ast.Mod)
_NEED_THEIR_SCOPE = (ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)

_LOAD, _STORE = ast.Load(), ast.Store()

_Node = TypeVar("_Node", bound=ast.AST)


def _load(name: str) -> ast.Name:
    return ast.Name(name, _LOAD)


def _member(owner: str, name: str) -> ast.Attribute:
    return ast.Attribute(_load(owner), name, _LOAD)


def _invoke(function: ast.expr, *arguments: Any) -> ast.Call:
    nodes = [a if isinstance(a, ast.expr) else ast.Constant(a) for a in arguments]
    return ast.Call(function, nodes, [])


def _flow(name: str, *arguments: Any) -> ast.Call:
    return _invoke(_member(_FLOW, name), *arguments)


def _lambda(body: ast.expr, *parameters: str) -> ast.Lambda:
    return ast.Lambda(
        ast.arguments([], [ast.arg(p) for p in parameters], None, [], [], None, []), body
    )


def _start_of(origin: ast.stmt | ast.expr | ast.pattern) -> dict[str, Any]:
    line, column = origin.lineno, origin.col_offset
    return {"lineno": line, "end_lineno": line, "col_offset": column, "end_col_offset": column}


def _at(node: _Node, origin: ast.stmt | ast.expr | ast.pattern) -> _Node:
    """Places the new parts of a node at the start of another.

    Python would place a call on the last line of a method's name, so these take up no room.
    """
    place = _start_of(origin)
    pending: list[ast.AST] = [node]
    while pending:
        part = pending.pop()
        if "lineno" not in part.__dict__:
            if part._attributes:
                part.__dict__.update(place)
            pending += names.children(part)
    return node


def _over(node: ast.expr, origin: ast.expr) -> ast.expr:
    """Gives a new expression the whole place of the one that it replaces."""
    return ast.copy_location(_at(node, origin), origin)


def _comparison(left: ast.expr, op: ast.cmpop, right: ast.expr) -> ast.expr:
    constants = [it.value for it in (left, right) if isinstance(it, ast.Constant)]
    if isinstance(op, ast.In | ast.NotIn):
        found = _flow("contains", left, right)
    elif isinstance(op, ast.Is | ast.IsNot) and None not in constants:
        found = _invoke(_member(_IDENTITY, "identical"), left, right)
    elif isinstance(op, ast.Eq | ast.NotEq) and not constants:
        return _invoke(
            _member(_IDENTITY, "equal" if type(op) is ast.Eq else "unequal"), left, right
        )
    else:
        return ast.Compare(left, [op], [right])
    return _flow("negate", found) if isinstance(op, ast.NotIn | ast.IsNot) else found


def _step(reads: set[str], origin: ast.stmt) -> ast.stmt:
    """Nearly every statement has one, so this places its nodes as it makes them."""
    at = _start_of(origin)
    listed: Any = tuple(sorted(filter(str.isidentifier, reads)))
    call = ast.Call(ast.Name(_STEP, _LOAD, **at), [ast.Constant(listed, **at)], [], **at)
    return ast.Assign([ast.Name(aliases.READS, _STORE, **at)], call, **at)


def _only_passes_on(handler: ast.ExceptHandler) -> bool:
    """Whether it raises again on every path, as one that adds context to an error does."""
    *before, last = handler.body
    is_straight = all(isinstance(it, ast.Expr | ast.Assign) for it in before)
    return is_straight and isinstance(last, ast.Raise)


def _list_kinds(handlers: list[ast.ExceptHandler]) -> ast.Lambda:
    kinds = [copy.deepcopy(it.type) or _member(_CATCHING, "EVERYTHING") for it in handlers]
    return _lambda(ast.Tuple(kinds, _LOAD))


def _is_internal(node: ast.expr) -> bool:
    return isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == _FLOW


class _Expressions(ast.NodeTransformer):
    """Of the forms that Python would decide by itself, wrongly. This suffices for a class body."""

    def __init__(self, sites: Iterator[int]) -> None:
        self._sites = sites

    def visit(self, node: ast.AST) -> Any:
        return node if type(node) in names.LEAVES else super().visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if len(node.ops) > 1:
            return node
        return _over(_comparison(node.left, node.ops[0], node.comparators[0]), node)

    def visit_MatchSingleton(self, node: ast.MatchSingleton) -> ast.AST:
        if node.value is None:
            return node
        stand_in = _member(_IDENTITY, identity.PATTERNS[node.value])
        return _at(ast.MatchClass(stand_in, [], [], []), node)

    def visit_MatchValue(self, node: ast.MatchValue) -> ast.AST:
        return node

    def visit_MatchClass(self, node: ast.MatchClass) -> ast.AST:
        self.generic_visit(node)
        kind = vars(builtins).get(getattr(node.cls, "id", ""))
        if isinstance(kind, type) and kind in identity.PATTERNS:
            node.cls = _at(_member(_IDENTITY, identity.PATTERNS[kind]), node)
        return node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                part.value = self.visit(part.value)
        return _at(_invoke(_member(_OPAQUE, "formatted"), node), node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        node.left, node.right = self.visit(node.left), self.visit(node.right)
        if not isinstance(getattr(node.left, "value", 0), str):
            node.right = self._operand(node.op, node.right)
        if isinstance(node.op, ast.Mod):
            return _over(_invoke(_member(_OPAQUE, "formatted"), node), node)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        self.generic_visit(node)
        node.value = self._operand(node.op, node.value)
        return node

    def _operand(self, op: ast.operator, right: ast.expr) -> ast.expr:
        if not isinstance(op, _DIVISIONS) or isinstance(right, ast.Constant):
            return right
        return _at(_invoke(_member(_CATCHING, "divisor"), right), right)

    def visit_FunctionDef(self, node: names.Function) -> ast.AST:
        arguments = node.args
        arguments.defaults = [self.visit(it) for it in arguments.defaults]
        arguments.kw_defaults = [it and self.visit(it) for it in arguments.kw_defaults]
        if not isinstance(node, ast.Lambda):
            node.decorator_list = [self.visit(it) for it in node.decorator_list]
        return _Rewriter(node, self._sites).rewrite_body(node)

    visit_Lambda = visit_AsyncFunctionDef = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        return _Expressions(self._sites).generic_visit(node)


class _Rewriter(_Expressions):
    """Of one function's body."""

    def __init__(self, function: names.Function, sites: Iterator[int]) -> None:
        super().__init__(sites)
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
        if type(node) in names.LEAVES:
            return node
        if not isinstance(node, ast.stmt) or not (reads := names.read_at_start(node)):
            return ast.NodeTransformer.visit(self, node)
        result = ast.NodeTransformer.visit(self, node)
        return [_step(reads, node), *(result if isinstance(result, list) else [result])]

    def _block(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        return self.generic_visit(ast.Module(list(body), [])).body  # type: ignore[attr-defined,no-any-return]

    def _inside(self, variable: str, body: list[ast.stmt]) -> list[ast.stmt]:
        self._enclosing.append(variable)
        block = self._block(body)
        self._enclosing.pop()
        return block

    def _names(self, node: ast.stmt, parts: Sequence[ast.AST]) -> flow.Names:
        assigned = dict.fromkeys(names.assigned(parts))
        own = tuple(name for name in assigned if name not in self._globals)
        exposed: set[str] = set()
        bound: set[str] = set()
        fragile: set[str] = set()
        iterated: set[str] = set()
        mentioned = tuple(sorted(names.read(parts) | assigned.keys()))
        if not isinstance(node, ast.If):
            shared = set(self._nonlocals)
            for line, free in self._closures:
                if not node.lineno <= line <= (node.end_lineno or line):
                    shared |= free
            exposed = names.exposed(parts, bound) | shared
            if not _READ_ALL_NAMES.isdisjoint(mentioned):
                exposed |= assigned.keys()
            if own and any(isinstance(it, ast.With) for it in names.statements(parts)):
                surely: set[str] = set()
                fragile = names.exposed(parts, surely, swallowing=True) | (bound - surely)
            if not exposed.isdisjoint(own):
                iterated = exposed & (names.read_whole(parts) | shared)
            if isinstance(node, ast.For):
                exposed -= set(names.assigned([node.target]))

        def among(chosen: set[str]) -> tuple[str, ...]:
            return tuple(name for name in own if name in chosen)

        replaced = among(bound - exposed)
        return flow.Names(own, among(exposed), replaced, mentioned, among(fragile), among(iterated))

    def _start(self, kind: str, *arguments: Any) -> tuple[str, ast.stmt]:
        variable = f"@{next(self._sites)}"
        return variable, ast.Assign([ast.Name(variable, _STORE)], _flow(kind, *arguments))

    def _rebind(self, variable: str, method: str, assigned: Sequence[str]) -> ast.stmt:
        targets = ast.Tuple([ast.Name(name, _STORE) for name in assigned], _STORE)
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
            target = ast.Name(f"{variable}item", _STORE)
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
        again = _step(names.read([node.test]), node)
        test = _invoke(_member(variable, "test"), self._test(node.test))
        begin = self._rebind(variable, "begin_trip", sets.assigned)
        body = [begin, *self._inside(variable, node.body), again]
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

    def visit_Await(self, node: ast.Await) -> ast.expr:
        self.generic_visit(node)
        return _at(ast.BoolOp(ast.Or(), [self._jump("await"), node]), node)

    def visit_Try(self, node: ast.Try | ast.TryStar) -> ast.AST:
        caught = _list_kinds([it for it in node.handlers if not _only_passes_on(it)])
        passed_on = _list_kinds([it for it in node.handlers if _only_passes_on(it)])
        self.generic_visit(node)
        watch = _invoke(_member(_CATCHING, "Try"), caught, passed_on)
        node.body = [_at(ast.With([ast.withitem(watch)], node.body), node)]
        return node

    visit_TryStar = visit_Try

    def visit_Cleanup(self, node: names.Cleanup) -> ast.AST:
        return _at(ast.Try(self._block(node.body), node.handlers, [], []), node)

    def visit_With(self, node: ast.With) -> ast.AST:
        self.generic_visit(node)
        for item in node.items:
            watch = _invoke(_member(_CATCHING, "watch"), item.context_expr)
            item.context_expr = _over(watch, item.context_expr)
        return node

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
        yes, no = (ast.List([self.visit(path)], _LOAD) for path in (node.body, node.orelse))
        first = ast.BoolOp(ast.And(), [_flow("then", self._test(node.test), site), yes])
        either = ast.BoolOp(ast.Or(), [_flow("otherwise", first, site), no])
        return _at(_flow("chosen", either, site), node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) == 1:
            return super().visit_Compare(node)
        if any(isinstance(it, _NEED_THEIR_SCOPE) for it in names.in_scope(node.comparators[1:])):
            return self.visit_BoolOp(self._unchain(node))
        self.generic_visit(node)
        steps: list[ast.expr] = [node.left]
        for i, (op, operand) in enumerate(zip(node.ops, node.comparators, strict=True)):
            steps.append(_lambda(operand) if i else operand)
            steps.append(_lambda(_comparison(_load("a"), op, _load("b")), "a", "b"))
        return _at(_flow("chain", *steps), node)

    def _unchain(self, node: ast.Compare) -> ast.BoolOp:
        """`a < b < c` as `a < (t := b) and t < c`, for operands that cannot go in a lambda."""
        left, links = node.left, list[ast.expr]()
        for op, operand in zip(node.ops, node.comparators, strict=True):
            name = f"@{next(self._sites)}"
            links.append(ast.Compare(left, [op], [ast.NamedExpr(ast.Name(name, _STORE), operand)]))
            left = _load(name)
        return _at(ast.BoolOp(ast.And(), links), node)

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
        if _is_internal(node.func):
            return node
        self.generic_visit(node)
        node.func = _at(_invoke(_load(_CALL), node.func, self._hints.get(node)), node)
        if node.keywords and node.keywords[-1].arg is None:
            node.keywords[-1].arg = opaque.SPREAD
            node.func = _at(_invoke(_member(_OPAQUE, "spread"), node.func), node)
        return node

    def rewrite_body(self, node: names.Function) -> ast.AST:
        if isinstance(node, ast.Lambda):
            node.body = self.visit(node.body)
        else:
            end = _step(set(), node.body[-1])
            node.body = [*self._block(node.body), end]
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
    if (new := _COMPILED.get(key)) is None:
        new = _COMPILED[key] = _compile(function)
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


def _reversed(sequence: Any) -> Any:
    backwards: Any = reversed(sequence)
    return flow.Reversed(backwards) if isinstance(sequence, Range) else backwards


def _divide(function: Callable[[Any, Any], object], a: object, b: object) -> object:
    return function(a, catching.divisor(b))


def _with_callback(function: Any, callback: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return function(call(callback), *arguments, **keywords)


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
    if stand_in := _STAND_INS.get(id(function)):
        return stand_in
    if isinstance(function, BuiltinMethodType):
        if isinstance(function.__self__, str):
            return functools.partial(opaque.format_with, function)
        if function.__name__ in identity.SEARCHES:
            return functools.partial(identity.search, function)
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


def _wrap_each(wrapper: Callable[..., Any], *functions: object) -> dict[int, Callable[..., Any]]:
    return {id(function): functools.partial(wrapper, function) for function in functions}


_STAND_INS: dict[int, Callable[..., Any]] = {
    id(range): _range,
    id(enumerate): _enumerate,
    id(reversed): _reversed,
    id(operator.is_): identity.identical,
    id(operator.is_not): lambda a, b: flow.negate(identity.identical(a, b)),
    id(operator.eq): identity.equal,
    id(operator.ne): identity.unequal,
    id(operator.contains): lambda container, item: flow.contains(item, container),
    id(min): functools.partial(opaque.ignore_order, functools.partial(_extreme, min, minimum)),
    id(max): functools.partial(opaque.ignore_order, functools.partial(_extreme, max, maximum)),
    **_wrap_each(opaque.ignore_order, sum, sorted, set, frozenset, any, all),
    **_wrap_each(_divide, divmod, operator.truediv, operator.floordiv, operator.mod),
    **_wrap_each(opaque.format_with, str, repr, ascii, format, str.format, str.format_map),
    **_wrap_each(_with_callback, map, filter, functools.reduce, itertools.starmap),
}
"""What to call for some of Python's own functions, by id."""

_MODULES = {_FLOW: flow, _CATCHING: catching, _IDENTITY: identity, _OPAQUE: opaque}
_CELLS.update(
    {name: CellType(it) for name, it in {**_MODULES, _CALL: call, _STEP: flow.step}.items()}
)
