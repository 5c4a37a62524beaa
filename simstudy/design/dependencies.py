"""What a generator or a method may depend on beyond its key, and so has to be watched."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from simstudy.design.code.fingerprint import Fingerprint


@dataclass
class Dependencies:
    """Those of the generator with all its settings, or of one method with its options.

    Attributes
    ----------
    lines : by file, the lines of the statements that count. A file that is read as a module
        loads is an input of those whose statement reads it.
    texts : the strings of its code and settings, which may name files or environment variables.
    installed : the full names of what it uses from installed packages.
    setting_files : the files that its settings name, which are part of its key.
    has_own_code : False for a built-in one, which reads only the files that its settings name.
    has_version : whether a ``version`` stands in for its code.
    steps : the names of those that come before it. What they read, other methods may depend on.
    """

    lines: dict[str, set[int]] = field(default_factory=dict)
    texts: set[str] = field(default_factory=set)
    installed: set[str] = field(default_factory=set)
    setting_files: set[str] = field(default_factory=set)
    has_own_code: bool = False
    has_version: bool = False
    steps: set[str] = field(default_factory=set)

    def add_code(self, code: Fingerprint, *, has_version: bool) -> None:
        self._add(Dependencies(code.lines, code.texts, code.installed, set(), True, has_version))

    @classmethod
    def joined(cls, parts: Iterable[Dependencies]) -> Dependencies:
        whole = cls()
        for part in parts:
            whole._add(part)
        return whole

    def _add(self, other: Dependencies) -> None:
        for file, lines in other.lines.items():
            self.lines.setdefault(file, set()).update(lines)
        self.texts |= other.texts
        self.installed |= other.installed
        self.setting_files |= other.setting_files
        self.has_own_code |= other.has_own_code
        self.has_version |= other.has_version
        self.steps |= other.steps
