"""The manual's recipes, whose files each stand under a line with their name."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def write_recipes(page, folder):
    text = (DOCS / page).read_text(encoding="utf-8")
    for name, content in re.findall(r"(?ms)^`([\w.]+)`:\n\n```\w*\n(.*?)^```", text):
        (folder / name).write_text(content, encoding="utf-8")
