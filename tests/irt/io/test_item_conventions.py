"""Tables of GGUM items in the signs and layouts of other programs."""

import numpy as np
import pandas as pd
import pytest
import rdata

from simstudy import InputError
from simstudy.irt.io.item_files import read_item_bank
from simstudy.irt.items.ggum import GGUM

TAUS = ["tau1", "tau2", "tau3"]
ITEMS = pd.DataFrame(
    [
        ["a", "A", 1.5, -1.0, -2.0, -1.0, -0.5],
        ["b", "A", 0.8, 0.25, -1.0, np.nan, np.nan],
        ["c", "A", 1.0, 2.0, -1.5, 0.5, np.nan],
        ["d", "B", 1.2, 0.5, -1.9, 0.6, 0.3],
        ["e", "B", 0.6, 1.0, -0.7, np.nan, np.nan],
    ],
    columns=["item", "trait", "alpha", "delta", *TAUS],
)
CATEGORIES = (4, 2, 3, 4, 2)
VALUES = ITEMS.iloc[:, 2:].fillna(1).T.to_numpy().tolist()
MIRT_NAMES = {"alpha": "a1", "delta": "b1", "tau1": "t1", "tau2": "t2", "tau3": "t3"}


@pytest.fixture
def read(tmp_path):
    def read(table):
        table.to_csv(tmp_path / "items.csv", index=False)
        return read_item_bank(tmp_path / "items.csv", GGUM).parameters

    return read


def negated(items):
    table = ITEMS.copy()
    table.loc[table["item"].isin(list(items)), TAUS] *= -1
    return table


def laid_out(layout):
    rows = [pd.Series(layout(row[~np.isnan(row)].tolist())) for row in ITEMS[TAUS].to_numpy()]
    return ITEMS.drop(columns=TAUS).join(pd.DataFrame(rows).rename(columns=lambda k: f"Tau{k + 1}"))


@pytest.mark.parametrize(("items", "first"), [("abcde", "a"), ("de", "d"), ("a", "a")])
def test_mirts_signs_in_a_bank_a_trait_or_an_item_are_named(read, items, first):
    with pytest.raises(InputError, match=f"first `{first}`, seem to have mirt's signs"):
        read(negated(items))
    signs = ["MIRT" if item in items else "GGUM2004" for item in ITEMS["item"]]
    assert read(negated(items).assign(signs=signs)).items.tolist() == VALUES


def test_positive_thresholds_can_be_meant(read):
    assert read(negated("b")).items[2, 1] == 1
    assert read(negated("abcde").assign(signs="ggum2004")).items[2, 0] == 2
    with pytest.raises(InputError, match="column `signs`, row 2"):
        read(ITEMS.assign(signs="yes"))


def test_mirts_own_headers_bring_its_signs(read):
    assert read(negated("abcde").rename(columns=MIRT_NAMES)).items.tolist() == VALUES
    with pytest.raises(InputError, match="GGUM2004's signs"):
        read(ITEMS.rename(columns=MIRT_NAMES))
    with pytest.raises(InputError, match="several traits"):
        read(negated("abcde").rename(columns=MIRT_NAMES).assign(a2=0.5, b2=0))


def test_an_item_saved_by_r_has_the_probabilities_that_mirt_gives_it(tmp_path):
    """The expected values are from probtrace() in mirt, at θ = 0.5."""
    item = [0.7154969980, 3.3226207768, 5.5270572878, 4.4949565348, 0.8369421411]
    table = pd.DataFrame([item], pd.Index(["Work"], object), list(MIRT_NAMES.values()))
    rdata.write_rds(tmp_path / "a.rds", table)
    bank = read_item_bank(tmp_path / "a.rds", GGUM).parameters
    assert bank.structure.items == ("Work",)
    found = GGUM.probabilities(np.array([0.5]), bank.items, np.array([4]))[:, 0]
    assert found == pytest.approx([0.0269137832, 0.1863627769, 0.6180317776, 0.1686916623])


def padded(thresholds, fill=0):
    return [fill] * (3 - len(thresholds)) + thresholds


def mirrored(thresholds):
    return [*thresholds, 0, *(-value for value in reversed(thresholds))]


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        (padded, "row 3.*padding on the left"),
        (lambda own: padded(own, np.nan), "row 3.*padding on the left"),
        (lambda own: [0, *own], "row 2.*padding on the left"),
        (lambda own: mirrored(padded(own)), "mirrored"),
        (mirrored, "mirrored"),
        (lambda own: [0, *mirrored(own)], "mirrored"),
    ],
)
def test_padding_and_mirror_images_never_become_categories(read, layout, message):
    with pytest.raises(InputError, match=f"{message}.*`categories` column"):
        read(laid_out(layout))
    bank = read(laid_out(layout).assign(categories=CATEGORIES))
    assert (bank.structure.categories, bank.items.tolist()) == (CATEGORIES, VALUES)


def test_a_categories_column_keeps_real_zeros_and_drops_no_threshold(read):
    assert read(laid_out(padded).assign(categories=4)).items[2:, 1].tolist() == [0, 0, -1]
    with pytest.raises(InputError, match=r"row 2.*more thresholds"):
        read(laid_out(padded).assign(categories=3))


def test_a_row_of_means_is_no_item(read):
    with pytest.raises(InputError, match="row 6: `Mean` looks like a summary"):
        read(ITEMS.replace({"e": "Mean"}))
