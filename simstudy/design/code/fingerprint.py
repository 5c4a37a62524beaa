"""The fingerprint of a generator, an estimator or a function that is given as a setting."""

import ast
import dis
import sys
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any

from simstudy.contracts import InputError
from simstudy.design.code.formulas import builds_formulas, looked_up, names_in
from simstudy.design.code.slicing import Slice
from simstudy.design.code.statements import Statement
from simstudy.design.code.syntax import nested_code, tree_of
from simstudy.design.code.values import MutableValues, Values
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
    modules, functions : where its formulas look their names up, in text and in loaded code.
    formula_globals : for loaded functions, the globals that only their formulas name.
    """

    parts: dict[str, str] = field(default_factory=dict)
    lines: dict[str, set[int]] = field(default_factory=dict)
    texts: set[str] = field(default_factory=set)
    installed: set[str] = field(default_factory=set)
    loaded_modules: set[str] = field(default_factory=set)
    modules: list[str] = field(default_factory=list)
    functions: list[FunctionType] = field(default_factory=list)
    formula_globals: list[tuple[FunctionType, dict[str, Any]]] = field(default_factory=list)


def of_named(value: Any, module: str, name: str, sources: Sources) -> Fingerprint:
    """For code that each worker imports by its name: the text counts."""
    state = MutableValues(name, value, sources.folder)
    state.refuse_random_generators()
    package = module.partition(".")[0]
    statements = Slice(sources, "" if package == "simstudy" else package)
    statements.need(module, tuple(name.split(".")))
    return _with_statements(Fingerprint(texts=state.texts), statements, sources)


def of_loaded(value: Any, sources: Sources) -> Fingerprint:
    """For code that travels as it is loaded, as from a notebook: its values count too."""
    name = getattr(value, "__name__", type(value).__name__)
    named: dict[str, Any] = {}
    while True:
        values = Values(name, value, sources.folder, also=named)
        formula_globals = [(each, looked_up(each, values.texts)) for each in values.functions]
        found_names = {k: v for _, found in formula_globals for k, v in found.items()}
        if found_names.keys() <= named.keys():
            break
        named = named | found_names
    values.refuse_random_generators()
    statements = Slice(sources)
    for function in values.functions:
        package = function.__globals__.get("__package__") or ""
        if (tree := tree_of(function.__code__)) is not None:
            statements.need_imports(Statement(tree), package)
        else:
            _need_whole_imports(statements, function.__code__, package)
    files = [function.__code__.co_filename for function in values.functions]
    # A `lazy import` that nothing had used has now been served from the recorded text.
    files += [sources.modules[name].path for name in values.modules & sources.loaded().keys()]
    found = Fingerprint(
        parts={f"`{name}`": digest for name, digest in values.parts.items()},
        lines={file: set() for file in files},
        texts=values.texts,
        installed=values.installed,
        loaded_modules=values.modules,
        functions=values.functions,
        formula_globals=[pair for pair in formula_globals if pair[1]],
    )
    _with_statements(found, statements, sources)
    _refuse_altered_modules(statements, sources)
    return found


def of_formula(text: str, callee: Fingerprint, sources: Sources) -> Fingerprint | None:
    """For the code that a setting names in its callee's formulas, if there is any."""
    are_terms = builds_formulas(callee.texts)
    if not (chains := names_in([text], are_terms=are_terms)):
        return None
    pairs = [(each, looked_up(each, [text], are_terms=are_terms)) for each in callee.functions]
    named = {name: value for _, found in pairs for name, value in found.items()}
    found = of_loaded(named, sources) if named else Fingerprint()
    found.formula_globals += [pair for pair in pairs if pair[1]]
    statements = Slice(sources)
    statements.need_names(callee.modules, chains)
    return found if _with_statements(found, statements, sources).parts else None


def _refuse_altered_modules(statements: Slice, sources: Sources) -> None:
    """A worker imports a module from its text, and would miss ``helpers.K = 100`` in a script."""
    for module, kept in statements.kept.items():
        members = getattr(sys.modules.get(module), "__dict__", {})
        for statement in kept if module not in sources.loaded() else ():
            match statement.node:
                case ast.Assign([ast.Name(name)], ast.Constant(value)) if name in members:
                    is_alone = all(name not in s.defines | s.changes for s in kept - {statement})
                    if is_alone and repr(members[name]) != repr(value):
                        raise InputError(
                            f"{module}.{name} is {members[name]!r:.40} here and {value!r:.40} in "
                            f"its file, which a worker imports. Reload {module}, or import it at "
                            "the top and not inside the function, so that it travels as it is."
                        )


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
    found.modules += sorted(module for module, kept in statements.kept.items() if kept)
    for module, kept in statements.kept.items():
        lines = found.lines.setdefault(sources.modules[module].path, set())
        for statement in kept:
            lines.update(statement.lines)
            found.texts.update(statement.texts)
    return found
