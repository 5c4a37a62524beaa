"""What each top-level statement of a module defines, refers to and may change."""

import ast
import re
from collections.abc import Iterator
from copy import copy
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from simstudy.design.code.formulas import names_in
from simstudy.design.code.syntax import FUNCTIONS, is_docstring, parse, tree_digest

type Chain = tuple[str, ...]  # a name and its attributes: ("np", "random", "seed")

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_MADE_ON_THE_SPOT = (ast.Call, ast.Dict, ast.List, ast.Set, *_COMPREHENSIONS)
_CHANGING_METHODS = re.compile(
    r"append|extend|insert|pop|popitem|remove|clear|update|setdefault|add|discard|sort|reverse"
    r"|fill|put|resize|__setitem__|(register|set_|add_).*"
)
_LOOKUPS = {"__subclasses__", "__init_subclass__", "__globals__", "f_globals", "getmodule"}


class Import(NamedTuple):
    """``alias`` stands for the ``attributes`` of ``module``, once ``loads`` has been imported."""

    alias: str
    module: str
    attributes: Chain
    loads: str


class Statement:
    """A statement at the top of a module, or a function's definition.

    Attributes
    ----------
    defines : the module's names that it assigns.
    refers_to : the module's names that it reads, at once or when called, with their attributes.
    changes : the module's names whose values it alters, at once or when called.
    """

    def __init__(self, node: Any) -> None:
        self.node = node
        self.defines = set(_assigned(node))
        self.refers_to: set[Chain] = set()
        self.changes: set[str] = set()
        self.chains: set[Chain] = set()  # also those that start from a local variable
        self._find_references()
        self.digest = tree_digest(node)  # which takes the docstrings out
        nodes = list(ast.walk(node))
        self._import_nodes = [
            each for each in nodes if isinstance(each, ast.Import | ast.ImportFrom)
        ]
        self.texts = [text for inner in nodes if (text := _text(inner))]
        self.refers_to |= names_in(self.texts)

    @property
    def lines(self) -> range:
        decorators = getattr(self.node, "decorator_list", ())
        return range(min(n.lineno for n in [self.node, *decorators]), self.node.end_lineno + 1)

    @cached_property
    def imports_by_text(self) -> bool:
        """Whether it can reach a module that no ``import`` statement names."""
        return any(
            chain[:2] == ("sys", "modules") or chain[-1] in ("import_module", "__import__")
            for chain in self.chains
        )

    @cached_property
    def looks_up_by_text(self) -> bool:
        """Whether it can reach any name of its module without spelling it."""
        if any(callee in (("vars",), ("locals",)) for callee, _ in self.calls):
            return True
        if any(chain[0] in ("globals", "eval", "exec") for chain in self.refers_to):
            return True
        nodes = ast.walk(self.node)
        words = {getattr(node, "attr", None) or getattr(node, "name", None) for node in nodes}
        return bool(words & _LOOKUPS) or any(c[:2] == ("sys", "modules") for c in self.chains)

    @cached_property
    def calls(self) -> list[tuple[Chain, list[Chain]]]:
        """What it calls as the module loads, decorators included, and the names that it passes."""
        found = []
        for node in _run_at_once(self.node):
            if isinstance(node, ast.Call):
                arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
                found.append((_chain(node.func), [c for a in arguments if (c := _chain(a))]))
            found += [(_chain(decorator), []) for decorator in getattr(node, "decorator_list", ())]
        return found

    @property
    def is_definition(self) -> bool:
        return isinstance(self.node, _DEFINITIONS)

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)

    @property
    def is_function(self) -> bool:
        return isinstance(self.node, FUNCTIONS)

    @cached_property
    def is_variable(self) -> bool:
        """Whether it assigns a value that other code could alter."""
        if self.is_definition or self.is_import:
            return False
        is_constant = isinstance(getattr(self.node, "value", None), ast.Constant)
        return not is_constant and any(_assigned(self.node))

    @cached_property
    def only_defines(self) -> bool:
        """Whether it is written to assign names, as opposed to having some effect."""
        return _only_defines(self.node)

    @cached_property
    def reads_at_once(self) -> set[str]:
        nodes = _run_at_once(self.node)
        return {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}

    def imports(self, package: str) -> Iterator[Import]:
        """Those anywhere in it. Relative ones start from ``package``."""
        for node in self._import_nodes:
            if isinstance(node, ast.Import):
                for name in node.names:
                    module = name.name if name.asname else name.name.partition(".")[0]
                    yield Import(name.asname or module, module, (), name.name)
            else:
                start = [package.rsplit(".", node.level - 1)[0]] if node.level else []
                module = ".".join(filter(None, [*start, node.module]))
                for name in node.names:
                    attributes = () if name.name == "*" else (name.name,)
                    yield Import(name.asname or name.name, module, attributes, module)

    def _find_references(self) -> None:
        waiting: list[tuple[ast.AST, frozenset[str]]] = [(self.node, frozenset())]
        while waiting:
            node, local = waiting.pop()
            self.changes |= set(_changed(node)) - local
            if isinstance(node, ast.Global):
                self.refers_to |= {(name,) for name in node.names}
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                continue
            elif chain := _chain(node):
                self.chains.add(chain)
                if chain[0] not in local:
                    self.refers_to.add(chain)
            else:
                waiting += _scoped_children(node, local)


