"""Files with one answer a row."""

import numpy as np
import pandas as pd
import pytest

from simstudy import InputError
from simstudy.irt.io import sheets
from simstudy.irt.io.responses import read_answers, read_responses

ANSWERS = np.random.default_rng(0).integers(4, size=(40, 11))
ANSWERS[[0, 7], [1, 4]] = -1
NAMES = [f"q{n}" for n in range(1, 12)]
WIDE = pd.DataFrame(ANSWERS + 1, columns=NAMES, dtype="Int64").mask(ANSWERS < 0)
WIDE = WIDE.assign(id=[f"p{n:02}" for n in range(40)], cov_gender=np.arange(40) % 2 + 1)
WIDE = WIDE.assign(cov_educ=np.arange(40) % 4 + 1)
LONG = WIDE.melt(["id", "cov_gender", "cov_educ"], var_name="item", value_name="resp")
LONG = LONG[["id", "item", "resp", "cov_gender", "cov_educ"]]
ROLES = "id,item,resp"


def by_person(read):
    return read.responses.values[np.argsort(read.persons.iloc[:, 0].to_numpy())]


@pytest.fixture
def saved(tmp_path):
    def saved(table, above="", **options):
        (tmp_path / "long.csv").write_text(above + table.to_csv(index=False, **options))
        return tmp_path / "long.csv"

    return saved


ARRANGEMENTS = {
    "by item": LONG,
    "absent rows": LONG.dropna().sort_values("id", kind="stable"),
    "sorted": LONG.sort_values(["id", "item"]),
    "shuffled": LONG.sample(frac=1, random_state=0),
    "other columns first": LONG.iloc[:, ::-1].rename(columns=str.upper),
    "letter case": LONG.assign(
        item=LONG["item"].mask(LONG.index % 7 == 3, LONG["item"].str.upper()),
        id=LONG["id"].mask(LONG.index > 300, LONG["id"].str.upper()),
    ),
    "an empty row": LONG.reindex([*range(50), -1, *range(50, len(LONG))]),
}


@pytest.mark.parametrize("name", ARRANGEMENTS)
def test_a_long_file_gives_the_wide_files_answers(saved, name):
    path = saved(ARRANGEMENTS[name], "Wave 1\n\n", sep=";")
    read = read_responses(path, long=ROLES)
    assert read.responses.structure.items == tuple(NAMES)
    assert np.array_equal(by_person(read), ANSWERS)
    assert not read.cautions
    with pytest.raises(InputError, match=f'(?i)looks long.*`long="{ROLES}"`'):
        read_responses(path)


def test_items_keep_an_order_that_every_person_follows():
    backwards = read_responses(LONG[::-1], long=ROLES.split(","))
    assert backwards.responses.structure.items == tuple(NAMES[::-1])


def test_options_name_the_items():
    read = read_responses(LONG, {"B": "q9:q11", "A": "1-3"}, long=ROLES, reverse="q1")
    assert np.array_equal(read.responses.values[:, :3], ANSWERS[:, 8:])
    assert np.array_equal(read.responses.values[:, 3], 3 - ANSWERS[:, 0])


def test_the_persons_columns_are_kept_as_in_a_wide_file():
    wide = read_responses(WIDE, {"A": NAMES})
    first_rows_only = LONG["cov_educ"].where(LONG["item"] == "q1")
    table = LONG.assign(cov_educ=first_rows_only, seconds=LONG.index)
    long = read_responses(table, long=ROLES)
    pd.testing.assert_frame_equal(long.background, wide.background)
    assert long.background["cov_gender"].tolist() == ["1", "2"] * 20
    assert "Not items: cov_gender, cov_educ." in long.notes
    assert "Not used, since they vary within a person: seconds." in long.notes


def test_no_pattern_or_position_takes_a_persons_column_for_an_item():
    table = LONG.assign(quota=LONG["cov_educ"])
    assert read_responses(table, {"A": "q*"}, long=ROLES).responses.structure.items == tuple(NAMES)
    with pytest.raises(InputError, match="not among the 11 columns"):
        read_responses(table, {"A": "1-12"}, long=ROLES)


def test_labelled_columns_of_stata(tmp_path):
    levels = pd.CategoricalDtype(["none", "some", "much", "all"])
    table = LONG.assign(resp=pd.Categorical.from_codes(LONG["resp"].fillna(0) - 1, dtype=levels))
    table.astype({"id": "category", "item": "category"}).to_stata(tmp_path / "long.dta")
    read = read_responses(tmp_path / "long.dta", long=ROLES)
    assert read.responses.structure.items == tuple(NAMES)
    assert np.array_equal(by_person(read), ANSWERS)


