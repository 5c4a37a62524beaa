import io
import json

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from simstudy import InputError, score
from simstudy.irt.io.item_files import read_item_bank
from simstudy.irt.items.ggum import GGUM

CLEAN = "item,trait,alpha,delta,tau1,tau2\na,A,1.5,-1,-2,-0.5\nb,B,0.8,0.25,-1,\nc,A,1,2,-1.5,0.5\n"
VALUES = [[1.5, 0.8, 1], [-1, 0.25, 2], [-2, -1, -1.5], [-0.5, 1, 0.5]]


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "items.csv").write_text(text, encoding="utf-8")
        return read_item_bank(tmp_path / "items.csv", GGUM).parameters

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffTable 1, as published\n\n" + CLEAN.replace("\nb", "\n,,,,,\nb"),
        CLEAN.replace(",", ";").replace(".", ",").replace("-", "−"),
        CLEAN.replace("item,trait,alpha", "Item, Subscale ,SLOPE").replace("tau", "Tau_"),
        CLEAN.replace(",\n", "\n").replace("c,A", "c,a"),
        CLEAN.replace(",\n", ",NA\n").replace(",", "  "),
    ],
)
def test_tables_as_people_save_them(read, text):
    bank = read(text)
    assert bank.items.tolist() == VALUES
    assert (bank.structure.traits, bank.structure.categories) == (("A", "B"), (3, 2, 3))
    assert bank.structure.home.tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.8", "-0.8", "column `alpha`, row 3.*positive"),
        ("0.25", "x", "column `delta`, row 3: `x` is not a number"),
        ("-2,", ",", "column `tau1`, row 2"),
        ("delta", "b1", "no column `delta`"),
        ("c,A", "a,A", "item `a` twice"),
        ("-1,\n", "-1,0\n", "row 3.*padding"),
    ],
)
def test_mistakes_are_named(read, old, new, message):
    with pytest.raises(InputError, match=message):
        read(CLEAN.replace(old, new))


def test_a_categories_column_tells_zero_from_padding(read):
    bank = read("alpha,delta,tau1,tau2,categories\n1,0,-1,0,2\n1,1,-1,0,3\n")
    assert bank.structure.categories == (2, 3)


def test_a_changed_file_is_read_again(read):
    assert read(CLEAN).items[0, 0] == 1.5
    assert read(CLEAN.replace("1.5,", "1.25,", 1)).items[0, 0] == 1.25


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "fit.json").write_text(json.dumps({"format": "simstudy-fit", "version": 2}))
    with pytest.raises(InputError, match="later release"):
        read_item_bank(tmp_path, GGUM)


def test_ggum2004s_file_and_its_table_agree(outside_data):
    file, table = (
        read_item_bank(outside_data / f"ggum2004_ex1_pars.{kind}", GGUM).parameters
        for kind in ("txt", "csv")
    )
    assert file.structure == table.structure
    assert file.structure.categories[:5] == (4, 4, 4, 3, 4)
    assert np.array_equal(file.items, table.items)


def test_thresholds_listed_with_their_mirror_images_are_not_more_categories(read):
    with pytest.raises(InputError, match="mirrored"):
        read("alpha,delta,tau1,tau2,tau3,tau4,tau5\n1,0,-2,-1,0,1,2\n1,1,-1.5,-0.5,0,0.5,1.5\n")


def test_a_dataframe_or_an_spss_file_of_items_scores_like_text(tmp_path):
    table = pd.read_csv(io.StringIO(CLEAN))
    table.to_csv(tmp_path / "items.csv", index=False)
    pyreadstat.write_sav(table, tmp_path / "items.sav")
    answers = pd.DataFrame({"c": [0, 2], "b": [1, 0], "a": [2, 1]})
    expected = score(answers, tmp_path / "items.csv")
    for items in (table, table.set_index("item"), tmp_path / "items.sav"):
        pd.testing.assert_frame_equal(score(answers, items), expected)


def test_a_folder_of_several_fits_points_to_one(tmp_path):
    (tmp_path / "cmggum").mkdir()
    (tmp_path / "cmggum" / "fit.json").touch()
    with pytest.raises(InputError, match=r"such as .*cmggum"):
        score(pd.DataFrame(), tmp_path)
