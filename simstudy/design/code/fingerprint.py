"""The fingerprint of a generator, an estimator or a function that is given as a setting."""

from __future__ import annotations

import dis
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from simstudy.design.code.slicing import Slice
from simstudy.design.code.statements import Statement
from simstudy.design.code.syntax import nested_code, tree_of
from simstudy.design.code.values import State, Values
from simstudy.design.sources import Sources


@dataclass
class Fingerprint:
    """What some code consists of.

    Attributes
    ----------
    parts : digests, each under a phrase that can report its change.
    lines : by file, the lines of the top-level statements that count.
    texts : its strings, some of which name files.
    installed : the full names of what it uses from installed packages.
    loaded_modules : the local modules that travel as they are loaded, and not as text.
    """

    parts: dict[str, str] = field(default_factory=dict)
    lines: dict[str, set[int]] = field(default_factory=dict)
    texts: set[str] = field(default_factory=set)
    installed: set[str] = field(default_factory=set)
    loaded_modules: set[str] = field(default_factory=set)


def of_named(value: Any, module: str, name: str, sources: Sources) -> Fingerprint:
    """For code that each worker imports by its name: the text counts."""
    state = State(name, value, sources.folder)
    state.refuse_random_generators()
    package = module.partition(".")[0]
    statements = Slice(sources, "" if package == "simstudy" else package)
    statements.need(module, tuple(name.split(".")))
    return _with_statements(Fingerprint(texts=state.texts), statements, sources)


def of_loaded(value: Any, sources: Sources) -> Fingerprint:
    """For code that travels as it is loaded, as from a notebook: its values count too."""
    values = Values(getattr(value, "__name__", type(value).__name__), value, sources.folder)
    values.refuse_random_generators()
    statements = Slice(sources)
    for function in values.functions:
        package = function.__globals__.get("__package__") or ""
        if (tree := tree_of(function.__code__)) is not None:
            definition = Statement(tree)
            statements.need_imports(definition, package)
            values.texts.update(definition.texts)
        else:
            _need_whole_imports(statements, function.__code__, package)
    found = Fingerprint(
        parts={f"`{name}`": digest for name, digest in values.parts.items()},
        lines={function.__code__.co_filename: set() for function in values.functions},
        texts=values.texts,
        installed=values.installed,
        loaded_modules=values.modules,
    )
    return _with_statements(found, statements, sources)


def _need_whole_imports(statements: Slice, code: CodeType, package: str) -> None:
    for inner in nested_code(code):
        module = ""
        for instruction in dis.get_instructions(inner):
            if instruction.opname == "IMPORT_NAME":
                module = instruction.argval
                names = [module]
            elif instruction.opname == "IMPORT_FROM":
                names = [f"{module}.{instruction.argval}".lstrip(".")]
            else:
                continue
            for name in filter(None, names):
                statements.need(name)
                statements.need(f"{package}.{name}".lstrip("."))


def _with_statements(found: Fingerprint, statements: Slice, sources: Sources) -> Fingerprint:
    statements.complete()
    for label, digest in statements.parts().items():
        found.parts[label] = found.parts.get(label, "") + digest
    found.installed |= statements.installed
    for module, kept in statements.kept.items():
        lines = found.lines.setdefault(sources.modules[module].path, set())
        for statement in kept:
            lines.update(statement.lines)
            found.texts.update(statement.texts)
    return found
