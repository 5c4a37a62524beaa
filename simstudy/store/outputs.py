"""The record of the tables, figures and report that were last written into a folder."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from simstudy.store.files import read_whole, write_json


@dataclass(frozen=True)
class Outputs:
    """What was written from which results.

    Attributes
    ----------
    state : the state of the stored fits, and then the choices that they were summarised with.
    files : their paths from the folder. No other file is ever removed.
    headline, caption : what `simstudy run` prints: tables of text, each with its header first and
        an empty row before the next.
    choices : those that overruled the design's ``[report]``. A later run keeps them.
    overruled : what the design then said of each. If it says something else now, it wins.
    """

    state: str = ""
    files: list[str] = field(default_factory=list)
    headline: list[list[str]] = field(default_factory=list)
    caption: str = ""
    choices: dict[str, Any] = field(default_factory=dict)
    overruled: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> Outputs:
        """Empty if there is no readable record."""
        with suppress(OSError, ValueError, TypeError):
            return cls(**json.loads(read_whole(folder / "outputs.json")))
        return cls()

    def save(self, folder: Path) -> None:
        """Replace the folder's record, and remove the files that only the earlier one lists."""
        stale = set(Outputs.read(folder).files) - set(self.files)
        for path in (*folder.glob("*.csv"), *folder.glob("tables/*"), *folder.glob("figures/*")):
            if path.relative_to(folder).as_posix() in stale:
                path.unlink()
        write_json(folder / "outputs.json", asdict(self))