@lru_cache(maxsize=2048)
def statements_of(text: str) -> list[Statement]:
    """A module's statements that run when it is imported. Each imported name gets its own."""
    statements = []
    for node in _top_level(parse(text).body):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                single = copy(node)
                single.names = [alias]
                statements.append(Statement(single))
        else:
            statements.append(Statement(node))
    _join_amendments(statements)
    return statements


def _join_amendments(statements: list[Statement]) -> None:
    """Count ``fit.version = 2`` or ``PRIORS["flat"] = ...`` as part of that name's definition.

    That holds only for a value made on the spot, which no other name can stand for.
    """
    functions = {name for s in statements if s.is_function for name in s.defines}
    variables = {name for s in statements if s.is_variable for name in s.defines}
    is_new: dict[str, bool] = {}
    for statement in statements:
        is_made = isinstance(getattr(statement.node, "value", None), _MADE_ON_THE_SPOT)
        is_made &= not statement.reads_at_once & variables
        is_made &= not any(functions.intersection(callee) for callee, _ in statement.calls)
        for name in statement.defines:
            is_new[name] = is_new.get(name, True) and (is_made or statement.is_definition)
    for statement in statements:
        match statement.node:
            case ast.Assign([target]) | ast.Expr(target):
                if (names := set(_changed(target))) and all(map(is_new.get, names)):
                    statement.defines, statement.only_defines = names, True


def _top_level(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for node in body:
        match node:
            case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")])):
                yield from _top_level(node.orelse)
            case _ if not is_docstring(node):
                yield node


def _chain(node: ast.AST) -> Chain:
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    return (node.id, *attributes) if isinstance(node, ast.Name) else ()


def _text(node: ast.AST) -> str | None:
    """A string, with ``{}`` for each field of an f-string."""
    if isinstance(node, ast.JoinedStr):
        return "".join(_text(part) or "{}" for part in node.values)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _changed(node: ast.AST) -> Iterator[str]:
    """The name whose value this node alters in place, if it plainly does."""
    target: Any = None
    match node:
        case (
            ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del())
        ):
            target = node.value
        case ast.Call(ast.Attribute(owner, method)) if _CHANGING_METHODS.fullmatch(method):
            target = owner
        case ast.Call(ast.Name("setattr" | "next"), [first, *_]):
            target = first
        case ast.Global(names):
            yield from names
    while isinstance(target, ast.Attribute | ast.Subscript | ast.Call):
        target = target.func if isinstance(target, ast.Call) else target.value
    if isinstance(target, ast.Name):
        yield target.id


def _scoped_children(node: Any, local: frozenset[str]) -> list[tuple[ast.AST, frozenset[str]]]:
    """A node's children, each with the names that are local variables there."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, FUNCTIONS):
        body = node.body if isinstance(node.body, list) else [node.body]
        names = {a.arg for a in ast.iter_child_nodes(node.args) if isinstance(a, ast.arg)}
        names.update(name for statement in body for name in _assigned(statement))
        shared = {name for n in ast.walk(node) if isinstance(n, ast.Global) for name in n.names}
        inside, in_body = (local | names) - shared, set(map(id, body))
        return [(child, inside if id(child) in in_body else local) for child in children]
    if isinstance(node, _COMPREHENSIONS):
        inside = local.union(*(_assigned(loop.target) for loop in node.generators))
        return [(node.generators[0].iter, local), *((child, inside) for child in children)]
    return [(child, local) for child in children]


def _assigned(tree: ast.AST) -> Iterator[str]:
    """The names that a statement assigns in its own scope."""
    waiting: list[Any] = [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, (*_DEFINITIONS, ast.ExceptHandler, ast.MatchAs)) and node.name:
            yield node.name
        if isinstance(node, ast.comprehension):
            waiting += [node.iter, *node.ifs]
        elif not isinstance(node, (*_DEFINITIONS, ast.Lambda)):
            waiting += ast.iter_child_nodes(node)


def _run_at_once(tree: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a statement, without the bodies of its functions."""
    waiting: list[Any] = [tree]
    while waiting:
        yield (node := waiting.pop())
        if isinstance(node, FUNCTIONS):
            waiting += [*getattr(node, "decorator_list", ()), *node.args.defaults]
            waiting += filter(None, node.args.kw_defaults)
        else:
            waiting += ast.iter_child_nodes(node)


def _only_defines(node: ast.AST) -> bool:
    match node:
        case ast.Assign(targets):
            return not any(set(_changed(inner)) for t in targets for inner in ast.walk(t))
        case ast.AnnAssign(target):
            return isinstance(target, ast.Name)
        case ast.ImportFrom(module, names):
            return names[0].name != "*" or module == "__future__"
        case ast.If() | ast.Try() | ast.ExceptHandler():
            inner = [n for n in ast.iter_child_nodes(node) if not isinstance(n, ast.expr)]
            return all(map(_only_defines, inner))
        case ast.ClassDef(body=body):
            return all(map(_only_defines, body))
    return isinstance(node, (*_DEFINITIONS, ast.Import, ast.TypeAlias)) or is_docstring(node)
