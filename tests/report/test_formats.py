import csv
import math

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from simstudy.report.formats import abridged, markdown, rounded, with_error, write_csv
from simstudy.report.latex import latex

TEXTS = ["<script>x</script>", "$5 or $6", "a_b_c", "50% | *all*", "[x](y) & \\", "=1+1"]


@pytest.mark.parametrize(
    ("value", "mcse", "text"),
    [
        (0.123456, 0.00523, "0.1235 (0.0052)"),
        (0.123456, 0.00996, "0.123 (0.010)"),
        (-0.00001, 0.02, "0.000 (0.020)"),
        (-12345.6, 432.1, "-12350 (430)"),
        (1.23456e-9, 2.1e-11, "1.235e-09 (2.1e-11)"),
        (1.0, 0.0, "1 (0)"),
        (0.123456, math.nan, "0.123"),
        (math.inf, math.nan, "inf"),
        (math.nan, math.nan, "–"),
    ],
)
def test_values_are_rounded_to_their_errors(value, mcse, text):
    assert with_error(value, mcse) == text


@settings(derandomize=True, database=None, deadline=None)
@given(st.floats(-1e6, 1e6), st.integers(-30, 30), st.floats(1, 10))
def test_rounding_loses_at_most_a_twentieth_of_an_error(multiple, exponent, mantissa):
    mcse = mantissa * 10.0**exponent
    value, error = map(float, rounded(multiple * mcse, mcse))
    assert abs(value - multiple * mcse) <= 0.0501 * error
    assert abs(error - mcse) <= 0.0501 * error


def test_csv_keeps_every_bit_and_starts_no_formula(tmp_path):
    texts = ["=1+1", "+x", "-x", "@x", " =x", "-1.5", "-0.1 (0.2)", 'a,"b"\nc']
    table = pd.DataFrame({"=name": texts, "value": -0.1 - 0.2})
    with write_csv(table, tmp_path / "t.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "value"]
    assert [row[0] for row in rows] == [f"'{text}" for text in texts[:5]] + texts[5:]
    assert float(rows[0][1]) == -0.1 - 0.2


def test_markdown_shows_labels_as_typed():
    tokens = MarkdownIt().enable("table").parse(markdown(pd.DataFrame({"_x_": TEXTS})))
    cells = [token.children for token in tokens if token.type == "inline"]
    assert [[(part.type, part.content) for part in cell] for cell in cells] == [
        [("text", text)] for text in ["_x_", *TEXTS]
    ]


def test_latex_escapes_labels_and_sets_minus_signs():
    table = pd.DataFrame({"a_b": [r"50% & $\x", "[<θ>]"], "value": ["-0.10 (0.02)", "–"]})
    lines = latex(table, "#1 {x}", "t").splitlines()
    assert r"\caption{\#1 \{x\}}\label{tab:t}" in lines
    assert r"\begin{tabular}{lr}" in lines
    assert r"a\_b & value \\" in lines
    assert r"50\% \& \$\textbackslash{}x & $-$0.10 (0.02) \\" in lines
    assert r"{[}\textless{}$\theta$\textgreater{}{]} & -- \\" in lines


def test_a_long_label_loses_whole_words():
    assert abridged("a very long name of level 12", 16) == "a very … 12"
    assert abridged("bimodal", 4) == "bimodal"
