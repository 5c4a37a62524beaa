"""What an archive must not hold: absolute paths, user and host names, and credentials."""

import getpass
import os
import re
import socket
from collections.abc import Iterable
from pathlib import Path
from typing import Any

#: Such accounts and hosts name nobody, and their names are everyday words of code and messages.
_COMMON_NAMES = {"root", "user", "admin", "guest", "test", "data", "runner", "ubuntu", "jovyan"}
_COMMON_NAMES |= {"localhost", "debian", "linux", "server", "cluster", "node", "login"}
SHORTEST_NAME, SHORTEST_SECRET = 3, 8
_SECRET_WORD = r"(?i:pass(?:word|wd|phrase)|secret|token|(?:api|access|private)[_.-]?key)"
_CREDENTIALS = [
    r"(?<=://)[^\s/:@]+:(?![{$]|%s)[^\s/@]+(?=@)",  # a password, and no placeholder for one
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*",
    r"\b(?:gh[pousr]_|github_pat_|glpat-|hf_|sk-|xox[abp]-|AKIA)[\w-]{16,}",
    r"\bBearer [\w.~+/-]{16,}",
    rf"""{_SECRET_WORD}["']?\s*(?:=|:|<-)\s*["'][^\s"']{{{SHORTEST_SECRET},}}["']""",
]
_CREDENTIAL_FILE = re.compile(
    r"(?i)\.env(\..*)?|\.(netrc|pgpass|Renviron)|id_(rsa|ecdsa|ed25519)|.*\.(pem|key|p12|pfx)"
    r"|(.*[_.-])?(credential|secret|password|token)s?(\.(json|toml|ya?ml|ini|cfg|txt))?"
)
#: The folders of an absolute path. In quotes their names may have spaces.
_FOLDERS = re.compile(
    r"""(?<=["'])/(?:[^"'/\n]+/)+|(?:(?<=file://)|(?<![\w./~)\]}<-]))/(?:[^\s"'/]+/)+"""
    r"|\b[A-Z]:[\\/]+(?:[\w -]+[\\/]+)+"
)
_SYSTEM = ("/bin/", "/dev/", "/etc/", "/proc/", "/sys/", "/usr/")
_PLACES = {"home", "Users", "Volumes", "scratch", "mnt", "gpfs", "lustre"}  # on other machines
_PACKAGE_FOLDER = re.compile(r".*/(?:site|dist)-packages/")


def is_credential_file(path: Path) -> bool:
    return _CREDENTIAL_FILE.fullmatch(path.name) is not None


class Privacy:
    """``homes`` are the folders from which a study's paths start."""

    def __init__(self, homes: Iterable[Path]) -> None:
        folders = {str(each) for home in homes for each in (home, home.resolve())} - {"/"}
        self._homes = sorted(folders, key=len, reverse=True)
        host = socket.gethostname()
        secrets = [
            re.escape(value)
            for name, value in os.environ.items()
            if re.search(rf"{_SECRET_WORD}(_|$)", name) and len(value) >= SHORTEST_SECRET
        ]
        self._patterns = {
            "credential": re.compile("|".join([*secrets, *_CREDENTIALS])),
            "host name": _any_word([host, host.partition(".")[0]]),
            "user name": _any_word([getpass.getuser(), Path.home().name]),
        }

    def scrubbed(self, value: Any) -> Any:
        """A message, or a record of JSON's types, without them. Paths keep their last part."""
        if isinstance(value, dict):
            return {self.scrubbed(key): self.scrubbed(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.scrubbed(item) for item in value]
        if not isinstance(value, str):
            return value
        value = re.sub(rf"({_SECRET_WORD})=[^\s&\"']+", r"\1=[credential]", value)
        value = self._patterns["credential"].sub("[credential]", value)
        for home in self._homes:
            value = re.sub(rf"{re.escape(home)}(?:/|(?![\w.-]))", "./", value)
        value = _FOLDERS.sub(_without_folders, value)
        for kind in ("host name", "user name"):
            value = self._patterns[kind].sub(f"[{kind}]", value)
        return value

    def finding_in(self, content: bytes) -> str | None:
        """The first such thing in a file of the researcher's, which cannot be scrubbed."""
        if b"\0" in content:  # where short names occur by chance
            folders = [os.fsencode(f"{folder}/") for folder in (*self._homes, Path.home())]
            return "an absolute path" if any(folder in content for folder in folders) else None
        text = content.decode(errors="replace")
        found = {"an absolute path": next(filter(_is_private, _FOLDERS.finditer(text)), None)}
        found |= {f"a {kind}": pattern.search(text) for kind, pattern in self._patterns.items()}
        for kind, match in found.items():
            if match:
                return f"{kind} in line {text.count('\n', 0, match.start()) + 1}"
        return None


def _any_word(names: list[str]) -> re.Pattern[str]:
    telling = [n for n in names if len(n) >= SHORTEST_NAME and n.lower() not in _COMMON_NAMES]
    return re.compile(rf"\b(?:{'|'.join(map(re.escape, telling)) or '(?!)'})\b")


def _without_folders(match: re.Match[str]) -> str:
    """A package's own folders say which one it is."""
    installed = _PACKAGE_FOLDER.match(match[0])
    return f".../{match[0][installed.end() :] if installed else ''}"


def _is_private(match: re.Match[str]) -> bool:
    """As opposed to a system's folder, or a division."""
    if not match[0].startswith("/"):
        return True
    first = match[0].split("/")[1]
    return not match[0].startswith(_SYSTEM) and (first in _PLACES or os.path.isdir(f"/{first}"))  # noqa: PTH112