@pytest.mark.parametrize(
    ("table", "traits", "roles"),
    [
        (LONG, {"A": "3-5"}, ROLES),
        (LONG, {"A": "q1:q5"}, ROLES),
        (LONG.set_axis(list("wqabc"), axis=1), None, "w,q,a"),
        (LONG.set_axis(["worker", "name", "value", "b", "c"], axis=1), None, "worker,name,value"),
        (LONG.assign(item=LONG["item"].str[1:]).set_axis(range(5), axis=1), None, "1,2,3"),
        (pd.concat([LONG.assign(wave=1), LONG.assign(wave=2)]), None, ROLES),
        (LONG.assign(sure=LONG["resp"] % 2, fast=LONG["resp"] // 2), None, ROLES),
    ],
)
def test_a_long_file_is_recognised_by_its_shape_or_its_names(table, traits, roles):
    with pytest.raises(InputError, match=f'looks long.*`long="{roles}"`'):
        read_responses(table, traits)


def test_repeated_measures_in_a_wide_file_are_not_long():
    waves = [WIDE[NAMES].sample(frac=1, random_state=wave, ignore_index=True) for wave in range(3)]
    table = pd.concat([own.assign(id=WIDE["id"], wave=wave) for wave, own in enumerate(waves)])
    read = read_responses(table)
    assert read.responses.values.shape == (120, 11)
    assert list(read.cautions) == ["Repeated identifiers"]


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (
            LONG.assign(resp=LONG["resp"].mask(LONG.index == 90, 99)),
            {},
            "`resp`, row 92 .item `q3`",
        ),
        (LONG.assign(id=LONG["id"].mask(LONG.index == 5)), {}, "column `id`, row 7"),
        (LONG.assign(resp=None), {}, "no answer in column `resp`"),
        (
            pd.concat([LONG.assign(wave=1), LONG[2:5].assign(wave=2)]),
            {},
            "`p02` to item `q1`, in rows 4 and 442, which differ in wave.*all: 3",
        ),
        (LONG, {"long": "id,item"}, "three columns"),
        (LONG, {"long": "item,id,resp"}, "`item` for the person"),
        (LONG, {"long": "id,resp,item"}, "`item` for the response"),
        (LONG, {"id": "cov_educ"}, "already names"),
    ],
)
def test_mistakes_are_named(saved, table, options, message):
    with pytest.raises(InputError, match=message):
        read_responses(saved(table), **{"long": ROLES} | options)


def test_a_first_answer_is_not_taken_for_a_header(saved):
    path = saved(LONG.iloc[:, :3], header=False)
    with pytest.raises(InputError, match="`header=`"):
        read_responses(path, long="1,2,3")
    assert np.array_equal(by_person(read_responses(path, long="1,2,3", header=False)), ANSWERS)


def test_known_items_are_matched_in_either_shape():
    wide, long = read_responses(WIDE, {"A": NAMES}), read_responses(LONG, long=ROLES)
    structure = wide.responses.structure
    for read in (
        read_answers(LONG, structure, wide.coding, long=ROLES),
        read_answers(LONG, structure, long.coding),
        read_answers(WIDE, structure, long.coding),
    ):
        assert np.array_equal(by_person(read), ANSWERS)
    with pytest.raises(InputError, match="looks long"):
        read_answers(LONG, structure, wide.coding)


def test_a_known_item_without_a_row_is_missing_unless_it_may_be_misspelt():
    fitted = read_responses(LONG, long=ROLES)
    known = fitted.responses.structure, fitted.coding
    expected = np.where(np.arange(11) == 2, -1, ANSWERS)
    assert np.array_equal(by_person(read_answers(LONG[LONG["item"] != "q3"], *known)), expected)
    with pytest.raises(InputError, match="no column for these items: q3"):
        read_answers(LONG.replace({"item": {"q3": "q03"}}), *known)


def test_the_limit_on_persons_does_not_limit_a_long_files_rows():
    rows = np.arange(sheets.MAX_ROWS + 1)
    table = pd.DataFrame({"id": rows // 100, "item": rows % 100, "resp": rows % 3})
    assert read_responses(table, long=ROLES).responses.values.shape == (10_002, 100)
    with pytest.raises(InputError, match="`long=`"):
        read_responses(table)
