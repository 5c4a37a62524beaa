"""The statements of a researcher's modules that can matter to one generator or estimator.

A statement is left out only if it merely defines names, nothing that is kept refers to them, and
running it cannot alter anything that is kept. So an unrelated function, or another method in the
same file, may be edited freely.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from functools import cache

from simstudy.design.code.formulas import builds_formulas, names_in
from simstudy.design.code.modules import Module, Modules, Need
from simstudy.design.code.statements import Chain, Statement
from simstudy.design.identity import key_of
from simstudy.design.sources import Sources

#: These alter state that lies outside the module.
_GLOBAL_STATE = {"seed", "environ", "chdir", "config", "seterr", "set_option"}


class Slice:
    """Grows as names are asked for with `need`, and is then made `complete`.

    ``package`` counts as local even if it is installed, since the design names code in it.

    Attributes
    ----------
    kept : by module, the statements that matter.
    installed : the names in installed packages that they use, in full.
    """

    def __init__(self, sources: Sources, package: str = "") -> None:
        self._modules = Modules(sources, package)
        self._loaded: dict[str, Module] = {}
        self._needed: set[Need] = set()
        self._waiting: list[Need] = []
        self._changed_by = cache(self._modules.changed_by)
        self.kept: dict[str, set[Statement]] = defaultdict(set)
        self.installed: set[str] = set()

    def need(self, module: str, chain: Chain = ()) -> None:
        """Keep what a name of a module stands for, or with no name the whole module."""
        if (module, chain) not in self._needed:
            self._needed.add((module, chain))
            self._waiting.append((module, chain))

    def need_imports(self, statement: Statement, package: str) -> None:
        """Keep what a statement uses of the modules that it imports."""
        self._load_imports(statement, package)
        for need in self._modules.imported_by(statement, package):
            self.need(*need)

    def need_names(self, modules: Iterable[str], chains: Collection[Chain]) -> None:
        """Keep whatever these modules define under some names."""
        for module in filter(None, map(self._modules.get, modules)):
            for chain in chains:
                if module.defining(chain[0]):
                    self.need(module.name, chain)

    def complete(self) -> None:
        self._follow_references()
        while altering := [
            (module, statement)
            for module in self._loaded.values()
            for statement in module.statements
            if statement not in self.kept[module.name] and self._may_alter(module, statement)
        ]:
            for module, statement in altering:
                self._keep(module, statement)
            self._follow_references()

    def parts(self) -> dict[str, str]:
        """A digest for each name, so that a change can be named."""
        digests = defaultdict(list)
        for module in sorted(self._loaded.values(), key=lambda module: module.prefix):
            kept = [each for each in module.statements if each in self.kept[module.name]]
            file = module.prefix.rstrip(".") or "the file"
            for statement in kept:
                label = f"at the top level of {file}"
                if statement.only_defines and statement.defines:
                    label = f"`{module.prefix}{min(statement.defines)}`"
                digests[label].append(statement.digest)
            if len(order := _order(kept)) > 1:
                digests[f"in {file}, by its order"] += order
        return {label: key_of({"statements": found}) for label, found in digests.items()}

    def _follow_references(self) -> None:
        while self._waiting:
            self._follow_waiting()
            texts = {text for kept in self.kept.values() for each in kept for text in each.texts}
            if builds_formulas(texts):
                self.need_names([name for name in self.kept if self.kept[name]], names_in(texts))

    def _follow_waiting(self) -> None:
        while self._waiting:
            name, chain = self._waiting.pop()
            if (module := self._load(name)) is None:
                self.installed.add(".".join((name, *chain)))
                continue
            statements, needs = self._modules.resolve(module, chain)
            for statement in statements:
                self._keep(module, statement)
            for need in needs:
                self.need(*need)

    def _keep(self, module: Module, statement: Statement) -> None:
        if statement not in self.kept[module.name]:
            self.kept[module.name].add(statement)
            self._load_imports(statement, module.package)
            for need in self._modules.used_by(module, statement):
                self.need(*need)

    def _load(self, name: str) -> Module | None:
        """A local module. Importing it has effects, and so those are kept."""
        module = self._modules.get(name)
        if module is not None and name not in self._loaded:
            self._loaded[name] = module
            self._load(name.rpartition(".")[0])
            for statement in module.statements:
                if not statement.only_defines:
                    self._keep(module, statement)
                elif not statement.is_definition:
                    self._load_imports(statement, module.package)
        return module

    def _load_imports(self, statement: Statement, package: str) -> None:
        for imported in statement.imports(package):
            if self._load(imported.loads) and imported.attributes:
                self._load(".".join((imported.loads, *imported.attributes)))

    def _may_alter(self, module: Module, statement: Statement) -> bool:
        """Whether the calls of ``x = f(y)``, or a decorator, could change something that is kept.

        ``@register`` and ``first = RNG.normal()`` could. ``partial(fit, 2)`` cannot.
        """
        kept = self.kept[module.name]

        def is_kept_variable(name: str) -> bool:
            return any(each in kept and each.is_variable for each in module.defining(name))

        for callee, arguments in statement.calls:
            owners = module.defining(callee[0]) if callee else []
            if _GLOBAL_STATE.intersection(callee):
                return True
            if "random" in callee and any("random" in c for each in kept for c, _ in each.calls):
                return True
            if len(callee) > 1 and any(each in kept and not each.is_import for each in owners):
                return True
            is_function = any(each.is_function for each in owners)
            if is_function and any(is_kept_variable(argument[0]) for argument in arguments):
                return True
            changed = self._changed_by((module.name, callee)) if callee else ()
            if any(each in self.kept.get(where, ()) for where, each in changed):
                return True
        return False


def _order(kept: list[Statement]) -> list[str]:
    """The names of the statements whose order can matter. Plain definitions may be moved."""
    assignments = Counter(name for statement in kept for name in statement.defines)
    variables = {name for s in kept if s.is_variable for name in s.defines}
    variables |= {name for name, count in assignments.items() if count > 1}
    ordered = []
    for statement in kept:
        # `import a.b` and `import a.c` both assign `a`, in either order alike.
        packages = {each.alias for each in statement.imports("") if each.alias == each.module}
        is_reassigned = any(assignments[name] > 1 for name in statement.defines - packages)
        computes = statement.reads_at_once & variables or (
            statement.calls and not statement.is_definition
        )
        if is_reassigned or computes or not statement.only_defines:
            ordered.append(",".join(sorted(statement.defines)))
    return ordered
