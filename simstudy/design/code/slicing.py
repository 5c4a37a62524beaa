"""The statements of a researcher's modules that can matter to one generator or estimator.

A statement is left out only if it merely defines names, nothing that is kept refers to them, and
running it cannot alter anything that is kept. So an unrelated function, or another method in the
same file, may be edited freely.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from simstudy.design.code.statements import Chain, Import, Statement, statements_of
from simstudy.design.identity import key_of
from simstudy.design.sources import Sources

#: These alter or use up state that lies outside the module.
_GLOBAL_STATE = {"seed", "environ", "chdir", "config", "seterr", "set_option"}


class Slice:
    """Grows as names are asked for with `need`.

    ``package`` counts as local even if it is installed, since the design names code in it.

    Attributes
    ----------
    kept : by module, the statements that matter.
    installed : the names in installed packages that they use, in full.
    """

    def __init__(self, sources: Sources, package: str = "") -> None:
        self._sources, self._own_package = sources, package
        self._modules: dict[str, list[Statement]] = {}
        self._needed: set[tuple[str, Chain]] = set()
        self._waiting: list[tuple[str, Chain]] = []
        self.kept: dict[str, set[Statement]] = defaultdict(set)
        self.installed: set[str] = set()

    def need(self, module: str, chain: Chain = ()) -> None:
        """Keep what a name of a module stands for, or with no name the whole module."""
        if (module, chain) not in self._needed:
            self._needed.add((module, chain))
            self._waiting.append((module, chain))

    def need_imports(self, statement: Statement, package: str) -> None:
        """Keep what a statement uses of the modules that it imports."""
        for imported in statement.imports(package):
            self._load_import(imported)
            for chain in statement.chains:
                if chain[0] == imported.alias:
                    self._follow(imported, chain[1:])
        if statement.imports_by_text:
            known = [name for name in self._sources.modules if not Sources.is_design_file(name)]
            for name in [*known, *statement.texts]:
                if all(map(str.isidentifier, name.split("."))) and self._load(name):
                    self.need(name)

    def complete(self) -> None:
        self._follow_references()
        while altering := [pair for pair in self._left_out() if self._may_alter(*pair)]:
            for module, statement in altering:
                self._keep(module, statement)
            self._follow_references()

    def parts(self) -> dict[str, str]:
        """A digest for each name, so that a change can be named."""
        digests = defaultdict(list)
        for module in sorted(self.kept, key=self._prefix):
            prefix, file = self._prefix(module), self._prefix(module).rstrip(".") or "the file"
            kept = [s for s in self._modules[module] if s in self.kept[module]]
            for statement in kept:
                names = sorted(statement.defines) if statement.only_defines else []
                label = f"`{prefix}{names[0]}`" if names else f"at the top level of {file}"
                digests[label].append(statement.digest)
            if len(order := _order(kept)) > 1:
                digests[f"in {file}, by its order"] += order
        return {label: key_of({"statements": found}) for label, found in digests.items()}

    def _prefix(self, module: str) -> str:
        return "" if Sources.is_design_file(module) else f"{module}."

    def _follow_references(self) -> None:
        while self._waiting:
            module, chain = self._waiting.pop()
            if not self._load(module):
                self.installed.add(".".join((module, *chain)))
            elif not chain or chain[0] == "__dict__":
                for statement in self._modules[module]:
                    self._keep(module, statement)
                    for name in statement.defines:
                        self.need(module, (name,))
            else:
                self._define(module, chain)

    def _define(self, module: str, chain: Chain) -> None:
        name = chain[0]
        for statement in self._modules[module]:
            if statement.defines & {name, "*", "__getattr__"}:
                self._keep(module, statement)
                for imported in statement.imports(self._package(module)):
                    if imported.alias in (name, "*"):
                        self._follow(imported, chain if imported.alias == "*" else chain[1:])
        if self._package(module) == module and self._load(f"{module}.{name}"):
            self.need(f"{module}.{name}", chain[1:])

    def _follow(self, imported: Import, chain: Chain) -> None:
        self.need(imported.module, imported.attributes + chain)
        if imported.alias == "*":
            self.need(imported.module, ("__all__",))
        elif not imported.attributes + chain:  # `import a.b`, and then `a` is passed on
            self.need(imported.loads)

    def _keep(self, module: str, statement: Statement) -> None:
        if statement in self.kept[module]:
            return
        self.kept[module].add(statement)
        for chain in statement.refers_to:
            self.need(module, chain)
        self.need_imports(statement, self._package(module))
        if statement.looks_up_by_text:
            self.need(module)

    def _load(self, module: str) -> bool:
        """Say whether a module is local. Importing it has effects, which are then kept."""
        if module not in self._modules:
            is_named = module.partition(".")[0] == self._own_package
            if (source := self._sources.locate(module, even_installed=is_named)) is None:
                return False
            try:
                self._modules[module] = statements_of(source.text)
            except SyntaxError:  # the fit that imports it will say so
                self._modules[module] = statements_of(f"error = {source.text!r}\nerror()")
            self._load(module.rpartition(".")[0])
            for statement in self._modules[module]:
                if not statement.only_defines:
                    self._keep(module, statement)
                elif not statement.is_definition:
                    for imported in statement.imports(self._package(module)):
                        self._load_import(imported)
        return True

    def _load_import(self, imported: Import) -> None:
        if self._load(imported.loads) and imported.attributes:
            self._load(".".join((imported.loads, *imported.attributes)))

    def _package(self, module: str) -> str:
        is_package = self._sources.modules[module].package_folders is not None
        return module if is_package else module.rpartition(".")[0]

    def _left_out(self) -> Iterator[tuple[str, Statement]]:
        for module, statements in list(self._modules.items()):
            for statement in statements:
                if statement.calls and statement not in self.kept.get(module, ()):
                    yield module, statement

    def _may_alter(self, module: str, statement: Statement) -> bool:
        """Whether the calls of ``x = f(y)``, or a decorator, could change something that is kept.

        ``@register`` and ``first = RNG.normal()`` could. ``partial(fit, 2)`` cannot.
        """
        kept = self.kept.get(module, set())
        variables = {name for s in kept if s.is_variable for name in s.defines}
        functions = {n for s in self._modules[module] if s.is_function for n in s.defines}
        called = Slice(self._sources, self._own_package)
        for callee, arguments in statement.calls:
            if _GLOBAL_STATE.intersection(callee) or ("random" in callee and self._draws(module)):
                return True
            if len(callee) > 1 and callee[0] in variables | self._definitions(module):
                return True
            if callee[:1] and callee[0] in functions and variables & {a[0] for a in arguments}:
                return True
            if callee:
                called.need(module, callee)
        called._follow_references()
        return any(
            self._is_kept(where, name)
            for where, statements in called.kept.items()
            for other in statements
            if other.is_definition
            for name in other.changes
        ) or any(self._is_kept(module, name) for name in statement.changes - {*statement.defines})

    def _definitions(self, module: str) -> set[str]:
        return {name for s in self.kept.get(module, ()) if s.is_definition for name in s.defines}

    def _draws(self, module: str) -> bool:
        return any("random" in call[0] for s in self.kept.get(module, ()) for call in s.calls)

    def _is_kept(self, module: str, name: str) -> bool:
        """Whether a name's value is kept, here or in the local module that it comes from."""
        for statement in self._modules.get(module, ()):
            if name in statement.defines:
                imports = (
                    [] if statement.is_definition else statement.imports(self._package(module))
                )
                if sources := [i.module for i in imports if i.alias == name]:
                    return any(self.kept.get(source) for source in sources)
                if statement in self.kept.get(module, ()):
                    return True
        return False


def _order(kept: list[Statement]) -> list[str]:
    """The names of the statements whose order can matter. Plain definitions may be moved."""
    assignments = Counter(name for statement in kept for name in statement.defines)
    variables = {name for s in kept if s.is_variable for name in s.defines}
    variables |= {name for name, count in assignments.items() if count > 1}
    return [
        ",".join(sorted(statement.defines))
        for statement in kept
        if not statement.only_defines
        or statement.reads_at_once & variables
        or (statement.calls and not statement.is_definition)
        or any(assignments[name] > 1 for name in statement.defines)
    ]
