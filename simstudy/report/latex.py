"""Tables in LaTeX that compile with any engine, whatever their labels hold."""

import re
import unicodedata
from functools import cache
from typing import Any

import pandas as pd

from simstudy.report.formats import BLANK, FIGURE, is_figures, one_line, rows_of

PAGE_ROWS = 45
_FITTED = (
    r"\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi"
    r"\usebox0"
)

_TEXT = {
    **{character: rf"\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}",
    "*": "{*}", '"': r"\texttt{\char34}", BLANK: "--", "—": "---", "…": r"\dots{}", "‘": "`",
    "’": "'", "“": "``", "”": "{'}'", "\N{NO-BREAK SPACE}": "~",
}  # fmt: skip
_MATH = {
    "×": r"\times", "−": "-", "±": r"\pm", "≤": r"\le", "≥": r"\ge", "≠": r"\ne", "≈": r"\approx",
    "∞": r"\infty", "·": r"\cdot", "÷": r"\div", "√": r"\surd", "∼": r"\sim", "≡": r"\equiv",
    "∝": r"\propto", "→": r"\rightarrow", "←": r"\leftarrow", "∈": r"\in", "∑": r"\sum",
    "∂": r"\partial", "≪": r"\ll", "≫": r"\gg", "⊥": r"\perp", "′": "{}'", "°": r"{}^\circ",
    "ℓ": r"\ell", "∆": r"\Delta", "ς": r"\varsigma", "ο": "o", "⁄": "/",
}  # fmt: skip
#: TeX has no commands for the Greek capitals that look like Latin ones.
_TEXT |= dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧ", "ABEZHIKMNOPTX", strict=True))
_GREEK = re.compile(r"GREEK (SMALL|CAPITAL) LETTER (\w+)")
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
                    "`'^~=u.\"rHvc", strict=True))  # fmt: skip
_LATIN = "ßæÆøØœŒłŁı"  # the letters without a decomposition that LaTeX knows by itself


@cache
def _character(character: str) -> str:
    if character in _MATH:
        return f"${_MATH[character]}$"
    if character in _TEXT or character.isascii() or character in _LATIN:
        return _TEXT.get(character, character)
    if greek := _GREEK.fullmatch(unicodedata.name(character, "")):
        name = greek[2].lower().replace("lamda", "lambda")
        if "Α" <= character <= "ω":
            return rf"$\{name if greek[1] == 'SMALL' else name.title()}$"
    kind, plain = unicodedata.decomposition(character), unicodedata.normalize("NFKD", character)
    if kind.startswith(("<super>", "<sub>")):
        command = "textsuperscript" if kind.startswith("<super>") else "textsubscript"
        return rf"\{command}{{{_escaped(plain)}}}"
    if kind.startswith("<") or plain[1:2] in _ACCENTS:
        return _escaped(plain)
    # pdfLaTeX would stop at it, so there its code stands in. XeLaTeX and LuaLaTeX print it.
    return rf"\ifdefined\Umathchar {character}\else{{[}}U+{ord(character):04X}{{]}}\fi{{}}"


def _escaped(text: str) -> str:
    parts: list[str] = []
    for character in text:
        if character in _ACCENTS and parts:
            parts[-1] = rf"\{_ACCENTS[character]}{{{parts[-1]}}}"
        else:
            parts.append(_character(character))
    return "".join(parts)


def latex_text(text: Any) -> str:
    text = one_line(text)
    if re.fullmatch(FIGURE, text) and text.startswith("-"):
        text = "−" + text[1:]
    return _escaped(text)


def latex(table: pd.DataFrame, title: str, name: str, notes: str = "", stubs: int = 0) -> str:
    """A ``booktabs`` table with the label ``tab:name``, continued on further pages if need be.

    In the first ``stubs`` columns, a label is not repeated from the row above.
    """
    alignment = "".join("r" if is_figures(column) else "l" for _, column in table.items())
    header, *rows = rows_of(table)
    pages = [rows[start : start + PAGE_ROWS] for start in range(0, len(rows) or 1, PAGE_ROWS)]
    lines = [r"% Needs \usepackage{booktabs}, and graphicx to shrink a wide table"]
    for page in pages:
        caption = rf"Table~\ref{{tab:{name}}}, continued\par"
        if page is pages[0]:
            caption = rf"\caption{{{latex_text(title)}}}\label{{tab:{name}}}"
        lines += [r"\begin{table}", r"\centering\footnotesize\setlength{\tabcolsep}{4pt}", caption]
        lines += [r"\medskip\sbox0{%", rf"\begin{{tabular}}{{{alignment}}}", r"\toprule"]
        lines += [_line(header), r"\midrule", *_body(page, stubs), r"\bottomrule"]
        lines += [r"\end{tabular}}", _FITTED]
        if page is pages[-1]:
            lines.append(rf"\par\smallskip\noindent\parbox{{\linewidth}}{{{latex_text(notes)}}}")
        lines.append(r"\end{table}" + (r"\clearpage" if len(pages) > 1 else ""))
    return "\n".join(lines) + "\n"


def _line(cells: list[Any]) -> str:
    return " & ".join(map(latex_text, cells)) + r" \\"


def _body(rows: list[list[Any]], stubs: int) -> list[str]:
    lines: list[str] = []
    for row, above in zip(rows, [None, *rows], strict=False):
        repeated = 0
        while above and repeated < stubs - 1 and row[repeated] == above[repeated]:
            repeated += 1
        if above and stubs > 1 and not repeated:
            lines.append(r"\addlinespace")
        lines.append(_line([""] * repeated + row[repeated:]))
    return lines
