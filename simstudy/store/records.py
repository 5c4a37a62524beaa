"""What has been observed of the generator or of a method, kept under its key."""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from simstudy.design.files import input_digest
from simstudy.store.files import read_whole, write_json
from simstudy.text import listed

MAX_NAMES = 8  # in a remark


@dataclass
class Record:
    """Files go by their path from the design's folder, so that a study may be moved.

    Attributes
    ----------
    inputs : for each file, its last absolute ``path``, the ``digests`` that are known to give these
        results, and whether a fit was seen to ``read`` it or the code merely names it.
    scratch : the files that its own fits write.
    unmatched_truths, unmatched_estimates : names that were left over on both sides of one fit.
    unrepeatable : what differed when one fit was run twice.
    """

    inputs: dict[str, dict[str, Any]] = field(default_factory=dict)
    scratch: list[str] = field(default_factory=list)
    unmatched_truths: list[str] = field(default_factory=list)
    unmatched_estimates: list[str] = field(default_factory=list)
    unrepeatable: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, folder: Path, key: str) -> Record:
        with suppress(FileNotFoundError, ValueError, TypeError):  # the spot check remains
            return cls(**json.loads(read_whole(folder / "records" / f"{key}.json")))
        return cls()

    def write(self, folder: Path, key: str) -> None:
        (folder / "records").mkdir(exist_ok=True)
        write_json(folder / "records" / f"{key}.json", asdict(self))

    def locate(self, name: str, home: Path) -> Path:
        """An input has moved with the design, or else lies where it was."""
        moved = Path(os.path.normpath(home / name))
        return moved if moved.exists() or name[:3] != "../" else Path(self.inputs[name]["path"])

    def changed_inputs(self, home: Path) -> dict[str, str | None]:
        """The new digest of each input that has changed. One that was only named may vanish."""
        now = {name: input_digest(self.locate(name, home)) for name in self.inputs}
        return {
            name: now[name]
            for name, entry in self.inputs.items()
            if now[name] not in entry["digests"] and (now[name] or entry["read"])
        }

    def remarks(self, subject: str) -> list[str]:
        found = []
        if self.unmatched_truths:
            found.append(
                f"{subject} has no estimate for the truth {quoted(self.unmatched_truths)}, and no "
                f"truth for its estimate {quoted(self.unmatched_estimates)}, which is therefore "
                "summarised as an outcome. If they are the same quantity, give them one name."
            )
        if self.unrepeatable:
            found.append(
                f"{subject} never repeats itself in {quoted(self.unrepeatable)}, as with a time, a "
                "draw without a seed, or a file that fits share. The seed cannot reproduce that, "
                "and no spot check covers it."
            )
        return found


def quoted(names: list[str]) -> str:
    return listed([f"`{name}`" for name in names], MAX_NAMES)
