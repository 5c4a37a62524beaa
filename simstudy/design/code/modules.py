"""A researcher's modules as statements, and what each name in them leads to. Nothing is run."""

from collections import defaultdict
from collections.abc import Iterator

from simstudy.design.code.statements import Chain, Import, Statement, statements_of
from simstudy.design.sources import Source, Sources

type Need = tuple[str, Chain]  # a module and a name in it, or no name for all of it


class Module:
    def __init__(self, name: str, source: Source) -> None:
        self.name = name
        self.package = name if source.package_folders is not None else name.rpartition(".")[0]
        self.prefix = (
            "" if Sources.is_design_file(name) else f"{name}."
        )  # of its names, in messages
        try:
            self.statements = statements_of(source.text)
        except SyntaxError:  # which the fit that imports it will report
            self.statements = statements_of(f"raise SyntaxError({source.text!r})")
        self._defining: dict[str, list[Statement]] = defaultdict(list)
        for statement in self.statements:
            for defined in statement.defines:
                self._defining[defined].append(statement)

    def defining(self, name: str) -> list[Statement]:
        return self._defining.get(name, [])


class Modules:
    """Finds the local modules, and those of one installed ``package``, by name."""

    def __init__(self, sources: Sources, package: str) -> None:
        self._sources, self._package = sources, package
        self._found: dict[str, Module | None] = {}

    def get(self, name: str) -> Module | None:
        if name not in self._found:
            is_in_package = name.partition(".")[0] == self._package
            source = self._sources.locate(name, even_installed=is_in_package)
            self._found[name] = Module(name, source) if source else None
        return self._found[name]

    def resolve(self, module: Module, chain: Chain) -> tuple[list[Statement], list[Need]]:
        """The statements that can define a name, and the names elsewhere that it may stand for."""
        if not chain or chain[0] == "__dict__":
            names = {name for statement in module.statements for name in statement.defines}
            return module.statements, [(module.name, (name,)) for name in names - {"__dict__"}]
        name, needs = chain[0], []
        statements = [s for each in {name, "*", "__getattr__"} for s in module.defining(each)]
        for statement in statements:
            for imported in statement.imports(module.package):
                if imported.alias == "*":
                    needs += [(imported.module, chain), (imported.module, ("__all__",))]
                elif imported.alias == name:
                    needs += _through(imported, chain[1:])
        if module.package == module.name and self.get(f"{module.name}.{name}"):
            needs.append((f"{module.name}.{name}", chain[1:]))
        return statements, needs

    def used_by(self, module: Module, statement: Statement) -> Iterator[Need]:
        yield from ((module.name, chain) for chain in statement.refers_to)
        yield from self.imported_by(statement, module.package)
        if statement.looks_up_by_text:
            yield module.name, ()

    def imported_by(self, statement: Statement, package: str) -> Iterator[Need]:
        """What a statement uses of the modules that it imports itself."""
        for imported in statement.imports(package):
            for chain in statement.chains:
                if chain[0] == imported.alias:
                    yield from _through(imported, chain[1:])
        if statement.imports_by_text:
            for name in statement.texts:  # one that is computed is observed as an input instead
                if all(map(str.isidentifier, name.split("."))) and self.get(name):
                    yield name, ()

    def changed_by(self, callee: Need) -> list[tuple[str, Statement]]:
        """The definitions of the globals that a call of a local function could alter."""
        changed = []
        for name, statement in self._reach([callee], with_uses=True):
            if statement.is_definition:
                altered = [(name, c) for c in statement.refers_to if c[0] in statement.changes]
                changed += [p for p in self._reach(altered, with_uses=False) if not p[1].is_import]
        return changed

    def _reach(self, needs: list[Need], *, with_uses: bool) -> set[tuple[str, Statement]]:
        reached, waiting, seen = set(), list(needs), set(needs)
        while waiting:
            name, chain = waiting.pop()
            if (module := self.get(name)) is None:
                continue
            statements, further = self.resolve(module, chain)
            for statement in statements:
                if with_uses and (name, statement) not in reached:
                    further += self.used_by(module, statement)
                reached.add((name, statement))
            waiting += (new := set(further) - seen)
            seen |= new
        return reached


def _through(imported: Import, attributes: Chain) -> list[Need]:
    """After ``import a.b``, code that passes ``a`` on may use anything in either."""
    chain = imported.attributes + attributes
    return [(imported.module, chain), *([] if chain else [(imported.loads, ())])]
