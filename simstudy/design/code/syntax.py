"""Digests of syntax trees, which comments, docstrings, layout and Python's version leave alone."""

import ast
import dis
import linecache
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any

from simstudy.design.identity import key_of

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def parse(text: str | bytes) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # the import itself gives any warning
        return ast.parse(text)


def is_docstring(node: Any) -> bool:
    """Whether a statement is only a constant or ``pass``, and so does nothing."""
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant)
    return isinstance(node, ast.Pass)


def tree_digest(tree: ast.AST) -> str:
    """Empty fields are left out, since each version of Python adds some."""
    tokens: list[str] = []
    for node in ast.walk(_WithoutDocstrings().visit(tree)):
        tokens.append(type(node).__name__)
        if isinstance(node, ast.Constant):
            tokens.append(repr(node.value))
            continue
        for name, value in ast.iter_fields(node):
            if value is not None and value != [] and (name, value) != ("is_lazy", 0):
                items = value if isinstance(value, list) else [value]
                tokens += [name, *("." if isinstance(i, ast.AST) else repr(i) for i in items)]
    return key_of({"tree": tokens})


class _WithoutDocstrings(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        return None if is_docstring(node) else super().visit(node)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def tree_of(code: CodeType) -> ast.AST | None:
    """The definition of a loaded function, if text that compiles to just that is at hand.

    A file may have been edited since it was imported, and an interpreter keeps no text.
    """
    for _ in range(2):
        text = "".join(linecache.getlines(code.co_filename))
        for candidate, tree in _definitions(text).get(code.co_firstlineno, ()):
            if bytecode_digest(candidate) == bytecode_digest(code):
                return tree
        linecache.checkcache(code.co_filename)
    return None


@lru_cache(maxsize=32)
def _definitions(text: str) -> dict[int, list[tuple[CodeType, ast.AST]]]:
    """By first line, the functions that a text defines: as compiled, and as written."""
    found: dict[int, list[tuple[CodeType, ast.AST]]] = {}
    try:
        module = parse(text)
    except SyntaxError:
        return found
    # A notebook compiles each statement by itself, which can give other bytecode.
    units = [module, *(ast.Module([statement], []) for statement in module.body)]
    for unit in units:
        for code, tree in _compiled_functions(unit):
            found.setdefault(code.co_firstlineno, []).append((code, tree))
    return found


def _compiled_functions(unit: ast.Module) -> Iterator[tuple[CodeType, ast.AST]]:
    with warnings.catch_warnings(action="ignore"):
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        compiled = compile(unit, "<text>", "exec", flags, dont_inherit=True)
    codes: dict[tuple[str, int], list[CodeType]] = {}
    trees: dict[tuple[str, int], list[ast.AST]] = {}
    for code in nested_code(compiled):
        codes.setdefault((code.co_name, code.co_firstlineno), []).append(code)
    for node in ast.walk(unit):
        if isinstance(node, FUNCTIONS):
            line = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
            trees.setdefault((getattr(node, "name", "<lambda>"), line), []).append(node)
    for place, nodes in trees.items():
        if len(nodes) == 1:
            yield from ((code, nodes[0]) for code in codes.get(place, ()))
        else:  # lambdas that share a line are told apart by the columns of their instructions
            for code in codes.get(place, ()):
                if inside := [node for node in nodes if _holds(node, code)]:
                    yield code, inside[-1]


def _holds(function: Any, code: CodeType) -> bool:
    body = function.body
    spans = [span for span in code.co_positions() if None not in span and span[2:] != (0, 0)]
    first, last = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    return any(first == (a, c) and (b, d) == last for a, b, c, d in spans)


def bytecode_digest(code: CodeType) -> str:
    """Stands in where there is no text. It holds all that runs, and so errs towards change."""
    steps: list[Any] = []
    for instruction in dis.get_instructions(code):
        argument: Any = instruction.arg
        if instruction.opcode in dis.hasconst:
            argument = code.co_consts[argument]
        if isinstance(argument, CodeType):
            argument = bytecode_digest(argument)
        elif isinstance(argument, frozenset):
            argument = sorted(map(repr, argument))
        steps.append([instruction.opname, repr(argument)])
    starred = code.co_flags & 0b1100  # whether it takes *args and **kwargs
    return key_of(
        {
            "steps": steps,
            "names": [code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars],
            "arguments": [
                code.co_posonlyargcount,
                code.co_argcount,
                code.co_kwonlyargcount,
                starred,
            ],
            "handlers": code.co_exceptiontable.hex(),
        }
    )
