"""The exact versions of what made a folder's fits."""

import re
from collections import defaultdict

from simstudy.design.resolver import R_PACKAGE
from simstudy.store.study import Stored

_IN_R = re.compile(rf"(?:in step \d+, )?(?:(R)|{R_PACKAGE} (\S+))")


def python_versions(stored: Stored) -> dict[str, list[str]]:
    """Of Python and of each package that fits have imported: all that runs had, the last first."""
    versions: dict[str, dict[str, None]] = defaultdict(dict)
    for run in reversed(stored.manifest["runs"]):
        for name, version in run.get("versions", {}).items():
            versions[name][version] = None
    return {name: list(versions[name]) for name in sorted(versions)}


def requirements(versions: dict[str, list[str]]) -> str:
    """As pip reads them."""
    lines = []
    for name, (last, *earlier) in versions.items():
        line = f"# Python {last}" if name == "python" else f"{name}=={last}"
        lines.append(f"{line}  # earlier runs had {', '.join(earlier)}" if earlier else line)
    return "".join(f"{line}\n" for line in sorted(lines))


def r_versions(stored: Stored) -> dict[str, str]:
    """Of R and its packages, which are part of the fits' keys."""
    layout = stored.layout
    every_parts = [layout.parts, *(condition.parts for condition in layout.conditions)]
    every_parts += [method.parts for method in layout.methods]
    found = {}
    for parts in every_parts:
        for part, version in parts.items():
            if match := _IN_R.fullmatch(part.label):
                found[match[1] or match[2]] = version
    return dict(sorted(found.items(), key=lambda pair: (pair[0] != "R", pair[0].lower())))
