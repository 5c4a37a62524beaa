"""A study as users hold it: a design, with the name and folder that it came from."""

from collections.abc import Mapping
from copy import copy
from pathlib import Path
from typing import Any, Self

from simstudy.contracts import InputError
from simstudy.design.plan import Plan, make_plan
from simstudy.design.schema import Design, read_toml


class Study:
    """A simulation study.

    Parameters
    ----------
    generator : short for ``data={"generator": generator}``.
    name : that of its default folder, and its default title.
    **keys : the keys of a design file, such as ``seed``, ``replications``, ``data``, ``factors``
        and ``methods``. Functions may stand wherever a file would name them, and a method or
        a step that has no options may be just its function::

            Study(generate, factors={"n": [10, 30]}, methods={"mean": estimate},
                  replications=1000, seed=1)
    """

    def __init__(self, generator: Any = None, *, name: str = "study", **keys: Any) -> None:
        if generator is not None:
            keys["data"] = {"generator": generator, **keys.get("data", {})}
        for table, key in (("methods", "estimator"), ("steps", "function")):
            if isinstance(entries := keys.get(table), Mapping):
                keys[table] = {
                    label: entry if isinstance(entry, Mapping) else {key: entry}
                    for label, entry in entries.items()
                }
        self.name, self.source, self.folder = name, "Study", Path.cwd()
        self.design = Design.read(keys, self.source)

    @classmethod
    def from_keys(cls, keys: Mapping[str, Any], path: Path) -> Self:
        """The study that a file at ``path`` would describe if it held ``keys``."""
        study = cls.__new__(cls)
        study.name, study.source, study.folder = path.stem, str(path), path.absolute().parent
        study.design = Design.read(keys, path)
        return study

    @classmethod
    def from_file(cls, path: str | Path, *, check: bool = True) -> Self:
        """Read a design file.

        Parameters
        ----------
        path : a TOML file.
        check : also load its code and check every condition.
        """
        path = Path(path).expanduser()
        study = cls.from_keys(read_toml(path), path)
        if check:
            study.plan()
        return study

    def replace(self, **changes: Any) -> Self:
        """A copy with other top-level keys. A number of replications replaces a precision."""
        keys = {key: getattr(self.design, key) for key in self.design.model_fields_set}
        if "replications" in changes:
            keys.pop("precision", None)
        study = copy(self)
        study.design = Design.read(keys | changes, "The options")
        return study

    def plan(self) -> Plan:
        """Load the code as it now stands, cross the factors and check everything."""
        try:
            return make_plan(self.design, self.name, self.folder, is_file=self.source != "Study")
        except InputError as error:
            where = f"`{error.key}`: " if error.key else ""
            raise InputError(f"{self.source}: {where}{error}", error.key) from None

    def __repr__(self) -> str:
        factors, methods = list(self.design.factors), list(self.design.methods)
        return f"<Study {self.design.title or self.name!r}: factors {factors}, methods {methods}>"


def plan_study(study: Study | str | Path, **changes: Any) -> Plan:
    """Check a study or a design file, with those ``changes`` that are not None."""
    if not isinstance(study, Study):
        study = Study.from_file(study, check=False)
    return study.replace(**{k: v for k, v in changes.items() if v is not None}).plan()
