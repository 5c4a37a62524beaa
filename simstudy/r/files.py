"""A researcher's file of R code: what its functions consist of, and calling them."""

import os
import re
import uuid
import warnings
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from simstudy.checking import suggest
from simstudy.contracts import InputError
from simstudy.design.code.fingerprint import Fingerprint
from simstudy.design.identity import key_of
from simstudy.r.from_r import from_r
from simstudy.r.session import RError, RWarning, Session, shared_session
from simstudy.r.to_r import integers, to_r
from simstudy.r.values import NULL, RValue, character, named_list

#: Code that uses any of these may reach a function whose name it computes.
_LOOKING_UP = {"get", "get0", "mget", "match.fun", "getFunction", "parse", "str2lang", "ls"}
_LOOKING_UP |= {"as.name", "as.symbol", "call", "do.call", "globalenv", ".GlobalEnv"}
_NAME = re.compile(r"[\w.]+")
STATE_WORDS = 624  # of R's Mersenne Twister


class RFile:
    """Checked in an R of its own, which then ends. Each process that calls it loads it again.

    Attributes
    ----------
    files : its path, and those of the files that it sources as it loads.
    arguments : by function, each argument's default as it is written, or "" for none.
    """

    def __init__(self, path: Path, folder: Path) -> None:
        self.path, self.folder, self._key = os.path.normpath(path), str(folder), uuid.uuid4().hex
        with closing(Session(self.folder)) as session, warnings.catch_warnings():
            warnings.simplefilter("ignore", RWarning)
            try:
                facts = from_r(session.call("inspect_file", to_r(self.path), to_r(self.folder)))
            except RError as error:
                raise InputError(
                    f"loading {path.name} failed in R: {error}. Correct that, or install what it "
                    "needs. Paths start from the design's folder."
                ) from None
        self.files = list(dict.fromkeys(map(os.path.normpath, facts["files"])))
        self.arguments = {name: dict(each) for name, each in dict(facts["functions"]).items()}
        self._statements: list[dict[str, Any]] = facts["statements"]
        self._loaded_versions: dict[str, str] = facts["versions"]
        self._packages = {name: dict(each) for name, each in dict(facts["packages"]).items()}

    def check_defines(self, name: str) -> None:
        if name not in self.arguments:
            remedy = suggest(name, self.arguments) if self.arguments else "Define it there."
            raise InputError(f"{Path(self.path).name} has no function `{name}`. {remedy}")

    def code_of(self, text: str) -> tuple[Fingerprint, dict[str, str]]:
        """All that the names in a text can lead to, and the versions of R and its packages."""
        statements = self._reached(text)
        definitions: dict[str, list[str]] = {}
        for statement in statements:
            label = f"`{statement['defines']}`" if statement["defines"] else "outside functions"
            definitions.setdefault(label, []).append(statement["text"])
        code = Fingerprint(
            parts={label: key_of({"R": texts}) for label, texts in definitions.items()},
            lines={file: set() for file in self.files},
            texts={text for statement in statements for text in statement["texts"]},
        )
        versions = dict(self._loaded_versions)
        optional = {package for statement in statements for package in statement["optional"]}
        for package in (package for statement in statements for package in statement["packages"]):
            if package not in self._packages and package not in optional:
                raise InputError(
                    f"{Path(self.path).name} uses the R package {package}, which is not installed. "
                    f'In R, run install.packages("{package}").'
                )
            versions |= self._packages.get(package, {})
        return code, versions

    def _reached(self, text: str) -> list[dict[str, Any]]:
        """Every statement that runs as the file loads, and the functions that can be named."""
        names = {text, *_NAME.findall(text)}
        while True:
            reached = [
                statement
                for statement in self._statements
                if statement["defines"] in (None, *names) or names & _LOOKING_UP
            ]
            named = {name for statement in reached for name in statement["names"]}
            named.update(*(_NAME.findall(text) for each in reached for text in each["texts"]))
            if named <= names:
                return reached
            names |= named

    def load(self) -> Session:
        """This process's R, which has then run the file."""
        session = shared_session(self.folder)
        if self._key not in session.loaded:
            arguments = [
                *map(to_r, (self._key, self.path, self.folder)),
                character([*self._packages]),
            ]
            with warnings.catch_warnings(action="ignore", category=RWarning):
                self._check_versions(from_r(session.call("load_file", *arguments, code=self.files)))
            session.loaded.add(self._key)
        return session

    def _check_versions(self, found: Mapping[str, str]) -> None:
        for planned in (self._loaded_versions, *self._packages.values()):
            for name, version in planned.items():
                if found.get(name, version) != version:
                    raise InputError(
                        f"The study was checked with {name} {version}, but the R of a fit has "
                        f"{found[name]}. Use one installation of R throughout, and start again."
                    )

    def call(
        self,
        name: str,
        positional: Mapping[str, Any],
        keywords: Mapping[str, Any],
        rng: np.random.Generator,
        fixed: np.random.Generator | None = None,
    ) -> RValue:
        """``positional`` arguments have names too, which appear in R's messages."""
        arguments = {**positional, **keywords}
        functions = {k: to_r(v.__name__) for k, v in arguments.items() if self.defines(v)}
        values = {k: NULL if k in functions else to_r(v) for k, v in arguments.items()}
        return self.load().call(
            "call_function",
            character([self._key]),
            character([name]),
            named_list(values),
            integers([key in keywords for key in arguments])._replace(kind="logical"),
            named_list(functions) if functions else NULL,
            _state(rng),
            NULL if fixed is None else _state(fixed),
            code=self.files,
        )

    def defines(self, value: Any) -> bool:
        """Whether a setting is one of this file's functions."""
        return callable(value) and getattr(value, "file", None) is self


def _state(rng: np.random.Generator) -> RValue:
    """A whole state, since `set.seed` has so few seeds that a large study would repeat some."""
    return RValue("integer", rng.bit_generator.random_raw(STATE_WORDS // 2).tobytes(), {})
