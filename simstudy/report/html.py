"""Self-contained HTML pages: one file, no scripts, and everything escaped by default.

A page's template extends ``base.html`` and imports ``parts.html`` for tables and figures.
"""

import base64
import functools
from dataclasses import dataclass
from typing import Any

import jinja2

from simstudy.report.formats import is_figures


@dataclass(frozen=True)
class Picture:
    """A figure as it is embedded in a page."""

    png: bytes
    caption: str
    inches: float

    @property
    def uri(self) -> str:
        return f"data:image/png;base64,{base64.b64encode(self.png).decode()}"


@functools.cache
def environment() -> jinja2.Environment:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("simstudy.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.tests["figures"] = is_figures
    pages.filters["commas"] = "{:,}".format
    return pages


def render(template: str, **context: Any) -> str:
    return environment().get_template(template).render(**context)
